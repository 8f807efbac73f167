"""A comparison's result in sentences: what it found, and what limits it."""

from collections.abc import Collection, Iterator, Sequence

from dumpscope.comparison.step_pairs import StepKey, in_words
from dumpscope.model.comparison import Comparison
from dumpscope.model.jobs import Coverage
from dumpscope.model.wording import counted

_MOST_NAMED = 3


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
