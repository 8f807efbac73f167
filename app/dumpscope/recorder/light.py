"""Makes the nodes of the light record: batches, modules' outputs, losses, gradients, updates and weights."""

from __future__ import annotations

import dataclasses
import inspect
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import torch

from . import torch_internals
from .measurements import Measurements, readable
from .models import Models, Stored, variable_name
from .operations import Operations
from .optimizers import Optimizers
from .records import Facts, Measured, Node

#: Further calls of a module in one iteration are kept as one node, with their extremes only.
MOST_CALLS = 32
_MOST_TENSORS = 8
_UPDATE_SAMPLE = 1024
_FINGERPRINT_SAMPLE = 65_536


def tensors_in(value: Any, slot: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """Each with its place or key."""
    if isinstance(value, torch.Tensor):
        yield slot or "0", value
        return
    items: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (list, tuple)):
        items = enumerate(value)
    elif dataclasses.is_dataclass(value):
        items = getattr(value, "__dict__", {}).items()
    for key, item in islice(items, 4 * _MOST_TENSORS if depth else 0):
        yield from tensors_in(item, f"{slot}.{key}" if slot else str(key), depth - 1)


def _batch_tensors(batch: Any) -> Iterator[tuple[str, Any]]:
    for name, tensor in islice(tensors_in(batch), 2 * _MOST_TENSORS):
        dense = readable(tensor)
        if dense is not None and dense.numel() and not dense.is_quantized:
            yield name, dense


@lru_cache(256)
def _argument_names(forward: Any) -> list[str]:
    try:
        listed = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in listed if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _sample(tensor: Any, size: int) -> Any:
    """An odd stride does not keep to the same few columns."""
    return tensor.reshape(-1)[:: (tensor.numel() // size) | 1]


class LightRecord:
    """It appends to the operations' nodes. Its methods must run `unobserved`."""

    def __init__(
        self,
        measurements: Measurements,
        operations: Operations,
        models: Models,
        optimizers: Optimizers,
        on_unknown_subclass: Callable[[str], None],
    ) -> None:
        self._measurements = measurements
        self._operations = operations
        self._models = models
        self._optimizers = optimizers
        self._on_unknown_subclass = on_unknown_subclass
        self._calls: Counter[str] = Counter()
        self._folded: dict[str, Node] = {}
        self._last_output: tuple[Callable[[], Any], int | None, Measured] | None = None
        self._initial: dict[str, Measured] = {}
        self._samples: dict[int, Any] = {}
        self._has_trained = False
        self._searched: set[str] = set()
        self._measured_gradients: dict[int, bool] = {}
        """By parameter, in this iteration: whether no backward pass has come since."""

    def start_counting(self) -> None:
        self._calls.clear()
        self._folded.clear()
        self._last_output = None

    def start_iteration(self) -> None:
        self._measured_gradients.clear()

    def note_backward(self) -> None:
        self._measured_gradients = dict.fromkeys(self._measured_gradients, False)

    def add_batch(self, module: Any, args: Any, kwargs: Any, scope: str, stack: int) -> dict[str, Measured]:
        """Returns its `fingerprints`."""
        names = _argument_names(getattr(type(module), "forward", None))
        named = {names[place] if place < len(names) else str(place): value for place, value in enumerate(args)}
        for name, dense in _batch_tensors({**named, **kwargs}):
            node = self._add(Node("batch", f"batch/{name}", "", scope, stack), [("0", dense)], linked=False)
            self._measurements.mark_rows(dense, node.outputs[0][1])
        return self.fingerprints({**named, **kwargs})

    def fingerprints(self, batch: Any) -> dict[str, Measured]:
        """For each tensor, a number that tells the same values in the same order."""
        found = {}
        for name, dense in _batch_tensors(batch):
            sample = _sample(dense, _FINGERPRINT_SAMPLE)
            sample = (sample.abs() if sample.is_complex() else sample).float().nan_to_num(0, 0, 0)
            weights = torch.arange(1, len(sample) + 1, dtype=sample.dtype, device=sample.device).sin()
            found[name] = self._measurements.measure((sample * weights).sum(), 0, save=False)
        return found

    def add_output(self, name: str, kind: str, output: Any, caller: str, stack: int, facts: Facts) -> None:
        floats = (each for each in tensors_in(output) if each[1].is_floating_point() or each[1].is_complex())
        found = list(islice(floats, _MOST_TENSORS))
        if not found:
            return
        self._calls[name] += 1
        if self._calls[name] > MOST_CALLS:
            self._fold(Node("calls", f"{name}.rest", kind, caller, stack, facts), found)
            return
        if any(tensor.requires_grad for _, tensor in found):
            facts += (("output_grad", "tracked"),)
        self._add(Node("module", name, kind, caller, stack, facts), found)

    def add_scalar(self, kind: str, tensor: Any, stack: int) -> None:
        """A loss, or the loss scale."""
        self._calls[kind] += 1
        if self._calls[kind] > MOST_CALLS:
            self._fold(Node(kind, f"{kind}.rest", "", "", stack), [("0", tensor)])
        else:
            self._add(Node(kind, kind, "", "", stack), [("0", tensor)], linked=kind == "loss")

    def add_gradients(self, parameters: Iterable[Any], stack: int) -> None:
        """Unless they have been added since the last backward pass, which is so after clipping."""
        wanted = {id(each) for each in parameters if not self._measured_gradients.get(id(each))}
        self._measured_gradients.update(dict.fromkeys(wanted, True))
        if wanted:
            self._operations.nodes += self._gradients([e for e in self._stored() if id(e.tensor) in wanted], stack)

    def has_gradients(self, parameters: Iterable[Any]) -> bool:
        return all(id(each) in self._measured_gradients for each in parameters)

    def carried_gradients(self) -> dict[str, Measured]:
        """Those that are there before a backward pass adds to them."""
        held = (each for each in self._optimizers.parameters() if each.grad is not None)
        if next(held, None) is None:
            return {}
        present = (each for each in self._stored() if not each.is_buffer and each.tensor.grad is not None)
        return {each.name: self._measure(each.tensor.grad, 1, save=False) for each in present}

    def weights_before_training(self) -> dict[str, dict[str, Measured]]:
        """For the first backward pass's event."""
        if self._has_trained:
            return {}
        self._has_trained = True
        return {"weights": {e.name: self._measure(e.tensor, 2, save=False) for e in self._stored() if not e.is_buffer}}

    def sample_weights(self, parameters: Iterable[Any]) -> None:
        """A copy of all weights would not fit beside a large model, so an update is measured on a sample."""
        for parameter in parameters:
            dense = readable(parameter) if parameter.requires_grad else None
            if dense is not None and dense.is_floating_point():
                self._samples[id(parameter)] = _sample(dense, _UPDATE_SAMPLE).clone()

    def add_updates(self, stack: int) -> None:
        for each in self._stored() if self._samples else ():
            before, dense = self._samples.get(id(each.tensor)), readable(each.tensor)
            after = _sample(dense, _UPDATE_SAMPLE) if before is not None and dense is not None else None
            if before is not None and after is not None and after.shape == before.shape:
                node = Node("change", f"{each.name}.update", "", each.module, stack)
                # The weight itself shows a NaN or Inf.
                node.outputs = [("0", self._measurements.measure((after - before).nan_to_num_(0, 0, 0), 3, False))]
                self._operations.nodes.append(node)
        self._samples.clear()

    def note_initial_state(self) -> None:
        """So that an Inf with which a model was built is told from one that training made."""
        for each in self._stored():
            if each.name not in self._initial:
                self._initial[each.name] = self._measure(each.tensor, 0, save=False)
                self._name_memory(each)

    def state(self, with_weights: bool, backward_stack: int, step_stack: int) -> list[Node]:
        """What an iteration ends with."""
        stored, holders = self._stored(), self._optimizers.holders()
        unmeasured = [each for each in stored if id(each.tensor) not in self._measured_gradients]
        nodes = self._gradients(unmeasured, backward_stack) if backward_stack else []
        for optimizer, name, stack in self._optimizers.listed():
            nodes.append(Node("learning_rate", f"{name}.lr", "", "", stack, (("class", type(optimizer).__name__),)))
            rates = [(str(place), group.get("lr")) for place, group in enumerate(optimizer.param_groups)]
            nodes[-1].outputs = [(slot, self._number(rate)) for slot, rate in rates if rate is not None]
        for each in sorted(stored, key=lambda each: not each.is_buffer):
            self._name_memory(each)
            if each.is_buffer or with_weights:
                kind, stack = ("buffer", 0) if each.is_buffer else ("weight", step_stack)
                node = Node(kind, each.name, "", each.module, stack, _facts(each, holders.get(id(each.tensor))))
                nodes.append(self._filled(node, [("0", each.tensor)], afresh=True))
        return [node for node in nodes if node.outputs]

    def initial_flaw(self, name: str) -> str:
        return self._initial[name].flaw if name in self._initial else ""

    def _stored(self) -> list[Stored]:
        """With the optimizers' parameters that are in no model."""
        found = self._models.stored()
        known = {id(each.tensor) for each in found}
        strays = {name: each for name, each in self._optimizers.named_parameters() if id(each) not in known}
        if strays.keys() - self._searched:
            self._searched |= strays.keys()
            self._models.add_owners(list(strays.values()))
            return self._stored()
        return found + [Stored(variable_name(t) or name, t, None, False, False, []) for name, t in strays.items()]

    def _gradients(self, stored: list[Stored], stack: int) -> list[Node]:
        """The last layer's first, as the backward pass makes them."""
        return [
            self._filled(Node("gradient", f"{each.name}.grad", "", each.module or "", stack), [("0", gradient)], True)
            for each in reversed(stored)
            if not each.is_buffer and each.tensor.is_leaf and (gradient := each.tensor.grad) is not None
        ]

    def _name_memory(self, stored: Stored) -> None:
        if self._operations.wanted and (dense := readable(stored.tensor)) is not None:
            self._operations.memory.name(dense, stored.name)

    def _add(self, node: Node, tensors: list[tuple[str, Any]], linked: bool = True) -> Node:
        self._operations.nodes.append(self._filled(node, tensors, not linked, linked))
        return node

    def _filled(self, node: Node, tensors: list[tuple[str, Any]], afresh: bool = False, linked: bool = True) -> Node:
        """`afresh` is for tensors that an extension's kernel may have written unseen."""
        operations = self._operations
        node.among_operations = operations.on
        for slot, tensor in tensors:
            dense, measured = readable(tensor) if operations.on and linked else None, None
            if dense is not None and operations.memory.was_touched(dense):
                is_new = operations.memory.known(dense) is None
                value = operations.read(dense, node.stack)
                node.inputs.append((slot, value))
                measured = value.measured if is_new or not afresh else None
            if measured is None:
                measured = (
                    self._measure_output(tensor, node.type) if node.kind == "module" else self._measure(tensor, 2)
                )
            node.outputs.append((slot, measured))
        return node

    def _measure(self, tensor: Any, sums: int, save: bool = True) -> Measured:
        dense = readable(tensor)
        if dense is not None:
            return self._measurements.measure(dense, sums, save)
        if torch_internals.dense_part(tensor) is None:
            self._on_unknown_subclass(type(tensor).__name__)
        return Measured([], tensor.dtype, tuple(tensor.shape))

    def _measure_output(self, tensor: Any, kind: str) -> Measured:
        """A module often returns what its last child did."""
        version = torch_internals.version_of(tensor)
        if self._last_output and self._last_output[0]() is tensor and self._last_output[1] == version:
            return self._last_output[2]
        measured = self._measure(tensor, 2 if kind == "Sigmoid" else 1)  # its mean shows whether it saturates
        is_passing = version is not None and not isinstance(tensor, torch.nn.Parameter)
        self._last_output = (weakref.ref(tensor), version, measured) if is_passing else None
        return measured

    def _number(self, value: Any) -> Measured:
        if isinstance(value, torch.Tensor):
            return self._measure(value, 2, save=False)
        return Measured([*[float(value)] * 3, abs(float(value)), math.nan], torch.float64, ())

    def _fold(self, node: Node, tensors: list[tuple[str, Any]]) -> None:
        if node.name not in self._folded:
            self._folded[node.name] = node
            self._operations.nodes.append(node)
        node = self._folded[node.name]
        node.among_operations &= self._operations.on
        for _, tensor in tensors:
            dense = readable(tensor)
            if dense is not None and dense.numel():
                node.outputs = [("0", self._measurements.fold(dense, node.outputs[0][1] if node.outputs else None))]


def _facts(stored: Stored, holder: tuple[str, int] | None) -> Facts:
    tensor = stored.tensor
    facts = {"requires_grad": str(tensor.requires_grad)}
    if holder:
        facts.update(optimizer=holder[0], group=str(holder[1]))
    if stored.module is None:
        facts["in_model"] = "False"
    if stored.other_names:
        facts["tied"] = " ".join(stored.other_names)
    if hasattr(type(tensor), "placements"):
        facts.update(placements=str(tensor.placements), whole_shape=str(list(tensor.shape)))
    elif stored.is_replica:
        facts["replicated"] = "True"
    return tuple(facts.items())
