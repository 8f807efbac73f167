"""Stores the trends that a dump's latest whole diagnosis has read."""

from sqlalchemy import Connection, insert, select

from dumpscope.catalog import schema
from dumpscope.model.trends import Trends

_c = schema.trends.c


def replace(connection: Connection, dump: int, trends: Trends) -> None:
    row = {"dump": dump, "document": trends.model_dump_json()}
    connection.execute(insert(schema.trends).prefix_with("OR REPLACE"), row)


def of_dump(connection: Connection, dump: int) -> Trends:
    document = connection.scalar(select(_c.document).where(_c.dump == dump))
    return Trends.model_validate_json(document) if document else Trends()
