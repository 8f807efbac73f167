"""Parses msprobe's JSON files, and flattens an entry of `dump.json` into its tensors and scalars."""

import json
import re
from functools import lru_cache
from typing import Any

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import LONGEST_NAME, checked_name
from dumpscope.model.tensors import Io
from dumpscope.storage.files import Files

DUMP, STACK, CONSTRUCT, VALUES = "dump.json", "stack.json", "construct.json", "dump_tensor_data"
STEP = re.compile(r"step([0-9]+)")
#: What the task `nan_check` records: of a tensor, that it holds NaN; of an entry, the device's overflow flag.
IS_NAN = "is_nan"
LARGEST_JSON_BYTES = 512 << 20
DEEPEST_NESTING = 64

_TOO_DEEP = f"its items nest more than {DEEPEST_NESTING} deep, or have too long a name; dump less"
_SECTIONS: dict[str, Io] = {
    "input_args": "input",
    "input": "input",
    "input_kwargs": "input",
    "parameters": "parameter",
    "output": "output",
}


#: A tensor or a scalar of an entry: its io, its slot and its fields.
Item = tuple[Io, str, dict[str, Any]]


def read(files: Files, path: str) -> bytes:
    return files.read(path, LARGEST_JSON_BYTES)


def parse(text: bytes) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise Unreadable("its JSON nests too deeply; record the step again") from None
    except ValueError as error:
        # msprobe rewrites these files in place, so a reader can meet any prefix of one.
        if not text.strip() or text.lstrip().startswith(b"{"):
            raise Incomplete(f"its JSON is cut short or damaged ({error}); record the step again") from None
        raise Unreadable(f"it is not JSON ({error}); record the step again") from None
    if not isinstance(document, dict):
        raise Unreadable("it is not a JSON object; record the step again")
    return document


def load_entries(files: Files, path: str) -> dict[str, Any]:
    """The entries of `dump.json` by key, as the file orders them."""
    document = parse(read(files, path))
    entries = document.get("data")
    if not entries and document.get("task") == "structure":
        raise Unreadable('the task "structure" records no tensors; set "task" to "statistics" or "tensor"')
    if not isinstance(entries, dict):
        raise Unreadable('it has no "data" object, so msprobe did not write it; record the step again')
    return {checked_name(key): entry for key, entry in entries.items()}


def parse_parents(text: bytes) -> dict[str, str]:
    """From `construct.json`: the module that each entry ran inside."""
    parents = {}
    for key, recorded in parse(text).items():
        # Under Megatron a parent comes with the number of its micro-step.
        parent = recorded[0] if isinstance(recorded, list) and recorded else recorded
        if isinstance(parent, str) and parent != key:
            parents[checked_name(key)] = checked_name(parent)
    return parents


def items_of(entry: object, *, parameter_gradients: bool) -> list[Item]:
    """Tensors and scalars: the inputs, then the parameters, then the outputs."""
    if not isinstance(entry, dict):
        raise Unreadable("its entry is not a JSON object; record the step again")
    found: list[Item] = []
    if parameter_gradients:
        for name, value in entry.items():
            only = value[0] if isinstance(value, list) and len(value) == 1 else value
            _flatten(found, "output", _slot("", name), only, 0)
        return found
    for section, io in _SECTIONS.items():
        if value := entry.get(section):
            _flatten(found, io, "", value, 0)
    return found


def _flatten(found: list[Item], io: Io, slot: str, value: object, depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise Unreadable(_TOO_DEEP)
    if isinstance(value, list):
        for place, child in enumerate(value):
            _flatten(found, io, _slot(slot, place), child, depth + 1)
    elif isinstance(value, dict):
        # Below a dict of arguments, an argument called `type` or `dtype` is an object and never a string.
        if isinstance(value.get("type"), str) or isinstance(value.get("dtype"), str):
            found.append((io, slot or "0", value))
        else:
            for name, child in value.items():
                _flatten(found, io, _slot(slot, name), child, depth + 1)


@lru_cache(4096)
def _slot(outer: str, name: str | int) -> str:
    slot = f"{outer}.{name}" if outer else str(name)
    if len(slot) > LONGEST_NAME:
        raise Unreadable(_TOO_DEEP)
    return checked_name(slot)
