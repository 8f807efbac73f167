"""A tensor as the catalog knows it: what jobs and analyses work on."""

from typing import Any, NamedTuple

from dumpscope.errors import NoValues
from dumpscope.model.tensors import INIT_ITERATION, Io, Role, Summary, Tensor
from dumpscope.tensors.encoding import Encoding, TensorLocation
from dumpscope.tensors.stats import TensorStats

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
    stats: TensorStats | None
    """None until something has read the tensor."""

    @property
    def key(self) -> Key:
        return self.iteration, self.rank, self.position, self.id

    @property
    def has_values(self) -> bool:
        return self.offset is not None

    @property
    def location(self) -> TensorLocation:
        if self.offset is None:
            raise NoValues(f"The dump holds only statistics for {self.node}.")
        return TensorLocation(self.file, self.offset, self.stamp, self.encoding)

    def document(self) -> dict[str, Any]:
        """The fields of its `Tensor`. A check writes millions, for which building that record would be too slow."""
        return {
            "id": self.id,
            "dump": self.dump,
            "net": self.net,
            "node": self.node,
            "node_id": self.node_id,
            "op_type": self.op_type,
            "role": self.role,
            "io": self.io,
            "slot": self.slot,
            "iteration": public_iteration(self.iteration),
            "rank": self.rank,
            "graph": self.graph,
            "occurrence": self.occurrence,
            "timestamp": self.timestamp,
            "file": self.file,
            "dtype": self.encoding.dtype,
            "shape": self.encoding.shape,
            "layout": self.encoding.layout,
            "has_values": self.offset is not None and not self.gone,
            "summary": None,
        }

    def record(self, with_summary: bool = False) -> Tensor:
        summary = summary_of(self.stats) if with_summary and self.stats else None
        return Tensor.model_validate(self.document() | {"summary": summary})


def public_iteration(iteration: int) -> int | None:
    return None if iteration < INIT_ITERATION else iteration


def summary_of(stats: TensorStats) -> Summary:
    return Summary(count=stats.size, **stats._asdict())
