"""The three JSON files of a rank folder, and the items of an entry in `dump.json`."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import LONGEST_NAME, checked_name
from dumpscope.model.tensors import Io
from dumpscope.storage.files import Files

DUMP, STACK, CONSTRUCT, VALUES = "dump.json", "stack.json", "construct.json", "dump_tensor_data"
STEP = re.compile(r"step([0-9]+)")
LARGEST_JSON_BYTES = 512 << 20
DEEPEST_NESTING = 64

_SECTIONS: dict[str, Io] = {
    "input_args": "input",
    "input": "input",
    "input_kwargs": "input",
    "parameters": "parameter",
    "output": "output",
}


class Item(NamedTuple):
    io: Io
    slot: str
    fields: dict[str, Any]

    @property
    def is_tensor(self) -> bool:
        return "shape" in self.fields or "data_name" in self.fields or "Max" in self.fields


def load(files: Files, path: str) -> dict[str, Any]:
    text = files.read(path, LARGEST_JSON_BYTES)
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
    entries = load(files, path).get("data")
    if not isinstance(entries, dict):
        raise Unreadable('it has no "data" object, so msprobe did not write it; record the step again')
    return {checked_name(key): entry for key, entry in entries.items()}


def load_parents(files: Files, path: str) -> dict[str, str]:
    parents = {}
    for key, recorded in load(files, path).items():
        # Under Megatron a parent comes with the number of its micro-step.
        parent = recorded[0] if isinstance(recorded, list) and recorded else recorded
        if isinstance(parent, str) and parent != key:
            parents[checked_name(key)] = checked_name(parent)
    return parents


def items_of(entry: object, *, parameter_gradients: bool) -> Iterator[Item]:
    """Tensors and scalars: the inputs, then the parameters, then the outputs."""
    if not isinstance(entry, dict):
        raise Unreadable("its entry is not a JSON object; record the step again")
    if parameter_gradients:
        for name, value in entry.items():
            yield from _flatten("output", name, value[0] if isinstance(value, list) and len(value) == 1 else value, 0)
        return
    for section, io in _SECTIONS.items():
        yield from _flatten(io, "", entry.get(section), 0)


def _flatten(io: Io, slot: str, value: object, depth: int) -> Iterator[Item]:
    if depth > DEEPEST_NESTING or len(slot) > LONGEST_NAME:
        raise Unreadable(f"its items nest more than {DEEPEST_NESTING} deep, or have too long a name; dump less")
    # Below a dict of arguments, an argument called `type` or `dtype` is an object and never a string.
    if isinstance(value, dict) and (isinstance(value.get("type"), str) or isinstance(value.get("dtype"), str)):
        yield Item(io, checked_name(slot) or "0", value)
    elif isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(io, f"{slot}.{name}" if slot else str(name), child, depth + 1)
