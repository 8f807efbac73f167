"""Reads a recording's light record, with the calls that the training loop made."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter

from dumpscope.errors import Unreadable
from dumpscope.formats.recording.step_files import LIGHT, StepFile, as_unreadable
from dumpscope.formats.recording.steps import Step, read_step
from dumpscope.storage.files import Files

#: A tensor's minimum, maximum, mean, root mean square and share of zeros; empty if it was not measured.
_Figures = Annotated[list[float], Field(max_length=5)]


class Event(BaseModel):
    """One call of the loop. docs/formats/recording.md says which fields each kind has."""

    kind: str
    subject: str
    stack: int
    """A place in the structure's stacks."""
    micro_batch: int
    type: str = ""
    grad: bool = False
    training: bool = False
    fingerprints: dict[str, _Figures] = Field(default_factory=dict)
    carried: dict[str, _Figures] | None = None
    weights: dict[str, _Figures] = Field(default_factory=dict)
    limit: float | None = None
    groups: list[dict[str, Any]] = Field(default_factory=list)
    overflows: list[_Figures] = Field(default_factory=list)
    number: int = 0
    length: int | None = None
    rows: int = 0
    of: int = 0


_EVENTS = TypeAdapter(list[Event])


def read_light_steps(files: Files, rank: int, iterations: Sequence[int]) -> list[Step | Unreadable]:
    """Each step's `events` are `Event`s."""
    found: list[Step | Unreadable] = []
    path = None
    for iteration in iterations:
        file = StepFile(files, f"rank{rank}/{iteration}", iteration)
        file.start_at(path, f"rank{rank}/{LIGHT}/{iteration}.safetensors")
        try:
            step = read_step(file)
            with as_unreadable():
                events = _EVENTS.validate_python(step.events)
                if not all(0 <= each.stack < len(step.structure.stacks) for each in events):
                    raise ValueError
            found.append(step._replace(events=events))
            path = file.path
        except Unreadable as error:
            found.append(Unreadable(f"{file.path}: {error.detail}"))
    return found
