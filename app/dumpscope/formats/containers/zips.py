"""Finds where the members of a zip archive lie, so that their values can be read in place."""

import io
import struct
import zipfile
import zlib
from typing import NamedTuple, Self

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import quoted
from dumpscope.storage.files import Files, refusal

LARGEST_DIRECTORY_BYTES = 64 << 20
LARGEST_INFLATED_BYTES = 64 << 30
_BEST_DEFLATE_RATIO = 1032
SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1


class Span(NamedTuple):
    """Where a member's bytes lie in the file, and their size as stored and as inflated."""

    offset: int
    stored_size: int
    size: int
    deflated: bool


class _Window(io.FileIO):
    """A part of a file, seen as a whole one.

    It refuses huge reads, since `zipfile` reads the directory in one call, of any length that the file claims.
    """

    start = size = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self.tell(), self.size)[whence]
        if position < 0:
            raise OSError
        return super().seek(self.start + position) - self.start

    def tell(self) -> int:
        return super().tell() - self.start

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(self.size - self.tell(), 0)
        if size is not None and size > LARGEST_DIRECTORY_BYTES:
            raise Unreadable(f"its list of members claims more than {LARGEST_DIRECTORY_BYTES:,} bytes; split it")
        return super().read(left if size is None or size < 0 else min(size, left))


class Archive:
    """An open zip file, with its members by name. It may be a part of a larger file."""

    def __init__(self, files: Files, path: str, start: int = 0, length: int | None = None) -> None:
        descriptor, status = files.open(path)
        self._file = _Window(descriptor)
        self._start = self._file.start = start
        self._size = self._file.size = status.st_size if length is None else length
        try:
            if start + self._size > status.st_size:
                raise Incomplete("it ends before its values do; its writer was probably stopped, so save it again")
            self.members = self._directory()
        except Unreadable:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def span(self, name: str) -> Span:
        member = self.members.get(name)
        if member is None:
            raise Unreadable(f"it lacks its member {quoted(name)}; save it again")
        deflated = member.compress_type == zipfile.ZIP_DEFLATED
        if member.flag_bits & _ENCRYPTED or not (deflated or member.compress_type == zipfile.ZIP_STORED):
            raise Unreadable("it is encrypted, or compressed by a method other than deflate; save it uncompressed")
        damaged = Unreadable(f"the header of its member {quoted(name)} is damaged; save it again")
        if not 0 <= member.header_offset <= self._size - _LOCAL_HEADER.size:
            raise damaged
        # Only the local header tells where the bytes start: its extra field differs from the directory's.
        header = self._read(member.header_offset, _LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        offset = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        stored, size = member.compress_size, member.file_size
        possible = size <= stored * _BEST_DEFLATE_RATIO if deflated else size == stored
        if signature != SIGNATURE or offset + stored > self._size or not possible:
            raise damaged
        return Span(self._start + offset, stored, size, deflated)

    def head(self, span: Span, length: int) -> bytes:
        """Up to `length` bytes from the start of a member."""
        length = min(length, span.size)
        if not span.deflated or not length:
            return self._read(span.offset - self._start, length)
        packed = self._read(span.offset - self._start, min(span.stored_size, 2 * length + 1024))
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, length)
        except zlib.error as error:
            raise Unreadable(f"its compressed data is damaged ({error}); save it again") from None

    def _read(self, offset: int, length: int) -> bytes:
        try:
            self._file.seek(offset)
            return self._file.read(length)
        except OSError as error:
            raise refusal(error) from None

    def _directory(self) -> dict[str, zipfile.ZipInfo]:
        start = self._read(0, len(SIGNATURE))
        try:
            with zipfile.ZipFile(self._file) as archive:
                members = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError, struct.error):
            if SIGNATURE.startswith(start):
                raise Incomplete(
                    "its list of members is missing or damaged; its writer was probably stopped, so save it again"
                ) from None
            raise Unreadable("it is not a zip archive, as such a file must be; save it again") from None
        inflated = sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED)
        if inflated > LARGEST_INFLATED_BYTES:
            raise Unreadable(
                f"it inflates to {inflated:,} bytes, and the limit is {LARGEST_INFLATED_BYTES:,}; save it uncompressed"
            )
        if sum(member.compress_size for member in members) > self._size:
            raise Unreadable("its members claim more bytes than it has; save it again")
        return {member.filename: member for member in members if not member.filename.endswith("/")}
