"""What reading has yielded: summaries and measurements, each kept only for the file that it was read from."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select

from dumpscope.catalog import schema, steps, tensors
from dumpscope.catalog.bulk import among, as_json_rows, insert_rows
from dumpscope.catalog.tensors import ORDER, Span, TensorFilter
from dumpscope.tensors.figures import Figures
from dumpscope.tensors.files import join
from dumpscope.tensors.indexed import Key
from dumpscope.tensors.storage import Storage

_t, _s, _m = schema.tensors.c, schema.summaries.c, schema.measurements.c

_STATISTICS: dict[str, ColumnElement[Any]] = {name: _s[name] for name in Figures._fields[-6:]} | {
    "abs_max": steps.ABS_MAX,
    "max_min": _s.max - _s.min,
    "zero_percentage": (100.0 * _s.zero_count).op("/")(_s.size),
}


class Unread(NamedTuple):
    key: Key
    storage: Storage


def unread(connection: Connection, wanted: TensorFilter, span: Span, limit: int) -> list[Unread]:
    """The first tensors of a span that have no summary yet."""
    name = func.coalesce(func.nullif(_t.file, ""), _t.source)
    query = select(*ORDER, _t.folder, name, _t.start, _t.stamp, _t.encoding).select_from(tensors.WITH_SUMMARIES)
    query = query.where(*tensors.matching(connection, wanted, span), _s.tensor.is_(None)).order_by(*ORDER).limit(limit)
    rows = sorted(as_json_rows(connection, query))
    f, e = schema.folders.c, schema.encodings.c
    paths = connection.execute(select(f.id, f.path).where(among(f.id, {row[4] for row in rows})))
    prefixes = {folder: join(path, "") for folder, path in paths}
    specs = connection.execute(select(e.id, e.spec).where(among(e.id, {row[8] for row in rows})))
    encodings = {encoding: tensors.decode(spec) for encoding, spec in specs}
    return [
        Unread((iteration, rank, position, tensor), Storage(prefixes[folder] + file, start, stamp, encodings[encoding]))
        for iteration, rank, position, tensor, folder, file, start, stamp, encoding in rows
    ]


def keep(connection: Connection, read: Sequence[tuple[int, int, Figures]]) -> None:
    """Takes ids with stamps and figures. Passes over a tensor that was re-indexed or summarised meanwhile."""
    query = select(_t.id, _t.stamp).select_from(tensors.WITH_SUMMARIES)
    query = query.where(among(_t.id, [row[0] for row in read]), _s.tensor.is_(None), _t.state != schema.GONE)
    stamps = dict(as_json_rows(connection, query))
    fresh = {tensor: figures for tensor, stamp, figures in read if stamps.get(tensor) == stamp}
    add(connection, fresh)
    steps.count_in(connection, fresh)


def add(connection: Connection, figures: Mapping[int, Figures]) -> None:
    rows = [(tensor, *each) for tensor, each in figures.items()]
    insert_rows(connection, schema.summaries, ("tensor", *Figures._fields), rows)


def drop(connection: Connection, ids: Sequence[int]) -> None:
    if ids:
        connection.execute(delete(schema.summaries).where(among(_s.tensor, ids)))
        connection.execute(delete(schema.measurements).where(among(_m.tensor, ids)))


def answers(connection: Connection, ids: Iterable[int]) -> dict[tuple[int, str], Any]:
    """Measurements by tensor and question. A question names the stamps of the files that it is about."""
    query = select(_m.tensor, _m.question, _m.answer).where(among(_m.tensor, ids))
    return {(tensor, question): answer for tensor, question, answer in connection.execute(query).all()}


def keep_answers(connection: Connection, found: Mapping[tuple[int, str], Any]) -> None:
    rows = [{"tensor": tensor, "question": question, "answer": answer} for (tensor, question), answer in found.items()]
    if rows:
        connection.execute(insert(schema.measurements).prefix_with("OR REPLACE"), rows)


def suspect(tests: Iterable[tuple[str, str, float]]) -> ColumnElement[bool]:
    """False only where a summary is known, not empty, all finite, and passes none of the (statistic, operator,
    threshold) tests. It spares a check the tensors that cannot hit; the conditions alone decide about the rest.
    """
    loosest: dict[tuple[str, str], float] = {}
    for statistic, comparison, threshold in tests:
        looser = min if comparison in ("gt", "ge") else max
        loosest[statistic, comparison] = looser(threshold, loosest.get((statistic, comparison), threshold))
    passes = [getattr(operator, comparison)(_STATISTICS[name], value) for (name, comparison), value in loosest.items()]
    return or_(_s.has_nan + _s.has_pos_inf + _s.has_neg_inf > 0, _s.size == 0, *passes).is_not(False)


def overflowed() -> ColumnElement[bool]:
    return _t.overflowed == 1
