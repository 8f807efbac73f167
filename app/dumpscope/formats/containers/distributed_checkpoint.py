"""Reads a folder of `torch.distributed.checkpoint`: a pickle that lists each tensor's shards, and files of shards.

Each shard is a whole `torch.save` archive, somewhere in one of those files.
"""

import pickle
from collections import defaultdict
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
    """Its other entries, such as a step's number, are pickles with no tensor in them."""
    data = files.read(join(folder, METADATA), _LARGEST_METADATA_BYTES)
    if not data.endswith(pickle.STOP):
        raise Incomplete(_DAMAGED)
    metadata = read_pickle(data, BUILDERS, most_opcodes=_MOST_OPCODES).value
    tensors, stored = (_attribute(metadata, name, PickledDict) for name in ("state_dict_metadata", "storage_data"))
    places: dict[str, _Stored] = defaultdict(dict)
    for index, record in stored.items():
        name = _attribute(index, "fqn", str)
        places[name][checked_shape(index.attribute("offset") or ())] = record
    contents, stamps = Contents(is_ordered=True), dict[str, int]()
    for key, described in tensors.items():
        if not isinstance(key, str) or not isinstance(described, PickledObject):
            raise Unreadable(_DAMAGED)
        if not described.name.endswith(".BytesStorageMetadata"):
            try:
                encoding = _tensor(files, folder, described, places.pop(key, {}), stamps)
            except Unreadable as error:
                contents.refused.append((checked_name(key), error.detail))
            else:
                contents.add(key, encoding, 0)
    return contents


def _attribute(holder: object, name: str, kind: type) -> Any:
    found = holder.attribute(name) if isinstance(holder, PickledObject) else None
    if not isinstance(found, kind):
        raise Unreadable(_DAMAGED)
    return found


def _tensor(files: Files, folder: str, described: PickledObject, stored: _Stored, stamps: dict[str, int]) -> Encoding:
    shape = checked_shape(described.attribute("size"))
    read = overlapped(lambda each: _shard(files, folder, *each, stamps), list(stored.items()))
    if failed := next((each for each in read if isinstance(each, Unreadable)), None):
        raise failed
    shards = [each for each in read if isinstance(each, Shard)]
    if 0 in shape:
        return Encoding(shards[0].encoding.dtype if shards else "float32", shape)
    if not (with_values := [each for each in shards if each.encoding.size]):
        raise Unreadable("it has no shards; save the checkpoint again")
    return joined(shape, with_values)


def _shard(
    files: Files, folder: str, starts: tuple[int, ...], record: Any, stamps: dict[str, int]
) -> Shard | Unreadable:
    name = ""
    try:
        name = checked_name(_attribute(record, "relative_path", str))
        offset, length = record.attribute("offset"), record.attribute("length")
        if "/" in name or not name.endswith(SHARDS) or not is_count(offset) or not is_count(length):
            raise Unreadable("the index gives no place in a .distcp file beside it; save the checkpoint again")
        if record.attribute("transform_descriptors"):
            raise Unreadable("it is compressed or encrypted; save the checkpoint without extensions")
        if name not in stamps:
            stamps[name] = files.entry(join(folder, name)).stamp
        with Archive(files, join(folder, name), offset, length) as archive:
            found = read_archive(archive)
        if len(found.members) != 1 or found.refused:
            raise Unreadable(found.refused[0][1] if found.refused else "it holds no single tensor; save it again")
        return Shard(name, found.members[0].offset, stamps[name], starts, found.members[0].encoding)
    except Gone:
        return Incomplete(f"its shards' file {quoted(name)} is missing; copy it in, from the host that wrote it")
    except Unreadable as error:
        return type(error)(f"its shard in {quoted(name)} cannot be read: {error.detail}")
