"""A tensor as the catalog knows it: what jobs and analyses work on."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from dumpscope.errors import NoValues
from dumpscope.model import structs
from dumpscope.model.tensors import INIT_ITERATION, Io, Role, Summary, Tensor
from dumpscope.tensors.encoding import Encoding, Storage
from dumpscope.tensors.stats import Figures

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

    def struct(self) -> Struct:
        encoding = self.encoding
        return structs.tensor(
            self.id, self.dump, self.net, self.node, self.node_id, self.op_type, self.role, self.io, self.slot,
            public_iteration(self.iteration), self.rank, self.graph, self.occurrence, self.timestamp, self.file,
            encoding.dtype, encoding.shape, encoding.layout, self.offset is not None and not self.gone, None,
        )  # fmt: skip

    def record(self, with_summary: bool = False) -> Tensor:
        summary = summary_of(self.figures) if with_summary and self.figures else None
        return Tensor.model_validate(asdict(self.struct()) | {"summary": summary})


def public_iteration(iteration: int) -> int | None:
    return None if iteration < INIT_ITERATION else iteration


def summary_of(figures: Figures) -> Summary:
    return Summary(count=figures.size, **dict(zip(Figures._fields[1:], figures[1:], strict=True)))
