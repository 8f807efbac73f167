"""Turns records into a pandas data frame. pandas is the caller's to install."""

from collections.abc import Sequence

import pandas as pd
from pydantic import BaseModel

from dumpscope.model.tables import Column, columns_of

_NULLABLE = {int: "Int64", bool: "boolean"}


def frame_of(kind: type[BaseModel], records: Sequence[BaseModel]) -> pd.DataFrame:
    return pd.DataFrame({column.name: _series(column, records) for column in columns_of(kind)})


def _series(column: Column, records: Sequence[BaseModel]) -> pd.Series:
    """An unknown number is missing, and leaves the rest of its column numbers."""
    cells = [column.cell(record) for record in records]
    if column.kind in (int, bool, float):
        return pd.Series(cells, dtype=_NULLABLE.get(column.kind, float) if None in cells else column.kind)
    if column.kind == list[int]:  # as a tuple, a shape can be grouped by
        cells = [None if cell is None else tuple(cell) for cell in cells]
    return pd.Series(cells)
