"""The list of tensors in a container file, and the limits that every declared tensor must meet."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.storage.files import printable
from dumpscope.tensors.encoding import Encoding

MOST_TENSORS = 500_000
LONGEST_NAME = 2_000


class Member(NamedTuple):
    """One tensor in a container file."""

    key: str
    """Unique in its file. Empty for a file that is one tensor."""
    encoding: Encoding
    offset: int


class OptimizerState(NamedTuple):
    """A `state_dict` of a PyTorch optimizer, which numbers its parameters."""

    prefix: str
    """What the keys of its state begin with, up to the number."""
    groups: list[list[int]]
    names: dict[int, str]
    """Where the optimizer was given them."""


@dataclass
class Contents:
    """The tensors that a container file declares. A repeated key gets a suffix, such as `#2`."""

    members: list[Member] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)
    """The key and the reason for each tensor that cannot be used, although the rest of the file can."""
    is_ordered: bool = False
    """The members are in the order in which the program added them."""
    optimizers: list[OptimizerState] = field(default_factory=list)
    _key_counts: dict[str, int] = field(default_factory=dict)

    def add(self, key: str, encoding: Encoding, offset: int) -> None:
        if len(self.members) >= MOST_TENSORS:
            raise Unreadable(f"it holds more than {MOST_TENSORS:,} tensors; split it")
        key = unique = checked_name(key)
        while unique in self._key_counts:
            self._key_counts[key] += 1
            unique = f"{key}#{self._key_counts[key]}"
        self._key_counts[unique] = 1
        self.members.append(Member(unique, encoding, offset))


def refusals_in_brief(refused: list[tuple[str, str]]) -> str:
    """One reason for a file, however many of its tensors were refused."""
    key, reason = refused[0]
    others = f" ({len(refused) - 1:,} more of its tensors cannot be used either)" if len(refused) > 1 else ""
    return (f"tensor {quoted(key)}: {reason}" if key else reason) + others


def quoted(text: str) -> str:
    """Shortens and quotes text from a file, for use in a message."""
    return repr(text[:200])


def checked_name(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise Unreadable(f"a name in it has more than {LONGEST_NAME:,} characters; save it with shorter names")
    return printable(name)
