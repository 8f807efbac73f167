"""One net of a dump, opened through the client for a `DbgServices` instance."""

import warnings
from collections.abc import Collection

from dumpscope.client import Client, Dump, Sync
from dumpscope.dbg_services.names import NodeNames
from dumpscope.model.select import Select


class DumpNet:
    """An indexed dump, with the net that the script named and a lookup of that net's nodes."""

    def __init__(self, client: Client, path: str, net_name: str) -> None:
        self.dump: Dump[Sync] = client.open(path, progress=False)
        self._net_name = net_name
        self._node_count = -1
        self._names = NodeNames(())
        self._ids: dict[str, list[int]] = {}
        if self.net and self.dump.nets and net_name not in self.dump.nets:
            nets = ", ".join(map(repr, self.dump.nets))
            warnings.warn(f"The dump has no net {net_name!r}, so nothing will be found. It has {nets}.", stacklevel=4)

    @property
    def net(self) -> str | None:
        """The net to filter by, or None. Only one layout has a folder that the name must match."""
        return self._net_name if self.dump.format == "mindspore" or self._net_name in self.dump.nets else None

    @property
    def has_graphs(self) -> bool:
        """The oldest layout does not say which graph wrote a file."""
        return self.dump.format != "mindspore-bin"

    def reindex(self, iterations: Collection[int], earlier: Collection[int] = ()) -> None:
        """Indexes some iterations again.

        MindSpore lists the directory at every call, so scripts use this API on a run that is still writing.
        """
        self.dump.index(iterations=[*iterations, *earlier]).wait(progress=False)
        self.dump.refresh()
        select = self.dump.select or Select()
        if (select.ranks, select.node) != (None, None) or not all(select.covers()(i, None) for i in iterations):
            part = select.model_dump_json(exclude_none=True)
            raise RuntimeError(f"The server indexes only {part} of this dump. Register it whole.")

    def nodes_named(self, written: str) -> list[str]:
        if self._node_count != self.dump.counts.nodes:
            self._ids = {}
            for entry in self.dump.nodes(net=self.net).all():
                self._ids.setdefault(entry.name, []).append(entry.id or 0)
            self._names = NodeNames(self._ids)
            self._node_count = self.dump.counts.nodes
        return self._names.find(written)

    def node_ids(self, written: str) -> list[int]:
        return [node for name in self.nodes_named(written) for node in self._ids[name]]
