"""Formats short phrases for messages, such as "3 tensors", "ranks 0-3, 7" and "train.py:12"."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import PureWindowsPath

from dumpscope.model.nodes import Frame

_MOST_SPANS = 6


def counted(number: int, noun: str) -> str:
    return f"{number:,} {_plural(noun, number)}"


def file_and_line(frame: Frame) -> str:
    return f"{PureWindowsPath(frame.file).name}:{frame.line}"  # it splits at either kind of slash


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "iterations init, 0-3, 7"."""
    given = set(numbers)
    runs: list[list[int]] = []
    for number in sorted(number for number in given if number >= 0):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    ranges = [f"{low}-{high}" if high > low else str(low) for low, high in runs]
    if len(ranges) > _MOST_SPANS:
        ranges = [*ranges[: _MOST_SPANS - 2], "...", ranges[-1]]
    if -1 in given:
        ranges.insert(0, "init")
    return f"{_plural(noun, len(given))} {', '.join(ranges) or 'none'}"


def named(names: Iterable[str], most: int = 2) -> str:
    """Such as "a, b and 7 more"."""
    given = list(names)
    shown = given if len(given) <= most + 1 else [*given[:most], f"{len(given) - most:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def percent(share: float) -> str:
    """To three digits, such as "0.00012%" or "4,900%"."""
    if not 1e-12 <= share < 1e6:
        return "infinite" if share == float("inf") else f"{100 * share:.2g}%"
    return f"{Decimal(f'{100 * share:.3g}'):,f}%"


def _plural(noun: str, number: int) -> str:
    return noun if number == 1 else f"{noun}s"
