"""Stores tensors' summaries and other measurements, each valid only for the file that it was read from."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from dumpscope.catalog import schema, steps, tensor_rows
from dumpscope.catalog.bulk import among, insert_columns, json_rows
from dumpscope.catalog.tensor_filters import Span, TensorFilter
from dumpscope.catalog.tensor_rows import ORDER
from dumpscope.model.tuples import from_columns
from dumpscope.storage.files import join
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.indexed_tensor import Key
from dumpscope.tensors.stats import FLAGS, TensorStats

_t, _s, _m = schema.tensors.c, schema.summaries.c, schema.measurements.c
_f, _e = schema.folders.c, schema.encodings.c

_ALL_FINITE = dict.fromkeys(("has_nan", "has_pos_inf", "has_neg_inf", "nan_count", "pos_inf_count", "neg_inf_count"), 0)
_AS_INTEGER = {False: 0, True: 1}
_folder_paths = json_rows(select(_f.id, _f.path).where(among(_f.id, bindparam("ids"))))
_specs = json_rows(select(_e.id, _e.spec).where(among(_e.id, bindparam("ids"))))
_waiting_stamps = json_rows(
    select(_t.id, _t.stamp)
    .select_from(tensor_rows.WITH_SUMMARIES)
    .where(among(_t.id, bindparam("ids")), _s.tensor.is_(None), tensor_rows.LIVE)
)


class Unread(NamedTuple):
    """Tensors that have no summary yet."""

    keys: Sequence[Key]
    locations: Sequence[TensorLocation]


def unread(connection: Connection, wanted: TensorFilter, span: Span, limit: int) -> Unread:
    """The first of a span, in execution order."""
    name = func.coalesce(func.nullif(_t.file, ""), _t.source)
    query = select(*ORDER, _t.folder, name, _t.start, _t.stamp, _t.encoding).select_from(tensor_rows.WITH_SUMMARIES)
    query = (
        query.where(*tensor_rows.matching(connection, wanted, span), _s.tensor.is_(None)).order_by(*ORDER).limit(limit)
    )
    rows = sorted(json_rows(query)(connection))
    if not rows:
        return Unread([], [])
    *order, folders, names, starts, stamps, encodings = zip(*rows, strict=True)
    prefixes = {folder: join(path, "") for folder, path in _folder_paths(connection, ids=set(folders))}
    decoded = {encoding: tensor_rows.decode(spec) for encoding, spec in _specs(connection, ids=set(encodings))}
    paths = map(operator.add, map(prefixes.get, folders), names)
    locations = from_columns(TensorLocation, paths, starts, stamps, map(decoded.get, encodings))
    return Unread([*zip(*order, strict=True)], locations)


def keep(connection: Connection, ids: Sequence[int], stamps: Sequence[int], stats: Sequence[TensorStats]) -> None:
    """Passes over a tensor whose stamp is now another, or that was summarised meanwhile."""
    waiting = dict(_waiting_stamps(connection, ids=ids))
    fresh = dict(compress(zip(ids, stats, strict=True), map(operator.eq, map(waiting.get, ids), stamps)))
    add(connection, fresh)
    steps.count_in(connection, fresh)


def add(connection: Connection, stats: Mapping[int, TensorStats]) -> None:
    if stats:
        columns = dict(zip(TensorStats._fields, zip(*stats.values(), strict=True), strict=True))
        # sqlite3 binds an int at once, and searches for an adapter at each bool.
        columns |= {name: tuple(map(_AS_INTEGER.get, columns[name])) for name in FLAGS}
        insert_columns(connection, schema.summaries, {"tensor": list(stats), **columns}, _ALL_FINITE)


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
