"""Groups the expected NaN and Inf, such as masks, that a diagnosis lists as set aside."""

from collections.abc import Container, Iterable

from dumpscope.diagnosis.explanation import REASONS
from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.traces import NonFiniteTrace
from dumpscope.formats.operations.lookup import plain_name
from dumpscope.model.diagnosis import Reason, SetAside
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.nodes.locations import library_source
from dumpscope.nodes.stacks import frame_of, library_frame, stack_of, user_frame

_MOST_NODES = 20


class SetAsideGroups:
    """The groups of one diagnosis: one for each reason and source line, however many layers share it."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Reason, object], SetAside] = {}

    def add(self, step: StepFaults, skipped: bool, nodes: Container[int] | None) -> None:
        """`skipped` says that a loss scaler dealt with the step's `scalable_roots`."""
        step = step.fully_traced() if skipped else step
        for trace in step.traces.all:
            reason = trace.reason or ("loss_scaling" if skipped and trace not in step.lesser else None)
            tensors = [each for each in trace.tensors if nodes is None or each.node_id in nodes] if reason else []
            if reason is None or not tensors:
                continue
            source, first = frame_of(trace.call.record), tensors[0]
            key = reason, _line(trace) if trace.reason else None
            if key not in self._groups:
                self._groups[key] = SetAside(
                    reason=reason,
                    explanation=REASONS[reason],
                    node=trace.call.node,
                    source=source,
                    library_source=library_source(trace.call.record),
                    nodes=[],
                    iterations=[],
                    ranks=[],
                    tensors=0,
                    tensor=first.record(with_summary=True),
                )
            group = self._groups[key]
            group.tensors += len(tensors)
            if len(group.nodes) < _MOST_NODES:
                group.nodes = [*dict.fromkeys([*group.nodes, *(tensor.node for tensor in tensors)])][:_MOST_NODES]
            iteration = trace.call.tensors[0].iteration
            if iteration >= INIT_ITERATION and group.iterations[-1:] != [iteration]:
                group.iterations.append(iteration)
            if first.rank not in group.ranks:
                group.ranks = sorted([*group.ranks, first.rank])

    def withdraw(self, origin: NonFiniteTrace, traces: Iterable[NonFiniteTrace]) -> None:
        """For a value that was set aside until a later iteration showed its harm, with those made of it."""
        harmful = {origin}
        for trace in traces if origin.reason else ():
            if trace.reason and (trace is origin or not harmful.isdisjoint(trace.parents)):
                harmful.add(trace)
                self._groups.pop((trace.reason, _line(trace)), None)

    def listed(self) -> list[SetAside]:
        return list(self._groups.values())


def _line(trace: NonFiniteTrace) -> object:
    stack = stack_of(trace.call.record)
    return (user_frame(stack), library_frame(stack)) if stack else plain_name(trace.call.tensors[0].op_type)
