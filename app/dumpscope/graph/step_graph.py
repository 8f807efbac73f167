"""One iteration of one rank as calls, each joined to the calls that made its inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from dumpscope.formats import operations
from dumpscope.formats.records import NodeRecord
from dumpscope.tensors.indexed_tensor import IndexedTensor

NAN, POS_INF, NEG_INF, OVERFLOW = "NaN", "+Inf", "-Inf", "overflow"
Flaws = frozenset[str]
#: By graph and full name.
Records = Mapping[tuple[int, str], NodeRecord]

_SOUND: Flaws = frozenset()
# For files that carry no order: how a training step goes.
_USUAL_ORDER = ("constant", "input", "activation", "gradient", "optimizer_state", "weight")


def flaws(tensor: IndexedTensor | None) -> Flaws:
    """What is known to be wrong with a tensor."""
    if tensor is None:
        return _SOUND
    stats = tensor.stats
    if stats and (stats.has_nan or stats.has_pos_inf or stats.has_neg_inf):
        return frozenset(name for name, held in zip((NAN, POS_INF, NEG_INF), stats[1:4], strict=True) if held)
    return frozenset([OVERFLOW]) if tensor.overflowed and tensor.io == "output" else _SOUND


def holds_mask(tensor: IndexedTensor) -> bool:
    """A table of 0 and -Inf, which no training makes of a weight."""
    stats = tensor.stats
    is_table = len(tensor.encoding.shape) > 1 and flaws(tensor) == {NEG_INF}
    return is_table and stats is not None and stats.max == 0 and not stats.min


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2


class Input(NamedTuple):
    slot: str
    tensor: IndexedTensor | None
    """As the call's own file has it, or else its producer's. None when the dump has neither."""
    producer: "Call | None" = None
    source: IndexedTensor | None = None
    """The same value where it was seen before."""
    stale: bool = False
    """It was saved after the update, so it may not be what the call read."""


@dataclass(eq=False)
class Call:
    """One execution of an operation or module, or one value that is only stored: a parameter or a plain file."""

    tensors: list[IndexedTensor]
    record: NodeRecord | None
    index: int = 0
    phase: Phase = Phase.FORWARD
    inputs: list[Input] = field(default_factory=list)
    consumers: list["Call"] = field(default_factory=list)
    sees_inputs: bool = True
    """False when the dump lacks some of them."""

    def __post_init__(self) -> None:
        first = self.tensors[0]
        self.node, self.role = first.node, first.role
        self.name = operations.plain_name(first.op_type)
        self.outputs = [tensor for tensor in self.tensors if tensor.io == "output"]
        self.is_stored = first.op_type in ("Parameter", "")
        self.is_module = operations.is_module(first.node)
        self.is_collective = operations.is_collective(self.name, self.node)

    @property
    def flaws(self) -> Flaws:
        return _SOUND.union(*map(flaws, self.outputs))

    @property
    def arguments(self) -> dict[str, str]:
        return dict(self.record.arguments) if self.record else {}


class StepGraph:
    def __init__(
        self, tensors: Sequence[IndexedTensor], records: Records, constants: Iterable[IndexedTensor] = ()
    ) -> None:
        """`tensors` are in execution order."""
        self.has_edges = any(record.inputs for record in records.values())
        self.calls = _calls(tensors, records)
        self.has_inputs = any(tensor.io == "input" for tensor in tensors)
        self._stored = {call.node: call for call in (*_calls(constants, records), *self.calls) if call.is_stored}
        self._latest: dict[str, Call] = {}
        self._seen: dict[object, tuple[Call | None, IndexedTensor]] = {}
        self._flawed: dict[tuple[Flaws, int | None], tuple[Call, IndexedTensor]] = {}
        self._set_phases()
        for call in self.calls:
            self._join(call)

    def latest(self, node: str) -> Call | None:
        return self._latest.get(node)

    def _set_phases(self) -> None:
        last_backward = max((call.index for call in self.calls if call.role == "gradient"), default=len(self.calls))
        for call in self.calls:
            if call.role == "gradient":
                call.phase = Phase.BACKWARD
            elif call.role == "optimizer_state" or (call.index > last_backward and not self.has_edges):
                call.phase = Phase.UPDATE

    def _join(self, call: Call) -> None:
        recorded = {tensor.slot: tensor for tensor in call.tensors if tensor.io == "input"}
        for edge in call.record.inputs if call.record else ():
            call.inputs.append(self._along(call, recorded.pop(edge.slot, None), *edge))
        parameters = [tensor for tensor in call.tensors if tensor.io == "parameter"]
        call.inputs += [self._inferred(call, tensor) for tensor in (*recorded.values(), *parameters)]
        call.sees_inputs = all(each.tensor for each in call.inputs) if call.inputs else False
        if not call.sees_inputs and not call.is_stored:
            self._guess_input(call)
        if call.is_module or call.is_stored:
            # What a module returns is usually what an operation inside it made.
            echoes = [(t, self._seen.get(_signature(t))) for t in call.outputs if flaws(t)]
            call.inputs += [Input("", tensor, *seen) for tensor, seen in echoes if seen and tensor.op_type]
        for producer in dict.fromkeys(each.producer for each in call.inputs if each.producer):
            producer.consumers.append(call)
        self._latest[call.node] = call
        for each in call.inputs:
            if each.tensor and not each.source and flaws(each.tensor):
                self._seen[_signature(each.tensor)] = None, each.tensor
        for tensor in call.outputs:
            signature = _signature(tensor)
            if call.is_module and signature in self._seen and self._seen[signature][0]:
                continue
            self._seen[signature] = call, tensor
            if found := flaws(tensor):
                self._flawed[found, tensor.encoding.size] = self._flawed[found, None] = call, tensor

    def _along(self, call: Call, own: IndexedTensor | None, slot: str, producer: str, producer_slot: str) -> Input:
        stored = self._stored.get(producer)
        maker = stored or self._latest.get(producer)
        made = next((tensor for tensor in maker.outputs if tensor.slot == producer_slot), None) if maker else None
        if made is None or (stored and stored.role == "activation"):  # it came from another graph, or has no file
            return self._inferred(call, own)._replace(slot=slot) if own else Input(slot, None)
        updated = stored is not None and stored.role in ("weight", "optimizer_state") and not holds_mask(made)
        stale = updated and (not own or _writes_in_place(call))
        return Input(slot, own or made, maker, made, stale)

    def _inferred(self, call: Call, tensor: IndexedTensor) -> Input:
        """Equal statistics mean the same value. Views and casts go unrecorded, so a bad one may match more loosely."""
        found = flaws(tensor)
        seen = self._seen.get(_signature(tensor)) if tensor.stats and tensor.io == "input" else None
        if found and not seen and tensor.io == "input":
            seen = self._latest_holding(found, tensor.encoding.size) or self._latest_holding(found, None)
        stale = tensor.timestamp is not None and tensor.slot == "0" and _writes_in_place(call)
        return Input(tensor.slot, tensor, *seen) if seen else Input(tensor.slot, tensor, stale=stale)

    def _latest_holding(self, wanted: Flaws, size: int | None) -> tuple[Call, IndexedTensor] | None:
        kinds = (frozenset([NAN]), frozenset([POS_INF]), frozenset([NEG_INF]))
        supersets = {wanted | first | second for first in (_SOUND, *kinds) for second in (_SOUND, *kinds)}
        found = [self._flawed[each, size] for each in supersets if (each, size) in self._flawed]
        return max(found, key=lambda pair: pair[0].index, default=None)

    def _guess_input(self, call: Call) -> None:
        """Follows a mask where neither edges nor inputs do: from result to result, of the same size unless reduced."""
        passes_on = call.name in operations.CARRIERS and call.flaws
        if call.outputs and (passes_on or operations.normalises(call.name)):
            size = None if call.name in operations.LIMITS else call.outputs[0].encoding.size
            seen = self._flawed.get((frozenset([NEG_INF]), size))
            if seen and not any(operations.normalises(reader.name) for reader in seen[0].consumers):
                call.inputs.append(Input("?", seen[1], *seen))


def _writes_in_place(call: Call) -> bool:
    return operations.is_update(call.name) or call.name.startswith("assign")


def _signature(tensor: IndexedTensor) -> object:
    """Leaves out the shape and the sums, which a transposed copy does not share."""
    stats = tensor.stats
    return (*stats[:8], stats.min, stats.max) if stats else tensor.id


def _calls(tensors: Iterable[IndexedTensor], records: Records) -> list[Call]:
    grouped: dict[tuple[int, int, int], list[IndexedTensor]] = {}
    for tensor in tensors:
        grouped.setdefault((tensor.node_id, tensor.graph, tensor.occurrence), []).append(tensor)
    calls = [Call(each, records.get((each[0].graph, each[0].node))) for each in grouped.values()]

    def place(call: Call) -> tuple[int, bool, int]:
        first = (call.outputs or call.tensors)[0]
        stage = _USUAL_ORDER.index(call.role if call.is_stored else "activation")
        passed_on = first.op_type == "Parameter" and call.role == "activation"
        # Among plain files, a single number such as the loss sums the others up.
        sums_up = not first.op_type and first.encoding.size == 1
        return len(_USUAL_ORDER) if passed_on else stage, sums_up, first.position

    calls.sort(key=place)
    for index, call in enumerate(calls):
        call.index = index
    return calls
