"""What a rule yields."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dumpscope.formats.records import Stack
from dumpscope.graph.call import Call
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.locations import module_of
from dumpscope.nodes.stacks import stack_of


class Sighting(NamedTuple):
    """Those of one rule at one source line become one finding."""

    subjects: Sequence[str]
    iterations: Sequence[int]
    stack: Stack
    evidence: Mapping[str, float | str]
    explanation: str
    """`{subjects}` stands for the names of all that were joined."""
    advice: str
    is_certain: bool = True
    """Otherwise it may be a choice, and is only a remark."""
    ranks: Sequence[int] = ()
    """A rule that looks at one rank leaves them out."""


def at_call(
    graph: StepGraph,
    call: Call,
    evidence: Mapping[str, float | str],
    explanation: str,
    advice: str,
    is_certain: bool = True,
) -> Sighting:
    module = module_of(graph.structure.nodes, call.node)
    subjects, iterations = [module] if module else [], [call.tensors[0].iteration]
    return Sighting(subjects, iterations, stack_of(call.record), evidence, explanation, advice, is_certain)
