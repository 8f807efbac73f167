"""Queries on the dumps that a client has forgotten or unfollowed, which the search of the roots must leave so."""

from collections.abc import Collection
from typing import Literal

from sqlalchemy import Connection, delete, insert, select

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import among

Kind = Literal["forgotten", "unfollowed"]

_c = schema.opt_outs.c


def set_to(connection: Connection, path: str, kind: Kind, holds: bool) -> None:
    if holds:
        connection.execute(insert(schema.opt_outs).prefix_with("OR IGNORE"), {"path": path, "kind": kind})
    else:
        connection.execute(delete(schema.opt_outs).where(_c.path == path, _c.kind == kind))


def paths(connection: Connection, kind: Kind) -> set[str]:
    return set(connection.scalars(select(_c.path).where(_c.kind == kind)))


def drop(connection: Connection, gone: Collection[str]) -> None:
    connection.execute(delete(schema.opt_outs).where(among(_c.path, gone)))
