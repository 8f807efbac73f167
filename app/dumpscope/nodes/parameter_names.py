"""Finds the name of a parameter that an operation read or updated, which dumps give only as a numbered slot."""

import numpy as np

from dumpscope.formats.operations.shared_names import RUNNING_STATISTICS
from dumpscope.graph.call import Call
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.locations import listed_parameter, module_of
from dumpscope.tensors.indexed_tensor import IndexedTensor

# Weight decay and the like change a weight just before its update.
_MOST_EARLIER_WRITES = 3


def parameter_name(graph: StepGraph, tensor: IndexedTensor) -> str | None:
    """None if the tensor is no parameter, or if several have its statistics and none is the reader's own."""
    if name := listed_parameter(tensor):
        return name
    call = graph.call_of(tensor)
    if call is None:
        return None
    if graph.is_recorded:
        return _recorded_name(call, tensor)
    if call.traits.is_batch_norm and tensor.io == "input" and tensor.slot in RUNNING_STATISTICS:
        return _in_module(graph, call, RUNNING_STATISTICS[tensor.slot]) if not graph.has_edges else None
    if tensor.io == "output" and not call.traits.updates_weight and not call.traits.in_place:
        return None
    for _ in range(_MOST_EARLIER_WRITES):
        slots = ("0", f"0.{tensor.slot}") if tensor.io == "output" else (tensor.slot,)
        read = next((each for each in reversed(call.inputs) if each.slot in slots and each.tensor), None)
        if read is None or read.tensor is None:
            return None
        if name := listed_parameter(read.source or read.tensor) or _with_same_statistics(graph, call, read.tensor):
            return name
        if not (read.producer and read.source and read.producer.traits.in_place):
            return None
        call, tensor = read.producer, read.source
    return None


def _recorded_name(call: Call, tensor: IndexedTensor) -> str | None:
    if call.kind in ("gradient", "change"):
        return call.node.rpartition(".grad" if call.kind == "gradient" else ".update")[0]
    if tensor.io == "output":
        return call.facts.get(f"writes.{tensor.slot}")
    return next((listed_parameter(e.source) for e in call.inputs if e.slot == tensor.slot and e.source), None)


def running_variance_name(graph: StepGraph, batch_norm: Call) -> str:
    return _in_module(graph, batch_norm, RUNNING_STATISTICS["2"])


def _in_module(graph: StepGraph, call: Call, name: str) -> str:
    return ".".join(filter(None, (module_of(graph.structure.nodes, call.node), name)))


def _with_same_statistics(graph: StepGraph, reader: Call, tensor: IndexedTensor) -> str | None:
    columns = graph.columns
    sized = columns.tensors(np.flatnonzero((columns.io == "parameter") & (columns.size == tensor.encoding.size)))
    equal = [each for each in sized if _figures(each) == _figures(tensor)]
    around = graph.structure.nodes.ancestors(reader.record)[:1]
    names = {listed_parameter(each) for each in [each for each in equal if each.node in around] or equal}
    return names.pop() if len(names) == 1 else None


def _figures(tensor: IndexedTensor) -> object:
    """Those that a transposed copy shares."""
    stats = tensor.stats
    return stats and (stats.min, stats.max, stats.has_nan, stats.has_pos_inf, stats.has_neg_inf, stats.nan_count)
