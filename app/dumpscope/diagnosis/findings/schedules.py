"""Rules for the learning rate and the loss scale."""

from collections.abc import Iterator

import numpy as np

from dumpscope.diagnosis.findings.history import History
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.diagnosis.findings.subjects import rate_name
from dumpscope.formats.records import Stack
from dumpscope.model.arrays import Array

_LEAST_STEPS = 3
_COLLAPSE = 1.001e-3
_RECENT_STEPS = 8


def _groups(history: History) -> Iterator[tuple[str, list[str], Array, Array]]:
    """Each optimizer's group that has gradients: its parameters, the iterations with a step, and its rates there."""
    for optimizer, held in history.held.items():
        stepped = np.isin(history.iterations, history.iterations_with("step", optimizer))
        for group in dict.fromkeys(history.facts[name].get("group", "") for name in held):
            names = [
                name for name in held if history.facts[name].get("group") == group and name in history.with_gradient
            ]
            rates = history.rates.get(rate_name(optimizer, group))
            if names and rates is not None and (known := stepped & ~np.isnan(rates)).sum() >= _LEAST_STEPS:
                yield optimizer, names, history.iterations[known], rates[known]


def _where_rate_is_set(history: History, optimizer: str, is_built_so: bool) -> Stack:
    """A scheduler takes its first step as it is built."""
    stacks = [stack for _, stack, _ in history.events("schedule")]
    return stacks[0 if is_built_so else -1] if stacks else history.optimizer(optimizer)[1]


def learning_rate_zero(history: History) -> Iterator[Sighting]:
    groups = list(_groups(history))
    for optimizer, names, iterations, rates in groups:
        if not rates.any() and history.changed.isdisjoint(names):
            schedule_steps = any(loop.iterations[0] > iterations[0] for *_, loop in history.events("schedule"))
            never_steps = history.events("schedule") and not schedule_steps
            yield Sighting(
                names,
                iterations.tolist(),
                _where_rate_is_set(history, optimizer, True),
                {"learning_rate": 0, "steps": len(rates)},
                f"The learning rate of {{subjects}} is 0 in all {len(rates):,} steps.",
                "Call the scheduler's step() after each of the optimizer's."
                if never_steps
                else "Check the rate, and the schedule's arithmetic.",
                # One group at zero is a way to freeze it.
                not any(other[3].any() for other in groups if other[0] == optimizer),
            )


def learning_rate_collapses(history: History) -> Iterator[Sighting]:
    for optimizer, names, iterations, rates in _groups(history):
        alive = np.flatnonzero(rates > _COLLAPSE * rates.max())
        idle = len(rates) - 1 - alive[-1] if len(alive) else 0
        if idle >= max(_LEAST_STEPS, len(rates) / 4):
            since, last = iterations[-idle:].tolist(), float(rates[-1])
            yield Sighting(
                names,
                since,
                _where_rate_is_set(history, optimizer, last == 0),
                {"highest": float(rates.max()), "last": last, "steps": len(rates), "steps_after": int(idle)},
                f"The learning rate fell from {rates.max():.3g} to {rates[-idle]:.3g} by iteration {since[0]:,}, so "
                f"the last {idle:,} of {len(rates):,} steps learn next to nothing.",
                "Check whether the schedule counts epochs and is stepped for each batch, and its total number of "
                "steps.",
                idle >= len(rates) / 2,
            )


def loss_scale_collapses(history: History) -> Iterator[Sighting]:
    known = ~np.isnan(history.totals["scale"])
    scales, skipped = history.totals["scale"][known], history.totals["skipped"][known]
    if len(scales) < _LEAST_STEPS:
        return
    last, highest = float(scales[-1]), float(scales.max())
    keeps_falling = last <= min(highest / 64, 1024) and skipped[-_RECENT_STEPS:].mean() >= 0.5 and skipped[-2:].any()
    if last <= min(highest / 4, 1) or keeps_falling:
        yield Sighting(
            [],
            history.iterations[known][skipped > 0].tolist() or history.iterations[known].tolist(),
            next((stack for _, stack, _ in history.events("scaler_step")), ()),
            {"highest": highest, "last": last, "skipped_steps": int(skipped.sum()), "steps": len(scales)},
            f"The loss scale fell from {highest:g} to {last:g}, and {int(skipped.sum()):,} of {len(scales):,} steps "
            "were skipped.",
            "Gradients overflow float16 even at a small scale. Use bfloat16, or run the layer that overflows in "
            "float32.",
        )
