"""Finds the pairs of a step whose error is larger than the errors of their operation's inputs explain."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from dumpscope.comparison import error_growth
from dumpscope.comparison.drift import Drift, History
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.operands import is_weight, why_irrelevant
from dumpscope.comparison.operations import Operation, differing_arguments
from dumpscope.graph.step_structure import StepStructure
from dumpscope.model.comparison import PairStatus
from dumpscope.tensors.indexed_tensor import IndexedTensor

Kind = Literal["operation", "input", "parameter"]

_LEARNT = ("weight", "optimizer_state")
_STAND_INS = 12
# Writers compute the mean and norm of whole numbers in float32.
_FIGURE_ROUNDING = 1e-5
# An operation whose scalar arguments differ gets little benefit of the doubt.
_SUSPECT_JUMP = 1.5


class Limits(NamedTuple):
    """The request's `tolerance` and `jump`."""

    tolerance: float | None
    jump: float


class PairJudgement(NamedTuple):
    """A pair's status, with the error that its inputs explain."""

    pair: MeasuredPair
    status: PairStatus
    carried: float
    tolerance: float
    excess: float
    """The tolerance that it needs."""
    kind: Kind
    reader: IndexedTensor
    """A tensor of the node to name."""
    note: str | None = None


def status_of(pair: MeasuredPair, excess: float, tolerance: float) -> PairStatus:
    errors = pair.difference.errors
    if errors and not errors.max_abs and not errors.mismatches:
        return "identical"
    if excess > tolerance:
        return "diverged"
    return "inherited" if pair.error > tolerance else "close"


def judge(
    ordered: Sequence[Operation], left: StepStructure, right: StepStructure, history: History, limits: Limits
) -> list[PairJudgement]:
    """One judgement for each pair, causes before their effects."""
    return _Walk(ordered, left, right, history, limits).judgements()


class _Walk:
    def __init__(
        self, ordered: Sequence[Operation], left: StepStructure, right: StepStructure, history: History, limits: Limits
    ) -> None:
        self._ordered = ordered
        self._structures = left, right
        self._left, self._right = left.nodes.by_name, right.nodes.by_name
        self._limits = limits
        self._stored = {each.record.name: each.head for each in reversed(ordered) if each.call.is_stored}
        plain_weights = [each.head for each in ordered if each.call.is_plain and each.head.role == "weight"]
        self._worst_plain_weight = max(plain_weights, key=lambda pair: pair.error, default=None)
        self._parents = left.nodes.parents
        self._weights = {
            pair.difference.value
            for each in ordered
            for pair in each.inputs
            if pair.left.io == "parameter" or (pair.role == "optimizer_state" and pair.left.slot == "0")
        } | {pair.difference.value for pair in self._stored.values() if pair.role == "weight"}
        self._judged: dict[int, PairJudgement] = {}
        self._done: dict[str, Operation] = {}
        self._values: dict[Hashable, float] = {}
        self._readers = {edge.producer: each.head.left for each in reversed(ordered) for edge in each.record.inputs}
        """By node: a tensor of its first reader."""
        self._recent: deque[MeasuredPair] = deque(maxlen=_STAND_INS)
        self._drift = Drift(history)

    def judgements(self) -> list[PairJudgement]:
        for operation in self._ordered:
            if not operation.call.is_stored:
                self._judge_operation(operation)
            elif not (operation.head.role == "input" and operation.record.name in self._readers):
                for pair in operation.outputs:
                    self._judge_stored(pair)
        # A batch counts from when it is first read. This takes any that the operations left out.
        for pair in (pair for operation in self._ordered if operation.call.is_stored for pair in operation.outputs):
            self._judge_stored(pair)
        return list(self._judged.values())

    def _judge_operation(self, operation: Operation) -> None:
        for edge in operation.record.inputs:
            if (stored := self._stored.get(edge.producer)) and stored.role == "input":
                self._judge_stored(stored)
        operands = [pair for pair in operation.inputs if self._judge_input(pair, operation)]
        upstream, floor = self._upstream(operation)
        operands += upstream
        if not operands and not operation.record.inputs and not operation.call.is_plain:
            operands = [pair for pair in self._recent if pair.role == operation.head.role]
        else:
            floor = max([floor, *(pair.passed_on for pair in operands)])
        left, right = self._structures
        theirs = right.arguments(self._right.get(operation.head.right_node))
        suspect = theirs and differing_arguments(left.arguments(operation.record), theirs)
        jump = min(self._limits.jump, _SUSPECT_JUMP) if suspect else self._limits.jump
        results = [self._judge_output(pair, operation, operands, floor, jump) for pair in operation.outputs]
        if any(judgement.status == "diverged" for judgement in results):
            results = self._unless_weights_explain(operation, results)
        for judgement in results:
            self._keep(judgement)
            self._recent.append(judgement.pair)
            is_noise = judgement.excess == 0 and judgement.pair.error > max(1.0, self._limits.jump * floor) / 2
            self._drift.note_result(judgement.pair, is_noise)
        self._done[operation.record.name] = operation

    def _judge_input(self, pair: MeasuredPair, operation: Operation) -> bool:
        """Says whether the operation's result depends on it."""
        tensor, value = pair.left, pair.difference.value
        edge = next((edge for edge in operation.record.inputs if edge.slot == tensor.slot), None)
        origin = self._left.get(edge.producer) if edge else None
        role = origin.role if origin else None
        learnt = role in _LEARNT if role else is_weight(pair, operation, self._weights)
        if role in ("input", "constant"):
            carried = 0.0
        elif value in self._values:
            carried = self._values[value]
        elif edge and (made := self._result_of(edge.producer, edge.producer_slot)):
            carried = made.passed_on
        else:
            carried = self._drift.left_in(pair, learnt)
            carried = carried if learnt and pair.role == "activation" else max(carried, self._drift.of_kind(pair))
        stored = self._stored.get(edge.producer) if edge else None
        if stored and stored.left.id in self._judged:
            carried = max(carried, stored.error)
        kind: Kind = "parameter" if learnt and pair.role != "gradient" else "input"
        judgement = self._judgement(pair, carried, self._limits.jump, kind, tensor)
        irrelevance = why_irrelevant(pair, operation, judgement.status == "diverged")
        if irrelevance and judgement.excess > 0:
            status = "inherited" if judgement.status == "diverged" else judgement.status
            self._judged[tensor.id] = judgement._replace(status=status, excess=0.0, note=irrelevance)
        else:
            self._keep(judgement)
        return not irrelevance

    def _result_of(self, name: str, slot: str) -> MeasuredPair | None:
        outputs = self._done[name].outputs if name in self._done else []
        return next((pair for pair in outputs if pair.left.slot == slot), None)

    def _upstream(self, operation: Operation) -> tuple[list[MeasuredPair], float]:
        """The operands that were dumped under another node, and the error to assume for those that were not at all."""
        record = operation.record
        found, unseen = [], 0.0
        recorded = {pair.left.slot for pair in operation.inputs}
        for edge in (edge for edge in record.inputs if edge.slot not in recorded):
            stored = self._stored.get(edge.producer)
            role = self._left[edge.producer].role if edge.producer in self._left else None
            if stored and stored.role in _LEARNT:  # saved after the step, so it only bounds what was read
                unseen = max(unseen, min(stored.error, self._drift.left_in(stored, True)))
            elif made := stored or self._result_of(edge.producer, edge.producer_slot):
                found.append(made._replace(left=made.left._replace(io="input", slot=edge.slot)))
            elif role not in ("input", "constant"):
                unseen = max(unseen, self._drift.largest)
        if not record.inputs:
            for forward in filter(None, map(self._done.get, record.forward)):
                found += forward.inputs + forward.outputs
            blind = not operation.inputs or record.name in self._parents or operation.head.difference.errors is None
            if blind or (operation.head.role == "gradient" and not found):
                unseen = max(unseen, self._drift.of_floats)
        return found, unseen

    def _judge_output(
        self, pair: MeasuredPair, operation: Operation, operands: Sequence[MeasuredPair], floor: float, jump: float
    ) -> PairJudgement:
        carried = max(
            error_growth.amplified(operation.call.traits, pair, operands, floor),
            self._values.get(pair.difference.value, 0.0),
        )
        if not operation.inputs and not operation.record.inputs:
            carried = max(carried, self._drift.left_in(pair, pair.role == "optimizer_state"))
        coarsest = max(each.precision.tolerances.error for each in (pair, *operands))
        return self._judgement(pair, carried, jump, "operation", pair.left, coarsest)

    def _unless_weights_explain(self, operation: Operation, results: list[PairJudgement]) -> list[PairJudgement]:
        """Where only a weight's state after the step was dumped, and it is off by enough, the weight is the cause."""
        recorded = {pair.left.slot for pair in operation.inputs}
        sources = [edge.producer for edge in operation.record.inputs if edge.slot not in recorded]
        weights = [self._stored[name] for name in sources if name in self._stored]
        worst = max((pair for pair in weights if pair.role in _LEARNT), key=lambda pair: pair.error, default=None)
        if operation.call.is_plain:  # it may have read any
            worst = self._worst_plain_weight
        if worst is None or worst.difference.value in {judgement.pair.difference.value for judgement in results}:
            return results
        again = [
            self._judgement(r.pair, max(r.carried, worst.error), self._limits.jump, r.kind, r.reader, r.tolerance)
            for r in results
        ]
        if any(judgement.status == "diverged" for judgement in again) or self._judge_stored(worst).status != "diverged":
            return results
        return again

    def _judge_stored(self, pair: MeasuredPair) -> PairJudgement:
        tensor = pair.left
        if tensor.id not in self._judged:
            learnt = tensor.role in _LEARNT
            carried = 0.0
            if tensor.role not in ("input", "constant"):
                carried = max(self._values.get(pair.difference.value, 0.0), self._drift.left_in(pair, learnt))
                carried = carried if learnt else max(carried, self._drift.largest)
            kind: Kind = "parameter" if learnt else "input"
            self._keep(self._judgement(pair, carried, self._limits.jump, kind, self._readers.get(tensor.node, tensor)))
        return self._judged[tensor.id]

    def _judgement(
        self, pair: MeasuredPair, carried: float, jump: float, kind: Kind, reader: IndexedTensor, coarsest: float = 0.0
    ) -> PairJudgement:
        errors = pair.difference.errors
        rounding = (
            (0.0 if errors else _FIGURE_ROUNDING)
            if pair.precision.discrete
            else max(coarsest, pair.precision.tolerances.error)
        )
        tolerance = rounding if self._limits.tolerance is None else self._limits.tolerance
        carried = max(carried, error_growth.underflow(pair))
        if pair.difference.mismatches:
            excess = 0.0 if self._drift.non_finite_disagree else math.inf
        elif pair.error <= jump * carried or error_growth.is_flipped_gradient(
            pair, self._drift.of_forward_pass, jump * max(carried, self._drift.of_forward_pass)
        ):
            excess = 0.0
        else:
            excess = pair.error - jump * carried
        return PairJudgement(pair, status_of(pair, excess, tolerance), carried, tolerance, excess, kind, reader)

    def _keep(self, judgement: PairJudgement) -> None:
        pair = judgement.pair
        self._judged[pair.left.id] = judgement
        self._values[pair.difference.value] = pair.passed_on
        self._drift.note(pair)
