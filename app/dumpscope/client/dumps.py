"""The client's `Dump`: lists a dump's tensors, nodes and hits, and starts its jobs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypedDict, Unpack

from dumpscope.client.filters import (
    HitFilters,
    JobOptions,
    NodeFilters,
    Numbers,
    Selection,
    SlotFilters,
    StatsFilters,
    StepFilters,
    SummariseOptions,
    TensorFilters,
    as_query,
    as_request,
)
from dumpscope.client.jobs import Job
from dumpscope.client.listing import Listing
from dumpscope.client.nodes import Node, NodeEntry
from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Mode, call
from dumpscope.client.tensors import Tensor, tensor_label
from dumpscope.client.watchpoints import Hit, Targets, Watchpoint
from dumpscope.errors import Invalid, NotFound
from dumpscope.model import dumps
from dumpscope.model.base import Page
from dumpscope.model.comparison import SortOrder
from dumpscope.model.documents import suggestion
from dumpscope.model.dumps import Health, Problem
from dumpscope.model.select import OnError, Select
from dumpscope.model.tensors import Role, TensorSort
from dumpscope.model.watchpoints import HitGroup, NewWatchpoint

Definition = NewWatchpoint | Mapping[str, Any]

_CANDIDATES = 4


class Registration(TypedDict, total=False):
    """The options for registering a dump, or for changing its registration."""

    name: str
    follow: bool
    select: Select | Selection | None
    opaque_dtype: str | None


class CompareOptions(JobOptions, total=False):
    """The options of `Dump.compare`."""

    tolerance: float | None
    jump: float | None
    rtol: float | None
    atol: float | None
    mapping: Mapping[str, str] | None
    ignore: Sequence[str] | None
    roles: Sequence[Role] | None


class Dump(Resource[Mode], dumps.Dump):
    """A dump that is registered on a server."""

    @call
    async def refresh(self) -> Dump[Mode]:
        self._update_from(await self.connection.get(Dump, f"/dumps/{self.id}"))
        return self

    @call
    async def change(self, **options: Unpack[Registration]) -> Dump[Mode]:
        self._update_from(await self.connection.request(Dump, "PATCH", f"/dumps/{self.id}", options))
        return self

    @call
    async def delete(self) -> None:
        """Has the server forget the dump. No file is removed."""
        await self.connection.send("DELETE", f"/dumps/{self.id}")

    @call
    async def index(
        self, *, iterations: Numbers | None = None, on_error: OnError | None = None, lazy: bool = False
    ) -> Job[Mode]:
        """Looks for files that changed; with `iterations`, only in those and in new folders. `lazy` is `open`'s."""
        body = as_query({"iterations": iterations, "on_error": on_error, "lazy": lazy or None})
        return await self.connection.request(Job, "POST", f"/dumps/{self.id}/index", body)

    def problems(self) -> Listing[Mode, Problem]:
        return Listing(self.connection, Problem, f"/dumps/{self.id}/problems")

    def overview(self, **filters: Unpack[StepFilters]) -> Listing[Mode, Health]:
        return Listing(self.connection, Health, f"/dumps/{self.id}/overview", filters)

    def tensors(
        self,
        *,
        summaries: bool = False,
        sort: TensorSort | None = None,
        order: SortOrder | None = None,
        **filters: Unpack[TensorFilters],
    ) -> Listing[Mode, Tensor[Mode]]:
        """Lists tensors, by default in execution order. With `summaries`, each that a job has read carries its own."""
        query = {"include": "summary" if summaries else None, "sort": sort, "order": order, **filters}
        return Listing(self.connection, Tensor, f"/dumps/{self.id}/tensors", query)

    @call
    async def summarise(self, **options: Unpack[SummariseOptions]) -> Job[Mode]:
        """Starts reading the tensors that have no summary yet, so that lists and series have their statistics."""
        return await self.connection.request(Job, "POST", f"/dumps/{self.id}/summaries", as_request(options))

    @call
    async def stats(
        self, *, sort: TensorSort | None = None, order: SortOrder | None = None, **filters: Unpack[StatsFilters]
    ) -> Listing[Mode, Tensor[Mode]]:
        """Summarises these tensors, and lists them with their summaries. It warns of what is missing or unreadable."""
        found = self.tensors(summaries=True, sort=sort, order=order, **filters)
        in_job = {"iteration": "iterations", "rank": "ranks"}
        options: dict[str, Any] = {in_job.get(name, name): value for name, value in filters.items()}
        job = await Dump.summarise(self, **options)
        for gap in (await Job.wait(job)).summarised.gaps:
            warnings.warn(gap, stacklevel=4)
        return found

    @call
    async def tensor(self, node: str, *, occurrence: int | None = None, **filters: Unpack[SlotFilters]) -> Tensor[Mode]:
        """The one tensor that matches. By default, inputs are left out and the last occurrence is taken."""
        query: dict[str, Any] = {"io": ["output", "parameter"], "last": occurrence is None}
        query |= {name: value for name, value in filters.items() if value is not None}
        found: list[Tensor[Mode]] = []
        async with aclosing(aiter(self.tensors(node=node, **query))) as candidates:
            async for tensor in candidates:
                if occurrence in (None, tensor.occurrence):
                    found.append(tensor)
                if len(found) > _CANDIDATES:
                    break
        if not found:
            await Dump.ensure_node(self, node)
            raise NotFound(f"{node} has no such tensor. List its tensors to see which were dumped.")
        if len(found) > 1:
            named = "; ".join(map(tensor_label, found[:_CANDIDATES]))
            if len(found) > _CANDIDATES:
                named += "; ..."
            raise Invalid(f"Several tensors match: {named}. Choose by full name, iteration, rank or slot.")
        return found[0]

    def nodes(self, **filters: Unpack[NodeFilters]) -> Listing[Mode, NodeEntry[Mode]]:
        return Listing(self.connection, NodeEntry, f"/dumps/{self.id}/nodes", filters)

    @call
    async def node(self, name: str, *, rank: int | None = None, graph: int | None = None) -> Node[Mode]:
        """The one node of this full name or last part."""
        await Dump.ensure_node(self, name)
        found = await Listing.all(self.nodes(node=name))
        found = [entry for entry in found if entry.name == name] or found
        if len(found) > 1:
            raise Invalid(f"{len(found):,} nodes match, such as {found[0].name} and {found[1].name}. Give a full name.")
        return await self.connection.get(Node, f"/nodes/{found[0].id}", rank=rank, graph=graph)

    @call
    async def ensure_node(self, selector: str) -> None:
        """Raises `NotFound`, with the nearest name, unless some tensor's node matches."""
        if await Listing.first(self.tensors(node=selector)):
            return
        names = [entry.name async for entry in self.nodes()]
        known = names if "/" in selector else [name.rpartition("/")[2] for name in names]
        nearest = "" if selector in known else suggestion(selector, set(known))
        hint = nearest or " Try a pattern, such as '*conv*'."
        part = "The selected part of " if self.select else ""
        raise NotFound(f"{part}{self.name} has no tensors of a node {selector!r}.{hint}")

    def watchpoints(self) -> Listing[Mode, Watchpoint[Mode]]:
        return Listing(self.connection, Watchpoint, f"/dumps/{self.id}/watchpoints")

    @call
    async def add_watchpoint(
        self,
        condition: str | int,
        parameters: Mapping[str, float | None] | None = None,
        *,
        targets: Targets | None = None,
        name: str | None = None,
        enabled: bool = True,
        excuse_expected: bool = False,
        optional: bool = False,
    ) -> Watchpoint[Mode]:
        body = {"condition": condition, "parameters": parameters or {}, "targets": targets, "name": name}
        body |= {"enabled": enabled, "excuse_expected": excuse_expected, "optional": optional}
        return await self.connection.request(Watchpoint, "POST", f"/dumps/{self.id}/watchpoints", body)

    @call
    async def add_recommended(self) -> list[Watchpoint[Mode]]:
        """Adds the recommended watchpoints that the dump lacks, and returns the whole recommended set."""
        return (
            await self.connection.request(Page[Watchpoint[Any]], "POST", f"/dumps/{self.id}/watchpoints/recommended")
        ).items

    @call
    async def check(
        self,
        watchpoints: Sequence[int | Watchpoint[Any] | Definition] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Mode]:
        """Starts a check; by default, of all enabled watchpoints, or else of the recommended set.

        A definition in the list serves this one check only.
        """
        ids, temporary = [], []
        try:
            for each in watchpoints or ():
                if isinstance(each, NewWatchpoint | Mapping):
                    # Disabled, so that nobody else's check takes it up meanwhile.
                    body = dict(each) | {"enabled": False}
                    each = await self.connection.request(Watchpoint, "POST", f"/dumps/{self.id}/watchpoints", body)
                    temporary.append(each)
                ids.append(each if isinstance(each, int) else each.id)
            body = as_request({"watchpoints": None if watchpoints is None else ids, **options})
            return await self.connection.request(Job, "POST", f"/dumps/{self.id}/checks", body)
        finally:
            # A job keeps the definitions that it started with.
            for watchpoint in temporary:
                await Watchpoint.delete(watchpoint)

    def hits(self, **filters: Unpack[HitFilters]) -> Listing[Mode, Hit[Mode]]:
        """Every hit that any check has found so far, each once."""
        return Listing(self.connection, Hit, f"/dumps/{self.id}/hits", filters)

    def hit_groups(self, by: str = "watchpoint", **filters: Unpack[HitFilters]) -> Listing[Mode, HitGroup]:
        return Listing(self.connection, HitGroup, f"/dumps/{self.id}/hits/groups", {"by": by, **filters})

    @call
    async def diagnose(
        self,
        *,
        set_aside: Sequence[str] | None = None,
        silence: Sequence[str] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Mode]:
        """Starts the search for the first NaN or Inf that mattered, and for findings. The job has a `diagnosis`."""
        body = as_request({"set_aside": set_aside, "silence": silence, **options})
        return await self.connection.request(Job, "POST", f"/dumps/{self.id}/diagnoses", body)

    @call
    async def compare(
        self,
        reference: dumps.Dump | None = None,
        *,
        left_rank: int | None = None,
        right_rank: int | None = None,
        left_iteration: int | None = None,
        right_iteration: int | None = None,
        left_slice: str | None = None,
        right_slice: str | None = None,
        **options: Unpack[CompareOptions],
    ) -> Job[Mode]:
        """Starts comparing this dump, the left one, with a reference or itself. The finished job has a `comparison`."""
        if isinstance(reference, Dump) and reference.connection.url != self.connection.url:
            raise Invalid("The two dumps are on different servers. Open both through one client.")
        left = {"dump": self.id, "rank": left_rank, "iteration": left_iteration, "slice": left_slice}
        right = {"dump": (reference or self).id, "rank": right_rank, "iteration": right_iteration, "slice": right_slice}
        return await self.connection.request(
            Job, "POST", "/comparisons", as_request({"left": left, "right": right, **options})
        )

    def __repr__(self) -> str:
        extent = f"tensors={self.counts.tensors:,}, iterations={len(self.iterations):,}, ranks={len(self.ranks):,}"
        problems = f", problems={self.counts.problems:,}" if self.counts.problems else ""
        return f"<Dump {self.id} {self.name!r}: {self.format or 'empty'}, {extent}{problems}>"
