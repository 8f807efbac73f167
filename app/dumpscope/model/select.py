"""Selections, which narrow a registration or a job to some iterations, ranks and nodes."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

from dumpscope.model.base import Request, Text

OnError = Literal["report", "skip", "fail"]
#: Inclusive ranges, sorted and not overlapping.
Spans = tuple[tuple[int, int], ...]

LARGEST = 2**63 - 1
_MOST_SPANS = 10_000
_SPAN = re.compile(r"(-1|\d{1,18})(?:\s*(-|–)\s*(\d{1,18})?)?", re.ASCII)


def spans(numbers: int | str | list[int | str]) -> Spans:
    """Reads `3`, `"100-200"`, `"100-"`, `"0,2,5-7"`, `"init"` or a list of those."""
    found = []
    for item in numbers if isinstance(numbers, list) else [numbers]:
        for text in str(item).split(","):
            match = _SPAN.fullmatch(text.strip().replace("init", "-1"))
            if not match:
                raise ValueError(f"{text!r} is not a number or a range; write 3, 100-200, 100- or 0,2,5-7")
            low = int(match[1])
            if match[3]:
                high = int(match[3])
            elif match[2]:  # an open range, such as 100-
                high = LARGEST
            else:
                high = low
            if high < low:
                raise ValueError(f"the range {text.strip()} runs backwards; write {high}-{low}")
            found.append((low, high))
    merged: list[tuple[int, int]] = []
    for low, high in sorted(found):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    if len(merged) > _MOST_SPANS:
        raise ValueError(f"more than {_MOST_SPANS:,} separate numbers; use ranges")
    return tuple(merged)


def _checked(numbers: int | str | list[int | str]) -> int | str | list[int | str]:
    spans(numbers)
    return numbers


Numbers = Annotated[StrictInt | str | list[StrictInt | str], AfterValidator(_checked)]
Names = Text | Annotated[list[Text], Field(max_length=100_000)]


def as_spans(numbers: Numbers | None) -> Spans | None:
    return None if numbers is None else spans(numbers)


def within(number: int, allowed: Spans | None) -> bool:
    return allowed is None or any(low <= number <= high for low, high in allowed)


def overlap(one: Spans | None, other: Spans | None) -> Spans | None:
    if one is None:
        return other
    if other is None:
        return one
    shared = ((max(ours[0], theirs[0]), min(ours[1], theirs[1])) for ours in one for theirs in other)
    return tuple((low, high) for low, high in shared if low <= high)


def listed(names: str | Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)


class Select(Request):
    """Some iterations, ranks and nodes of a dump. A field that is left out selects all."""

    iterations: Numbers | None = None
    ranks: Numbers | None = None
    node: Names | None = None
    """A full name, its last part, a scope, a module's path, or a pattern with `*` and `?`; or a list of those."""

    @property
    def narrows(self) -> bool:
        return (self.iterations, self.ranks, self.node) != (None, None, None)

    def covers(self) -> Callable[[int | None, int | None], bool]:
        """Returns a function that tells whether an iteration and a rank are selected. An unknown one (None) counts."""
        iterations, ranks = as_spans(self.iterations), as_spans(self.ranks)
        return lambda iteration, rank: (
            (iteration is None or within(iteration, iterations)) and (rank is None or within(rank, ranks))
        )
