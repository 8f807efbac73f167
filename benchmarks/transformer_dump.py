"""Writes the msprobe statistics dump of a made-up transformer, with a -Inf mask in every layer."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_ENTRIES_PER_LAYER = 75
_HIDDEN, _SCORES, _WEIGHT, _VECTOR, _ROW = [2, 8, 16], [2, 4, 8, 8], [16, 16], [16], [2, 8, 1]
_FIGURES = ("Max", "Min", "Mean", "Norm")
_FRAMES = 24
ORIGIN_LINE = 3


@dataclass(frozen=True)
class Run:
    operations: int = 20_000
    """About this many entries in each step."""
    ranks: int = 4
    steps: int = 2
    fault_step: int | None = None
    """There the last rank's `origin` makes NaN, which the others receive. Later steps are NaN throughout."""
    rounding: float = 0.0
    """The relative noise by which this run differs from one without."""

    @property
    def origin(self) -> str:
        return _model(self.operations).origin

    @property
    def tensors(self) -> int:
        return len(_model(self.operations).values_in_order) * self.ranks * self.steps


class _Model:
    """One step, as the text of its files with a gap for each figure. A value is a number, given as it is made."""

    def __init__(self, layers: int) -> None:
        self.shapes: list[list[int]] = []
        self.weights: list[int] = []
        self.masked: list[int] = []
        self.values_in_order: list[int] = []
        self.origin = ""
        self.origin_value = self.first_reduced = 0
        self._entries: dict[str, Any] = {}
        self._parents: dict[str, str | None] = {}
        self._lines: dict[int, list[str]] = {}
        self._calls: Counter[str] = Counter()
        self._forward: list[tuple[str, list[int]]] = []
        self._parent: str | None = None
        hidden = self._value(_HIDDEN)
        for layer in range(layers):
            hidden = self._layer(layer, hidden, is_middle=layer == layers // 2)
        self._update(self._backward())
        document = {"task": "statistics", "level": "mix", "framework": "pytorch", "data": self._entries}
        self.template = json.dumps(document, indent=1).replace('"?"', "%s")
        self.construct = json.dumps(self._parents, indent=1)
        self.stack = json.dumps({line: [keys, _frames(line)] for line, keys in self._lines.items()}, indent=1)

    def _value(self, shape: list[int]) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _items(self, values: list[Any]) -> list[dict[str, Any]]:
        """An int is a value, and a float a scalar argument."""
        items = []
        for value in values:
            if isinstance(value, float):
                items.append({"type": "float", "value": value})
            else:
                self.values_in_order.append(value)
                described = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": self.shapes[value]}
                items.append(described | dict.fromkeys(_FIGURES, "?") | {"requires_grad": True})
        return items

    def _call(self, api: str, line: int, inputs: list[Any], shape: list[int]) -> int:
        key, result = f"{api}.{self._calls[api]}.forward", self._value(shape)
        self._calls[api] += 1
        self._entries[key] = {"input_args": self._items(inputs), "input_kwargs": {}, "output": self._items([result])}
        self._parents[key] = self._parent
        self._lines.setdefault(line, []).append(key)
        self._forward.append((key, [*(each for each in inputs if isinstance(each, int)), result]))
        return result

    def _weight(self, shape: list[int]) -> int:
        self.weights.append(self._value(shape))
        return self.weights[-1]

    def _norm(self, hidden: int, is_origin: bool) -> int:
        variance = self._call("Tensor.mean", 2, [self._call("Tensor.pow", 1, [hidden, 2.0], _HIDDEN), -1.0], _ROW)
        scale = self._call("Torch.rsqrt", ORIGIN_LINE, [variance], _ROW)
        if is_origin:
            self.origin, self.origin_value = self._forward[-1][0], scale
        scaled = self._call("Tensor.__mul__", 4, [hidden, scale], _HIDDEN)
        return self._call("Tensor.__mul__", 5, [self._weight(_VECTOR), scaled], _HIDDEN)

    def _linear(self, line: int, hidden: int) -> int:
        return self._call("Functional.linear", line, [hidden, self._weight(_WEIGHT)], _HIDDEN)

    def _layer(self, layer: int, hidden: int, is_middle: bool) -> int:
        module = self._parent = f"Module.layers.{layer}.Block.forward.0"
        normed = self._norm(hidden, is_middle)
        query, key, value = (self._linear(line, normed) for line in (6, 7, 8))
        scores = self._call("Tensor.__mul__", 10, [self._call("Torch.matmul", 9, [query, key], _SCORES), 0.25], _SCORES)
        self.masked.append(self._call("Tensor.masked_fill", 11, [scores, -np.inf], _SCORES))
        self.masked.append(self._call("Tensor.float", 12, [self.masked[-1]], _SCORES))
        attended = self._call("Functional.softmax", 13, [self.masked[-1], -1.0], _SCORES)
        mixed = self._linear(15, self._call("Torch.matmul", 14, [attended, value], _HIDDEN))
        middle = self._call("Tensor.__add__", 16, [hidden, mixed], _HIDDEN)
        gated = self._call("Functional.silu", 18, [self._linear(17, self._norm(middle, False))], _HIDDEN)
        result = self._call("Tensor.__add__", 20, [middle, self._linear(19, gated)], _HIDDEN)
        self._entries[module] = {
            "input_args": self._items([hidden]),
            "input_kwargs": {},
            "output": self._items([result]),
        }
        self._parents[module] = None
        return result

    def _backward(self) -> dict[int, int]:
        gradients: dict[int, int] = {}
        for key, (*inputs, result) in reversed(self._forward):
            given = gradients[result] if result in gradients else self._value(self.shapes[result])
            made = [self._value(self.shapes[each]) for each in inputs]
            gradients |= zip(inputs, made, strict=True)
            backward = key.replace("forward", "backward")
            self._entries[backward] = {"input": self._items([given]), "output": self._items(made)}
            self._parents[backward] = None
        return gradients

    def _update(self, gradients: dict[int, int]) -> None:
        self._parent, self.first_reduced = None, len(self.shapes)
        reduced = [self._call("Distributed.all_reduce", 21, [gradients[w]], self.shapes[w]) for w in self.weights]
        self._parent = "optimizer"
        for weight, gradient in zip(self.weights, reduced, strict=True):
            size = self._call("Tensor.abs", 22, [gradient], self.shapes[weight])
            self._call("Tensor.addcdiv_", 23, [weight, gradient, size, -0.123456789], self.shapes[weight])


@cache
def _model(operations: int) -> _Model:
    return _Model(max(operations // _ENTRIES_PER_LAYER, 2))


def _frames(line: int) -> list[str]:
    library = "File /opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py, line {}, in call, \n call()"
    return [f"File /srv/model.py, line {line}, in forward, \n step_{line}()", *map(library.format, range(_FRAMES))]


def _figures(run: Run, model: _Model, step: int, rank: int) -> np.ndarray:
    """Max, Min, Mean and Norm of each value. Every step and rank has its own."""
    count = len(model.shapes)
    figures = np.random.default_rng([step, rank]).uniform((1, -2, -0.1, 3), (2, -1, 0.1, 4), (count, 4))
    figures *= 1 + run.rounding * np.random.default_rng(1).uniform(-1, 1, (count, 4))
    figures[model.masked, 1:] = -np.inf, -np.inf, np.inf
    figures[model.masked[1::2]] = figures[model.masked[::2]]
    figures[model.origin_value - 1, 1] = 0.5
    if run.fault_step is not None and step > run.fault_step:
        figures[1:] = np.nan
    elif step == run.fault_step:
        weights = figures[model.weights]
        if rank == run.ranks - 1:
            figures[model.origin_value - 1, 1] = -0.5
        figures[model.origin_value if rank == run.ranks - 1 else model.first_reduced :] = np.nan
        figures[model.weights] = weights
    return figures.astype(np.float32)


def write(path: Path, run: Run) -> None:
    """The files that do not differ, which are all of a run's once it is NaN throughout, are hard links."""
    model = _model(run.operations)
    first: dict[object, Path] = {}
    for step, rank in np.ndindex(run.steps, run.ranks):
        folder = path / f"step{step}" / f"rank{rank}"
        folder.mkdir(parents=True)
        all_nan = run.fault_step is not None and step > run.fault_step
        for name in "stack.json", "construct.json", "dump.json":
            identity = name if all_nan or name != "dump.json" else (step, rank)
            if identity in first:
                os.link(first[identity], folder / name)
            else:
                first[identity] = folder / name
                first[identity].write_text(_text(name, run, model, step, rank))


def _text(name: str, run: Run, model: _Model, step: int, rank: int) -> str:
    if name != "dump.json":
        return model.stack if name == "stack.json" else model.construct
    numbers = json.dumps(_figures(run, model, step, rank)[model.values_in_order].ravel().tolist())[1:-1].split(", ")
    return (model.template % tuple(numbers)).replace("-0.123456789", str(-1e-4 / (1 - 0.9 ** (step + 1))))
