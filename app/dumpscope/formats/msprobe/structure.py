"""The nodes of one rank folder: their order, nesting, scalar arguments and source lines."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dumpscope.errors import Gone, Unreadable
from dumpscope.formats.msprobe.documents import items_of, load, load_entries, load_parents
from dumpscope.formats.msprobe.keys import BACKWARD, FORWARD, PARAMETERS_GRAD, Key, in_execution_order
from dumpscope.formats.records import Frame, NodeRecord, Problem, Stack, Structure
from dumpscope.storage.files import Files, printable

_FRAME = re.compile(r"File (.*?), line (\d{1,9}), in ([^\n]*?),? ?(?:\n(.*))?\Z", re.DOTALL)
_OWN_FRAME = re.compile(r"[/\\]msprobe[/\\](core|pytorch|mindspore)[/\\]")
_LONGEST_TEXT = 4_000
# A parameter's gradient comes from every call of its module, and a recurrent cell has thousands.
_MOST_FORWARD_CALLS = 16


def read_structure(files: Files, dump: str, stack: str, construct: str) -> Structure:
    structure = Structure()
    try:
        entries = load_entries(files, dump)
    except Unreadable:  # reading its tensors reports it
        return structure

    def optional(loader: Callable[[Files, str], dict[str, Any]], path: str) -> dict[str, Any]:
        try:
            return loader(files, path)
        except Gone:
            return {}
        except Unreadable as error:
            structure.problems.append(Problem.from_error(path, error))
            return {}

    stacks: dict[str, Stack] = optional(_load_stacks, stack)
    parents: dict[str, str] = optional(load_parents, construct)
    keys = in_execution_order(entries, parents)
    calls = defaultdict(list)
    for key in keys:
        if key.phase == FORWARD:
            calls[key.subject].append(key.name)
    for order, key in enumerate(keys):
        forward: tuple[str, ...] = ()
        if key.phase == BACKWARD:
            forward = (key.forward,)
        elif key.phase == PARAMETERS_GRAD:
            forward = tuple(calls[key.subject][:_MOST_FORWARD_CALLS])
        structure.nodes.append(
            NodeRecord(
                key.name,
                key.op_type,
                order=order,
                parent=parents.get(key.name),
                arguments=_arguments(key, entries[key.name]),
                stack=stacks.get(key.name, ()),
                forward=forward,
                forward_stacks=tuple(stacks[name] for name in forward if stacks.get(name)),
            )
        )
    return structure


def _arguments(key: Key, entry: object) -> tuple[tuple[str, str], ...]:
    with suppress(Unreadable, RecursionError):
        return tuple(
            (item.slot, _printed(item.fields))
            for item in items_of(entry, parameter_gradients=key.phase == PARAMETERS_GRAD)
            if item.io == "input" and "value" in item.fields and not item.is_tensor
        )
    return ()


def _printed(scalar: dict[str, Any]) -> str:
    value = scalar["value"]
    text = f"slice{tuple(value)}" if scalar.get("type") == "slice" and isinstance(value, list) else str(value)
    return printable(text[:_LONGEST_TEXT])


def _load_stacks(files: Files, path: str) -> dict[str, Stack]:
    stacks: dict[str, Stack] = {}
    parsed: dict[str, Frame | None] = {}
    for name, recorded in load(files, path).items():
        match recorded:
            case [list() as keys, list() as lines]:  # since msprobe 8, keys share their stack
                pass
            case list() as lines:
                keys = [name]
            case _:
                continue
        texts = [line for line in lines if isinstance(line, str)]
        parsed.update({text: _frame(text) for text in texts if text not in parsed})
        stack = tuple(frame for text in texts if (frame := parsed[text]))
        stacks.update({printable(key): stack for key in keys if isinstance(key, str)})
    return stacks


def _frame(text: str) -> Frame | None:
    found = _FRAME.match(printable(text[:_LONGEST_TEXT]))
    if found is None or _OWN_FRAME.search(found[1]):
        return None
    return Frame(found[1], int(found[2]), (found[4] or "").strip(), found[3])
