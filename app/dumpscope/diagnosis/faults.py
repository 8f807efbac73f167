"""The judgement of one iteration on one rank."""

from collections.abc import Container
from typing import NamedTuple

from dumpscope.diagnosis.expected_values import mark_expected
from dumpscope.diagnosis.traces import Strand, Strands, is_destination
from dumpscope.formats import operations
from dumpscope.graph.step_graph import NAN, Call, Flow, Phase, flaws
from dumpscope.model.diagnosis import OriginKind
from dumpscope.tensors.indexed_tensor import IndexedTensor


class Fault(NamedTuple):
    """Where a rank's first unexpected value shows."""

    step: "Step"
    strand: Strand
    kind: OriginKind
    call: Call
    tensor: IndexedTensor
    began_at: Call | None = None
    """Where the value began, if that is outside the selected nodes."""

    @property
    def received(self) -> bool:
        return self.strand.received


class Step:
    def __init__(self, flow: Flow, set_aside: Container[int], continues: bool) -> None:
        """`continues` says that the dump has the iteration before this one."""
        self.flow = flow
        self.continues = continues
        self.strands = Strands(flow, set_aside)
        mark_expected(self.strands)
        self.roots = sorted((s for s in self.strands.all if s.is_root), key=lambda strand: strand.call.index)

    def is_unexpected(self, tensor: IndexedTensor) -> bool:
        strand = self.strands.of.get(tensor.id)
        return strand is not None and not strand.reason

    @property
    def may_have_overflowed(self) -> bool:
        """Whether to ask the other ranks and iterations about loss scaling. The scaled loss is a forward scalar."""
        return all(
            root.call.phase != Phase.FORWARD or root.received or root.tensor.encoding.size == 1 for root in self.roots
        )

    def awaits_readers(self, strand: Strand) -> bool:
        """In a step that is still being written: whether the files so far end before the value's fate."""
        in_forward = self.flow.calls[-1].phase == Phase.FORWARD and self.flow.calls[-1].role != "weight"
        return (
            in_forward and self.flow.has_edges and all(self.strands.of[t.id] is strand for t in self._results(strand))
        )

    def _results(self, strand: Strand) -> list[IndexedTensor]:
        return [tensor for call, _ in strand.readers for tensor in call.outputs if flaws(tensor)]

    def first_fault(self, nodes: Container[int] | None = None) -> Fault | None:
        """Among `nodes`, that is the first one that the fault reached, which may only have read it."""
        if not self.roots:
            return None
        fault = self._fault(self.roots[0])
        if nodes is None or fault.call.tensors[0].node_id in nodes:
            return fault
        for call in self.flow.calls:
            for tensor in call.tensors if call.tensors[0].node_id in nodes else ():
                if self.is_unexpected(tensor):
                    strand = self.strands.of[tensor.id]
                    if strand.is_root and strand.call is call:
                        return self._fault(strand)
                    return Fault(self, strand, "input", call, tensor, strand.call if strand.is_root else fault.call)
        return None

    def _fault(self, strand: Strand) -> Fault:
        call, tensor = strand.call, strand.tensor
        if strand.arrived:
            return self._arrival(strand)
        for each in call.inputs:
            parent = self.strands.of.get(each.tensor.id) if each.tensor else None
            if each.tensor and parent and parent.reason == "buffer" and not is_destination(call, each):
                return Fault(self, strand, "input", call, each.tensor)
        if weight := self._weight_spoilt_before(call):
            return Fault(self, strand, "parameter", call, weight)
        return Fault(self, strand, "operation", call, tensor)

    def _arrival(self, strand: Strand) -> Fault:
        call, tensor = strand.call, strand.tensor
        if not call.is_stored:
            return Fault(self, strand, "parameter" if self._is_parameter(call, tensor) else "input", call, tensor)
        if tensor.role == "input":
            reader = next((each for each in self.flow.calls if each.flaws and not each.is_stored), None)
            return Fault(self, strand, "input", call if self.flow.has_edges else reader or call, tensor)
        if tensor.role in ("weight", "optimizer_state", "constant"):
            return Fault(self, strand, "parameter", call, tensor)
        # Plain files have no order, and a weight that is bad in the first one explains all else.
        weights = (t for each in self.flow.calls if each.role == "weight" for t in each.outputs if flaws(t))
        if not self.continues and (weight := next(weights, None)):
            return Fault(self, self.strands.of[weight.id], "parameter", self.strands.of[weight.id].call, weight)
        return Fault(self, strand, "operation", call, tensor)

    def _is_parameter(self, call: Call, tensor: IndexedTensor) -> bool:
        stored = [e.source.role for e in call.inputs if e.tensor is tensor and e.source and e.source is not tensor]
        if {tensor.role, *stored} & {"weight", "constant"} or "optimizer_state" in stored:
            return True
        if stored or tensor.role == "input" or call.is_module:
            return False
        if call.phase != Phase.FORWARD:
            return call.phase == Phase.UPDATE and tensor.slot == "0" and call.tensors[0].op_type.endswith("_")
        if operations.takes_weights(call.name):
            return tensor.slot not in ("0", "input")
        # Otherwise a module lists it as its parameter, or the optimizer finds it bad before updating it.
        return any(
            flaws(other) and other.encoding.shape == tensor.encoding.shape
            for later in self.flow.calls[call.index :]
            for other in later.tensors
            if other.io == "parameter" or (is_applying(later) and other.io == "input" and other.slot == "0")
        )

    def _weight_spoilt_before(self, call: Call) -> IndexedTensor | None:
        """A weight that was saved after the step, yet explains its reader's result better than the reader does."""
        if self.continues or call.phase == Phase.UPDATE or call.name in operations.SINGULAR | operations.EXPONENTIALS:
            return None
        for each in call.inputs:
            held = flaws(each.tensor)
            if each.stale and held and (NAN in held) == (NAN in call.flaws):
                return each.tensor
        return None


def is_applying(call: Call) -> bool:
    """Whether it moves a weight along its gradient."""
    descends = call.name == "add" and call.arguments.get("alpha", "").startswith("-")
    return operations.is_update(call.name) or (descends and call.phase == Phase.UPDATE)
