"""Finds Ascend's overflow records (`Opdebug` files), and the task and stream that each one blames."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.device_files import read_device_file
from dumpscope.formats.mindspore.file_names import PARAMETER, FileName, flattened
from dumpscope.storage.files import Files

DEBUG_FILES = "debug_files"
RECORD_PREFIX = "Opdebug.Node_OpDebug"

#: A task id and a stream id.
Task = tuple[int, int]

_RECORD = re.compile(r"Opdebug\.Node_OpDebug[^.]*\.(\d{1,20})(?:\.(\d{1,20}))?\.\d+(?:\.\d+)*(?:\.output\.0\.json)?")
_MAGIC = b"\x5a" * 4
# For each unit of the old payload: where its ids are, and where its status is.
_OLD_UNITS = ((256, 1040), (0, 512), (128, 768))
_OLD_BYTES = 2048
_TASK_RANGE = 1 << 16
_MOST_JSON_BYTES = 1 << 20


def is_record(name: str) -> bool:
    return name.startswith(RECORD_PREFIX) and _RECORD.fullmatch(name) is not None


class Operators:
    """The operators that one step dumped, by task."""

    def __init__(self, names: Iterable[FileName]) -> None:
        self._labels: dict[Task, set[str]] = defaultdict(set)
        for name in names:
            if name.op_type != PARAMETER:
                self._labels[name.task, name.stream].add(flattened(name.label))
        # A record can hold only the low bits of a task id.
        self._wrapped: dict[Task, list[Task]] = defaultdict(list)
        for task, stream in self._labels:
            self._wrapped[task % _TASK_RANGE, stream].append((task, stream))

    def blamed_by(self, files: Files, path: str) -> list[Task]:
        """The tasks that a record points to: by its content, or failing that by its name."""
        named = _RECORD.fullmatch(path.rpartition("/")[2])
        by_name = [(int(named[1]), int(named[2] or 0))] if named else []
        by_content = _tasks_in(files, path)
        for claimed in by_content, by_name:
            tasks = []
            for ids in claimed:
                tasks += [ids] if ids in self._labels else self._wrapped.get(ids, [])
            if tasks and all(len(self._labels[task]) == 1 for task in tasks):
                return tasks
        task, stream = (by_content or by_name)[0]
        if (task, stream) in self._labels:
            raise Unreadable(
                f"it records an overflow in task {task} of stream {stream}, ids that several operators of this step "
                "share; give each run a dump path of its own"
            )
        raise Unreadable(
            f"it records an overflow in task {task} of stream {stream}, and no tensor of this step has those ids; "
            "dump all operators of the step to see which one it was"
        )


def _tasks_in(files: Files, path: str) -> list[Task]:
    """The tasks that a record's content names. Empty if it names none; the file still marks an overflow."""
    try:
        if path.endswith(".json"):
            return _tasks_in_json(files.read(path, _MOST_JSON_BYTES))
        outputs = [t for t in read_device_file(files, path, files.entry(path).size).tensors if t.io == "output"]
        return _tasks_in_payload(files.read_at(path, outputs[0].offset, _OLD_BYTES)) if outputs else []
    except (Unreadable, ValueError, RecursionError, struct.error):
        return []


def _tasks_in_payload(payload: bytes) -> list[Task]:
    starts = [24] if payload.startswith(_MAGIC) else [ids for ids, at in _OLD_UNITS if any(payload[at : at + 8])]
    units = [struct.unpack_from("<3Q", payload, start) for start in starts]
    return [(task, stream) for _model, stream, task in units]


def _tasks_in_json(text: bytes) -> list[Task]:
    tasks = []

    def note(unit: dict[str, Any]) -> None:
        task, stream = unit.get("task_id"), unit.get("stream_id")
        if isinstance(task, int) and isinstance(stream, int) and unit.get("status", 1):
            tasks.append((task, stream))

    json.loads(text, object_hook=note)
    return tasks
