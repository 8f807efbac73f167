"""The `stats` command: each tensor's summary, as a table, as CSV or as JSON."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

from dumpscope.cli.dump_access import Access, finished, opened
from dumpscope.cli.options import Common
from dumpscope.cli.output_file import STANDARD_OUTPUT, writing
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import plain, say, say_json, warn
from dumpscope.cli.wording import iteration_cell, non_finite
from dumpscope.errors import Invalid
from dumpscope.model.documents import suggestion
from dumpscope.model.jobs import SummariseResult
from dumpscope.model.tables import BYTE_ORDER_MARK, columns_of, csv_heading, csv_lines
from dumpscope.model.tensors import Tensor, TensorSort
from dumpscope.model.wording import counted

_SHOWN = ("min", "max", "mean", "sd", "l2_norm")
_CSV_ROWS = 1000


class View(NamedTuple):
    """The options of `stats` that say which rows to give, in what order, and where."""

    sort: str
    reverse: bool
    limit: int | None
    csv: Path | None


def stats(common: Common, dump: str, filters: Mapping[str, Any], view: View) -> Status:
    order = _order(view)
    if common.as_json and view.csv == STANDARD_OUTPUT:
        raise Invalid("--json and --csv - both write to standard output. Choose one, or give --csv a file.")
    with opened(common, dump, lazy=True) as access:
        job = finished(access.dump.summarise(**access.job_options, **filters))
        result = job.summarised
        listing = access.dump.tensors(summaries=True, **order, **access.filters, **filters)
        if view.csv:
            _save(access, islice(listing, view.limit), view.csv)
        if common.as_json:
            say_json({"job": job}, items=islice(listing, view.limit))
        elif view.csv:
            warn(_totals(result) + ("" if view.csv == STANDARD_OUTPUT else f" Saved as {view.csv}"))
        elif result.tensors:
            if view.limit != 0:
                _print_table(islice(listing, view.limit), view.sort)
            say(_totals(result))
    for gap in result.gaps:
        warn(f"Incomplete: {gap}")
    return Status.ERROR if result.gaps else Status.CLEAN


def _order(view: View) -> dict[str, Any]:
    known = get_args(TensorSort)
    if view.sort not in known:
        raise Invalid(f"Cannot sort by {view.sort!r}.{suggestion(view.sort, known)} Use one of: {', '.join(known)}.")
    largest_first = view.sort not in ("execution", "node")
    return {"sort": view.sort, "order": "desc" if largest_first != view.reverse else "asc"}


def _totals(result: SummariseResult) -> str:
    bad = f"; {result.non_finite:,} with NaN or Inf, which the figures leave out" if result.non_finite else ""
    return f"{counted(result.tensors, 'tensor')}{bad}."


def _save(access: Access, tensors: Iterator[Tensor], path: Path) -> None:
    to_terminal = path == STANDARD_OUTPUT and sys.stdout.isatty()
    with writing(path, access.dumps) as file:
        if path != STANDARD_OUTPUT:
            file.write(BYTE_ORDER_MARK.encode())
        for lines in _csv(tensors):
            file.write(("\n".join(map(plain, lines.split("\r\n"))) if to_terminal else lines).encode())


def _csv(tensors: Iterator[Tensor]) -> Iterator[str]:
    columns = columns_of(Tensor)
    yield csv_heading(Tensor)
    while batch := list(islice(tensors, _CSV_ROWS)):
        yield csv_lines([column.cell(tensor) for column in columns] for tensor in batch)


def _print_table(tensors: Iterable[Tensor], sort: str) -> None:
    """The widths are fixed, since rows are printed as they come."""
    figures = _SHOWN if sort in (*_SHOWN, "execution", "node", "non_finite", "abs_max") else (*_SHOWN, sort)
    widths = "".join(f"{{:>{max(len(name), 10)}}}  " for name in figures)
    row = "{:>9}  {:>4}  " + widths + "{:<8}  {:<16}  {:<16}  {}"
    say(row.format("iteration", "rank", *figures, "dtype", "shape", "slot", "node"))
    for tensor in tensors:
        numbers = (_figure(getattr(tensor.summary, name, None)) for name in figures)
        described = tensor.dtype, str(tensor.shape), f"{tensor.io} {tensor.slot}", tensor.node + _notes(tensor)
        print(plain(row.format(iteration_cell(tensor.iteration), tensor.rank, *numbers, *described)))
    say("")


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _notes(tensor: Tensor) -> str:
    notes = [f"occurrence {tensor.occurrence}"] if tensor.occurrence else []
    if held := non_finite(tensor.summary) if tensor.summary else "not read":
        notes.append(held)
    return f"  ({'; '.join(notes)})" if notes else ""
