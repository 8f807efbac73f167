"""The `wait` parameter, which holds an answer until a job has ended."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from dumpscope.api.context import Service
from dumpscope.api.query_parameters import as_json
from dumpscope.catalog import jobs
from dumpscope.model.base import Request
from dumpscope.model.jobs import UNFINISHED, Job


class WaitQuery(Request):
    """Query parameters for starting or getting a job."""

    wait: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Holds the answer until the job ends, for at most this many seconds."""


Waiting = Annotated[WaitQuery, Query()]


def current_job(service: Service, job: int) -> Job:
    with service.catalog.reading() as connection:
        return service.runner.with_unrecorded_failure(jobs.get(connection, job))


async def awaited_job(service: Service, job_id: int, seconds: float) -> Job:
    """The job once it has ended, or as it is after that long."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        change = service.changes.next
        job = await run_in_threadpool(current_job, service, job_id)
        if job.state not in UNFINISHED or not seconds or not await service.changes.wait(change, deadline):
            return job


class AfterJob(Response):
    """A response that is made once a job has ended. It waits on the event loop, so it holds no thread and no write."""

    def __init__(
        self, service: Service, job: int, seconds: float, describe: Callable[[Job], BaseModel], status: int
    ) -> None:
        super().__init__(status_code=status)
        self._service = service
        self._job = job
        self._seconds = seconds
        self._describe = describe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        job = await awaited_job(self._service, self._job, self._seconds)
        record = await run_in_threadpool(self._describe, job)
        await as_json(record, self.status_code)(scope, receive, send)


def started(service: Service, job: Job, query: WaitQuery) -> Response:
    """The answer of a route that has queued this job."""
    return AfterJob(service, job.id, query.wait, lambda ended: ended, 202) if query.wait else as_json(job, 202)
