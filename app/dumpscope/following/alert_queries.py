"""Queries on alerts: the faults that following has found, each with its message and the state of its delivery."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from dumpscope.catalog import schema

_c = schema.alerts.c


class Alert(NamedTuple):
    """One that is yet to be delivered."""

    id: int
    message: str
    attempts: int
    due: float


def add_new(connection: Connection, dump: int, messages: Mapping[str, str], is_current: bool, deliver: bool) -> None:
    """Takes a message for each fault of a diagnosis, and whether that is about the dump as it is now.

    A dump that has lost its last iterations holds another run, whose faults are all new.
    """
    steps = schema.steps.c
    last = connection.scalar(select(func.max(steps.iteration)).where(steps.dump == dump, steps.tensors > 0))
    replaced = [] if last is None else [_c.last_iteration > last]
    if is_current or not messages:
        connection.execute(delete(schema.alerts).where(_c.dump == dump, _c.due.is_(None), *replaced))
    connection.execute(
        update(schema.alerts).where(_c.dump == dump).values(last_iteration=func.max(_c.last_iteration, last or 0))
    )
    row = {"dump": dump, "last_iteration": last or 0, "attempts": 0, "due": time.time() if deliver else None}
    for fault, message in messages.items():
        connection.execute(insert(schema.alerts).prefix_with("OR IGNORE"), row | {"fault": fault, "message": message})


def drop_origins(connection: Connection, dump: int) -> None:
    connection.execute(delete(schema.alerts).where(_c.dump == dump, _c.due.is_(None), _c.fault.startswith("origin")))


def next_due(connection: Connection) -> Alert | None:
    query = select(_c.id, _c.message, _c.attempts, _c.due).where(_c.due.is_not(None)).order_by(_c.due, _c.id).limit(1)
    row = connection.execute(query).first()
    return Alert(*row) if row else None


def reschedule(connection: Connection, alert: int, attempts: int, due: float | None) -> None:
    connection.execute(update(schema.alerts).where(_c.id == alert).values(attempts=attempts, due=due))
