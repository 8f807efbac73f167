"""Counts and sets of numbers in words."""

from collections.abc import Iterable

_MOST_SPANS = 6


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
        ranges[_MOST_SPANS - 2 : -1] = ["..."]
    return f"{noun}{'s' * (len(given) != 1)} {', '.join(['init'] * (-1 in given) + ranges) or 'none'}"
