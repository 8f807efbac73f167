"""A tensor as the catalog knows it: what jobs and analyses work on."""

from functools import lru_cache
from json.encoder import encode_basestring
from typing import NamedTuple

from pydantic_core import to_json

from dumpscope.errors import NoValues
from dumpscope.model.tensors import INIT_ITERATION, Io, Role, Summary, Tensor
from dumpscope.tensors.figures import Figures
from dumpscope.tensors.storage import Encoding, Storage

#: Iteration, rank, position and id: sorting by it gives execution order.
Key = tuple[int, int, int, int]


class IndexedTensor(NamedTuple):
    id: int
    dump: int
    folder: int
    node_id: int
    net: str
    node: str
    op_type: str
    role: Role
    io: Io
    slot: str
    iteration: int
    """Below `INIT_ITERATION` for a constant."""
    rank: int
    graph: int
    position: int
    occurrence: int
    superseded: bool
    """A later occurrence exists."""
    timestamp: int | None
    overflowed: bool
    gone: bool
    file: str
    offset: int | None
    stamp: int
    encoding: Encoding
    figures: Figures | None
    """None until something has read the tensor."""

    @property
    def key(self) -> Key:
        return self.iteration, self.rank, self.position, self.id

    @property
    def has_values(self) -> bool:
        return self.offset is not None

    @property
    def storage(self) -> Storage:
        if self.offset is None:
            raise NoValues(f"The dump holds only statistics for {self.node}.")
        return Storage(self.file, self.offset, self.stamp, self.encoding)

    def json(self) -> str:
        """A `Tensor`, many times as fast as through the record: a check can write millions."""
        tensor, dump, _, node_id, net, node, op_type, role, io, slot, iteration, rank, graph = self[:13]
        occurrence, _, timestamp, _, gone, file, offset, _, encoding = self[14:23]
        return (
            f'{{"id":{tensor},{_slot(dump, net, node, node_id, op_type, role, io, slot)},'
            f'"iteration":{"null" if iteration < INIT_ITERATION else iteration},"rank":{rank},"graph":{graph},'
            f'"occurrence":{occurrence},"timestamp":{"null" if timestamp is None else timestamp},'
            f'"file":{encode_basestring(file)},{_form(encoding)},'
            f'"has_values":{"false" if offset is None or gone else "true"},"summary":null}}'
        )

    def record(self, with_summary: bool = False) -> Tensor:
        tensor = Tensor.model_validate_json(self.json())
        tensor.summary = summary_of(self.figures) if with_summary and self.figures else None
        return tensor


def members(**fields: object) -> str:
    """A JSON object without its braces."""
    return to_json(fields).decode()[1:-1]


@lru_cache(maxsize=1 << 15)
def _slot(dump: int, net: str, node: str, node_id: int, op_type: str, role: Role, io: Io, slot: str) -> str:
    return members(dump=dump, net=net, node=node, node_id=node_id, op_type=op_type, role=role, io=io, slot=slot)


@lru_cache(maxsize=4096)
def _form(encoding: Encoding) -> str:
    return members(dtype=encoding.dtype, shape=encoding.shape, layout=encoding.layout)


def public_iteration(iteration: int) -> int | None:
    return None if iteration < INIT_ITERATION else iteration


def summary_of(figures: Figures) -> Summary:
    return Summary(count=figures.size, **dict(zip(Figures._fields[1:], figures[1:], strict=True)))
