"""The route that starts a check."""

from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.jobs import admit
from dumpscope.api.waiting import Waiting, started
from dumpscope.checks import watchpoint_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.definitions import definition_of
from dumpscope.checks.recommended import RECOMMENDED, includes_recommended
from dumpscope.errors import Invalid
from dumpscope.model.jobs import CheckRequest, Job
from dumpscope.model.watchpoints import Definition, NewWatchpoint, Watchpoint
from dumpscope.settings import Settings

router = APIRouter(tags=["jobs"])

_MOST_DEFINITIONS = 1000


@router.post("/dumps/{id}/checks", status_code=202, response_model=Job)
def start_check(service: Served, id: PathId, query: Waiting, request: CheckRequest | None = None) -> Response:
    """Checks against the watchpoints as they are now; with none enabled, against the recommended set."""
    request = request or CheckRequest()
    given = None if request.watchpoints is None else _completed(request.watchpoints, service.settings)
    with service.catalog.writing() as connection:
        admit(service, connection, id, request)
        if given is None:
            chosen = _by_default(service, connection, id)
        else:
            named = _named(connection, id, given)
            chosen = dict(named)
            # Hits name their watchpoint by id, so the job's request shows the id that each definition got.
            request.watchpoints = [watchpoint.id for _, watchpoint in named]
        plan = CheckPlan(revision_ids=list(chosen))
        whole = not request.narrows and includes_recommended(chosen.values())
        job = service.runner.submit(connection, "check", id, request, checkpoint=plan, sets_health=whole)
    return started(service, job, query)


def _completed(given: Sequence[int | NewWatchpoint], settings: Settings) -> list[int | Definition]:
    if sum(not isinstance(each, int) for each in given) > _MOST_DEFINITIONS:
        raise Invalid(f"A check takes up to {_MOST_DEFINITIONS:,} definitions. Give each more targets, or pass ids.")
    return [each if isinstance(each, int) else definition_of(each, settings) for each in given]


def _by_default(service: Service, connection: Connection, dump: int) -> Mapping[int, Definition]:
    """By revision id: the enabled watchpoints, or else the recommended set."""
    if enabled := {key: each for key, each in watchpoint_queries.current(connection, dump).items() if each.enabled}:
        return enabled
    recommended = [definition_of(each, service.settings) for each in RECOMMENDED]
    return {watchpoint_queries.unlisted(connection, dump, each): each for each in recommended}


def _named(connection: Connection, dump: int, given: Sequence[int | Definition]) -> list[tuple[int, Watchpoint]]:
    """For each id or definition: the id of a revision, and that revision."""
    ids = [each for each in given if isinstance(each, int)]
    current = {each.id: key for key, each in watchpoint_queries.current(connection, dump, ids).items()}
    for missing in set(ids) - current.keys():
        raise Invalid(f"Dump {dump} has no watchpoint {missing}. GET /api/v1/dumps/{dump}/watchpoints lists them.")
    keys = [
        current[each] if isinstance(each, int) else watchpoint_queries.unlisted(connection, dump, each)
        for each in given
    ]
    revisions = watchpoint_queries.as_they_were(connection, keys)
    return [(key, revisions[key]) for key in keys]
