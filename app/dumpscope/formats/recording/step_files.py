"""Finds and reads the entries that hold one step of a recording."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from dumpscope.errors import Gone, Unreadable
from dumpscope.formats.containers.contents import Member
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.model.arrays import Array
from dumpscope.storage.files import Files

#: The newest format that is read.
VERSION = 1
LIGHT, OPERATIONS, VALUES = "light", "ops.safetensors", "values.safetensors"

_PER_FILE = 100
# Such a file of many steps is read once for all of them.
_SMALL_FILE = 1 << 20
_LARGEST_ENTRY = 1 << 28


def newer_format() -> Unreadable:
    return Unreadable("a newer release of Dumpscope wrote it; upgrade this one")


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Turns the errors that a malformed document causes in the enclosed code into `Unreadable`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, zlib.error):
        raise Unreadable("it is damaged; copy it again, or record again") from None


def inflated(data: bytes) -> Any:
    inflater = zlib.decompressobj()
    text = inflater.decompress(data, _LARGEST_ENTRY)
    if not inflater.eof:
        raise ValueError
    return json.loads(text)


def _identity(files: Files, path: str, size: int, stamp: int) -> tuple[str, str, int]:
    return files.place.path, path, stamp


@cached(LRUCache(256), _identity, Lock())
def _members(files: Files, path: str, size: int, stamp: int) -> dict[str, Member]:
    return {member.key: member for member in read_safetensors(files, path, size).members}


@cached(LRUCache(32 * _SMALL_FILE, len), _identity, Lock())
def _content(files: Files, path: str, size: int, stamp: int) -> bytes:
    return files.read_at(path, 0, size)


class StepFile:
    """The file that holds the most of a step: its operations, or else its light record."""

    def __init__(self, files: Files, folder: str, iteration: int) -> None:
        """A running recorder moves a step along these places, in this order, so one of them has it."""
        light, first = f"{folder.partition('/')[0]}/{LIGHT}", iteration - iteration % _PER_FILE
        self._places = [
            f"{folder}/{OPERATIONS}",
            f"{light}/{iteration}.safetensors",
            f"{light}/{first}-{first + _PER_FILE - 1}.safetensors",
        ]
        self._files = files
        self._content = b""
        self._iteration = iteration
        self.path = self._places[0]
        self._members: dict[str, Member] = {}

    def start_at(self, *paths: str | None) -> None:
        """Passes over the places before the first of these that is one."""
        self._places = self._places[next((self._places.index(each) for each in paths if each in self._places), 0) :]

    def attempts(self) -> Iterator[None]:
        """Opens each place in turn. The caller goes on to the next when one is `Gone`."""
        for path in self._places:
            self.path = path
            with suppress(Gone):
                entry = self._files.entry(self.path)
                self._members = _members(self._files, self.path, entry.size, entry.stamp)
                is_kept = path == self._places[-1] and entry.size <= _SMALL_FILE
                self._content = _content(self._files, path, entry.size, entry.stamp) if is_kept else b""
                yield

    def own(self, name: str) -> bytes:
        """Empty if the step has no such entry."""
        return self.shared(f"{self._iteration}/{name}") if f"{self._iteration}/{name}" in self._members else b""

    def shared(self, key: str) -> bytes:
        member = self._members[key]
        if member.encoding.nbytes > _LARGEST_ENTRY:
            raise ValueError
        if self._content:
            return self._content[member.offset : member.offset + member.encoding.nbytes]
        return self._files.read_at(self.path, member.offset, member.encoding.nbytes)

    def numbers(self, name: str, dtype: str) -> Array:
        return np.frombuffer(self.own(name), dtype)
