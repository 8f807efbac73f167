"""Pairs and measures one step after another, in the way that suits what the two sides ran."""

from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np

from dumpscope.comparison import input_shapes
from dumpscope.comparison.aligned_pairs import aligned_step
from dumpscope.comparison.divergence import Limits
from dumpscope.comparison.drift import History
from dumpscope.comparison.judged_step import JudgedStep
from dumpscope.comparison.name_mapping import NameMapping
from dumpscope.comparison.omissions import omissions
from dumpscope.comparison.pair_measurement import PairMeasurer
from dumpscope.comparison.pairing import Matches, Pairing
from dumpscope.comparison.ports.port_steps import PortSteps, programs_differ, shared_start
from dumpscope.comparison.sides import ComparedSide
from dumpscope.comparison.step_judgement import judge_step
from dumpscope.comparison.step_pairs import StepPair
from dumpscope.graph.step_graph import StepGraph
from dumpscope.jobs.context import JobContext
from dumpscope.model.comparison import ComparisonRequest
from dumpscope.tensors import slices

_SLICED = "The runs' inputs differ in shape, so only the forward pass's sliced results decide the verdict."


class StepComparer:
    """Pairs by name and order. Two programs that disagree that way are paired again, by value."""

    def __init__(
        self, context: JobContext, request: ComparisonRequest, left: ComparedSide, right: ComparedSide, limits: Limits
    ) -> None:
        self._left, self._right, self._limits = left, right, limits
        self._slices = request.left.slice, request.right.slice
        for text in filter(None, self._slices):
            slices.check_syntax(text)
        self.mapping = NameMapping(request.mapping)
        self.measurer = PairMeasurer(context, left.dump, right.dump, request.rtol, request.atol)
        self._pairing = Pairing(self.mapping)
        self._ports: dict[int, PortSteps] = {}

    def measured(self, step_pair: StepPair, history: History, on_progress: Callable[[int], None]) -> JudgedStep:
        """It has a judgement only if the programs differ."""
        left, right = self._left.graph(step_pair.left), self._right.graph(step_pair.right)
        rank, is_whole = step_pair.key[1], bool(step_pair.left and step_pair.right)
        selected = self._left.selects(left.columns)
        has_results = is_whole and input_shapes.has_results(left, selected)
        shapes = input_shapes.differing_inputs(left, right) if has_results else None
        if rank in self._ports and is_whole and not shapes:
            return self._as_port(rank, left, right)
        matches = self._matches(left, right)
        # The added item answers for the row -1 of a side that has no tensor.
        ours = np.append(selected, False)[matches.left]
        theirs = np.append(self._right.selects(right.columns), False)[matches.right]
        kept = matches.among(self._left.keeps(left.columns), self._right.keeps(right.columns))
        matches, is_alike = matches.take(np.where(matches.left >= 0, ours, theirs) & kept), matches.is_in_step
        step, notes = aligned_step(left, right, matches, self._slices, self.measurer)
        found = JudgedStep(step, step.measure(self.measurer, on_progress), notes=[*self._wrappers(), *notes])
        if shapes:
            excused = input_shapes.excused(step, is_first=not history.errors)
            found.measured, found.inputs_differ = found.measured._replace(excused=excused), True
            found.gaps = input_shapes.gaps(step, shapes, excused, any(self._slices))
            found.notes += [_SLICED] if any(self._slices) and not found.gaps else []
        elif not has_results and _all_met(found):
            return found  # weights of the same names, whatever computed them
        elif is_whole and (left.is_recorded or not is_alike) and programs_differ(left, right):
            # A recording numbers its operations within each module, so equal names mean nothing here.
            found.judgement = None if left.is_recorded else judge_step(found.measured, history, self._limits)
            if not _agrees(found):
                self._ports[rank] = PortSteps(self.measurer, self._limits)
                port = self._as_port(rank, left, right)
                first = found.judgement and found.judgement.first_divergence
                # Up to there they are one program, in which names tell more than values.
                if not (port.divergence and first and first[1].reader.node in shared_start(left, right)):
                    return port
                del self._ports[rank]
        return found

    def _as_port(self, rank: int, left: StepGraph, right: StepGraph) -> JudgedStep:
        ours = self._left.selects(left.columns) & self._left.keeps(left.columns)
        theirs = self._right.has_role(right.columns) & self._right.keeps(right.columns)
        return self._ports[rank].judged(left, right, (ours, theirs))

    def _matches(self, left: StepGraph, right: StepGraph) -> Matches:
        """Two files that were named as dumps, and hold one array each, need no name in common."""
        sides = (self._left, left.columns), (self._right, right.columns)
        if all(len(own) == 1 and PurePosixPath(side.dump.path).name == own.file[0] for side, own in sides):
            return Matches.of({0: (0, "order")}, 1, 1)
        return self._pairing.matches(left, right)

    def _wrappers(self) -> list[str]:
        return [f'Names on the {side} were paired without their "{part}".' for side, part in self._pairing.wrappers]


def _all_met(found: JudgedStep) -> bool:
    return bool(found.step.is_measured.any()) and not any(omissions(found.step))


def _agrees(found: JudgedStep) -> bool:
    """What only one side omits is a gap however the tensors are paired."""
    if found.judgement is None or found.judgement.first_divergence:
        return False
    return not found.step.table.having("shape_mismatch").any() and not all(omissions(found.step))
