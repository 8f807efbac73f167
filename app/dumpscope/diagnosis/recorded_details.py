"""What only a recording can add to an origin: a bad batch's argument and rows, and the weight that a value reached."""

import re

from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.origin_kind import is_batch, is_in_loader
from dumpscope.formats.operations.shared_names import AXIS_SLOT
from dumpscope.graph.call import Call
from dumpscope.graph.flaws import flaws

_NUMBER = re.compile(r"[0-9]{1,9}")
_MOST_ROWS = 100


def bad_batch(fault: Fault) -> tuple[str | None, list[int]]:
    """The model's argument and the rows. A batch that the model is not given, such as the labels, has only rows."""
    graph = fault.step.graph
    if fault.kind != "input" or not graph.is_recorded:
        return None, []
    holder = graph.call_of(fault.tensor)
    key = f"rows.{fault.tensor.slot}" if fault.tensor.io == "input" else "rows"
    rows = holder.arguments.get(key, "") if holder else ""
    before = [each for each in graph.of_kind("batch") if each.flaws and each.index <= fault.call.index]
    if rows:
        batch = next((each for each in reversed(before) if each.arguments.get("rows") == rows), None)
    else:  # an operation of this iteration put it together
        batch = next((each for each in reversed(before) if is_batch(fault.tensor, each)), None)
    if batch:
        return batch.node.partition("/")[2], _numbers(batch.arguments.get("rows", ""))
    if holder and holder.traits.stacks and fault.tensor.io == "output" and holder.arguments.get(AXIS_SLOT, "0") == "0":
        return None, [row for row, each in enumerate(holder.inputs) if flaws(each.tensor)][:_MOST_ROWS]
    return None, _numbers(rows)


def _numbers(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


def was_fetched_ahead(first: Fault, later: Fault) -> bool:
    """Whether `first` is only the loading of the batch with which the iteration of `later` began."""
    return first.kind == "input" and (is_in_loader(first.trace.call) or bad_batch(later)[0] is not None)


def first_weight_reached(fault: Fault) -> str | None:
    """For a value that an optimizer made on its way to the weight."""
    reached: list[Call] = [fault.call]
    for call in fault.step.calls_after(fault.call):
        if call.flaws and any(each.producer in reached and flaws(each.tensor) for each in call.inputs):
            if call.kind == "weight":
                return call.node
            reached.append(call)
    return None
