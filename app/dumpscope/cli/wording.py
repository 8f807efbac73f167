"""Formats hits, problems and coverage as short phrases for the commands' reports."""

from dumpscope.model.dumps import Problem
from dumpscope.model.jobs import Coverage
from dumpscope.model.nodes import Frame
from dumpscope.model.tensors import INIT_ITERATION, Summary
from dumpscope.model.watchpoints import OBSTACLES, Hit
from dumpscope.model.wording import counted, file_and_line

_RELATIONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def iteration_cell(iteration: int | None) -> str:
    """An iteration as a table's column shows it."""
    return {None: "constant", INIT_ITERATION: "init"}.get(iteration, str(iteration))


def non_finite(summary: Summary) -> str:
    kinds = (
        ("NaN", summary.has_nan, summary.nan_count),
        ("+Inf", summary.has_pos_inf, summary.pos_inf_count),
        ("-Inf", summary.has_neg_inf, summary.neg_inf_count),
    )
    held = ", ".join(f"{count:,} {name}" if count else name for name, present, count in kinds if present)
    return f"{held} in {counted(summary.count, 'value')}" if held else ""


def evidence(hit: Hit) -> str:
    passed = [_passed(p.name, p.value, p.actual) for p in hit.parameters if p.hit and p.actual is not None]
    held = non_finite(hit.tensor.summary) if hit.tensor.summary else ""
    return "; ".join(filter(None, [*passed, held, hit.note, *(OBSTACLES[error] for error in hit.errors)]))


def _passed(name: str, threshold: float, actual: float) -> str:
    """Such as "max is 3.6, above 3". It has as many digits as it takes to tell the two apart."""
    statistic, _, relation = name.rpartition("_")
    shown = f"{actual:.6g}" if f"{actual:.6g}" != f"{threshold:g}" or actual == threshold else repr(actual)
    if relation in _RELATIONS:
        return f"{statistic} is {shown}, {_RELATIONS[relation]} {threshold:g}"
    return f"it is {shown}, past the {'threshold' if name == 'param' else name} of {threshold:g}"


def source_lines(library: Frame | None, own: Frame | None) -> str:
    return ", from ".join(file_and_line(frame) for frame in (library, own) if frame)


def unusable(problem: Problem) -> str:
    return f"{problem.file}: {problem.reason}" if problem.file else problem.reason


def covered(coverage: Coverage) -> str:
    of_those = {"with statistics only": coverage.statistics_only, "undecided": coverage.undecided}
    parts = ", ".join(f"{count:,} {words}" for words, count in of_those.items() if count)
    details = f" ({parts})" if parts else ""
    return f"{counted(coverage.checked, 'tensor')} checked{details}, {coverage.unreadable:,} unreadable"
