"""Prints to a terminal or a pipe. Names come from untrusted dumps, so all that is written goes through `plain`."""

import json
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType

_UNWRAPPED = 1000
_BEYOND_ASCII = re.compile("[^ -~]+")


def plain(text: str) -> str:
    """Escapes control and invisible characters, line breaks included, so that text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", flush=True)


def warn(*lines: str) -> None:
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)


def styled(*pieces: str | tuple[str, str]) -> None:
    """Prints one line, whose pieces may come with a Rich style for a terminal. It is never wrapped or cut."""
    from rich.text import Text

    text = Text.assemble(*(plain(p) if isinstance(p, str) else (plain(p[0]), p[1]) for p in pieces))
    draw(text, soft_wrap=True)


def draw(renderable: "RenderableType", soft_wrap: bool = False) -> None:
    from rich.console import Console

    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _UNWRAPPED)
    # Rich would end a broken pipe with status 1, and pad lines to its width.
    with console.capture() as captured:
        console.print(renderable, soft_wrap=soft_wrap)
    print(*(line.rstrip(" ") for line in captured.get().removesuffix("\n").split("\n")), sep="\n", flush=True)


def as_json(document: Any) -> str:
    """JSON on one line, and in ASCII, since JSON leaves some control characters unescaped otherwise."""
    from pydantic_core import to_json

    text = to_json(document, inf_nan_mode="strings").decode()
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)


def say_json(documents: dict[str, Any], **lists: Iterable[Any]) -> None:
    """Prints one JSON object. Its lists, which can hold millions of items, are written as they come, one a line."""
    members = [f"{json.dumps(name)}:{as_json(document)}" for name, document in documents.items()]
    print("{" + ",\n".join(members), end="")
    for place, (name, items) in enumerate(lists.items(), len(members)):
        separator = ",\n" if place else ""
        print(f'{separator}"{name}":[', end="")
        for index, item in enumerate(items):
            separator = ",\n" if index else "\n"
            print(separator + as_json(item), end="")
        print("]", end="")
    print("}", flush=True)
