"""Decides which iterations keep their operations, and when the run stops. Ranks agree through empty files."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from .options import SIGNALS, STOP, Options
from .records import Iteration

_FIRST_ITERATIONS = 3
_ITERATIONS_BEFORE = 2
_KEPT_OF_A_KIND = 3
# Skipped steps are common, so they have a kind of their own; so has the start of this many in a row.
_PERSISTENT_SKIPS = 4
_KEEP = "keep-"
# Other ranks may yet ask for an iteration this long ago.
_LEAST_RECENT = _PERSISTENT_SKIPS + 1


class Retention:
    """One rank's part in that."""

    def __init__(self, options: Options, initial_flaw: Callable[[str], str]) -> None:
        self.was_flawed = False
        self._options = options
        self._initial_flaw = initial_flaw
        self._folder = Path(options.directory, SIGNALS)
        self._signals: list[str] = []
        self._seen_places: set[tuple[str, str, int]] = set()
        self._skips = 0

    @property
    def stop_after(self) -> int | None:
        return min((int(name[len(STOP) :]) for name in self._signals if name.startswith(STOP)), default=None)

    def look(self) -> None:
        self._folder.mkdir(exist_ok=True)
        self._signals = os.listdir(self._folder)

    def note(self, number: int, iteration: Iteration) -> None:
        """Tells the other ranks of what is not finite in an iteration."""
        kinds = self._flawed_kinds(iteration)
        skipped = any(each.figures[1] for event in iteration.events for each in event.details.get("overflows", ()))
        self._skips = self._skips + 1 if skipped else 0
        if skipped:
            kinds = {"skip" if kind == "gradient" else kind for kind in kinds}
        if kinds - {"other"}:
            kinds.discard("other")
            self.was_flawed = True
        for kind in kinds - ({"other"} if number < _FIRST_ITERATIONS else set()):
            self._keep(kind, number)
        if self._skips == _PERSISTENT_SKIPS:
            self._keep("skips", number - _PERSISTENT_SKIPS + 1)
        if "weight" in kinds and not self._options.keep_going:
            self._signal(f"{STOP}{number}")

    def spare(self, numbers: list[int], first: int, latest: int, is_end: bool) -> list[int]:
        """Those of the iterations with operations that need them no longer."""
        if self._options.steps is not None:
            return []
        flawed = [int(name.rpartition("-")[2]) for name in self._signals if name.startswith(_KEEP)]
        kept = {each - before for each in flawed for before in range(_ITERATIONS_BEFORE + 1)}
        recent = self._options.keep if is_end else max(self._options.keep, _LEAST_RECENT)
        return [each for each in numbers if first + _FIRST_ITERATIONS <= each <= latest - recent and each not in kept]

    def _flawed_kinds(self, iteration: Iteration) -> set[str]:
        """`other` is any place in the program that has not had a NaN or Inf before, as a mask's has."""
        kinds = set()
        for node in iteration.nodes:
            for _, measured in node.outputs:
                if not (flaw := measured.flaw):
                    continue
                if node.kind in ("loss", "gradient"):
                    kinds.add(node.kind)
                elif node.kind in ("weight", "buffer"):
                    was_built_so = flaw == self._initial_flaw(node.name) and (node.kind, flaw) != ("weight", "NaN")
                    kinds.update([] if was_built_so else [node.kind])
                elif (place := (node.type, flaw, node.stack)) not in self._seen_places:
                    self._seen_places.add(place)
                    kinds.add("output" if ("model", "True") in node.facts else "other")
        return kinds

    def _keep(self, kind: str, number: int) -> None:
        if sum(name.startswith(f"{_KEEP}{kind}-") for name in self._signals) < _KEPT_OF_A_KIND:
            self._signal(f"{_KEEP}{kind}-{number}")

    def _signal(self, name: str) -> None:
        (self._folder / name).touch()
        self._signals.append(name)
