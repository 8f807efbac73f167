"""Queries on each step's counts of tensors, NaN and Inf, and on which steps of a live dump are unchecked."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, delete, func, insert, literal, select, update

from dumpscope.catalog import schema, tensor_rows
from dumpscope.catalog.bulk import among, in_spans, insert_rows, json_rows
from dumpscope.catalog.cursors import Paging, page
from dumpscope.catalog.screens import ABS_MAX
from dumpscope.model.arrays import Array
from dumpscope.model.base import Page
from dumpscope.model.dumps import Health
from dumpscope.model.select import Spans
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import public_iteration

_c, _t, _s, _folders = schema.steps.c, schema.tensors.c, schema.summaries.c, schema.folders.c
_b = schema.blocks.c

ANY_RANK = -1
_CHECKED, _UNCHECKED, _BEING_CHECKED = range(3)
_INF = (_s.has_pos_inf == 1) | (_s.has_neg_inf == 1)
_STEP = (_t.dump, _t.iteration, _t.rank, _t.folder)
_COUNTS = {
    "summarised": func.count(_s.tensor),
    "non_finite": func.count().filter((_s.has_nan == 1) | _INF),
    "nan": func.count().filter(_s.has_nan == 1),
    "inf": func.count().filter(_INF),
    "undecided": func.count(_s.tensor).filter(((_s.has_nan == 1) | _INF).is_(None)),
}


class StepTotals(NamedTuple):
    """One iteration on one rank."""

    iteration: int
    rank: int
    tensors: int
    summarised: int
    unchecked: bool
    """Its tensors changed since following last checked them."""
    waiting: bool
    """When following last checked it, some answer needed another rank or iteration."""


_IN_FOLDERS = among(_c.folder, bindparam("folders"))
_TOTALS = {
    "tensors": func.count(),
    "statistics_only": func.count().filter(_t.state == schema.STATISTICS_ONLY),
    "bytes": func.total(schema.encodings.c.bytes).filter(_t.state == schema.WITH_VALUES),
    **_COUNTS,
    "unchecked": literal(_CHECKED),
    "waiting": literal(False),
}
_FLAGGED = select(_c.dump, _c.iteration, _c.rank, _c.unchecked, _c.waiting).where(
    _IN_FOLDERS, _c.unchecked + _c.waiting > 0
)
_CLEAR = delete(schema.steps).where(_IN_FOLDERS)
_FILL = insert(schema.steps).from_select(
    ["dump", "iteration", "rank", "folder", *_TOTALS, "abs_max"],
    select(*_STEP, *_TOTALS.values(), func.max(ABS_MAX))
    .select_from(tensor_rows.WITH_SUMMARIES.outerjoin(schema.encodings, schema.encodings.c.id == _t.encoding))
    .where(among(_t.folder, bindparam("folders")), tensor_rows.LIVE)
    .group_by(*_STEP),
)
_named_steps = json_rows(
    select(_folders.dump, _folders.iteration, func.coalesce(_folders.rank, ANY_RANK), _folders.id).where(
        among(_folders.id, bindparam("folders")), _folders.iteration.is_not(None)
    )
)
_BLOCK_TOTALS = select(_b.dump, _b.iteration, _b.rank, _b.folder, _b.totals).where(
    among(_b.folder, bindparam("folders")), _b.live
)


def totals_of(stats: Array) -> dict[str, float | None]:
    """What a block with these statistics adds to its step."""
    non_finite = stats_columns.non_finite(stats)
    masks = {
        "non_finite": non_finite,
        "nan": stats["has_nan"] == 1,
        "inf": (stats["has_pos_inf"] == 1) | (stats["has_neg_inf"] == 1),
        "undecided": ~non_finite & ~stats_columns.finite(stats),
    }
    largest = float(np.fmax.reduce(stats_columns.abs_max(stats)))
    totals: dict[str, float | None] = {name: int(mask.sum()) for name, mask in masks.items()}
    totals |= dict.fromkeys(("tensors", "statistics_only", "summarised"), len(stats))
    return totals | {"bytes": 0, "abs_max": None if np.isnan(largest) else largest}


def recount(connection: Connection, folders: Collection[int]) -> None:
    """After folders were indexed. One that holds no tensor still counts as a dumped iteration."""
    kept = connection.execute(_FLAGGED, {"folders": folders}).all()
    connection.execute(_CLEAR, {"folders": folders})
    connection.execute(_FILL, {"folders": folders})
    for *step, totals in connection.execute(_BLOCK_TOTALS, {"folders": folders}).all():
        row = dict(zip(("dump", "iteration", "rank", "folder"), step, strict=True))
        connection.execute(insert(schema.steps), row | totals | {"unchecked": _CHECKED, "waiting": False})
    add_named(connection, folders)
    for dump, iteration, rank, unchecked, waiting in kept:
        _set(
            connection,
            dump,
            [(iteration, rank)],
            unchecked=func.max(_c.unchecked, unchecked),
            waiting=func.max(_c.waiting, waiting),
        )


def add_named(connection: Connection, folders: Collection[int]) -> None:
    """Notes the steps that these folders' paths name."""
    add_empty(connection, _named_steps(connection, folders=folders))


def add_empty(connection: Connection, dumped: Iterable[Sequence[int | None]]) -> None:
    """Takes dump, iteration, rank and folder of steps that are on disk, though their tensors may not be indexed."""
    zeros = dict.fromkeys(("tensors", "statistics_only", "bytes", *_COUNTS, "unchecked", "waiting"), 0)
    insert_rows(connection, schema.steps, ("dump", "iteration", "rank", "folder"), list(dumped), "IGNORE", **zeros)


_GAINS = (
    select(*(column.label(f"new_{column.name}") for column in _STEP), func.max(ABS_MAX).label("new_abs_max"))
    .add_columns(*(count.label(f"new_{name}") for name, count in _COUNTS.items()))
    .select_from(tensor_rows.WITH_SUMMARIES)
    .where(among(_t.id, bindparam("ids")))
    .group_by(*_STEP)
)
_LARGEST = bindparam("new_abs_max", type_=_c.abs_max.type)
_ADD_GAINS = (
    update(schema.steps)
    .where(*(_c[column.name] == bindparam(f"new_{column.name}") for column in _STEP))
    .values({name: _c[name] + bindparam(f"new_{name}") for name in _COUNTS})
    .values(abs_max=func.coalesce(func.max(_c.abs_max, _LARGEST), _c.abs_max, _LARGEST))
)


def count_in(connection: Connection, summarised: Iterable[int]) -> None:
    """After these tensors got their first summary."""
    if gains := connection.execute(_GAINS, {"ids": summarised}).mappings().all():
        connection.execute(_ADD_GAINS, list(map(dict, gains)))


def of_dump(
    connection: Connection, dump: int, iterations: Spans | None = None, ranks: Spans | None = None
) -> list[StepTotals]:
    """Those with tensors, in order."""
    totals = (func.sum(_c.tensors), func.sum(_c.summarised), func.max(_c.unchecked), func.max(_c.waiting))
    query = select(_c.iteration, _c.rank, *totals).group_by(_c.iteration, _c.rank).order_by(_c.iteration, _c.rank)
    query = query.where(_c.dump == dump, _c.tensors > 0, in_spans(_c.iteration, iterations), in_spans(_c.rank, ranks))
    return [StepTotals(*row) for row in connection.execute(query).all()]


def is_without_nan(connection: Connection, dump: int, iteration: int) -> bool:
    """Whether all of an iteration has statistics, and none of them shows a NaN."""
    doubt = (_c.nan > 0) | (_c.summarised < _c.tensors)
    return connection.scalar(select(_c.rank).where(_c.dump == dump, _c.iteration == iteration, doubt).limit(1)) is None


def is_finite(connection: Connection, dump: int, iteration: int) -> bool:
    """Whether all of an iteration has statistics which show that it holds no NaN or Inf."""
    doubt = (_c.non_finite > 0) | (_c.undecided > 0) | (_c.summarised < _c.tensors)
    return connection.scalar(select(_c.rank).where(_c.dump == dump, _c.iteration == iteration, doubt).limit(1)) is None


def with_non_finite(connection: Connection, dump: int, rank: int, most: int) -> list[int]:
    """The first iterations in which a rank is known to hold NaN or Inf."""
    query = select(_c.iteration).distinct().where(_c.dump == dump, _c.rank == rank, _c.non_finite > 0)
    return list(connection.scalars(query.order_by(_c.iteration).limit(most)))


def preceding(connection: Connection, dump: int, net: str, rank: int, graph: int, before: int, most: int) -> list[int]:
    """The iterations at which a graph was dumped, latest first. `init` is not one."""
    query = select(_c.iteration).outerjoin(schema.folders, _folders.id == _c.folder).distinct()
    query = query.where(_c.dump == dump, (_c.rank + 0).in_([rank, ANY_RANK]), _c.iteration.between(0, before - 1))
    query = query.where(_folders.net == net, _folders.graph == graph).order_by(_c.iteration.desc()).limit(most)
    return list(connection.scalars(query))


def any_unchecked(connection: Connection, dump: int) -> bool:
    return connection.scalar(select(_c.dump).where(_c.dump == dump, _c.unchecked != _CHECKED).limit(1)) is not None


def _set(connection: Connection, dump: int, which: Collection[tuple[int, int]], **flags: Any) -> None:
    if which:
        here = _c.dump == dump, _c.iteration == bindparam("at"), _c.rank == bindparam("on")
        change = update(schema.steps).where(*here, _c.tensors > 0).values(flags)
        connection.execute(change, [{"at": iteration, "on": rank} for iteration, rank in which])


def mark_unchecked(connection: Connection, dump: int, which: Collection[tuple[int, int]]) -> None:
    _set(connection, dump, which, unchecked=_UNCHECKED)


def start_checking(connection: Connection, dump: int, which: Collection[tuple[int, int]]) -> None:
    """When following starts a check of these steps. What changes from now on is unchecked again."""
    _set(connection, dump, which, unchecked=_BEING_CHECKED, waiting=False)


def finish_checking(connection: Connection, dump: int) -> None:
    """When that check has succeeded. After a failure, the next one takes the same steps."""
    connection.execute(
        update(schema.steps).where(_c.dump == dump, _c.unchecked == _BEING_CHECKED).values(unchecked=_CHECKED)
    )


def mark_waiting(connection: Connection, dump: int, which: Collection[tuple[int, int]]) -> None:
    _set(connection, dump, which, waiting=True)


def sizes(connection: Connection, dump: int) -> dict[tuple[int, int], int]:
    """How many tensors each iteration and rank has; 0 for one that is on disk, and is empty or not indexed."""
    query = select(_c.iteration, _c.rank, func.sum(_c.tensors)).where(_c.dump == dump).group_by(_c.iteration, _c.rank)
    return {(iteration, rank): size for iteration, rank, size in json_rows(query)(connection)}


def stamps(connection: Connection, dump: int) -> dict[tuple[int, int], int]:
    """For each iteration and rank, a number that changes with its folders' files. It holds within this process."""
    query = select(_c.iteration, _c.rank, _c.tensors, _folders.digest, _folders.basis).where(_c.dump == dump)
    found: dict[tuple[int, int], int] = {}
    for iteration, rank, *state in json_rows(query.join(schema.folders, _folders.id == _c.folder))(connection):
        found[iteration, rank] = found.get((iteration, rank), 0) ^ hash(tuple(state))
    return found


def overview(
    connection: Connection, dump: int, iterations: Spans | None, ranks: Spans | None, paging: Paging
) -> Page[Health]:
    names = ("tensors", *_COUNTS)

    def health(row: Any) -> Health:
        counts = dict(zip(names, row[3:], strict=False))
        return Health(iteration=public_iteration(row[0]), rank=row[1], abs_max=row[2], **counts)

    query = select(_c.iteration, _c.rank, func.max(_c.abs_max), *(func.sum(_c[name]) for name in names))
    query = query.where(_c.dump == dump, _c.tensors > 0, in_spans(_c.iteration, iterations), in_spans(_c.rank, ranks))
    query = query.group_by(_c.iteration, _c.rank)
    return page(connection, query, (_c.iteration, _c.rank), paging, lambda rows: [health(row) for row in rows])
