"""What a container holds, and the limits that every declared tensor must meet."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.npy import MOST_AXES
from dumpscope.tensors.files import printable
from dumpscope.tensors.storage import Encoding

INT64_END = 1 << 63
MOST_TENSORS = 500_000
LONGEST_NAME = 2_000


class Member(NamedTuple):
    key: str
    """Unique in its file. Empty for a file that is one tensor."""
    encoding: Encoding
    offset: int


@dataclass
class Contents:
    members: list[Member] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)
    """The tensors that cannot be used although the rest of the file can: key and reason."""
    _uses: dict[str, int] = field(default_factory=dict)

    def add(self, key: str, encoding: Encoding, offset: int) -> None:
        if len(self.members) >= MOST_TENSORS:
            raise Unreadable(f"it holds more than {MOST_TENSORS:,} tensors; split it")
        key = unique = checked_name(key)
        while unique in self._uses:
            self._uses[key] += 1
            unique = f"{key}#{self._uses[key]}"
        self._uses[unique] = 1
        self.members.append(Member(unique, encoding, offset))


def refusals_in_brief(refused: list[tuple[str, str]]) -> str:
    """One reason for a file, however many of its tensors were refused."""
    key, reason = refused[0]
    others = f" ({len(refused) - 1:,} more of its tensors cannot be used either)" if len(refused) > 1 else ""
    return (f"tensor {quoted(key)}: {reason}" if key else reason) + others


def quoted(text: str) -> str:
    """A file's own text, made fit for a message."""
    return repr(text[:200])


def checked_name(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise Unreadable(f"a name in it has more than {LONGEST_NAME:,} characters; save it with shorter names")
    return printable(name)


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < INT64_END


def checked_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or len(shape) > MOST_AXES or not all(map(is_count, shape)):
        raise Unreadable(f"its shape is not a list of up to {MOST_AXES} lengths; save it again")
    # The widest item has 16 bytes, and the count of bytes is stored too.
    if math.prod(filter(None, shape)) * 16 >= INT64_END:
        raise Unreadable("its shape claims more elements than any file holds; save it again")
    return tuple(shape)
