"""A parser for NumPy's basic slice syntax. The text is never evaluated."""

import re
from typing import NamedTuple

from dumpscope.errors import Invalid
from dumpscope.tensors.reader import Box

_LONGEST_TEXT = 1024
_MOST_AXES = 32
_NEW_AXIS = ("None", "newaxis", "np.newaxis", "numpy.newaxis")
_INTEGER = re.compile(r"[+-]?\s*[0-9]+(_[0-9]+)*")
_EXAMPLE = "write integers, start:stop:step, ... or None between commas, as in 0, 2:10, ..., ::-1"


class Selection(NamedTuple):
    """The elements that a slice selects."""

    box: Box
    """The indices taken along each axis of the tensor."""
    shape: tuple[int, ...]
    """The shape of the result, in which an integer drops its axis and None adds one."""


def select(text: str | None, shape: tuple[int, ...]) -> Selection:
    """What `tensor[text]` selects in NumPy. Without a text, it selects everything."""
    terms = _terms(text or "")
    indexed = sum(term != "..." and term not in _NEW_AXIS for term in terms)
    if terms.count("...") > 1:
        raise Invalid("the slice has more than one '...'; keep one, and write ':' for each other axis")
    if indexed > len(shape):
        axes = "axis" if indexed == 1 else "axes"
        raise Invalid(f"the slice indexes {indexed} {axes}, but shape {list(shape)} has {len(shape)}; remove some")
    ellipsis = terms.index("...") if "..." in terms else len(terms)
    whole_axes = [":"] * (len(shape) - indexed)
    terms = terms[:ellipsis] + whole_axes + terms[ellipsis + 1 :]

    box: list[range] = []
    result: list[int] = []
    for term in terms:
        if term in _NEW_AXIS:
            result.append(1)
        elif ":" in term:
            indices = range(shape[len(box)])[_slice(term)]
            # The step of fewer than two indices means nothing, and may be too large for NumPy.
            if len(indices) == 1:
                indices = range(indices[0], indices[0] + 1)
            elif not indices:
                indices = range(0)
            box.append(indices)
            result.append(len(indices))
        else:
            box.append(_one_index(_integer(term), len(box), shape[len(box)]))
    if len(result) > max(_MOST_AXES, len(shape)):
        raise Invalid(f"the slice makes {len(result)} axes, and the limit is {_MOST_AXES}; use None less often")
    return Selection(tuple(box), tuple(result))


def as_text(box: Box) -> str:
    """A slice that selects the box, and keeps every axis."""
    ranges = (f"{each.start}:{'' if each.stop < 0 else each.stop}:{each.step}" for each in box)
    return ",".join(each.removesuffix(":1") for each in ranges)


def check_syntax(text: str) -> None:
    """Raises what `select` would for any shape."""
    for term in _terms(text):
        if term != "..." and term not in _NEW_AXIS:
            (_slice if ":" in term else _integer)(term)


def _terms(text: str) -> list[str]:
    if len(text) > _LONGEST_TEXT:
        raise Invalid(f"the slice has {len(text):,} characters, and the limit is {_LONGEST_TEXT:,}; shorten it")
    text = text.strip()
    for opening, closing in "[]", "()":
        if text.startswith(opening) and text.endswith(closing):
            text = text[1:-1]
    terms = [term.strip() for term in text.split(",")]
    if not terms[-1]:
        terms.pop()
    return ["..." if term in ("…", "Ellipsis") else term for term in terms]


def _slice(term: str) -> slice:
    parts = [part.strip() for part in term.split(":")]
    if len(parts) > 3:
        raise Invalid(f"{term!r} in the slice has more than two colons; {_EXAMPLE}")
    found = slice(*(None if part in ("", "None") else _integer(part) for part in parts))
    if found.step == 0:
        raise Invalid(f"{term!r} in the slice has a step of 0; use another step, or leave it out")
    return found


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        cause = f"{text!r} in the slice is not an integer" if text else "the slice has a comma with nothing before it"
        raise Invalid(f"{cause}; {_EXAMPLE}")
    return int("".join(text.split()))


def _one_index(index: int, axis: int, length: int) -> range:
    if not -length <= index < length:
        advice = f"use {-length} to {length - 1}" if length else "use ':' there"
        raise Invalid(f"index {index} is outside axis {axis}, whose length is {length}; {advice}")
    return range(index % length, index % length + 1)
