"""Says, from an operator's schema, which of its arguments it reads and writes."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from . import torch_internals
from .torch_internals import (
    FOREACH,
    FUNCTIONAL_COLLECTIVES,
    IN_PLACE_COLLECTIVES,
    ITEM,
    LIST_OPERATORS,
    UNDECLARED_VIEWS,
)

COMPUTES, VIEWS, ALLOCATES, COMMUNICATES = range(4)

_IGNORED = re.compile(rf"lift_fresh|record_stream|wait_tensor|.*barrier_?|{ITEM}|(is|sym)_.*|.*wrap_tensor.*")
_ALLOCATING = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_READS_SHAPE_ONLY = re.compile(r"(zeros|ones|full|rand|randn|randint)_like|new_(zeros|ones|full)")
_OVERWRITES = re.compile(rf"({FOREACH})?(copy|fill|zero|normal|uniform|bernoulli|random|exponential|cauchy|geometric)_")
_PICKS_ROWS = ("index", "index_select")
_RUNNING_STATISTICS = ("running_mean", "running_var")


class Slot(NamedTuple):
    """One argument of an operator."""

    key: str
    """For its tensors: its position, as the slots of other dumps are."""
    name: str
    is_read: bool
    is_written: bool


class Operator(NamedTuple):
    """What the recorder must know of an operator."""

    type: str
    kind: int
    slots: list[Slot]
    by_name: dict[str, Slot]
    is_list_wise: bool
    picks_rows: bool
    """It may copy a batch out of a whole data set."""
    takes_part: bool
    """It may do that, or give a view of one."""


@cache
def operator_of(function: Any) -> Operator | None:
    """None for one that is not recorded, since it changes no value and makes none."""
    schema = torch_internals.schema_of(function)
    if schema is None or schema.namespace in ("profiler", "prim") or schema.changes_shape_only:
        return None
    name = schema.name
    if _IGNORED.fullmatch(name):
        return None
    kind = VIEWS if schema.returns_view or name in UNDECLARED_VIEWS else COMPUTES
    if schema.namespace in (IN_PLACE_COLLECTIVES, FUNCTIONAL_COLLECTIVES):
        kind = COMMUNICATES
    elif _ALLOCATING.fullmatch(name):
        kind = ALLOCATES
    slots = []
    for place, (argument, is_written, is_out) in enumerate(schema.arguments):
        is_read = not is_out
        if place == 0 and schema.namespace == IN_PLACE_COLLECTIVES:
            is_read, is_written = not argument.startswith("out") and not name.startswith("recv"), name != "send"
        elif place == 0 and (_OVERWRITES.fullmatch(name) or _READS_SHAPE_ONLY.fullmatch(name)):
            is_read = False
        # The schemas of batch norm do not say that it updates its statistics.
        is_written |= argument in _RUNNING_STATISTICS and "backward" not in name and "no_training" not in name
        slots.append(Slot(str(place), argument, is_read, is_written))
    spelt = f"c10d.{name}" if kind == COMMUNICATES else name
    by_name = {slot.name: slot for slot in slots}
    takes_part = name in (*_PICKS_ROWS, "slice", "select")
    return Operator(spelt, kind, slots, by_name, name.startswith(LIST_OPERATORS), name in _PICKS_ROWS, takes_part)
