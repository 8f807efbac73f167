"""Decides whether an operation, an input or a parameter brought a NaN or Inf, and which call and tensor to name."""

from collections.abc import Iterator

from dumpscope.diagnosis.step_outcome import StepOutcome, applying_calls, is_applying
from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces, is_destination
from dumpscope.formats.framework_names import is_data_loader_file
from dumpscope.formats.operations.shared_names import DATA_SLOTS
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.diagnosis import OriginKind
from dumpscope.nodes.stacks import stack_of
from dumpscope.tensors.indexed_tensor import IndexedTensor

_Named = tuple[NonFiniteTrace, OriginKind, Call, IndexedTensor]


def _only_places(call: Call) -> bool:
    traits = call.traits
    return traits.fills or traits.is_view or traits.writes_into_first or traits.is_module


def is_batch(tensor: IndexedTensor, batch: Call) -> bool:
    """A recording links no operation to a model's argument, so one is known by its shape and its flaws."""
    return tensor.encoding.shape == batch.outputs[0].encoding.shape and flaws(tensor) == batch.flaws


def is_in_loader(call: Call) -> bool:
    return any(is_data_loader_file(frame.file) for frame in stack_of(call.record))


class OriginKinds:
    """Decides for the roots of one step. `continues` says that the dump has the iteration before it."""

    def __init__(self, graph: StepGraph, traces: NonFiniteTraces, outcome: StepOutcome, continues: bool) -> None:
        self._outcome = outcome
        self._graph = graph
        self._traces = traces
        self._continues = continues

    def of(self, root: NonFiniteTrace) -> _Named:
        call, tensor = root.call, root.tensor
        if self._graph.is_recorded and (found := self._of_recorded(root)):
            return found
        if root.arrived:
            return self._of_operand(root) if call.has_operation else self._of_stored(root)
        for each in call.inputs:
            parent = self._traces.of(each.tensor)
            if each.tensor and parent and parent.reason == "buffer" and not is_destination(call, each):
                return root, "input", call, each.tensor
        if weight := self._weight_bad_before(call):
            return root, "parameter", call, weight
        return root, "operation", call, tensor

    def _of_recorded(self, root: NonFiniteTrace) -> _Named | None:
        call, tensor = root.call, root.tensor
        if self._graph.is_light and call.traits.is_module:
            for weight in self._graph.of_kind("weight"):
                own = self._traces.of(weight.outputs[0])
                if "initial" in weight.facts and own and not own.reason:
                    return root, "parameter", call, weight.outputs[0]
        if call.kind in ("loss", "gradient"):
            return root, "operation", call, tensor
        if self._outcome.only_gradients_went_bad and call.phase == Phase.FORWARD and _only_places(call):
            return self._first_arithmetic(root)
        if root.arrived and call.phase == Phase.FORWARD and not self._is_parameter(call, tensor):
            if call.traits.writes_into_first and "writes.0" in call.facts and call.flaws:
                return root, "parameter", call, call.outputs[0]
            return self._first_in_model(root) or self._first_after_loader(root)
        return None

    def _first_arithmetic(self, root: NonFiniteTrace) -> _Named | None:
        """A program may mark missing values with NaN. Its mistake is then to compute with them."""
        computing = (each for each in self._spreading_reads(root) if not _only_places(each[0]))
        return next(((root, "input", *each) for each in computing), None)

    def _first_in_model(self, root: NonFiniteTrace) -> _Named | None:
        """Data is often read before it is a batch, as by a loader that stacks its samples."""
        batches = [each for each in self._graph.of_kind("batch") if each.flaws and each.index > root.call.index]
        for reader, tensor in self._spreading_reads(root) if batches else ():
            if any(each.index < reader.index and is_batch(tensor, each) for each in batches):
                return root, "input", reader, tensor
        return None

    def _first_after_loader(self, root: NonFiniteTrace) -> _Named | None:
        """For a batch that the model is not given, such as the labels."""
        reads = self._spreading_reads(root) if is_in_loader(root.call) else ()
        return next(((root, "input", *each) for each in reads if not is_in_loader(each[0])), None)

    def _spreading_reads(self, root: NonFiniteTrace) -> Iterator[tuple[Call, IndexedTensor]]:
        """The calls that it made bad, the nearest first, each with the tensor that brought it."""
        carriers = [root]
        seen = {root}
        for trace in carriers:
            for reader, each in trace.readers:
                following = self._traces.of(next(filter(flaws, reader.outputs), None))
                if following and each.tensor:
                    yield reader, each.tensor
                if following and following not in seen:
                    seen.add(following)
                    carriers.append(following)

    def _of_operand(self, root: NonFiniteTrace) -> _Named:
        if self._is_parameter(root.call, root.tensor):
            return root, "parameter", root.call, root.tensor
        for reader, each in root.readers if root.call.traits.inspects else ():
            if reader.flaws and each.tensor:  # a test for missing values is not what they broke
                return root, "input", reader, each.tensor
        return root, "input", root.call, root.tensor

    def _of_stored(self, root: NonFiniteTrace) -> _Named:
        call, tensor = root.call, root.tensor
        if tensor.role == "input":
            reader = next((each for each in self._traces.calls if each.flaws and each.has_operation), None)
            return root, "input", call if self._graph.has_edges else reader or call, tensor
        is_kept = tensor.role in ("weight", "optimizer_state", "constant")
        # Plain files have no order. A bad weight says more than its optimizer's state, and in the first iteration it
        # explains all else.
        if (call.is_plain and tensor.role == "optimizer_state") or not (is_kept or self._continues):
            for weight in (t for each in self._traces.calls if each.role == "weight" for t in each.outputs):
                if (own := self._traces.of(weight)) and not own.reason:
                    return own, "parameter", own.call, weight
        return root, "parameter" if is_kept else "operation", call, tensor

    def _is_parameter(self, call: Call, tensor: IndexedTensor) -> bool:
        stored = [e.source.role for e in call.inputs if e.tensor is tensor and e.source and e.source is not tensor]
        if {tensor.role, *stored} & {"weight", "constant"} or "optimizer_state" in stored:
            return True
        if stored or tensor.role == "input" or call.traits.is_module:
            return False
        if self._graph.is_recorded and call.phase == Phase.FORWARD:
            return False
        if call.phase != Phase.FORWARD:
            return call.phase == Phase.UPDATE and tensor.slot == "0" and call.traits.in_place
        if call.traits.takes_weights:
            return tensor.slot not in DATA_SLOTS
        # Otherwise a module lists it as its parameter, or the optimizer finds it bad before updating it.
        return any(
            flaws(other) and other.encoding.shape == tensor.encoding.shape
            for later in (*self._traces.calls, *applying_calls(self._graph))
            if later.index >= call.index
            for other in later.tensors
            if other.io == "parameter" or (is_applying(later) and other.io == "input" and other.slot == "0")
        )

    def _weight_bad_before(self, call: Call) -> IndexedTensor | None:
        """A weight that was saved after the step, yet explains its reader's result better than the reader does."""
        if self._continues or call.phase == Phase.UPDATE or (call.traits.singular or call.traits.is_exponential):
            return None
        for each in call.inputs:
            held = flaws(each.tensor)
            if each.stale and held and (NAN in held) == (NAN in call.flaws):
                return each.tensor
        return None
