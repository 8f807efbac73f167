"""Finds tensors in execution order, whether rows or blocks hold them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import cast

import numpy as np
from sqlalchemy import Connection, select

from dumpscope.catalog import blocks, schema, screens, tensor_rows
from dumpscope.catalog.bulk import last_id
from dumpscope.catalog.cursors import Item, Paging
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensor_filters import EVERYTHING, Span, TensorFilter, step_span
from dumpscope.errors import NotFound
from dumpscope.model.base import Page
from dumpscope.model.select import LARGEST
from dumpscope.tensors.indexed_tensor import IndexedTensor, Key
from dumpscope.tensors.tensor_columns import TensorColumns

_SCREENED_ROWS = 4096
_KEY = attrgetter("iteration", "rank", "position", "id")


def get(connection: Connection, tensor: int) -> IndexedTensor:
    """Also one whose file is gone."""
    found, dumps = by_id(connection, [tensor]).get(tensor), schema.dumps.c
    if not found or not connection.scalar(select(dumps.id).where(dumps.id == found.dump, ~dumps.deleted)):
        raise NotFound(f"There is no tensor {tensor}. GET /api/v1/dumps/{{id}}/tensors lists them.")
    return found


def by_id(connection: Connection, ids: Iterable[int]) -> dict[int, IndexedTensor]:
    wanted = set(ids)
    found = tensor_rows.by_id(connection, wanted)
    return found | blocks.by_id(connection, wanted - found.keys())


def find(
    connection: Connection,
    wanted: TensorFilter,
    span: Span = EVERYTHING,
    limit: int = LARGEST,
    passing: Sequence[Screen] | None = None,
) -> list[IndexedTensor]:
    """With `passing`, it may leave out the tensors that pass none of those screens."""
    found = tensor_rows.find(connection, wanted, span, limit, passing)
    return sorted(found + _in_blocks(connection, wanted, span, limit, passing), key=_KEY)[:limit]


def of_nodes(connection: Connection, wanted: TensorFilter) -> list[IndexedTensor]:
    """Like `find`, for a filter that names nodes; its cost follows their number, not the size of the steps."""
    found = tensor_rows.of_nodes(connection, wanted)
    return sorted(found + _in_blocks(connection, wanted, EVERYTHING, LARGEST, None), key=_KEY)


def _in_blocks(
    connection: Connection, wanted: TensorFilter, span: Span, limit: int, passing: Sequence[Screen] | None
) -> list[IndexedTensor]:
    found: list[IndexedTensor] = []
    for _, of_step in groupby(blocks.matching(connection, wanted, span), lambda match: match.block.step):
        room = limit - len(found)
        for match in of_step:
            columns = match.columns(connection)
            found += columns.tensors(np.flatnonzero(screens.mask(passing, columns))[:room])
        if len(found) >= limit:
            break
    return found


def columns(connection: Connection, dump: int, iteration: int, rank: int) -> TensorColumns:
    """All tensors of one step."""
    wanted, span = TensorFilter(dump), step_span(iteration, rank)
    rows = sorted(tensor_rows.find(connection, wanted, span, LARGEST, None), key=_KEY)
    in_blocks = [match.columns(connection) for match in blocks.matching(connection, wanted, span)]
    return TensorColumns.merged([TensorColumns.of(rows), *in_blocks])


def screened(
    connection: Connection, wanted: TensorFilter, span: Span, passing: Sequence[Screen]
) -> tuple[TensorColumns, Span | None]:
    """Like `find`, as columns and in no certain order. Gives a bounded part, and the span that is left, if any."""
    rows = sorted(tensor_rows.find(connection, wanted, span, _SCREENED_ROWS, passing), key=_KEY)
    end = rows[-1].key if len(rows) == _SCREENED_ROWS else span.until
    parts: list[TensorColumns] = []
    step: tuple[int, int] | None = None
    for match in blocks.matching(connection, wanted, Span(span.after, end)):
        if step and step != match.block.step:
            end = step_span(*step).until
            break
        found = match.columns(connection)
        parts.append(found.take(screens.mask(passing, found)))
        step = match.block.step
    parts.append(TensorColumns.of([tensor for tensor in rows if tensor.key <= end]))
    return TensorColumns.merged(parts), Span(end, span.until) if end < span.until else None


def count(connection: Connection, wanted: TensorFilter, span: Span = EVERYTHING) -> tuple[int, int]:
    """How many tensors, and how many of those have statistics only."""
    number, statistics_only = tensor_rows.count(connection, wanted, span)
    in_blocks = sum(match.count(connection) for match in blocks.matching(connection, wanted, span))
    return number + in_blocks, statistics_only + in_blocks


def count_up_to(connection: Connection, wanted: TensorFilter, most: int) -> int:
    """It stops looking once that many match."""
    found = tensor_rows.count_up_to(connection, wanted, most)
    for match in blocks.matching(connection, wanted, EVERYTHING):
        if found >= most:
            break
        found += match.count(connection)
    return min(found, most)


def exceed(connection: Connection, wanted: TensorFilter, number: int) -> bool:
    return count_up_to(connection, wanted, number + 1) > number


def listing(
    connection: Connection, wanted: TensorFilter, paging: Paging, convert: Callable[[IndexedTensor], Item]
) -> Page[Item]:
    after = cast(Key, paging.after(len(EVERYTHING.after)) or EVERYTHING.after)
    found = find(connection, wanted, EVERYTHING._replace(after=after), paging.limit + 1)
    shown = found[: paging.limit]
    cursor = "_".join(map(str, shown[-1].key)) if len(found) > len(shown) else None
    return Page.model_construct(items=list(map(convert, shown)), next=cursor, seq=last_id(connection, schema.events))
