"""Reads a folder of `torch.distributed.checkpoint`: a pickle that lists each tensor's shards, and files of shards.

Each shard is a whole `torch.save` archive, somewhere in one of those files.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dumpscope.errors import Gone, Incomplete, Unreadable
from dumpscope.formats.containers.contents import Contents, checked_name, quoted
from dumpscope.formats.containers.pickled_tensors import BUILDERS
from dumpscope.formats.containers.pickles import PickledDict, PickledObject, read_pickle
from dumpscope.formats.containers.pt import read_archive
from dumpscope.formats.containers.shard_tiling import joined
from dumpscope.formats.containers.zips import Archive
from dumpscope.formats.shapes import checked_shape, is_count
from dumpscope.storage.files import Files, join
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.encoding import Encoding, Shard

METADATA, SHARDS = ".metadata", ".distcp"

# About 70 instructions and 200 bytes describe a shard.
_LARGEST_METADATA_BYTES, _MOST_OPCODES = 128 << 20, 40_000_000
_DAMAGED = "it is not the whole index of a distributed checkpoint; save the checkpoint again"

#: A shard's place in its tensor, and the pickled record of where it is stored.
_Stored = dict[tuple[int, ...], Any]


def read_distributed_checkpoint(files: Files, folder: str) -> Contents:
    """An entry that is no tensor is one archive, which may hold tensors in turn, as a tuple does."""
    data = files.read(join(folder, METADATA), _LARGEST_METADATA_BYTES)
    if not data.endswith(pickle.STOP):
        raise Incomplete(_DAMAGED)
    metadata = read_pickle(data, BUILDERS, most_opcodes=_MOST_OPCODES).value
    tensors, stored = (_attribute(metadata, name, PickledDict) for name in ("state_dict_metadata", "storage_data"))
    places: dict[str, _Stored] = defaultdict(dict)
    for index, record in stored.items():
        name = _attribute(index, "fqn", str)
        places[name][checked_shape(index.attribute("offset") or ())] = record
    contents, reader = Contents(is_ordered=True), _EntryReader(files, folder)
    for key, described in tensors.items():
        if not isinstance(key, str) or not isinstance(described, PickledObject):
            raise Unreadable(_DAMAGED)
        try:
            if described.name.endswith(".BytesStorageMetadata"):
                found = reader.tensors_in_object(key, places.pop(key, {}))
            else:
                found = {key: reader.tensor(checked_shape(described.attribute("size")), places.pop(key, {}))}
        except Unreadable as error:
            contents.refused.append((checked_name(key), error.detail))
        else:
            for name, encoding in found.items():
                contents.add(name, encoding, 0)
    return contents


def _attribute(holder: object, name: str, kind: type) -> Any:
    found = holder.attribute(name) if isinstance(holder, PickledObject) else None
    if not isinstance(found, kind):
        raise Unreadable(_DAMAGED)
    return found


class _EntryReader:
    """Reads the headers of the archives that the index gives for an entry."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        self._folder = folder
        self._stamps: dict[str, int] = {}

    def tensor(self, shape: tuple[int, ...], stored: _Stored) -> Encoding:
        shards: list[Shard] = []
        for starts, held in zip(stored, self._archives(stored), strict=True):
            if len(held) != 1:
                raise Unreadable("one of its shards does not hold exactly one tensor; save the checkpoint again")
            shards += (each._replace(starts=starts) for each in held.values())
        return _whole(shape, shards)

    def tensors_in_object(self, key: str, stored: _Stored) -> dict[str, Encoding]:
        return {
            f"{key}.{name}" if name else key: _whole(shard.encoding.shape, [shard])
            for held in self._archives(stored)
            for name, shard in held.items()
        }

    def _archives(self, stored: _Stored) -> Iterator[dict[str, Shard]]:
        for each in overlapped(self._archive, list(stored.values())):
            if isinstance(each, Unreadable):
                raise each
            yield each

    def _archive(self, record: Any) -> dict[str, Shard] | Unreadable:
        """Its tensors by their keys, each as if it were the only shard."""
        name = ""
        try:
            name = checked_name(_attribute(record, "relative_path", str))
            path, offset, length = join(self._folder, name), record.attribute("offset"), record.attribute("length")
            if "/" in name or not name.endswith(SHARDS) or not is_count(offset) or not is_count(length):
                raise Unreadable("the index gives no place in a .distcp file beside it; save the checkpoint again")
            if record.attribute("transform_descriptors"):
                raise Unreadable("it is compressed or encrypted; save the checkpoint without extensions")
            if name not in self._stamps:
                # A safetensors header is JSON, after eight bytes of length.
                if self._files.read_at(path, 0, 10)[4:] == b'\0\0\0\0{"':
                    raise Unreadable("it is in safetensors' format; save it with the default serialization_format")
                self._stamps[name] = self._files.entry(path).stamp
            with Archive(self._files, path, offset, length) as archive:
                found = read_archive(archive)
            if found.refused:
                raise Unreadable(found.refused[0][1])
            return {
                key: Shard(name, start, self._stamps[name], (0,) * len(encoding.shape), encoding)
                for key, encoding, start in found.members
            }
        except Gone:
            return Incomplete(f"its shards' file {quoted(name)} is missing; copy it in, from the host that wrote it")
        except Unreadable as error:
            return type(error)(f"its shard in {quoted(name)} cannot be read: {error.detail}")


def _whole(shape: tuple[int, ...], shards: list[Shard]) -> Encoding:
    if 0 in shape:
        return Encoding(shards[0].encoding.dtype if shards else "float32", shape)
    if not (with_values := [each for each in shards if each.encoding.size]):
        raise Unreadable("it has no shards; save the checkpoint again")
    return joined(shape, with_values)
