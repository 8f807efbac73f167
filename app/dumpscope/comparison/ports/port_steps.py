"""Compares one step after another of two implementations, and tells such a pair from two runs of one program."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import numpy as np

from dumpscope.comparison import explanation
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.divergence import Limits, PairJudgement, status_of
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.judged_step import JudgedStep
from dumpscope.comparison.pair_measurement import PairMeasurer
from dumpscope.comparison.pairing import Matches
from dumpscope.comparison.ports.agreement import FARTHEST, Agreement
from dumpscope.comparison.ports.dataflow import Dataflow
from dumpscope.comparison.ports.meetings import Meeting, Meetings, Partners
from dumpscope.comparison.ports.parting import parting
from dumpscope.comparison.ports.search import Match, Search
from dumpscope.comparison.step_judgement import StepJudgement
from dumpscope.formats.framework_names import is_compiled, stem
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import PairedBy
from dumpscope.model.tensors import is_operation
from dumpscope.model.wording import named, percent

_NOTE = (
    "The two programs run different operations, so their tensors were paired by value. A tensor without a partner "
    "counts by its effect on the next layer, on the model's result and on the gradients."
)
_DRIFTED = (
    f"The results drift more than {percent(FARTHEST)} apart, which would hide a mistake. Compare the first iterations "
    "only, or in float32."
)


def programs_differ(left: StepGraph, right: StepGraph) -> bool:
    """Whether their forward passes run other operations or, if a side was dumped without those, other modules."""
    (ours, our_modules), (theirs, their_modules) = _forward_calls(left), _forward_calls(right)
    if any(map(is_compiled, ours + theirs)):
        return False
    if ours and theirs:
        return ours != theirs if left.is_recorded else [*map(stem, ours)] != [*map(stem, theirs)]
    return bool({*our_modules} - {*their_modules}) and bool({*their_modules} - {*our_modules})


def shared_start(left: StepGraph, right: StepGraph) -> list[str]:
    """The left's operations before the first at which the two forward passes differ."""
    both = zip(_forward_calls(left)[0], _forward_calls(right)[0], strict=False)
    return [ours for ours, _ in takewhile(lambda names: stem(names[0]) == stem(names[1]), both)]


def _forward_calls(graph: StepGraph) -> tuple[list[str], list[str]]:
    """The operations and the modules. A recording numbers its views, so there they count too."""
    table = graph.table
    forward = (table.phases == Phase.FORWARD) & np.fromiter(map(is_operation, table.op_types), bool)
    modules = table.having(lambda traits: traits.is_module)
    computes = ~table.having(lambda traits: (traits.is_view or traits.is_cast) and not graph.is_recorded)
    chosen = forward & ~modules & computes, forward & modules
    operations, others = ([table.nodes[call] for call in np.flatnonzero(each)] for each in chosen)
    return operations, others


class PortSteps:
    """The steps of one rank."""

    def __init__(self, measurer: PairMeasurer, limits: Limits) -> None:
        self._measurer, self._limits = measurer, limits
        self._partners: Partners = {}
        self._drift: float | None = None
        self._has_failed = False

    def judged(self, left: StepGraph, right: StepGraph, selected: tuple[Array, Array]) -> JudgedStep:
        """`selected` says for each row of each side whether it counts."""
        ours, theirs = (
            Dataflow(graph, partial(self._measurer.statistics, side, graph.columns))
            for side, graph in enumerate((left, right))
        )
        search = Search(left, right, self._measurer)
        agreement = Agreement(ours, theirs, search, self._limits, self._drift)
        meetings = Meetings(ours, theirs, search, agreement, self._partners)
        weights = [each.match.error for each in meetings.found if each.kind == "weight"]
        self._drift = max([meetings.drift, *sorted(weights)[len(weights) // 2 :][:1]])
        counted = _counted(meetings.found, selected, agreement)
        failed = next((each for each in counted if not agreement.allows(each.match, each.carried)), None)
        parted = failed and parting(failed, ours, theirs, search, agreement)

        chosen = {value.row: (match, agreement.carried[value]) for value, match in agreement.equal.items()}
        chosen |= {each.left.row: (each.match, each.carried) for each in meetings.found}
        if parted and (value := parted.match.candidate.left).row not in {each.left.row for each in counted}:
            chosen[value.row] = parted.match, agreement.carried[value]
        by: PairedBy = "value"
        matches = Matches.of({row: (m.right.row, by) for row, (m, _) in chosen.items()}, *map(len, selected))
        shown = parted.match.candidate.left.row if parted else -2
        matches = matches.take(
            matches.among(*selected) | np.isin(matches.left, [shown, *(m.left.row for m in counted)])
        )
        step = ComparedStep(left, right, matches, {row: m.candidate.alignment for row, (m, _) in chosen.items()})
        measured = step.measure(self._measurer)
        judgements = {
            row: _judgement(pair, *chosen[row], agreement)
            for row, pair in zip(measured.left_rows.tolist(), measured.pairs(left), strict=True)
        }
        result = JudgedStep(step, measured, gaps=list(_gaps(meetings, counted, ours, selected)), notes=[_NOTE])
        result.is_port = True
        self._has_failed |= bool(failed)
        if not self._has_failed and any(each.kind == "result" and each.match.error > FARTHEST for each in counted):
            result.gaps.append(_DRIFTED)
        finals = sorted(
            (m.left for m in counted if m.kind == "result" and m.left.row in judgements), key=lambda v: v.size > 1
        )
        result.final = judgements[finals[-1].row].pair.place if finals else None
        first = None
        if failed and parted:
            judgement = judgements[shown]._replace(kind=parted.kind, reader=parted.reader.tensor)
            first = counted.index(failed), judgement._replace(excess=judgements[failed.left.row].excess)
            result.divergence = explanation.record(first[1], step, parted.explanation, parted.parameter)
        excess = max((judgements[each.left.row].excess for each in counted), default=0.0)
        result.judgement = StepJudgement.of(list(judgements.values()), first)._replace(excess=excess)
        return result


def _counted(meetings: list[Meeting], selected: tuple[Array, Array], agreement: Agreement) -> list[Meeting]:
    """The selected ones, and any other that fails before one of them differs, since it would excuse that one."""
    is_selected = [selected[0][each.left.row] and selected[1][each.match.right.row] for each in meetings]
    differing = (i for i, each in enumerate(meetings) if is_selected[i] and not agreement.allows(each.match, 0.0))
    last = max(differing, default=0)
    return [
        each
        for place, each in enumerate(meetings)
        if is_selected[place] or (place < last and not agreement.allows(each.match, each.carried))
    ]


def _judgement(pair: MeasuredPair, match: Match, carried: float, agreement: Agreement) -> PairJudgement:
    excess = agreement.excess(match.candidate.left, pair.error, carried)
    status = status_of(pair, excess, agreement.tolerance)
    return PairJudgement(pair, status, carried, agreement.tolerance, excess, "operation", pair.left)


def _gaps(meetings: Meetings, counted: list[Meeting], left: Dataflow, selected: tuple[Array, Array]) -> Iterator[str]:
    results, gradients = (
        [
            [value.tensor.node for value in values if wanted[value.row]]
            for values, wanted in zip(lone, selected, strict=True)
        ]
        for lone in (meetings.lone_results, meetings.lone_gradients)
    )
    has_array = any(each.kind == "result" and (each.left.size > 1 or left.gradients) for each in counted)
    if all(results) or (any(results) and not has_array):
        names = named(dict.fromkeys(results[0] + results[1]))
        yield f"These results have no partner of their size: {names}. Make both programs return the same."
    if any(gradients):
        names = named(dict.fromkeys(gradients[0] + gradients[1]))
        yield f"The gradients without a partner differ in total: {names}. Train the same weights on both sides."
    backward = (left.graph.columns.role == "gradient") & selected[0]
    if backward.any() and not left.gradients:
        yield "The backward passes were not compared, since the dump names no parameters. Dump at the level mix."
