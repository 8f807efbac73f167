"""Decides which iteration and rank of the left side is compared with which of the right."""

from collections.abc import Collection
from typing import NamedTuple

from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.model.comparison import ComparisonRequest
from dumpscope.model.select import LARGEST, Select, as_spans, within
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.wording import numbered

#: An iteration and a rank.
StepKey = tuple[int, int]


class StepPair(NamedTuple):
    """At least one side is there."""

    left: StepKey | None
    right: StepKey | None

    @property
    def key(self) -> tuple[int, int, int]:
        """A file without an iteration is usually the final model, whose error would excuse all before it."""
        iteration, rank = self.left or self.right or (0, 0)
        return LARGEST if iteration == CONSTANT_ITERATION else iteration, rank, int(self.left is None)


def step_pairs(request: ComparisonRequest, left: Collection[StepKey], right: Collection[StepKey]) -> list[StepPair]:
    """In execution order, with the selected steps that only one side has."""
    ours, theirs, select = request.left, request.right, request.select or Select()
    iterations, ranks = as_spans(select.iterations), as_spans(select.ranks)
    against_one = ours.dump == theirs.dump and ours.rank is None and theirs.rank is not None
    replicas = request.roles == ["weight"] and ours.rank is None and {step[1] for step in right} == {0}
    right_rank = 0 if replicas and theirs.rank is None else theirs.rank
    iteration = theirs.iteration if ours.iteration is None else ours.iteration
    rank = theirs.rank if ours.rank is None and not against_one else ours.rank

    def chosen(step: StepKey) -> bool:
        wanted = iteration in (None, step[0]) and rank in (None, step[1])
        return wanted and within(step[0], iterations) and within(step[1], ranks)

    def opposite(step: StepKey) -> StepKey:
        return _pinned(step, theirs.iteration, right_rank)

    steps = [step for step in left if chosen(step) and not (against_one and step == opposite(step))]
    found = [StepPair(step, opposite(step) if opposite(step) in right else None) for step in steps]
    met = {step_pair.right for step_pair in found}
    for step in right:
        as_left = _pinned(step, iteration, rank)
        if step not in met and opposite(as_left) == step and chosen(as_left):
            found.append(StepPair(None, step))
    return sorted(found, key=lambda step_pair: step_pair.key)


def _pinned(step: StepKey, iteration: int | None, rank: int | None) -> StepKey:
    return step[0] if iteration is None else iteration, step[1] if rank is None else rank


def in_words(steps: Collection[StepKey]) -> str:
    if not steps:
        return "no tensors"
    iterations = [iteration for iteration, _ in steps if iteration >= INIT_ITERATION]
    ranks = numbered("rank", [rank for _, rank in steps])
    return f"{numbered('iteration', iterations) if iterations else 'constants'} on {ranks}"
