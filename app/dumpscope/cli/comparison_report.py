"""A comparison on one screen: the line to look at, why, and what the answer rests on."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from heapq import nlargest

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dumpscope.cli.terminal import plain
from dumpscope.model.comparison import Comparison, Divergence, Layer, Metrics, PairStatus, PairSummary
from dumpscope.model.jobs import Coverage
from dumpscope.model.nodes import Source
from dumpscope.model.tensors import Tensor, is_operation
from dumpscope.model.wording import counted, file_and_line, named, percent

_HEADLINES = {
    "operation": "The runs part at",
    "input": "A differing input is first read by",
    "parameter": "A differing parameter is first read by",
}


_STATUSES: dict[PairStatus, str] = {
    "identical": "identical",
    "close": "within the tolerance",
    "inherited": "explained by earlier errors",
    "diverged": "not explained",
    "shape_mismatch": "of different shapes",
    "undecided": "with no figure in common",
    "unreadable": "unreadable",
}
_MOST_WORST = 5
_MOST_LAYERS = 40


def render(comparison: Comparison, coverage: Coverage) -> RenderableType:
    found = comparison.first_divergence
    parts: list[Iterable[RenderableType]] = [
        _divergence(found, comparison.passing_tolerance) if found else [_agreement(comparison, coverage)],
        _final(comparison.final),
        _worst(comparison.worst if comparison.layers else comparison.worst[:_MOST_WORST]),
        _layers(comparison.layers),
        unpaired(comparison),
        [_line(_counts(comparison)), *(_line(note, "yellow") for note in _notes(comparison))],
    ]
    return Group(*[line for part in filter(None, map(list, parts)) for line in (Text(), *part)][1:])


def unpaired(comparison: Comparison) -> Iterator[RenderableType]:
    """The names of what could not be compared, and the mapping that may help."""
    for pair in comparison.misshaped[:_MOST_WORST]:
        yield _line(f"shapes differ  {_name(pair)}: {(pair.note or '').rstrip('.')}")
    for side, names in ("left", comparison.left_only), ("right", comparison.right_only):
        if names:
            more = ", ..." if len(names) > _MOST_WORST else ""
            yield _line(f"only {side:<8}  {', '.join(names[:_MOST_WORST])}{more}")
    if comparison.suggested_mapping:
        yield _line("This mapping would probably pair them. Check it, save it as map.csv, and add --mapping map.csv:")
        yield from (_line(f"  {_row(*row)}") for row in [("left", "right"), *comparison.suggested_mapping.items()])


def _notes(comparison: Comparison) -> Iterator[str]:
    """Less those that an incomplete verdict's reasons repeat."""
    printed = comparison.reasons if comparison.verdict == "incomplete" else []
    return (note for note in comparison.notes if not any(reason.startswith(note) for reason in printed))


def _row(*cells: str) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(cells)
    return text.getvalue()


def _name(pair: PairSummary) -> str:
    return pair.node if (pair.io, pair.slot) == ("output", "0") else f"{pair.node} {pair.io} {pair.slot}"


def _error(pair: PairSummary) -> str:
    return ("at least " if pair.basis == "statistics" else "") + percent(pair.error or 0)


def _final(pair: PairSummary | None) -> Iterator[Text]:
    if pair:
        extent = "is identical" if pair.status == "identical" else f"has an error of {_error(pair)}"
        extent = "has the same statistics" if pair.basis == "statistics" and not pair.error else extent
        when = "" if pair.iteration is None else f" at iteration {pair.iteration}"
        yield _line(f"The final output, {_name(pair)}, {extent}{when}.")


def _table(*headings: str) -> Table:
    columns = (Column(each, overflow="fold") for each in headings)
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def _worst(pairs: list[PairSummary]) -> Iterator[RenderableType]:
    if pairs:
        yield _line("The largest errors, each the norm of the difference as a share of the right side's norm:")
        table = _table("error", "tensor", "iteration", "rank", "")
        for pair in pairs:
            iteration = "" if pair.iteration is None else str(pair.iteration)
            table.add_row(*map(_line, (_error(pair), _name(pair), iteration, str(pair.rank), _STATUSES[pair.status])))
        yield table


def _layers(layers: list[Layer]) -> Iterator[RenderableType]:
    same: list[Layer] = []
    others: list[Layer] = []
    for each in layers:
        differs = each.changed or each.left_only or each.right_only
        (same if each.identical and not differs else others).append(each)
    shown = nlargest(_MOST_LAYERS, others, key=lambda each: (each.worst.error or 0) if each.worst else math.inf)
    if shown:
        table = _table("layer", "identical", "changed", "only left", "only right", "changed most")
        for layer in (each for each in others if each in shown):
            counts = (str(each or "") for each in (layer.identical, layer.changed, layer.left_only, layer.right_only))
            worst = (
                f"{layer.worst.node.removeprefix(layer.name).lstrip('./')} {_error(layer.worst)}" if layer.worst else ""
            )
            table.add_row(*map(_line, (layer.name, *counts, worst.strip())))
        yield table
    if len(others) > len(shown):
        yield _line(f"{counted(len(others) - len(shown), 'layer')} changed less; --json lists them.")
    if same and others:
        yield _line(f"Identical: {named((each.name for each in same), _MOST_LAYERS)}.")


def _line(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def _agreement(comparison: Comparison, coverage: Coverage) -> Text:
    compared = counted(coverage.checked - coverage.undecided, "pair")
    if comparison.verdict == "clean":
        return _line(f"The runs agree, in {compared} of tensors.", "bold green")
    if comparison.verdict == "fault":
        return _line(comparison.reasons[0], "bold red")
    lone = f", but {counted(comparison.unmatched, 'tensor')} found no partner" if comparison.unmatched else ""
    return _line(f"Not all could be compared. No fault shows in {compared}{lone}.", "bold yellow")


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
    allowed = f"{percent(found.tolerance)} beyond what earlier errors explain"
    if passing_for_all:
        allowed += f"; all pairs would pass at {percent(passing_for_all)}, with --tolerance {passing_for_all:g}"
    yield _line(f"tolerance  {allowed}")


def _source(source: Source) -> Iterator[Text]:
    yield _line(f"{source.file}:{source.line}", "bold")
    for number, code in [(line.number, line.text) for line in source.lines] or [(source.line, source.code)]:
        here = number == source.line
        yield _line(f"{'>' if here else ' '} {number:>5}  {code.expandtabs(4)}", "bold" if here else "dim")
    yield Text()


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.node} {tensor.io} {tensor.slot}, {tensor.dtype} {tensor.shape}"


def _metrics(metrics: Metrics) -> Iterator[str]:
    least = "at least " if metrics.basis == "statistics" else ""
    if metrics.non_finite_mismatches:
        yield f"differs in {least}{counted(metrics.non_finite_mismatches, 'NaN or infinite value')}"
    if metrics.rel_l2_error is not None:
        yield least + percent(metrics.rel_l2_error)
    if metrics.max_abs_error_at:
        yield f"most at element {metrics.max_abs_error_at}"


def _counts(comparison: Comparison) -> str:
    statuses = [f"{count:,} {words}" for each, words in _STATUSES.items() if (count := comparison.statuses.get(each))]
    lone = f" {counted(comparison.unmatched, 'tensor')} without a partner." if comparison.unmatched else ""
    return f"{counted(comparison.matched, 'pair')}: {', '.join(statuses) or 'none'}.{lone}"
