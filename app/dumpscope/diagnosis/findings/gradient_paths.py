"""The rule for modules that run and are meant to train, but get no gradient. It finds what cut their path."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.diagnosis.findings.dataflow import extremes
from dumpscope.diagnosis.findings.history import History
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.diagnosis.step_outcome import feeding
from dumpscope.formats.framework_names import module_path
from dumpscope.formats.records import Stack
from dumpscope.formats.training_names import is_follower
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.stacks import stack_of

_DETACHED = "they are detached here", "Remove the detach, or keep the value a tensor of torch."
_NO_GRAD = (
    "this runs under no_grad",
    "Move it out of no_grad. Under reentrant checkpointing, an input must require a gradient.",
)
_NO_SLOPE = "this operation has no slope", "Use a differentiable form, or a straight-through estimator."
_FREEZE = " To freeze them, set requires_grad to False."


class _Cut(NamedTuple):
    stack: Stack
    cause: str
    advice: str


def no_gradient(run: Run) -> Iterator[Sighting]:
    for history in run.distinct_histories():
        held = [name for each in history.held.values() for name in each]
        meant = [name for name in held if history.facts[name].get("requires_grad") == "True"]
        lacking = [name for name in meant if name not in history.with_gradient]
        if lacking and history.trained_iterations:
            graph = run.graph(run.iterations_with_operations(history)[-1], history.rank)
            for each in _sightings(history, graph, lacking, not history.with_gradient):
                yield each._replace(ranks=[history.rank])


def _sightings(history: History, graph: StepGraph, lacking: list[str], is_all: bool) -> Iterator[Sighting]:
    paths, iterations = _Paths(graph), history.trained_iterations
    by_cut: dict[tuple[_Cut | None, bool], list[str]] = defaultdict(list)
    for name in lacking:
        module, has_zeros = history.module_of(name), name in history.gradients.columns
        cut = _visible_cut(history, name) if graph.is_light else paths.cut_of(name, has_zeros)
        # A copy that follows another model is cut off on purpose.
        if (
            not is_follower(name)
            and not _follows(history, name)
            and (cut or is_all or (graph.is_light and module and not has_zeros))
        ):
            by_cut[cut, is_all or (cut is not None and not history.is_in_eval_mode(name))].append(name)
    for (cut, is_certain), names in by_cut.items():
        if cut is None and any(each for each, _ in by_cut) and not graph.is_light:
            continue
        loop, evidence = history.training[0], {"parameters": len(names), "iterations": len(iterations)}
        if cut:
            explanation = f"No gradient reaches {{subjects}}, though the loss depends on the results: {cut.cause}."
            yield Sighting(names, iterations, cut.stack, evidence, explanation, cut.advice + _FREEZE, is_certain)
        elif is_all:
            stack = loop.stacks[loop.of_kind("backward")[-1].stack]
            advice = "Check that the loss is computed with tensors all the way, and that nothing clears the gradients."
            yield Sighting(names, iterations, stack, evidence, "No parameter gets a gradient from this loss.", advice)
        else:
            explanation = "No gradient reaches {subjects}, though the module runs. Its result may be unused."
            stack = stack_of(history.module_of(names[0]))
            yield Sighting(
                names, iterations, stack, evidence, explanation, "Record with --level ops to see why.", False
            )


def _follows(history: History, name: str) -> bool:
    """Whether it moves by other means than its optimizer, which shows no update for it."""
    updates = history.series["update"]
    is_updated = name in updates.columns and (updates.abs_max[:, updates.columns[name]] > 0).any()
    return name in history.changed and not is_updated


def _visible_cut(history: History, name: str) -> _Cut | None:
    """Without operations, only `no_grad` inside a model shows."""
    module = history.module_of(name)
    return _Cut(module.stack, *_NO_GRAD) if module and dict(module.facts).get("grad") == "off" else None


class _Paths:
    """The paths from parameters to the losses of one step."""

    def __init__(self, graph: StepGraph) -> None:
        self._graph = graph
        self._nodes = graph.structure.nodes
        self._cuts: dict[tuple[str, bool], _Cut | None] = {}

    def cut_of(self, parameter: str, has_zeros: bool) -> _Cut | None:
        """A gradient of zeros is a cut only behind an operation without slope."""
        module = module_path(self._nodes.by_name[parameter].parent or "") if parameter in self._nodes.by_name else None
        key = module or parameter, has_zeros
        if self._cuts.get(key) is None:
            self._cuts[key] = self._search(parameter, has_zeros)
        return self._cuts[key]

    def _search(self, parameter: str, has_zeros: bool) -> _Cut | None:
        waiting = deque(self._readers(parameter))
        seen, found = set(waiting), None
        while waiting:
            call = waiting.popleft()
            readers = self._readers(call.node)
            if cut := self._cut_at(call, readers, has_zeros):
                found = max(found or (call.index, cut), (call.index, cut))  # a GAN's first detach is right
                continue
            if any(
                each.name in self._nodes.by_kind.get("loss", ()) for each in self._nodes.consumers.get(call.node, ())
            ):
                return None  # this path is whole
            waiting += (each for each in readers if each not in seen)
            seen.update(readers)
        return found and found[1]

    def _cut_at(self, call: Call, readers: list[Call], has_zeros: bool) -> _Cut | None:
        grad, stack = call.facts.get("grad"), stack_of(call.record)
        if call.node not in self._feeding_losses:
            later = self._reentry(call) if not readers or grad == "detached" else None
            return _Cut(stack if grad == "detached" else stack_of(later.record), *_DETACHED) if later else None
        if call.traits.has_zero_slope or (grad and not any("float" in each.encoding.dtype for each in call.outputs)):
            return _Cut(stack, *_NO_SLOPE)
        if has_zeros or (call.traits.is_view and grad is None):
            return None
        return None if grad == "tracked" else _Cut(stack, *(_NO_GRAD if grad == "off" else _DETACHED))

    def _readers(self, node: str) -> list[Call]:
        calls = (self._graph.latest(record.name) for record in self._nodes.consumers.get(node, ()))
        return [call for call in calls if call and not call.kind and call.phase == Phase.FORWARD and call.outputs]

    def _reentry(self, call: Call) -> Call | None:
        """The operation at which a result that left torch, as through NumPy, comes back on its way to a loss."""
        columns, left = self._graph.columns, call.outputs[0]
        rows = np.flatnonzero(self._graph.table.is_input & (columns.size == left.encoding.size))
        for tensor in columns.tensors(rows) if left.encoding.size > 1 else ():
            reader = self._graph.call_of(tensor)
            if reader is None or reader.index < call.index or reader.node not in self._feeding_losses:
                continue
            is_parameter = any(each.slot == tensor.slot and each.producer for each in reader.inputs)
            is_in_model = call.facts.get("grad") == "detached" and reader.record and reader.record.parent
            if not is_parameter and (extremes(tensor) == extremes(left) or is_in_model):
                return reader
        return None

    @cached_property
    def _feeding_losses(self) -> set[str]:
        return feeding(self._nodes, self._nodes.by_kind.get("loss", ()))
