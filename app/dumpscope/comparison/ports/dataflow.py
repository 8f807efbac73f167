"""One side's forward pass as values that are computed from each other, with its parameters' gradients and updates."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.nodes.locations import listed_parameter
from dumpscope.nodes.parameter_names import parameter_name
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.indexed_tensor import IndexedTensor

#: `weight`: made of weights alone. `activation`: of weights and something else. `given`: of no weight, as are a batch,
#: a mask and a table of positions.
Kind = Literal["given", "weight", "activation"]


@dataclass(eq=False)
class Value:
    """One tensor of the step."""

    row: int
    tensor: IndexedTensor
    call: Call
    figures: tuple[float, float, float, float]
    """Its minimum, maximum, mean and root mean square. One that is unknown or infinite is 0."""
    inputs: list["Value"] = field(default_factory=list)
    kind: Kind = "given"
    name: str | None = None
    """Of a parameter or a buffer."""
    weight: "Value | None" = None
    """The one parameter that it is made of."""

    @property
    def size(self) -> int:
        return self.tensor.encoding.size

    @property
    def is_float(self) -> bool:
        return is_float(self.tensor.encoding.dtype)

    @property
    def is_matrix(self) -> bool:
        return sum(length > 1 for length in self.tensor.encoding.shape) > 1

    @property
    def key(self) -> Hashable:
        """What a rearranged copy shares."""
        return self.size, *self.figures[:2]

    @property
    def is_computed(self) -> bool:
        """False for what came from outside the step, and for a view or a copy."""
        traits = self.call.traits
        if self.tensor.io != "output" or traits.is_view or traits.is_cast or not self.call.has_operation:
            return False
        return not any(any(self.figures) and each.figures[:2] == self.figures[:2] for each in self.inputs)

    @property
    def origin(self) -> "Value":
        """What it is a view or a copy of."""
        value = self
        while not value.is_computed and len(value.inputs) == 1:
            value = value.inputs[0]
        return value

    @property
    def sources(self) -> list["Value"]:
        return [each.origin for each in self.inputs]

    def runs_as(self, other: "Value") -> bool:
        """Whether one kind of operation made both, in place or not."""
        return self.tensor.op_type.rstrip("_") == other.tensor.op_type.rstrip("_")


class Dataflow:
    """Where the dump has no edges, an input is the latest value with its size and extremes."""

    def __init__(self, graph: StepGraph, statistics: Callable[[Array], Array]) -> None:
        """`statistics` gives those of some rows."""
        self.graph = graph
        self.values: list[Value] = []
        """Of the forward pass, in execution order."""
        self.gradients: dict[str, Value] = {}
        self.updated: dict[str, Value] = {}
        """The parameters at the step's end."""
        self.changes: dict[str, Value] = {}
        self._rows = {tensor: row for row, tensor in enumerate(graph.columns.id.tolist())}
        self._figures = _figures(statistics(np.arange(len(graph.columns))))
        self._known: dict[Hashable, Value] = {}
        calls = graph.calls()
        for call in calls if not graph.is_recorded else ():
            for tensor in (tensor for tensor in call.tensors if tensor.io == "parameter"):
                self._given(self._value(tensor, call), listed_parameter(tensor), is_weight=True)
        for call in calls:
            if call.phase == Phase.FORWARD and (call.has_operation or call.kind == "loss"):
                (self._add_recorded if graph.is_recorded else self._add_inferred)(call)
            else:
                self._add_learnt(call)

    @property
    def results(self) -> list[Value]:
        """What the model returned, and the loss. In a dump without modules, the last array and the last number."""
        outputs = [each for each in self.values if each.tensor.io == "output" and each.is_float]
        if self.graph.is_recorded:
            found = [each for each in outputs if "model" in each.call.facts or each.call.kind == "loss"]
        else:
            modules = [each for each in outputs if each.call.traits.is_module]
            found = [each for each in modules if not (each.call.record and each.call.record.parent)]
            found += [each for each in outputs if each.call.traits.is_loss and each.size == 1][-1:]
        return found or list({each.size > 1: each for each in outputs}.values())

    def products(self) -> dict[Value, list[tuple[Value, Value]]]:
        """By weight matrix: what each operation multiplied with it, and the result."""
        found = defaultdict(list)
        for value in self.values:
            weights = [each.weight for each in value.inputs if each.weight and each.weight.is_matrix]
            others = [each for each in value.inputs if each.kind != "weight" and each.is_float]
            if len(weights) == len(others) == 1 and value.tensor.slot == "0":
                found[weights[0]].append((others[0], value))
        return found

    def _value(self, tensor: IndexedTensor, call: Call, inputs: Iterable[Value] = ()) -> Value:
        row = self._rows[tensor.id]
        value = Value(row, tensor, call, self._figures[row], list(inputs))
        if (kinds := {each.kind for each in value.inputs}) == {"weight"}:
            weights = {each.weight for each in value.inputs}
            value.kind, value.weight = "weight", weights.pop() if len(weights) == 1 else None
        elif kinds - {"given"}:
            value.kind = "activation"
        return value

    def _given(self, value: Value, name: str | None, is_weight: bool) -> Value:
        key = name if self.graph.is_recorded else value.key
        if key is None or key not in self._known:
            value.name, self._known[key] = name, value
            value.kind, value.weight = ("weight", value) if is_weight else ("given", None)
            self.values.append(value)
        return self._known[key]

    def _add_recorded(self, call: Call) -> None:
        inputs = []
        for each in call.inputs:
            if each.tensor and each.tensor.io == "input":
                name, kind = (each.producer.node, each.producer.kind) if each.producer else (None, None)
                inputs.append(self._given(self._value(each.tensor, call), name, is_weight=kind == "weight"))
            elif each.tensor and each.tensor.id in self._known:
                inputs.append(self._known[each.tensor.id])
        for place, tensor in enumerate(call.outputs):
            handed_on = call.traits.is_module and len(inputs) == len(call.outputs)
            self._known[tensor.id] = self._value(tensor, call, [inputs[place]] if handed_on else inputs)
            self.values.append(self._known[tensor.id])

    def _add_inferred(self, call: Call) -> None:
        inputs = []
        for tensor in (tensor for tensor in call.tensors if tensor.io != "output"):
            value = self._value(tensor, call)
            if source := self._known.get(value.key):
                value = self._value(tensor, call, [source])
                self.values.append(value)
            else:
                self._given(value, None, is_weight=call.traits.has_weight_in(tensor.slot))
            inputs.append(value)
        for tensor in call.outputs:
            value = self._value(tensor, call, inputs)
            if call.traits.is_module and (source := self._known.get(value.key)):
                value = self._value(tensor, call, [source])
            self._known[value.key] = value
            self.values.append(value)

    def _add_learnt(self, call: Call) -> None:
        recorded = {"gradient": self.gradients, "weight": self.updated, "change": self.changes}.get(call.kind or "")
        writes = call.traits.updates_weight and not self.graph.is_recorded
        found = self.gradients if call.traits.is_parameter_gradient else self.updated if writes else recorded
        for tensor in call.tensors if call.traits.is_parameter_gradient else call.outputs:
            if found is not None and (name := parameter_name(self.graph, tensor)):
                found[name] = self._value(tensor, call)


@np.errstate(all="ignore")
def _figures(stats: Array) -> list[tuple[float, float, float, float]]:
    columns = stats["min"], stats["max"], stats["mean"], stats["l2_norm"] / np.sqrt(stats["size"])
    return list(zip(*(np.nan_to_num(each, posinf=0, neginf=0).tolist() for each in columns), strict=True))


def figure_distance(one: Value, other: Value) -> float:
    """The largest difference between two values' figures, as a share of their magnitude."""
    scale = max(map(abs, (*one.figures, *other.figures)))
    return max(map(abs, map(float.__sub__, one.figures, other.figures))) / scale if scale else 0.0


def norm(values: Iterable[Value]) -> float:
    """Of all their elements together."""
    return math.hypot(*(each.figures[3] * math.sqrt(each.size) for each in values))
