"""What the rules know of one rank: figures over iterations, and the calls that its loop made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dumpscope.diagnosis.findings.subjects import Kind, Subjects
from dumpscope.formats.recording.light_steps import Event
from dumpscope.formats.records import NodeRecord, Stack
from dumpscope.model.arrays import Array
from dumpscope.nodes.stacks import stack_of
from dumpscope.tensors import stats_columns
from dumpscope.tensors.encoding import Encoding


class Reading(NamedTuple):
    """One step, as far as a history needs it. Only a recording has events."""

    iteration: int
    subjects: Subjects
    stats: Array
    encodings: Array
    events: Sequence[Event] = ()
    stacks: Sequence[Stack] = ()

    def figures(self, kind: Kind) -> Array:
        """A row for each subject, as in `Series.values`."""
        stats = self.stats[self.subjects.rows(kind)]
        with np.errstate(all="ignore"):
            size = stats["size"]
            zeros = np.where(stats["zero_count"] < 0, np.nan, stats["zero_count"] / size)
            found = np.stack([stats["min"], stats["max"], stats["mean"], stats["l2_norm"] / np.sqrt(size), zeros], 1)
        found[stats_columns.non_finite(stats)] = np.nan
        return found


@dataclass
class Series:
    """The subjects of one kind, over some iterations. A figure is NaN where it is absent, unknown or not finite."""

    iterations: list[int]
    columns: Mapping[str, int]
    """By name, in execution order."""
    encodings: list[Encoding]
    values: Array
    """By iteration and subject: the minimum, maximum, mean, root mean square and share of zeros."""
    present: Array

    @cached_property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def rms(self) -> Array:
        return self.values[..., 3]

    @property
    def zero_share(self) -> Array:
        return self.values[..., 4]

    @cached_property
    def abs_max(self) -> Array:
        return np.maximum(self.values[..., 1], -self.values[..., 0])

    @cached_property
    def sizes(self) -> Array:
        return np.array([each.size for each in self.encodings], int)

    def where(self, subjects: ArrayLike) -> list[str]:
        return [self.names[column] for column in np.flatnonzero(subjects)]

    def moved(self, since: float = -np.inf) -> list[str]:
        """The subjects whose figures differ between the iterations from that one on."""
        figures = self.values[np.array(self.iterations) >= since, :, :4]
        spread = np.fmax.reduce(figures, 0, initial=-np.inf) > np.fmin.reduce(figures, 0, initial=np.inf)
        return self.where(spread.any(1))


class Loop(NamedTuple):
    """The iterations in which the program made the same calls. The events are those of the first."""

    subjects: Subjects
    events: Sequence[Event]
    stacks: Sequence[Stack]
    iterations: list[int]

    def of_kind(self, *kinds: str) -> list[Event]:
        return [each for each in self.events if each.kind in kinds]

    def nodes(self, kind: str) -> Iterator[tuple[NodeRecord, dict[str, str]]]:
        """A recording's entries of that kind, each with its facts."""
        records = map(self.subjects.nodes.by_name.__getitem__, self.subjects.nodes.by_kind.get(kind, ()))
        return ((record, dict(record.facts)) for record in records)


@dataclass
class History:
    """The `totals` cover every iteration. In a long run, the `series` cover a sample."""

    rank: int
    iterations: Array
    totals: dict[str, Array]
    """By name, an item for each iteration: see `history_builder`."""
    rates: dict[str, Array]
    """Likewise, by optimizer and group."""
    series: dict[Kind, Series]
    loops: list[Loop]
    initial: Array
    """For each of the `weights`, its first four figures before the first update. Only a recording has them."""
    unnumbered: dict[str, float] = field(default_factory=dict)
    """The root mean square of each weight in a checkpoint that has no iteration, such as `last.ckpt`."""

    @property
    def weights(self) -> Series:
        return self.series["weight"]

    @property
    def gradients(self) -> Series:
        return self.series["gradient"]

    @cached_property
    def training(self) -> list[Loop]:
        """The loops with a backward pass, the most frequent first."""
        return sorted((each for each in self.loops if each.of_kind("backward")), key=lambda e: -len(e.iterations))

    @cached_property
    def trained_iterations(self) -> list[int]:
        return sorted(number for loop in self.training for number in loop.iterations)

    @cached_property
    def facts(self) -> dict[str, dict[str, str]]:
        """The latest for each weight."""
        loops = sorted(self.loops, key=lambda loop: loop.iterations[-1])
        return {record.name: facts for loop in loops for record, facts in loop.nodes("weight")}

    @cached_property
    def with_gradient(self) -> set[str]:
        """The weights that ever had one which was not all zeros."""
        return set(self.gradients.where((self.gradients.present & (self.gradients.abs_max != 0)).any(0)))

    @cached_property
    def changed(self) -> set[str]:
        updates = self.series["update"]
        return {*self.weights.moved(), *updates.where((updates.abs_max > 0).any(0))}

    @cached_property
    def held(self) -> dict[str, list[str]]:
        """By optimizer: its parameters."""
        found: dict[str, list[str]] = {}
        for name, facts in self.facts.items():
            if "optimizer" in facts:
                found.setdefault(facts["optimizer"], []).append(name)
        return found

    def record(self, kind: Kind, name: str) -> NodeRecord | None:
        return next(filter(None, (loop.subjects.record(kind, name) for loop in reversed(self.loops))), None)

    def stack(self, kind: Kind, name: str) -> Stack:
        return stack_of(self.record(kind, name))

    def module_of(self, weight: str) -> NodeRecord | None:
        """The first call of the module that owns it, if that was ever called with gradients on."""
        record = self.record("weight", weight)
        calls = (loop.subjects.nodes.by_name.get(record.parent or "") for loop in self.loops) if record else ()
        return next(filter(None, calls), None)

    def is_in_eval_mode(self, weight: str) -> bool:
        module = self.module_of(weight)
        return module is not None and dict(module.facts).get("mode") == "eval"

    def optimizer(self, name: str) -> tuple[str, Stack]:
        """Its class, and where it was built."""
        found = (each for loop in self.loops for each in loop.nodes("learning_rate") if each[0].name == f"{name}.lr")
        return next(((facts.get("class", ""), record.stack) for record, facts in found), ("", ()))

    def events(self, *kinds: str) -> list[tuple[Event, Stack, Loop]]:
        """Those of each loop, in the order of their first iterations."""
        return [(each, loop.stacks[each.stack], loop) for loop in self.loops for each in loop.of_kind(*kinds)]

    def iterations_with(self, kind: str, subject: str) -> list[int]:
        loops = (loop for loop in self.loops if any(each.subject == subject for each in loop.of_kind(kind)))
        return sorted(number for loop in loops for number in loop.iterations)
