"""Implements `read_tensors`, `read_tensor_base` and `read_tensor_stats`."""

import io
import math
from collections.abc import Sequence

from dumpscope.client import Sync, Tensor
from dumpscope.dbg_services.dump_net import DumpNet
from dumpscope.dbg_services.names import TENSOR_FILE, NodeNames
from dumpscope.dbg_services.records import TensorBaseData, TensorData, TensorInfo, TensorStatData
from dumpscope.tensors.dtypes import DTYPES, EXTENDED

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_TYPE_CODES = {name: code for code, name in enumerate(_TYPES.split(), 1)}
_CONSTANT = "Default--"
_NODES_PER_REQUEST = 500

MaybeTensor = Tensor[Sync] | None


def find(net: DumpNet, infos: Sequence[TensorInfo]) -> list[MaybeTensor]:
    if not infos:
        return []
    net.reindex({info.iteration for info in infos})
    wanted = [_nodes(net, info) for info in infos]
    by_iteration: dict[int | None, set[int]] = {}
    for iteration, nodes in wanted:
        by_iteration.setdefault(iteration, set()).update(nodes)
    ranks = {info.rank_id for info in infos}
    known = {}
    for iteration, unique in by_iteration.items():
        ids = sorted(unique)
        for start in range(0, len(ids), _NODES_PER_REQUEST):
            some = ids[start : start + _NODES_PER_REQUEST]
            for t in net.dump.tensors(node_id=some, iteration=iteration, rank=ranks, last=True).all():
                known[t.node_id, t.iteration, t.rank, t.graph, t.io != "input", t.slot] = t
    found: list[MaybeTensor] = []
    for info, (iteration, nodes) in zip(infos, wanted, strict=True):
        place = iteration, info.rank_id, info.root_graph_id if net.has_graphs else 0, info.is_output, str(info.slot)
        matches = [known[key] for node in nodes if (key := (node, *place)) in known]
        if len(matches) > 1:
            raise ValueError(f"{info.node_name} is both {matches[0].node} and {matches[1].node}. Give a full name.")
        found.append(matches[0] if matches else None)
    if net.dump.counts.problems:
        _refuse_damaged(net, [info for info, tensor in zip(infos, found, strict=True) if tensor is None])
    return found


def _nodes(net: DumpNet, info: TensorInfo) -> tuple[int | None, list[int]]:
    """The iteration and node ids to look up.

    A constant belongs to no iteration, and has its prefix only where the graph names it.
    """
    name = info.node_name
    if name.startswith(_CONSTANT + "data-"):
        return None, net.node_ids(name) or net.node_ids(name.removeprefix(_CONSTANT))
    return info.iteration, net.node_ids(name)


def _refuse_damaged(net: DumpNet, missing: Sequence[TensorInfo]) -> None:
    """Raises if a tensor is missing only because its file cannot be read."""
    for problem in net.dump.problems() if missing else ():
        file = TENSOR_FILE.fullmatch(problem.file)
        if not file or net.net not in (None, file["net"]):
            continue
        place = problem.iteration, int(file["rank"]), int(file["graph"]), file["io"] == "output", int(file["slot"])
        label = NodeNames([file["label"]])
        for info in missing:
            asked = info.iteration, info.rank_id, info.root_graph_id, info.is_output, info.slot
            if asked == place and label.find(info.node_name):
                raise RuntimeError(f"{problem.file} cannot be read: {problem.reason}")


def _served_type(tensor: Tensor[Sync]) -> str:
    """The dtype to return. MindSpore has no code for bfloat16 or float8, so they widen, exactly, to float32."""
    dtype = "float32" if tensor.dtype in EXTENDED else tensor.dtype
    if dtype not in _TYPE_CODES:
        raise RuntimeError(f"{tensor.node} is {dtype}, which this API has no code for. Read it with dumpscope.Client.")
    return dtype


def base(tensor: MaybeTensor) -> TensorBaseData:
    if tensor is None:
        return TensorBaseData(0, 0, [])
    dtype = _served_type(tensor)
    return TensorBaseData(math.prod(tensor.shape) * DTYPES[dtype].itemsize, _TYPE_CODES[dtype], list(tensor.shape))


def data(tensor: MaybeTensor) -> TensorData:
    values = io.BytesIO()
    if tensor is not None:
        dtype = _served_type(tensor)
        tensor.download(values, format="raw", dtype=None if dtype == tensor.dtype else dtype)
    return TensorData(values.getvalue(), **vars(base(tensor)))


def stats(tensor: MaybeTensor) -> TensorStatData:
    described = vars(base(tensor))
    if tensor is None:
        return TensorStatData(**described)
    summary = tensor.stats()
    return TensorStatData(
        **described,
        is_bool=tensor.dtype == "bool",
        max_value=summary.max,
        min_value=summary.min,
        avg_value=summary.mean,
        neg_zero_count=summary.negative_count,
        pos_zero_count=summary.positive_count,
        **summary.model_dump(include={"count", "nan_count", "neg_inf_count", "pos_inf_count", "zero_count"}),
    )
