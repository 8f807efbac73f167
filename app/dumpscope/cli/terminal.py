"""Writing to a terminal or a pipe. Names come from untrusted dumps, so all that is written goes through `plain`."""

import sys


def plain(text: str) -> str:
    """Spells out control and invisible characters, line breaks included, so that text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", flush=True)


def warn(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)
