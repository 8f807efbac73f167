"""Numbers and findings in words."""

from collections.abc import Iterable

from dumpscope.model.dumps import Problem
from dumpscope.model.jobs import Coverage
from dumpscope.model.select import spans
from dumpscope.model.tensors import Summary
from dumpscope.model.watchpoints import Hit, Obstacle

OBSTACLES: dict[Obstacle, str] = {
    "nan": "holds NaN",
    "inf": "holds Inf",
    "no_previous": "no previous iteration",
    "no_peers": "no other rank",
    "no_values": "needs values that were not recorded",
    "empty": "empty",
}
_MOST_SPANS = 6


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "iterations init, 0-3, 7"."""
    given = set(numbers)
    ranges = [f"{low}-{high}" if high > low else str(low) for low, high in spans([n for n in given if n >= 0])]
    if len(ranges) > _MOST_SPANS:
        ranges[_MOST_SPANS - 2 : -1] = ["..."]
    return f"{noun}{'s' * (len(given) != 1)} {', '.join(['init'] * (-1 in given) + ranges) or 'none'}"


def non_finite(summary: Summary) -> str:
    kinds = (
        ("NaN", summary.has_nan, summary.nan_count),
        ("+Inf", summary.has_pos_inf, summary.pos_inf_count),
        ("-Inf", summary.has_neg_inf, summary.neg_inf_count),
    )
    held = ", ".join(f"{count:,} {name}" if count else name for name, present, count in kinds if present)
    return held and f"{held} in {counted(summary.count, 'value')}"


def evidence(hit: Hit) -> str:
    passed = [f"{p.name} {p.value:g}: is {p.actual:.6g}" for p in hit.parameters if p.hit and p.actual is not None]
    held = non_finite(hit.tensor.summary) if hit.tensor.summary else ""
    return "; ".join(filter(None, [*passed, held, hit.note, *(OBSTACLES[error] for error in hit.errors)]))


def unusable(problem: Problem) -> str:
    return f"{problem.file}: {problem.reason}" if problem.file else problem.reason


def covered(coverage: Coverage) -> str:
    of_those = {"with statistics only": coverage.statistics_only, "undecided": coverage.undecided}
    parts = ", ".join(f"{count:,} {words}" for words, count in of_those.items() if count)
    return f"{counted(coverage.checked, 'tensor')} checked{parts and f' ({parts})'}, {coverage.unreadable:,} unreadable"
