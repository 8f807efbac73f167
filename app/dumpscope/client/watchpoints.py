"""Watchpoints and their hits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from dumpscope.client.resource import Handle
from dumpscope.client.sync_async import Mode, call
from dumpscope.client.tensors import Tensor, whereabouts
from dumpscope.model import watchpoints
from dumpscope.model.watchpoints import Target

Targets = Sequence[Target | Mapping[str, Any]]


class WatchpointFields(TypedDict, total=False):
    name: str
    condition: str | int
    parameters: Mapping[str, float | None]
    targets: Targets | None
    enabled: bool
    excuse_expected: bool
    optional: bool


class Watchpoint(Handle[Mode], watchpoints.Watchpoint):
    @call
    async def change(self, **fields: Unpack[WatchpointFields]) -> Watchpoint[Mode]:
        """Each field given replaces the old one whole, in a new revision."""
        self._become(await self.link.ask(Watchpoint, "PATCH", f"/watchpoints/{self.id}", fields))
        return self

    @call
    async def delete(self) -> None:
        """Its hits stay."""
        await self.link.send("DELETE", f"/watchpoints/{self.id}")

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value:g}" for name, value in self.parameters.items())
        return f"<Watchpoint {self.id} {self.name!r}: {self.condition}({parameters}){'' if self.enabled else ', off'}>"


class Hit(Handle[Mode], watchpoints.Hit):
    tensor: Tensor[Mode]

    def __repr__(self) -> str:
        found = [f"{each.name}: {each.actual:g}" for each in self.parameters if each.hit and each.actual is not None]
        facts = "".join(f"; {fact}" for fact in found + [f"undecided: {error}" for error in self.errors])
        return f"<Hit {self.name!r}: {whereabouts(self.tensor)}{facts}>"
