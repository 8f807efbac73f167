"""The route that starts a diagnosis."""

from fastapi import APIRouter, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.jobs import admit
from dumpscope.api.waiting import Waiting, started
from dumpscope.catalog.selection import ensure_few_patterns
from dumpscope.model.diagnosis import DiagnoseRequest
from dumpscope.model.jobs import Job

router = APIRouter(tags=["diagnoses"])


@router.post("/dumps/{id}/diagnoses", status_code=202, response_model=Job)
def start_diagnosis(service: Served, id: PathId, query: Waiting, request: DiagnoseRequest | None = None) -> Response:
    """Finds where NaN or Inf first appeared and mattered. The job's result is a `Diagnosis`."""
    request = request or DiagnoseRequest()
    ensure_few_patterns(request.set_aside, service.settings)
    with service.catalog.writing() as connection:
        admit(service, connection, id, request)
        job = service.runner.submit(connection, "diagnose", id, request, sets_health=not request.narrows)
    return started(service, job, query)
