"""Cuts what was recorded into iterations.

Some ends show only later: an optimizer that steps again before the others have, or one that never steps. So a place
where an iteration may have ended is marked, with the state of the model, and the cut is made once that is known.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .records import OPERATIONS, Event, Iteration, Node

#: Why a place was marked: after a step, a backward pass or a model's call, or when gradients were dropped unused.
STEP, BACKWARD_PASS, CALL, DROPPED = "step", "backward", "call", "dropped"


class Mark(NamedTuple):
    """A place where an iteration may have ended."""

    reason: str
    nodes: int
    events: int
    state: list[Node]


def cut(nodes: list[Node], events: list[Event], marks: list[Mark], reasons: Collection[str]) -> list[Iteration]:
    """Takes all up to the last mark out of the lists. Figures must have been read.

    A loop that drops gradients because they are not finite has skipped a step, which ends an iteration too.
    """
    found, start = [], Mark("", 0, 0, [])
    for mark in marks:
        skipped = mark.reason == DROPPED and any(n.kind == "gradient" and n.outputs[0][1].flaw for n in mark.state)
        if mark is marks[-1] or ((mark.reason in reasons or skipped) and mark.events > start.events):
            own = nodes[start.nodes : mark.nodes]
            moved = [each._replace(position=each.position - start.nodes) for each in events[start.events : mark.events]]
            found.append(Iteration([*own, *mark.state], moved, _has_operations(own), False))
            start = mark
    del nodes[: start.nodes]
    events[:] = [each._replace(position=each.position - start.nodes) for each in events[start.events :]]
    return found


def _has_operations(nodes: list[Node]) -> bool:
    """Whether they were recorded from its start to its end. Calls beyond the first few may have been left out."""
    whole = all(node.among_operations for node in nodes if node.kind in (*OPERATIONS, "loss", "gradient"))
    return whole and any(node.kind in OPERATIONS for node in nodes)
