"""Queries on problems: the files of a dump that could not be used, each with the reason."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import among, in_spans, json_rows
from dumpscope.catalog.cursors import Paging, page
from dumpscope.formats import records
from dumpscope.model.base import Page
from dumpscope.model.dumps import Problem
from dumpscope.model.select import Spans
from dumpscope.storage.files import printable
from dumpscope.tensors.indexed_tensor import public_iteration

#: What was being read. A job finds the problems of `values` for itself; indexing finds the others.
Stage = Literal["layout", "structure", "headers", "values"]
STAGES: tuple[Stage, ...] = get_args(Stage)
#: A folder's id, an iteration and a rank.
Where = tuple[int | None, int | None, int | None]

_problems = schema.problems
_c = _problems.c
_IN_FOLDERS = among(_c.folder, bindparam("folders"))
_CLEAR_FOLDERS = delete(_problems).where(_IN_FOLDERS, among(_c.stage, bindparam("stages")))
_sources = json_rows(select(_c.folder, _c.source).where(_IN_FOLDERS))


class Policy(NamedTuple):
    """Whether new problems are listed, and from when."""

    listed: bool
    settle_seconds: float
    """How long a file that is only incomplete stays out of sight, in a followed dump."""


def add(
    connection: Connection,
    dump: int,
    stage: Stage,
    found: Sequence[records.Problem],
    policy: Policy,
    where: Where = (None, None, None),
) -> int:
    """Returns how many are new. A known one keeps its id, and the time at which it stops being pending."""
    folder, *step = where
    rows = [
        {"dump": dump, "stage": stage, "folder": folder, "listed": policy.listed}
        | dict(zip(("iteration", "rank"), problem.step or step, strict=True))
        | {"file": printable(problem.file), "reason": printable(problem.reason), "source": printable(problem.source)}
        | {"since": time.time() + policy.settle_seconds * problem.incomplete}
        for problem in found
    ]
    return connection.execute(insert(_problems).prefix_with("OR IGNORE"), rows).rowcount if rows else 0


def replace(
    connection: Connection,
    dump: int,
    stage: Stage,
    found: Sequence[records.Problem],
    policy: Policy,
    where: Where = (None, None, None),
    files: Iterable[str] | None = None,
) -> bool:
    """Makes these the only problems of a stage, in a folder or among `files`. Says whether that changed them."""
    same = _c.dump == dump, _c.stage == stage, _c.folder.is_not_distinct_from(where[0])
    query = select(_c.file, _c.reason, _c.id).where(*same, *([] if files is None else [among(_c.file, files)]))
    known = {(file, reason): problem for file, reason, problem in connection.execute(query)}
    kept = {known.get((printable(problem.file), printable(problem.reason))) for problem in found} - {None}
    if gone := set(known.values()) - kept:
        connection.execute(delete(_problems).where(among(_c.id, gone)))
    if kept:
        connection.execute(update(_problems).where(*same, _c.listed != policy.listed).values(listed=policy.listed))
    return bool(add(connection, dump, stage, found, policy, where) or gone)


def clear_folders(connection: Connection, folders: Iterable[int], stages: Sequence[Stage] = STAGES) -> int:
    return connection.execute(_CLEAR_FOLDERS, {"folders": folders, "stages": stages}).rowcount


def files_of(connection: Connection, dump: int, stage: Stage) -> set[str]:
    return set(connection.scalars(select(_c.file).where(_c.dump == dump, _c.stage == stage)))


def sources(connection: Connection, folders: Iterable[int]) -> dict[int, set[str]]:
    """By folder: the entries whose reading found a problem."""
    found: dict[int, set[str]] = {}
    for folder, source in _sources(connection, folders=folders):
        found.setdefault(folder, set()).add(source)
    return found


def troubled_folders(connection: Connection, dump: int) -> set[int | None]:
    """With None for trouble that belongs to no one folder."""
    return set(connection.scalars(select(_c.folder).where(_c.dump == dump).distinct()))


def troubled_steps(connection: Connection, dump: int) -> set[tuple[int | None, int | None]]:
    """Each iteration and rank that has a problem."""
    return set(map(tuple, connection.execute(select(_c.iteration, _c.rank).where(_c.dump == dump).distinct())))


def unsettled_folders(connection: Connection, dump: int) -> set[int | None]:
    """Those with a file that may still be being written."""
    return set(connection.scalars(select(_c.folder).where(_c.dump == dump, _c.since > time.time()).distinct()))


def _of(dump: int, settled_only: bool) -> list[ColumnElement[bool]]:
    return [_c.dump == dump, *([_c.since <= time.time()] if settled_only else [])]


def count(connection: Connection, dump: int, settled_only: bool) -> int:
    return connection.execute(select(func.count()).where(*_of(dump, settled_only))).scalar_one()


def count_pending(connection: Connection, dump: int) -> int:
    return connection.execute(select(func.count()).where(_c.dump == dump, _c.since > time.time())).scalar_one()


def summed_up(
    connection: Connection,
    dump: int,
    iterations: Spans | None = None,
    ranks: Spans | None = None,
    settled_only: bool = False,
    stages: Sequence[Stage] = ("layout", "structure", "headers"),
) -> tuple[int, str]:
    """How many problems may hide tensors of these iterations and ranks, and one of them in words."""
    query = select(func.count(), func.min(func.ltrim(_c.file + ": " + _c.reason, ": "))).where(
        *_of(dump, settled_only),
        _c.stage.in_(stages),
        _c.iteration.is_(None) | in_spans(_c.iteration, iterations),
        _c.rank.is_(None) | in_spans(_c.rank, ranks),
    )
    number, example = connection.execute(query).one()
    return number, example or ""


def listing(connection: Connection, dump: int, followed: bool, with_pending: bool, paging: Paging) -> Page[Problem]:
    def record(row: Any) -> Problem:
        iteration = None if row.iteration is None else public_iteration(row.iteration)
        pending = followed and row.since > time.time()
        return Problem(id=row.id, file=row.file, reason=row.reason, iteration=iteration, rank=row.rank, pending=pending)

    query = select(_problems).where(*_of(dump, followed and not with_pending), _c.listed)
    return page(connection, query, [_c.id], paging, lambda rows: [record(row) for row in rows])
