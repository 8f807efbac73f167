"""Caches the error metrics of pairs in the catalog, so that another tolerance reads nothing again."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, insert, select

from dumpscope.catalog import packing, schema
from dumpscope.catalog.bulk import among
from dumpscope.tensors.pair_errors import PairErrors

_c = schema.pair_errors.c


class Measurement(NamedTuple):
    """What a pair's errors hold for: both files as they were, and the tolerances."""

    left: int
    left_stamp: int
    right: int
    right_stamp: int
    """With a checksum of the alignment mixed in, if there is one."""
    rtol: float
    atol: float


class LeftStep(NamedTuple):
    """The step under which errors are kept."""

    dump: int
    iteration: int
    rank: int


_ROW = np.dtype([*Measurement.__annotations__.items(), *PairErrors.__annotations__.items()])


def load(
    connection: Connection, step: LeftStep, current: Container[tuple[int, int]]
) -> tuple[dict[Measurement, PairErrors], list[int]]:
    """`current` holds the id and stamp of each left tensor. Also gives the batches that concern none of them."""
    found: dict[Measurement, PairErrors] = {}
    outdated, split = [], len(Measurement._fields)
    for batch, data in connection.execute(select(_c.id, _c.data).filter_by(**step._asdict())).all():
        rows = [row for row in packing.unpack(data)[1].tolist() if row[:2] in current]
        found |= {Measurement(*row[:split]): PairErrors(*row[split:]) for row in rows}
        if not rows:
            outdated.append(batch)
    return found, outdated


def add(connection: Connection, step: LeftStep, found: Mapping[Measurement, PairErrors]) -> None:
    if found:
        rows = np.array([(*key, *errors) for key, errors in found.items()], _ROW)
        connection.execute(insert(schema.pair_errors), step._asdict() | {"data": packing.pack(None, rows)})


def drop(connection: Connection, batches: list[int]) -> None:
    connection.execute(delete(schema.pair_errors).where(among(_c.id, batches)))
