"""The client's `Watchpoint` and `Hit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Mode, call
from dumpscope.client.tensors import Tensor, tensor_label
from dumpscope.model import watchpoints
from dumpscope.model.watchpoints import Target

Targets = Sequence[Target | Mapping[str, Any]]


class WatchpointFields(TypedDict, total=False):
    """The fields that `Watchpoint.change` takes."""

    name: str
    condition: str | int
    parameters: Mapping[str, float | None]
    targets: Targets | None
    enabled: bool
    excuse_expected: bool
    optional: bool


class Watchpoint(Resource[Mode], watchpoints.Watchpoint):
    """A rule that checks apply to a dump's tensors."""

    @call
    async def change(self, **fields: Unpack[WatchpointFields]) -> Watchpoint[Mode]:
        """Each field given replaces the old one whole, in a new revision."""
        self._update_from(await self.connection.request(Watchpoint, "PATCH", f"/watchpoints/{self.id}", fields))
        return self

    @call
    async def delete(self) -> None:
        """Deletes the watchpoint. Its hits stay."""
        await self.connection.send("DELETE", f"/watchpoints/{self.id}")

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={value:g}" for name, value in self.parameters.items())
        return f"<Watchpoint {self.id} {self.name!r}: {self.condition}({parameters}){'' if self.enabled else ', off'}>"


class Hit(Resource[Mode], watchpoints.Hit):
    """Records that a tensor met a watchpoint's condition, or that this could not be decided."""

    tensor: Tensor[Mode]

    def __repr__(self) -> str:
        found = [f"{each.name}: {each.actual:g}" for each in self.parameters if each.hit and each.actual is not None]
        facts = "".join(f"; {fact}" for fact in found + [f"undecided: {error}" for error in self.errors])
        return f"<Hit {self.name!r}: {tensor_label(self.tensor)}{facts}>"
