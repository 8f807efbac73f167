"""What a comparison says of each match, and of its own limits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import cast

from dumpscope.comparison.differences import Difference
from dumpscope.comparison.divergence import PairJudgement
from dumpscope.comparison.pairing import Match
from dumpscope.comparison.step_pairs import StepKey, in_words
from dumpscope.errors import Unreadable
from dumpscope.model.comparison import Comparison, Pair, PairStatus
from dumpscope.model.jobs import Coverage
from dumpscope.model.wording import counted
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration

_MOST_NAMED = 3


def row(
    match: Match,
    outcomes: Mapping[int, Difference | Unreadable | None],
    judgements: Mapping[int, PairJudgement],
    both_have_step: bool,
) -> Pair:
    """Without its id and its tensors' records. `outcomes` and `judgements` are by the left tensor's id."""
    tensor = cast(IndexedTensor, match.left or match.right)
    judgement = judgements.get(tensor.id) if match.left else None
    status, note = (judgement.status, judgement.note) if judgement else _unjudged(match, outcomes, both_have_step)
    return Pair(
        id=0,
        status=status,
        node=tensor.node,
        io=tensor.io,
        slot=tensor.slot,
        iteration=public_iteration(tensor.iteration),
        rank=tensor.rank,
        left=None,
        right=None,
        paired_by=match.by,
        metrics=judgement.pair.difference.metrics if judgement else None,
        carried_error=judgement.carried if judgement else None,
        tolerance=judgement.tolerance if judgement else None,
        note=note,
    )


def _unjudged(
    match: Match, outcomes: Mapping[int, Difference | Unreadable | None], both_have_step: bool
) -> tuple[PairStatus, str | None]:
    left, right, _ = match
    if not left or not right:
        return "left_only" if left else "right_only", None if both_have_step else "The other side lacks this step."
    if left.id not in outcomes:
        return "shape_mismatch", f"{_shape(left)} against {_shape(right)}."
    if isinstance(error := outcomes[left.id], Unreadable):
        return "unreadable", error.detail
    return "undecided", "The recorded statistics have no finite figure in common. Dump values to compare this pair."


def _shape(tensor: IndexedTensor) -> str:
    return f"{list(tensor.encoding.shape)} in layout {tensor.encoding.layout}".removesuffix(" in layout host")


def faults(result: Comparison) -> Iterator[str]:
    if found := result.first_divergence:
        yield f"The runs part at {found.node}. {found.explanation}"
    if mismatched := result.statuses.get("shape_mismatch"):
        yield f"The shapes differ in {counted(mismatched, 'pair')}."


def caveats(
    result: Comparison,
    coverage: Coverage,
    left_alone: Collection[StepKey],
    right_alone: Collection[StepKey],
    idle_names: Sequence[str],
) -> list[str]:
    sides = ("left", left_alone), ("right", right_alone)
    notes = [f"Only the {side} side has {in_words(steps)}." for side, steps in sides if steps]
    if mismatched := result.statuses.get("shape_mismatch"):
        notes.append(f"{mismatched:,} pair(s) differ in shape, so their values were not compared.")
    if coverage.statistics_only:
        notes.append(f"{coverage.statistics_only:,} pair(s) rest on statistics, which can agree where values do not.")
    if idle_names:
        named = ", ".join(map(repr, idle_names[:_MOST_NAMED]))
        notes.append(f"{len(idle_names):,} name(s) in the mapping are no node or scope of their side, such as {named}.")
    return notes
