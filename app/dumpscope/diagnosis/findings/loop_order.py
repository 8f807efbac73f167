"""Rules for the order of a loop's calls: zeroing, scaling, clipping, stepping and building."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dumpscope.diagnosis.findings.history import History, Loop
from dumpscope.diagnosis.findings.history_builder import is_nonzero
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.formats.recording.light_steps import Event
from dumpscope.formats.training_names import is_stateless

#: Takes an optimizer's step, and the events of its iteration since its last one. Gives the event at fault, if any.
_Test = Callable[[Event, Sequence[Event]], Event | None]


def _steps(loop: Loop) -> Iterator[tuple[Event, Sequence[Event]]]:
    starts: dict[str, int] = {}
    for place, event in enumerate(loop.events):
        if event.kind == "step":
            yield event, loop.events[starts.get(event.subject, 0) : place]
            starts[event.subject] = place + 1


def _habits(history: History, test: _Test) -> Iterator[tuple[str, Event, Loop, list[int]]]:
    """For each optimizer that meets the test in half its iterations or more: an example, and those iterations."""
    every, met = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    examples: dict[str, tuple[Event, Loop]] = {}
    for loop in history.training:
        for step, before in _steps(loop):
            every[step.subject].update(loop.iterations)
            if event := test(step, before):
                met[step.subject].update(loop.iterations)
                examples.setdefault(step.subject, (event, loop))
    for optimizer, iterations in met.items():
        if len(iterations) >= max(2, len(every[optimizer]) // 2):
            yield optimizer, *examples[optimizer], sorted(iterations)


def _after_last(kind: str, events: Sequence[Event]) -> Sequence[Event]:
    """Empty if there is none of that kind."""
    return events[max((place + 1 for place, each in enumerate(events) if each.kind == kind), default=len(events)) :]


def _trainable(history: History, optimizer: str) -> list[str]:
    return [name for name in history.held.get(optimizer, ()) if history.facts[name].get("requires_grad") == "True"]


def _zeroes(history: History, event: Event, optimizer: str) -> bool:
    """A module's `zero_grad` is known to concern an optimizer only if there is no other."""
    return event.kind == "zero_grad" and (event.subject == optimizer or len(history.held) == 1)


def gradients_zeroed_before_step(history: History) -> Iterator[Sighting]:
    def test(step: Event, before: Sequence[Event]) -> Event | None:
        own = _trainable(history, step.subject)
        has_none = own and (history.changed.isdisjoint(own) or history.with_gradient.isdisjoint(own))
        return next((each for each in _after_last("backward", before) if has_none and each.kind == "zero_grad"), None)

    for optimizer, event, loop, iterations in _habits(history, test):
        yield Sighting(
            _trainable(history, optimizer),
            iterations,
            loop.stacks[event.stack],
            {"steps": len(iterations)},
            "The gradients of {subjects} are cleared between the backward pass and the step, which has nothing to "
            "apply.",
            "Call zero_grad() before backward(), or after step().",
        )


def accumulation_discarded(history: History) -> Iterator[Sighting]:
    def test(step: Event, before: Sequence[Event]) -> Event | None:
        passes = [place for place, each in enumerate(before) if each.kind == "backward"]
        alike = [place for place in passes if before[place].stack == before[passes[-1]].stack]
        if len(alike) < 2:
            return None
        # A closure, an attack or a look-ahead goes over one batch several times.
        batches = {str(each.fingerprints) for each in before[: alike[-1]] if each.kind == "call" and each.grad}
        between = before[alike[-2] : alike[-1]]
        is_same_turn = not any(each.kind == "step" for each in between) and len(batches) > 1
        return next((each for each in between if is_same_turn and _zeroes(history, each, step.subject)), None)

    for optimizer, event, loop, iterations in _habits(history, test):
        passes = len(loop.of_kind("backward"))
        yield Sighting(
            _trainable(history, optimizer),
            iterations,
            loop.stacks[event.stack],
            {"backward_passes_per_step": passes},
            f"Gradients are cleared between the {passes:,} backward passes of a step, so only the last batch is "
            "learned from.",
            "Call zero_grad() once for each step().",
        )


def gradients_never_zeroed(history: History) -> Iterator[Sighting]:
    def carried(optimizer: str, events: Sequence[Event]) -> list[str]:
        seen = [each.carried for each in events if each.carried is not None]
        # Master copies of the weights are given their gradients by hand.
        has_masters = any(
            "optimizer" not in history.facts.get(name, ()) for name in history.changed & history.with_gradient
        )
        own = history.held.get(optimizer, []) if seen and not has_masters else []
        return [name for name in own if all(is_nonzero(each.get(name, ())) for each in seen)]

    def test(step: Event, before: Sequence[Event]) -> Event | None:
        zeroes = any(each.kind == "zero_grad" and each.subject == step.subject for each in before)
        passes = [each for each in before if each.kind == "backward"]
        return passes[-1] if not zeroes and carried(step.subject, before) else None

    for optimizer, event, loop, iterations in _habits(history, test):
        before = next(before for step, before in _steps(loop) if step.subject == optimizer and test(step, before))
        names = carried(optimizer, before)
        size = max(abs(each) for name in names for e in before if e.carried for each in e.carried[name][:2])
        zeroed_too_soon = any(each.subject == optimizer for each in loop.of_kind("zero_grad"))
        cause = (
            "hold what another loss added" if zeroed_too_soon else "are never cleared, and hold those of earlier steps"
        )
        yield Sighting(
            names,
            iterations,
            loop.stacks[event.stack],
            {"steps": len(iterations), "largest_left_over": size},
            f"The gradients of {{subjects}} {cause} when this backward pass adds to them.",
            "Call the optimizer's zero_grad() before it.",
            not zeroed_too_soon,
        )


def _scale(history: History) -> float:
    return float(np.fmax.reduce(history.totals["scale"], initial=1))


def clipped_before_unscaling(history: History) -> Iterator[Sighting]:
    def test(_: Event, before: Sequence[Event]) -> Event | None:
        since = [each for each in _after_last("scale", before) if each.kind in ("clip", "unscale")]
        is_scaled = since and since[0].kind == "clip" and since[-1].kind == "unscale"
        # A limit that was multiplied by the scale is right.
        return since[0] if is_scaled and (since[0].limit or 0) < _scale(history) / 16 else None

    for _, event, loop, iterations in _habits(history, test):
        yield Sighting(
            [],
            iterations,
            loop.stacks[event.stack],
            {"limit": event.limit or 0, "loss_scale": _scale(history)},
            "Gradients are clipped while they are multiplied by the loss scale, so they end up to "
            f"{_scale(history):g} times too small.",
            "Call scaler.unscale_(optimizer) before clipping.",
        )


def gradients_left_scaled(history: History) -> Iterator[Sighting]:
    def test(step: Event, before: Sequence[Event]) -> Event | None:
        is_scaled = any(each.kind == "scale" for each in before) and _scale(history) > 1
        return step if is_scaled and not history.events("unscale", "scaler_step") else None

    for _, event, loop, iterations in _habits(history, test):
        yield Sighting(
            [],
            iterations,
            loop.stacks[event.stack],
            {"loss_scale": _scale(history)},
            f"The loss is scaled and the optimizer steps by itself, so its gradients are {_scale(history):g} times "
            "too large.",
            "Call scaler.step(optimizer) and scaler.update() in place of optimizer.step().",
        )


def clipping_without_effect(history: History) -> Iterator[Sighting]:
    def test(_: Event, before: Sequence[Event]) -> Event | None:
        kinds = [each.kind for each in before if each.kind in ("clip", "backward", "step")]
        is_early = kinds[:1] == ["clip"] and kinds.count("clip") == 1 and "backward" in kinds and len(history.held) == 1
        return next(each for each in before if each.kind == "clip") if is_early else None

    for _, event, loop, iterations in _habits(history, test):
        yield Sighting(
            [],
            iterations,
            loop.stacks[event.stack],
            {"limit": event.limit or 0},
            "Gradients are clipped before the backward pass or after the step, which changes no update.",
            "Clip between backward() and step().",
        )


def optimizer_rebuilt(history: History) -> Iterator[Sighting]:
    def test(step: Event, before: Sequence[Event]) -> Event | None:
        built = next((each for each in before if (each.kind, each.subject) == ("optimizer", step.subject)), None)
        return None if is_stateless(history.optimizer(step.subject)[0], step.groups) else built

    found = list(_habits(history, test))
    iterations = sorted({number for *_, own in found for number in own})
    if len(iterations) > max(2, 0.9 * len(history.trained_iterations) - 1):
        optimizer, event, loop, _ = found[0]
        yield Sighting(
            [],
            iterations,
            loop.stacks[event.stack],
            {"optimizers_built": len(iterations)},
            f"A new {history.optimizer(optimizer)[0]} is built for every step, so its momentum and averages start "
            "again each time.",
            "Build the optimizer once, before the loop. To change the rate, use a scheduler.",
        )


def layer_made_in_forward(history: History) -> Iterator[Sighting]:
    by_line = defaultdict(list)
    for event, stack, loop in history.events("module"):
        by_line[stack].append((event.subject, loop))
    for stack, made in by_line.items():
        iterations = sorted({number for _, loop in made for number in loop.iterations})
        if len(iterations) > max(1, len(history.trained_iterations) / 2) and history.training:
            yield Sighting(
                [made[0][0]],
                iterations,
                stack,
                {"times_made": len(iterations)},
                "The layer {subjects} is made anew in each forward pass, so its weights are always random.",
                "Make it in __init__, before the optimizer is built.",
            )
