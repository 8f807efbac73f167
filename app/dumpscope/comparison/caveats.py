"""A comparison's result in sentences: what it found, and what limits it."""

from collections.abc import Collection, Iterator, Sequence

from dumpscope.comparison.step_pairs import StepKey, in_words
from dumpscope.model.comparison import Comparison
from dumpscope.model.jobs import Coverage
from dumpscope.model.wording import counted, named

_MOST_NAMED = 3


def faults(result: Comparison, misshaped: int) -> Iterator[str]:
    if found := result.first_divergence:
        yield f"The runs part at {found.node}. {found.explanation}"
    if misshaped:
        names = ", ".join(dict.fromkeys(each.node for each in result.misshaped[:_MOST_NAMED]))
        yield f"The shapes differ in {counted(misshaped, 'pair')}: {names}{', and more' * (misshaped > _MOST_NAMED)}."


def nothing_paired(result: Comparison) -> str:
    sides = ("left", result.left_only), ("right", result.right_only)
    samples = "".join(f" The {side} has {', '.join(names[:_MOST_NAMED])}." for side, names in sides if names)
    return (
        f"No tensor found a partner, so nothing was compared ({result.unmatched:,} selected).{samples} Check the "
        "selection, or give a mapping from left names to right ones."
    )


def caveats(
    coverage: Coverage,
    left_alone: Collection[StepKey],
    right_alone: Collection[StepKey],
    idle_names: Sequence[str],
    idle_ignores: Sequence[str],
) -> list[str]:
    sides = ("left", left_alone), ("right", right_alone)
    notes = [f"Only the {side} side has {in_words(steps)}." for side, steps in sides if steps]
    if coverage.statistics_only:
        notes.append(
            f"For {counted(coverage.statistics_only, 'pair')} only statistics were compared, which can agree where "
            "values do not."
        )
    if idle_ignores:
        notes.append(f"Nothing was found to ignore for {named(map(repr, idle_ignores))}.")
    if idle_names:
        notes.append(f"The mapping has names that their side lacks: {named(map(repr, idle_names))}.")
    return notes
