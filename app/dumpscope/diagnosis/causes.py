"""Names the likely cause of a fault, where the operation and its inputs make it plain, and says what to change."""

from collections.abc import Sequence

from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.poles import Cause, has_zero, operands, pole_of
from dumpscope.formats.operations.shared_names import IGNORED_LABEL, RUNNING_STATISTICS
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, OVERFLOW, flaws
from dumpscope.model.tensors import GRAPH_PARAMETER
from dumpscope.nodes.parameter_names import parameter_name, running_variance_name
from dumpscope.tensors.dtypes import is_float, largest_finite
from dumpscope.tensors.indexed_tensor import IndexedTensor

# A sum of products can pass the range when its factors, multiplied, come this close to it.
_NEAR_LIMIT = 1e-3
# Weights have blown up when their largest magnitude has grown this many times, to at least this size.
_BLOWN_GROWTH, _BLOWN_SIZE = 100, 10
_SOUND_GROWTH = 10

ADAM_EPSILON = Cause(
    "division by zero, since Adam's eps and small squared gradients are 0 in float16",
    "Keep the weights in float32 under autocast, or set eps to 1e-4.",
)
_ALL_IGNORED = Cause(
    "a batch in which every label is ignored, so that the mean is 0/0",
    "Skip such batches, or sum and divide by at least 1.",
)
_UNWRITTEN = Cause("a buffer that was read before all of it was written", "Make it with zeros, or write all of it.")
_LOADED = Cause(
    "a weight that was bad when it was loaded, or before the dump began", "Check the checkpoint it came from."
)
_WRITTEN = Cause("a value that this line copied into it", "Check that value, or the checkpoint it came from.")
_STATISTICS_STAY = "batch-norm statistics, which a skipped step does not undo"
_KEEP_STATISTICS = "Use bfloat16, or restore the statistics after a skipped step."
_MASK_FIRST = "Replace or drop those elements before the arithmetic, not after it."


def likely_cause(fault: Fault, weight_history: Sequence[IndexedTensor] = ()) -> Cause | None:
    """`weight_history` is the step's largest weight, at earlier iterations and at this one."""
    if fault.received or (fault.step.graph.is_light and fault.tensor.node == fault.call.node):
        return None
    if fault.kind != "operation":
        return _of_arrival(fault)
    cause = _of_operation(fault) or _of_growth(fault, weight_history) or _of_range(fault)
    if cause and _poisons_only_backward(fault):
        return Cause(f"{cause.text}, masked too late: the loss is finite, but not its gradient", _MASK_FIRST)
    if cause and (name := _spoiled_statistics(fault)):
        if not any(each.encoding.dtype == "float16" for each in fault.call.tensors):
            return Cause(cause.text, cause.advice, name)
        return Cause(f"{cause.text}; it stays in {_STATISTICS_STAY}", _KEEP_STATISTICS, name)
    return cause


def _of_arrival(fault: Fault) -> Cause | None:
    if any(parent.reason == "buffer" for parent in fault.trace.parents):
        return _UNWRITTEN
    if fault.kind == "input":
        if _poisons_only_backward(fault):
            what = "missing values that are masked" if NAN in flaws(fault.tensor) else "an Inf in the data, made finite"
            return Cause(f"{what} too late: the loss is finite, but not its gradient", _MASK_FIRST)
        return None
    if fault.step.graph.is_recorded:
        return _of_recorded_parameter(fault)
    if fault.call.traits.is_batch_norm and fault.tensor.io == "input" and fault.tensor.slot in RUNNING_STATISTICS:
        return Cause(f"an earlier overflow that reached {_STATISTICS_STAY}", _KEEP_STATISTICS)
    if not fault.call.has_operation:
        return None
    if fault.step.continues and fault.tensor.encoding.dtype == "float16":
        return Cause("an update in float16 that the dump does not show, where Adam's eps is 0", ADAM_EPSILON.advice)
    if fault.step.continues:
        return Cause(
            "a write to it that the dump does not show", "Dump the optimizer's step too, and all that writes it."
        )
    return _LOADED


def _of_recorded_parameter(fault: Fault) -> Cause | None:
    graph = fault.step.graph
    if fault.call.has_operation and fault.tensor in fault.call.outputs and not fault.call.traits.is_module:
        return _WRITTEN
    stored = graph.latest(parameter_name(graph, fault.tensor) or "")
    if stored and "initial" in stored.facts:
        return _LOADED
    if fault.call.has_operation:
        return None
    return Cause("a write by code that bypasses torch's operators", "Look at fused optimizers and other extensions.")


def _of_operation(fault: Fault) -> Cause | None:
    call = fault.call
    expected = {parent.reason for parent in fault.trace.parents}
    if call.traits.is_class_loss and NAN in call.flaws and _ignores_every_label(call):
        return _ALL_IGNORED
    if expected & {"mask", "bound"}:
        return _of_mask(call)
    if flaws(fault.tensor) == {OVERFLOW}:  # a device raises the same flag outside an operation's domain
        return None if call.traits.singular else _beyond(fault.tensor.encoding.dtype)
    if expected:
        return Cause("an operation on values that were set aside", "Replace them before this line.")
    if NAN in call.flaws and "nan" in call.arguments.values() and not call.traits.fills:
        return Cause("a Python number that is NaN, such as a learning rate", "Check the code that computes it.")
    if call.traits.updates_weight and fault.tensor.encoding.dtype == "float16":
        return ADAM_EPSILON if any(has_zero(each) and each.min == 0 for each in operands(call)[1:]) else None
    return pole_of(call, fault.step.graph)


def _ignores_every_label(call: Call) -> bool:
    ignored = call.arguments.get(*IGNORED_LABEL)
    labels = (each.tensor for each in call.inputs if each.tensor and not is_float(each.tensor.encoding.dtype))
    ranges = [(each.stats.min, each.stats.max) for each in labels if each.stats]
    # A label that is passed by position shows only as one of the scalar arguments.
    named = {ignored, *(value for slot, value in call.arguments.items() if slot.isdigit())}
    return any(low is not None and low == high and f"{low:.0f}" in named for low, high in ranges)


def _of_mask(call: Call) -> Cause:
    if call.traits.is_class_loss or call.traits.picks or call.kind == "loss":
        text = "a label that points at a masked class, or a row that is masked entirely"
        return Cause(text, "Ignore such labels, or leave their class unmasked.")
    if NAN in call.flaws and (call.traits.normalises or call.traits.is_subtraction):
        text = "a row that is masked entirely, so that softmax computes -Inf minus -Inf"
        return Cause(text, "Leave one position of each row open, or mask with finfo.min.")
    if NAN in call.flaws and call.traits.is_multiplication:
        return Cause("a mask's Inf multiplied by zero", "Apply the mask with masked_fill or where.")
    text = "arithmetic on a mask's Inf, which only a softmax or a comparison can take"
    return Cause(text, "Apply the mask just before the softmax.")


def _of_growth(fault: Fault, history: Sequence[IndexedTensor]) -> Cause | None:
    sizes = [(each, each.stats.abs_max) for each in history if each.stats and each.stats.abs_max]
    if len(sizes) < 2 or sizes[-1][1] < max(_BLOWN_SIZE, _BLOWN_GROWTH * sizes[0][1]):
        return None
    sound, size = [each for each in sizes if each[1] < _SOUND_GROWTH * sizes[0][1]][-1]
    growth = f"{parameter_name(fault.step.graph, history[-1]) or 'one'} grew from {size:.3g} to {sizes[-1][1]:.3g}"
    return Cause(
        f"weights that blew up, from the update of iteration {sound.iteration} on: {growth}",
        "Lower the learning rate, warm it up, or clip the gradients.",
    )


def _of_range(fault: Fault) -> Cause | None:
    dtype, call = fault.tensor.encoding.dtype, fault.call
    sizes = sorted(filter(None, (each.abs_max for each in operands(call))))
    if not is_float(dtype):
        return None
    if call.flaws == {NAN}:  # as when a norm's variance overflows
        squares = call.traits.is_norm and sizes and sizes[-1] * sizes[-1] >= largest_finite("float32")
        return _beyond(dtype) if squares else None
    if call.traits.is_exponential:
        argument = f"up to {sizes[-1]:.4g}" if sizes else "a large number"
        text = f"the exponential of {argument}, {_beyond(dtype).text}"
        return Cause(text, "Subtract the maximum first, clamp the argument, or stay in logarithms.")
    reach = sizes[-1] * max(sizes[-2:][0], 1) if sizes else 0
    return _beyond(dtype) if reach >= largest_finite(dtype) * _NEAR_LIMIT else None


def _beyond(dtype: str) -> Cause:
    limit = f" ({largest_finite(dtype):.5g})" if is_float(dtype) else ""
    wider = "Run this part in bfloat16 or float32, or scale its inputs down."
    return Cause(
        f"a result beyond the range of {dtype}{limit}",
        wider if dtype == "float16" else "Normalise its inputs, or find what made them so large.",
    )


def _poisons_only_backward(fault: Fault) -> bool:
    # What a loop does to its gradients before the step counts as forward too, but no backward operation follows it.
    table = fault.step.graph.table
    is_backward = (table.phases == Phase.BACKWARD) & (table.op_types != GRAPH_PARAMETER)
    is_forward = fault.call.phase == Phase.FORWARD and bool(is_backward[fault.call.index :].any())
    return is_forward and fault.influence.is_grave and fault.step.outcome.only_gradients_went_bad


def _spoiled_statistics(fault: Fault) -> str | None:
    """The running variance of the first batch norm that the value reached, if the weights were spared."""
    step = fault.step
    if fault.call.phase != Phase.FORWARD or step.reaches_weights or not step.outcome.has_backward:
        return None
    if step.graph.is_recorded:
        spoiled = (call.node for call in step.graph.of_kind("buffer") if step.is_unexpected(call.outputs[0]))
        return next((name for name in spoiled if name.endswith(RUNNING_STATISTICS["2"])), None)
    for call in step.graph.having(lambda traits: traits.is_batch_norm and not traits.is_module):
        slots = {each.slot for each in call.inputs}
        is_training = "True" in call.arguments.values() and not slots.isdisjoint(RUNNING_STATISTICS)
        if call.index >= fault.call.index and is_training and any(map(step.is_unexpected, call.outputs)):
            return running_variance_name(step.graph, call)
    return None
