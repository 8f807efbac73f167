"""Routes of watchpoints and their conditions."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.catalog import dumps, events
from dumpscope.checks import conditions, watchpoint_queries
from dumpscope.checks.definitions import definition_of
from dumpscope.checks.preview import preview
from dumpscope.checks.recommended import RECOMMENDED
from dumpscope.model.base import Id, Page, Request
from dumpscope.model.watchpoints import (
    ConditionInfo,
    Definition,
    NewWatchpoint,
    Watchpoint,
    WatchpointChange,
    WatchpointPreview,
)

router = APIRouter(tags=["watchpoints"])


class RevisionQuery(Request):
    revision: Id | None = None
    """An earlier revision, such as a hit's. It can be read even after the watchpoint is deleted."""


@router.get("/conditions", response_model=Page[ConditionInfo])
def list_conditions(service: Served, query: Annotated[ListQuery, Query()]) -> Response:
    """Each condition with its parameters. Any `<statistic>_<gt|ge|lt|le>` is valid on all of them."""
    (start,) = query.paging.after(1) or (0,)
    every, end = conditions.described(), start + query.limit
    cursor = str(end) if end < len(every) else None
    return as_json(Page[ConditionInfo](items=every[start:end], next=cursor, seq=service.catalog.seq))


@router.post("/dumps/{id}/watchpoints", status_code=201, response_model=Watchpoint)
def add_watchpoint(service: Served, id: PathId, new: NewWatchpoint) -> Response:
    definition = definition_of(new, service.settings)
    with service.catalog.writing() as connection:
        added = watchpoint_queries.add(connection, dumps.get(connection, id).id, definition)
    return as_json(added, 201)


@router.post("/dumps/{id}/watchpoints/preview", response_model=WatchpointPreview)
def preview_watchpoint(service: Served, id: PathId, new: NewWatchpoint) -> Response:
    """Counts the tensors that a watchpoint would watch, and stores nothing."""
    with service.catalog.reading() as connection:
        dumps.get(connection, id)
    return as_json(preview(service.catalog, id, definition_of(new, service.settings)))


@router.post(
    "/dumps/{id}/watchpoints/recommended",
    status_code=201,
    response_model=Page[Watchpoint],
    responses={200: {"model": Page[Watchpoint], "description": "The dump had them all"}},
)
def add_recommended_watchpoints(service: Served, id: PathId) -> Response:
    """Adds those of the recommended set that the dump lacks, and answers with the whole set."""
    with service.catalog.writing() as connection:
        present = watchpoint_queries.recommended(connection, dumps.get(connection, id).id)
        items = [
            present.get(each.name or "")
            or watchpoint_queries.add(connection, id, definition_of(each, service.settings), each.name)
            for each in RECOMMENDED
        ]
        added = Page[Watchpoint](items=items, next=None, seq=events.newest(connection))
    return as_json(added, 200 if all(each.name in present for each in RECOMMENDED) else 201)


@router.get("/dumps/{id}/watchpoints", response_model=Page[Watchpoint])
def list_watchpoints(service: Served, id: PathId, query: Annotated[ListQuery, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(watchpoint_queries.listing(connection, dumps.get(connection, id).id, query.paging))


@router.get("/watchpoints/{id}", response_model=Watchpoint)
def get_watchpoint(service: Served, id: PathId, query: Annotated[RevisionQuery, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(watchpoint_queries.get(connection, id, query.revision))


@router.patch("/watchpoints/{id}", response_model=Watchpoint)
def change_watchpoint(service: Served, id: PathId, change: WatchpointChange) -> Response:
    """Each field given replaces the old one whole. A change makes a new revision."""
    with service.catalog.writing() as connection:
        current = watchpoint_queries.get(connection, id)
        before = {name: getattr(current, name) for name in Definition.model_fields}
        merged = change.model_copy(update={name: before[name] for name in before.keys() - change.model_fields_set})
        definition = definition_of(merged, service.settings)
        changed = current if dict(definition) == before else watchpoint_queries.revise(connection, id, definition)
    return as_json(changed)


@router.delete("/watchpoints/{id}", status_code=204)
def delete_watchpoint(service: Served, id: PathId) -> None:
    """Its hits stay."""
    with service.catalog.writing() as connection:
        watchpoint_queries.remove(connection, id)
