"""Judges a step's pairs: each error against the error that came in with what its operation read."""

import math
import re
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from dumpscope.analysis.comparison import conditioning
from dumpscope.analysis.comparison.conditioning import Measured
from dumpscope.analysis.comparison.operations import Operation, differing_arguments, is_plain, operations
from dumpscope.analysis.comparison.pairing import is_compiled
from dumpscope.formats.records import NodeRecord
from dumpscope.model.comparison import PairStatus
from dumpscope.tensors.indexed import IndexedTensor

Kind = Literal["operation", "input", "parameter"]

_TAKES_WEIGHTS = re.compile(r"linear|conv(?!ert)|.*(?<=[a-z_])norm$|embedding|dense|prelu|biasadd", re.IGNORECASE)
_OVERWRITES = re.compile(
    r"(?:copy|fill|zero|normal|uniform|bernoulli|random)_|__setitem__|assign|\w+_like|new_\w+", re.I
)
_RECEIVES = re.compile(r"i?recv|broadcast|_?all_gather\w*|_?reduce_scatter\w*|all_to_all\w*")
_LEARNT = ("weight", "optimizer_state")
_STAND_INS = 12
# Writers compute the mean and norm of whole numbers in float32.
_FIGURE_ROUNDING = 1e-5
# An operation whose scalar arguments differ gets little benefit of the doubt.
_SUSPECT_JUMP = 1.5


class History(NamedTuple):
    """What the step before left behind."""

    errors: Mapping[tuple[bool, int], float] = {}
    """The largest, by whether it can have reached the weights, and by element count."""
    spoilt: bool = False
    """Non-finite values already disagreed."""


class Limits(NamedTuple):
    tolerance: float | None
    jump: float


class Ruling(NamedTuple):
    pair: Measured
    status: PairStatus
    carried: float
    tolerance: float
    excess: float
    """The tolerance that it needs."""
    kind: Kind
    reader: IndexedTensor
    """A tensor of the node to name."""
    note: str | None = None


def history_of(pairs: Iterable[Measured]) -> History:
    """Gradients become weights, and a forward result may come back as a state or a cache."""
    found: dict[tuple[bool, int], float] = {}
    spoilt = False
    for pair in pairs:
        if pair.role not in ("input", "constant") and (pair.left.io != "input" or pair.role == "gradient"):
            spoilt |= bool(pair.difference.metrics.non_finite_mismatches)
            for of_weights in (True, False) if pair.role == "activation" else (True,):
                key = of_weights, pair.difference.size
                found[key] = max(found.get(key, 0.0), pair.error)
    return History(found, spoilt)


def judge(
    pairs: Sequence[Measured],
    left: Mapping[str, NodeRecord],
    right: Mapping[str, NodeRecord],
    history: History,
    limits: Limits,
) -> list[Ruling]:
    """One ruling for each pair, causes before their effects. `left` and `right` are the wirings."""
    return _Walk(operations(pairs, left), left, right, history, limits).rulings()


class _Walk:
    def __init__(
        self,
        ordered: Sequence[Operation],
        left: Mapping[str, NodeRecord],
        right: Mapping[str, NodeRecord],
        history: History,
        limits: Limits,
    ) -> None:
        self._ordered, self._left, self._right, self._history, self._limits = ordered, left, right, history, limits
        self._stored = {each.record.name: each.head for each in reversed(ordered) if each.is_stored}
        self._parents = {record.parent for record in left.values()}
        self._weights = {
            pair.difference.value
            for each in ordered
            for pair in each.inputs
            if pair.left.io == "parameter" or (pair.role == "optimizer_state" and pair.left.slot == "0")
        } | {pair.difference.value for pair in self._stored.values() if pair.role == "weight"}
        self._ruled: dict[int, Ruling] = {}
        self._done: dict[str, Operation] = {}
        self._values: dict[Hashable, float] = {}
        self._readers: dict[str, IndexedTensor] = {}
        self._recent: deque[Measured] = deque(maxlen=_STAND_INS)
        self._gradients: dict[int, float] = {}
        # The drift so far, which stands for whatever the dump does not show: by discreteness, and of the forward pass.
        self._drift = {True: 0.0, False: 0.0}
        self._forward_drift = 0.0
        self._gradient_noise = 0.0
        self._spoilt = history.spoilt

    def rulings(self) -> list[Ruling]:
        for operation in self._ordered:
            if operation.is_stored:
                for pair in operation.outputs:
                    self._rule_stored(pair)
            else:
                self._rule_operation(operation)
        return list(self._ruled.values())

    def _rule_operation(self, operation: Operation) -> None:
        tensor = operation.head.left
        for edge in operation.record.inputs:
            self._readers.setdefault(edge.producer, tensor)
            if (stored := self._stored.get(edge.producer)) and stored.role == "input":
                self._rule_stored(stored)
        operands = [pair for pair in operation.inputs if self._rule_input(pair, operation)]
        upstream, unseen = self._upstream(operation)
        operands += upstream
        if not operands and not operation.record.inputs and not is_plain(tensor):
            operands = [pair for pair in self._recent if pair.role == operation.head.role]
            floor = 0.0
        else:
            floor = max((pair.passed_on for pair in operands), default=0.0)
        suspect = differing_arguments(operation.record, self._right.get(operation.head.right.node))
        jump = min(self._limits.jump, _SUSPECT_JUMP) if suspect else self._limits.jump
        results = [self._rule_output(pair, operation, operands, max(floor, unseen), jump) for pair in operation.outputs]
        if any(ruling.status == "diverged" for ruling in results):
            results = self._unless_weights_explain(operation, results)
        for ruling in results:
            self._keep(ruling)
            self._note_result(ruling, max(floor, unseen))
        self._done[operation.record.name] = operation

    def _rule_input(self, pair: Measured, operation: Operation) -> bool:
        """Says whether the operation's result depends on it."""
        tensor, value = pair.left, pair.difference.value
        edge = next((edge for edge in operation.record.inputs if edge.slot == tensor.slot), None)
        origin = self._left.get(edge.producer) if edge else None
        role = origin.role if origin else None
        learnt = role in _LEARNT if role else self._is_weight(pair)
        if role in ("input", "constant"):
            carried = 0.0
        elif value in self._values:
            carried = self._values[value]
        elif edge and (made := self._result_of(edge.producer, edge.producer_slot)):
            carried = made.passed_on
        else:
            carried = self._before(pair, learnt)
            carried = carried if learnt and pair.role == "activation" else max(carried, self._drift[pair.discrete])
        stored = self._stored.get(edge.producer) if edge else None
        if stored and stored.left.id in self._ruled:
            carried = max(carried, stored.error)
        kind: Kind = "parameter" if learnt and pair.role != "gradient" else "input"
        ruling = self._ruling(pair, carried, self._limits.jump, kind, tensor)
        excuse = _excuse(pair, operation)
        if ruling.status == "diverged" and not excuse and _has_no_effect(operation):
            excuse = "The operation's result agrees, so the two compilations may order its inputs differently."
        if excuse and ruling.excess > 0:
            status = "inherited" if ruling.status == "diverged" else ruling.status
            self._ruled[tensor.id] = ruling._replace(status=status, excess=0.0, note=excuse)
        else:
            self._keep(ruling)
        return not excuse

    def _is_weight(self, pair: Measured) -> bool:
        tensor = pair.left
        if tensor.io == "parameter" or pair.role == "optimizer_state" or tensor.slot in ("weight", "bias"):
            return True
        by_place = tensor.slot not in ("0", "input") and _TAKES_WEIGHTS.match(tensor.op_type)
        return pair.role != "gradient" and bool(by_place or pair.difference.value in self._weights)

    def _before(self, pair: Measured, learnt: bool) -> float:
        """The error that earlier updates, or the step before, can have left in a tensor of this size."""
        size = pair.difference.size
        updated = self._gradients.get(size, 0.0) if learnt else 0.0
        if pair.role == "optimizer_state" and pair.is_vector:  # a bias's gradient may have cancelled to noise unseen
            updated = max(updated, conditioning.cancelled(pair, self._gradient_noise))
        return 0.0 if pair.discrete and learnt else max(self._history.errors.get((learnt, size), 0.0), updated)

    def _result_of(self, name: str, slot: str) -> Measured | None:
        outputs = self._done[name].outputs if name in self._done else []
        return next((pair for pair in outputs if pair.left.slot == slot), None)

    def _upstream(self, operation: Operation) -> tuple[list[Measured], float]:
        """The operands that were dumped under another node, and the error to assume for those that were not at all."""
        record = operation.record
        found, unseen = [], 0.0
        recorded = {pair.left.slot for pair in operation.inputs}
        for edge in (edge for edge in record.inputs if edge.slot not in recorded):
            stored = self._stored.get(edge.producer)
            role = self._left[edge.producer].role if edge.producer in self._left else None
            if stored and stored.role in _LEARNT:  # saved after the step, so it only bounds what was read
                unseen = max(unseen, min(stored.error, self._before(stored, True)))
            elif made := stored or self._result_of(edge.producer, edge.producer_slot):
                found.append(made._replace(left=made.left._replace(io="input", slot=edge.slot)))
            elif role not in ("input", "constant"):
                unseen = max(unseen, *self._drift.values())
        if not record.inputs:
            for forward in filter(None, map(self._done.get, record.forward)):
                found += forward.inputs + forward.outputs
            blind = not operation.inputs or record.name in self._parents or operation.head.difference.gap is None
            if blind or (operation.head.role == "gradient" and not found):
                unseen = max(unseen, self._drift[False])
        return found, unseen

    def _rule_output(
        self, pair: Measured, operation: Operation, operands: Sequence[Measured], floor: float, jump: float
    ) -> Ruling:
        carried = max(conditioning.amplified(pair, operands, floor), self._values.get(pair.difference.value, 0.0))
        if not operation.inputs and not operation.record.inputs:
            carried = max(carried, self._before(pair, pair.role == "optimizer_state"))
        coarsest = max(each.tolerances.error for each in (pair, *operands))
        return self._ruling(pair, carried, jump, "operation", pair.left, coarsest)

    def _unless_weights_explain(self, operation: Operation, results: list[Ruling]) -> list[Ruling]:
        """Where only a weight's state after the step was dumped, and it is off by enough, the weight is the cause."""
        recorded = {pair.left.slot for pair in operation.inputs}
        sources = [edge.producer for edge in operation.record.inputs if edge.slot not in recorded]
        weights = [self._stored[name] for name in sources if name in self._stored]
        worst = max((pair for pair in weights if pair.role in _LEARNT), key=lambda pair: pair.error, default=None)
        if worst is None or worst.difference.value in {ruling.pair.difference.value for ruling in results}:
            return results
        again = [
            self._ruling(r.pair, max(r.carried, worst.error), self._limits.jump, r.kind, r.reader, r.tolerance)
            for r in results
        ]
        if any(ruling.status == "diverged" for ruling in again) or self._rule_stored(worst).status != "diverged":
            return results
        return again

    def _rule_stored(self, pair: Measured) -> Ruling:
        tensor = pair.left
        if tensor.id not in self._ruled:
            learnt = tensor.role in _LEARNT
            carried = 0.0
            if tensor.role not in ("input", "constant"):
                carried = max(self._values.get(pair.difference.value, 0.0), self._before(pair, learnt))
                carried = carried if learnt else max(carried, *self._drift.values())
            kind: Kind = "parameter" if learnt else "input"
            self._keep(self._ruling(pair, carried, self._limits.jump, kind, self._readers.get(tensor.node, tensor)))
        return self._ruled[tensor.id]

    def _ruling(
        self, pair: Measured, carried: float, jump: float, kind: Kind, reader: IndexedTensor, coarsest: float = 0.0
    ) -> Ruling:
        gap = pair.difference.gap
        rounding = (0.0 if gap else _FIGURE_ROUNDING) if pair.discrete else max(coarsest, pair.tolerances.error)
        tolerance = rounding if self._limits.tolerance is None else self._limits.tolerance
        carried = max(carried, conditioning.underflow(pair))
        if pair.difference.metrics.non_finite_mismatches:
            excess = 0.0 if self._spoilt else math.inf
        elif pair.error <= jump * carried or conditioning.is_flipped_gradient(
            pair, self._forward_drift, jump * max(carried, self._forward_drift)
        ):
            excess = 0.0
        else:
            excess = pair.error - jump * carried
        status: PairStatus = "diverged" if excess > tolerance else "inherited" if pair.error > tolerance else "close"
        if gap and not gap.most and not gap.mismatches:
            status = "identical"
        return Ruling(pair, status, carried, tolerance, excess, kind, reader)

    def _keep(self, ruling: Ruling) -> None:
        pair = ruling.pair
        self._ruled[pair.left.id] = ruling
        self._values[pair.difference.value] = pair.passed_on
        self._spoilt |= bool(pair.difference.metrics.non_finite_mismatches)
        if pair.left.io == "input" and pair.role == "gradient":
            self._drift[False] = max(self._drift[False], min(pair.error, 1.0))

    def _note_result(self, ruling: Ruling, floor: float) -> None:
        pair = ruling.pair
        self._recent.append(pair)
        # A sum that cancels to noise has any relative error, and says nothing of the drift around it.
        noise = ruling.excess == 0 and pair.error > max(1.0, self._limits.jump * floor) / 2
        if not noise or pair.discrete:
            self._drift[pair.discrete] = max(self._drift[pair.discrete], pair.passed_on)
        if pair.role == "gradient":
            self._gradient_noise = max(self._gradient_noise, pair.noise)
        if pair.role == "activation":
            self._forward_drift = self._drift[False]
        else:
            size = pair.difference.size
            self._gradients[size] = max(self._gradients.get(size, 0.0), pair.error)


def _excuse(pair: Measured, operation: Operation) -> str | None:
    """Why an input's own error means nothing."""
    tensor = pair.left
    first = tensor.slot.partition(".")[0] == "0" and tensor.role != "gradient"
    if tensor.slot == "out" or (first and _OVERWRITES.fullmatch(tensor.op_type)):
        return "The operation does not read these values."
    if first and tensor.node.startswith("Distributed.") and _RECEIVES.fullmatch(tensor.op_type):
        return "The operation does not read these values."
    updates = tensor.role == "optimizer_state" and is_compiled(tensor.node) and tensor.slot == "0"
    if updates and any(result.difference.value == pair.difference.value for result in operation.outputs):
        return "It was saved after the operation changed it in place."
    return None


def _has_no_effect(operation: Operation) -> bool:
    renumbered = operation.head.left.node != operation.head.right.node and is_compiled(operation.head.left.node)
    return renumbered and all(result.error <= result.tolerances.error for result in operation.outputs)
