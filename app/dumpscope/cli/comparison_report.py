"""A comparison on one screen: the line to look at, why, and what the answer rests on."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dumpscope.cli.terminal import plain
from dumpscope.cli.wording import file_and_line
from dumpscope.model.comparison import Comparison, Divergence, Metrics
from dumpscope.model.jobs import Coverage
from dumpscope.model.nodes import Source
from dumpscope.model.tensors import Tensor, is_operation

_HEADLINES = {
    "operation": "The runs part at",
    "input": "A differing input is first read by",
    "parameter": "A differing parameter is first read by",
}


def render(comparison: Comparison, coverage: Coverage) -> RenderableType:
    found = comparison.first_divergence
    verdict = _divergence(found, comparison.passing_tolerance) if found else [_agreement(comparison, coverage)]
    notes = (_line(note, "yellow") for note in comparison.notes)
    return Group(*verdict, Text(), _line(_counts(comparison)), *notes)


def _line(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def _agreement(comparison: Comparison, coverage: Coverage) -> Text:
    found = f"No divergence in the {coverage.checked - coverage.undecided:,} pair(s) that could be compared"
    gaps = {
        "differ in shape": comparison.statuses.get("shape_mismatch", 0),
        "are undecided": coverage.undecided,
        "could not be read": coverage.unreadable,
        "found no partner": comparison.unmatched,
    }
    left_out = ", ".join(f"{count:,} {what}" for what, count in gaps.items() if count)
    style = "bold green" if comparison.verdict == "clean" else "bold yellow"
    return _line(f"{found}, but {left_out}." if left_out else f"{found}.", style)


def _divergence(found: Divergence, passing_for_all: float | None) -> Iterator[Text]:
    if found.source:
        yield from _source(found.source)
    is_the_value = found.node == found.left.node and not is_operation(found.left.op_type)
    headline = _HEADLINES["operation" if is_the_value else found.kind]
    iteration = "" if found.iteration is None else f"iteration {found.iteration}, "
    yield _line(f"{headline} {found.node} ({iteration}rank {found.rank}).", "bold red")
    yield _line(found.explanation)
    yield Text()
    if found.module:
        yield _line(f"module     {found.module}")
    if found.parameter and found.parameter != found.node:
        yield _line(f"parameter  {found.parameter}")
    if found.library_source:
        yield _line(f"library    {file_and_line(found.library_source)}  {found.library_source.code}")
    yield _line(f"left       {_tensor(found.left)}")
    yield _line(f"right      {_tensor(found.right)}")
    yield _line(f"error      {', '.join(_metrics(found.metrics))}")
    needs = f"this pair would pass at {_passing(found.passing_tolerance)}, all pairs at {_passing(passing_for_all)}"
    yield _line(f"tolerance  {found.tolerance:g}; {needs}")


def _passing(tolerance: float | None) -> str:
    return "no tolerance" if tolerance is None else f"{tolerance:g}"


def _source(source: Source) -> Iterator[Text]:
    yield _line(f"{source.file}:{source.line}", "bold")
    for number, code in [(line.number, line.text) for line in source.lines] or [(source.line, source.code)]:
        here = number == source.line
        yield _line(f"{'>' if here else ' '} {number:>5}  {code.expandtabs(4)}", "bold" if here else "dim")
    yield Text()


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.node} {tensor.io} {tensor.slot}, {tensor.dtype} {tensor.shape} (tensor {tensor.id})"


def _metrics(metrics: Metrics) -> Iterator[str]:
    least = "at least " if metrics.basis == "statistics" else ""
    if metrics.non_finite_mismatches:
        yield f"{least}{metrics.non_finite_mismatches:,} non-finite value(s) disagree"
    if metrics.rel_l2_error is not None:
        yield f"relative L2 {least}{metrics.rel_l2_error:.3g}"
    if metrics.max_abs_error is not None:
        place = f" at {metrics.max_abs_error_at}" if metrics.max_abs_error_at else ""
        yield f"largest {least}{metrics.max_abs_error:.3g}{place}"
    if metrics.cosine is not None:
        yield f"cosine {metrics.cosine:.6g}"


def _counts(comparison: Comparison) -> str:
    statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in comparison.statuses.items())
    return f"{comparison.matched:,} pair(s) and {comparison.unmatched:,} unmatched tensor(s): {statuses}."
