"""The `show` command: prints the values of a node's inputs and outputs."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple, TypeAlias, cast, get_args

from dumpscope.cli.dump_access import Access, opened
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import say, say_json, styled, warn
from dumpscope.client import Sync, Tensor
from dumpscope.client.tensors import iteration_name, tensor_label
from dumpscope.errors import Invalid, NotFound, NoValues, Unreadable
from dumpscope.model.select import as_spans, within
from dumpscope.model.tensors import Io

_IOS: tuple[Io, ...] = get_args(Io)
_SLOTS_SAMPLED = 1000
_NOT_SHOWN = Invalid, NotFound, NoValues, Unreadable
_OFFSETS = re.compile(r"(.*?)(?::(input|output|parameter))?(?::([\w.]+))?", re.DOTALL)


class View(NamedTuple):
    """The options of `show` that say how to print values. `part` is the slice."""

    part: str
    shapes_only: bool
    sequences: str | None
    subsequences: str | None
    edge_items: int | None


class _Slot(NamedTuple):
    """One slot of a node at one step, whether or not its tensor was dumped."""

    iteration: int | None
    rank: int
    node: str
    io: Io
    slot: str


_Entry: TypeAlias = "tuple[_Slot, Tensor[Sync] | None]"


def show(common: Common, dump: str, node: str, filters: Mapping[str, Any], view: View, limit: int) -> Status:
    with opened(replace(common, nodes=[node]), dump) as access:
        entries = list(islice(_entries(access, filters), limit + 1))
        shown = entries[:limit]
        all_shown = _print_json(shown, view) if common.as_json else _print(access, shown, view)
        if len(entries) > limit:
            warn(f"These are the first {limit:,}. Narrow with --iterations and --ranks, or raise --limit.")
        if not any(tensor for _, tensor in entries):
            raise NotFound(f"{node} has no such tensor. `dumpscope ls --node` lists those that were dumped.")
        return Status.CLEAN if all_shown else Status.ERROR


def _entries(access: Access, filters: Mapping[str, Any]) -> Iterator[_Entry]:
    """Yields, step by step, each slot that the nodes have at any step, with its tensor or with None if missing."""
    sample = access.dump.tensors(node=access.select.node, graph=filters["graph"]).head(_SLOTS_SAMPLED)
    ios, slot = filters["io"], filters["slot"]
    slots: dict[tuple[str, Io, str], None] = dict.fromkeys(
        (t.node, t.io, slot or t.slot) for t in sample if not ios or t.io in ios
    )
    if ios and not slots:
        slots = dict.fromkeys((t.node, ios[0], slot or "0") for t in sample)
    tensors = access.dump.tensors(**access.filters, **filters, summaries=True)
    seen = set()
    for step, group in groupby(tensors, lambda tensor: (tensor.iteration, tensor.rank)):
        seen.add(step)
        present: dict[tuple[str, Io, str], list[Tensor[Sync] | None]] = {}
        for tensor in group:
            present.setdefault((tensor.node, tensor.io, tensor.slot), []).append(tensor)
        nodes = {node: place for place, node in enumerate(dict.fromkeys(key[0] for key in present))}
        expected = [key for key in slots if key[0] in nodes and slot is None]
        for key in sorted({*present, *expected}, key=lambda k: (nodes[k[0]], _IOS.index(k[1]), len(k[2]), k[2])):
            yield from ((_Slot._make(step + key), tensor) for tensor in present.get(key) or [None])
    # A node need not run at every step, so only a step that was asked for by its number can lack it.
    ranks = [rank for rank in access.dump.ranks if within(rank, as_spans(access.select.ranks))]
    for low, high in as_spans(access.select.iterations) or ():
        for step in [(low, rank) for rank in ranks if low == high and (low, rank) not in seen]:
            yield from ((_Slot._make(step + key), None) for key in slots)


def _print_json(entries: list[_Entry], view: View) -> bool:
    """Prints the entries as JSON. Returns whether every tensor that exists could be shown."""
    all_shown = True
    items = []
    for tensor in (tensor for _, tensor in entries if tensor):
        values = io.BytesIO()
        try:
            if not view.shapes_only:
                tensor.download(values, view.part, format="json")
        except _NOT_SHOWN as error:
            warn(f"Not shown: {tensor_label(tensor)}: {error}")
            all_shown = False
        # Whether a tensor with values has a summary depends on what earlier commands read.
        document = tensor.model_dump(mode="json", exclude={"summary"} if tensor.has_values else None)
        items.append(document | {"data": json.loads(values.getvalue() or "null")})
    say_json({"items": items, "missing": [place._asdict() for place, tensor in entries if tensor is None]})
    return all_shown


def _print(access: Access, entries: list[_Entry], view: View) -> bool:
    """Prints the entries as text. Returns whether every tensor that exists could be shown."""
    all_shown = True
    heading = None
    for place, tensor in entries:
        if heading != (place.iteration, place.rank, place.node):
            heading = place.iteration, place.rank, place.node
            styled((place.node, "bold"), f", {iteration_name(place.iteration)}, rank {place.rank}")
        occurrence = f" (occurrence {tensor.occurrence})" if tensor and tensor.occurrence else ""
        label = f"  {place.io} {place.slot}{occurrence}: "
        if tensor is None:
            styled(label, ("missing", "yellow"))
            continue
        lines = [f"{tensor.dtype} {tensor.shape}"]
        try:
            if not view.shapes_only:
                lines = tensor.text(
                    view.part,
                    edge_items=view.edge_items,
                    sequences=_offsets(access, view.sequences, tensor),
                    subsequences=_offsets(access, view.subsequences, tensor),
                ).splitlines()
        except _NOT_SHOWN as error:
            recorded = tensor.summary.model_dump(exclude_none=True) if tensor.summary and not tensor.has_values else {}
            say(label + lines[0])
            if recorded:
                say("    " + ", ".join(f"{name} {value}" for name, value in recorded.items()))
            warn(f"    Not shown: {error}")
            all_shown = False
        else:
            say(label + lines[0], *(f"    {line}" for line in lines[1:]))
    return all_shown


def _offsets(access: Access, written: str | None, beside: Tensor[Sync]) -> Tensor[Sync] | None:
    """The tensor that `NODE[:IO][:SLOT]` names in the same iteration and rank, or as a constant."""
    if written is None:
        return None
    node, io, slot = cast(re.Match[str], _OFFSETS.fullmatch(written)).groups()
    filters: dict[str, Any] = {"io": io, "slot": slot, "rank": beside.rank}
    first = access.dump.tensors(node=node, **filters).first()
    constant = first is not None and first.iteration is None
    return access.dump.tensor(node, iteration=None if constant else beside.iteration, **filters)
