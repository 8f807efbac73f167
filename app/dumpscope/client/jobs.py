"""The client's `Job`: waits for a job, and lists what it found."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, BinaryIO, Unpack

from dumpscope.client.filters import HitFilters, as_query
from dumpscope.client.listing import Item, Listing
from dumpscope.client.progress import Observer, observing
from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Mode, call
from dumpscope.client.watchpoints import Hit
from dumpscope.errors import Conflict, DumpscopeError
from dumpscope.model import jobs
from dumpscope.model.comparison import Comparison, Pair, PairSort, PairStatus, SortOrder
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import UNFINISHED, JobKind, SummariseResult
from dumpscope.model.watchpoints import HitGroup

_POLL_SECONDS = 0.25


class JobFailed(DumpscopeError):
    """A job failed or was cancelled, so what it found is incomplete."""

    def __init__(self, job: jobs.Job) -> None:
        super().__init__(job.error or f"Job {job.id} was cancelled. Start it again.")
        self.job = job


class Job(Resource[Mode], jobs.Job):
    """An index, check, diagnose, compare or summarise job on a server."""

    @call
    async def wait(self, timeout: float | None = None, *, progress: bool | Observer | None = None) -> Job[Mode]:
        """Returns the job once it has succeeded; otherwise raises `JobFailed` or `TimeoutError`.

        `progress` turns the bar on or off, or is called with the job as it goes. By default a terminal gets the bar.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with observing(progress) as observe:
            while self.state in UNFINISHED:
                hold = min(max(deadline - time.monotonic(), 0), _POLL_SECONDS)
                self._update_from(await self.connection.get(Job, f"/jobs/{self.id}", wait=hold))
                if self.state in UNFINISHED:
                    observe(self)
                    if time.monotonic() >= deadline:
                        raise TimeoutError(f"Job {self.id} is still {self.state}. Wait again, or cancel it.")
        if self.state != "succeeded":
            raise JobFailed(self)
        return self

    @call
    async def refresh(self) -> Job[Mode]:
        self._update_from(await self.connection.get(Job, f"/jobs/{self.id}"))
        return self

    @call
    async def cancel(self) -> Job[Mode]:
        self._update_from(await self.connection.request(Job, "POST", f"/jobs/{self.id}/cancel"))
        return self

    def hits(self, **filters: Unpack[HitFilters]) -> Listing[Mode, Hit[Mode]]:
        """Lists hits in execution order. Like `hit_groups` and `pairs`, it waits for a job that is still running."""
        return _JobResults(self, Hit, "hits", filters)

    def hit_groups(self, by: str = "watchpoint", **filters: Unpack[HitFilters]) -> Listing[Mode, HitGroup]:
        return _JobResults(self, HitGroup, "hits/groups", {"by": by, **filters})

    def pairs(
        self,
        status: PairStatus | Sequence[PairStatus] | None = None,
        *,
        sort: PairSort | None = None,
        order: SortOrder | None = None,
    ) -> Listing[Mode, Pair]:
        return _JobResults(self, Pair, "pairs", {"status": status, "sort": sort, "order": order})

    @call
    async def export_pairs(self, file: BinaryIO, status: PairStatus | Sequence[PairStatus] | None = None) -> None:
        """Writes a comparison's pairs into an open file, as CSV."""
        await Job.wait(self)
        query = as_query({"format": "csv", "status": status})
        async with self.connection.stream("GET", f"/jobs/{self.id}/pairs", query=query) as (_, chunks):
            async for chunk in chunks:
                file.write(chunk)

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis.model_validate(self._result_of("diagnose"))

    @property
    def comparison(self) -> Comparison:
        return Comparison.model_validate(self._result_of("compare"))

    @property
    def summarised(self) -> SummariseResult:
        return SummariseResult.model_validate(self._result_of("summarise"))

    def _result_of(self, kind: JobKind) -> dict[str, Any]:
        if self.kind != kind or self.state != "succeeded" or self.result is None:
            raise Conflict(f"Job {self.id} is a {self.state} {self.kind} job. Wait for a {kind} job first.")
        return self.result

    def __repr__(self) -> str:
        result = self.result or {}
        facts = [f"{self.progress.done:,} of {self.progress.total:,}", *filter(None, [self.verdict, self.error])]
        facts += [f"{name}={value:,}" for name, value in result.items() if isinstance(value, int)]
        facts += [f"{name}={(result[name] or {}).get('node')}" for name in {"origin", "first_divergence"} & set(result)]
        return f"<Job {self.id}: {self.kind} {self.state}, {', '.join(facts)}>"


class _JobResults(Listing[Mode, Item]):
    """A listing that waits for its job to end, since a running job's partial results would pass for all of them."""

    def __init__(self, job: Job[Mode], kind: type[Item], part: str, filters: Mapping[str, Any]) -> None:
        super().__init__(job.connection, kind, f"/jobs/{job.id}/{part}", filters)
        self._job = job

    async def _pages(self, limit: int) -> AsyncGenerator[list[Item], None]:
        if self._job.state in UNFINISHED:
            await Job.wait(self._job)
        async with aclosing(super()._pages(limit)) as pages:
            async for page in pages:
                yield page
