"""The nodes of one rank folder: their order, nesting and source lines."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from threading import Lock
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from dumpscope.errors import Gone, Unreadable
from dumpscope.formats.msprobe.documents import CONSTRUCT, STACK, parse, parse_parents, read
from dumpscope.formats.msprobe.keys import BACKWARD, FORWARD, PARAMETERS_GRAD, Key, ancestors, in_execution_order
from dumpscope.formats.packed_structures import pack
from dumpscope.formats.records import Frame, NodeRecord, PackedStructure, Problem, Stack, Structure
from dumpscope.model.digests import digest
from dumpscope.model.tensors import Role
from dumpscope.storage.files import Files, join, printable

Value = TypeVar("Value")

_FRAME = re.compile(r"File (.*?), line (\d{1,9}), in ([^\n]*?),? ?(?:\n(.*))?\Z", re.DOTALL)
_OWN_FRAME = re.compile(r"[/\\]msprobe[/\\](core|pytorch|mindspore)[/\\]")
_LONGEST_TEXT = 4_000
# A parameter's gradient comes from every call of its module, and a recurrent cell has thousands.
_MOST_FORWARD_CALLS = 16
_OPTIMIZER = "optimizer"


class RankStructure(NamedTuple):
    """A rank folder's entries in order, and its packed structure."""

    keys: list[Key]
    """In execution order."""
    roles: list[Role]
    """For each key, the role of its inputs and outputs."""
    packed: PackedStructure


# By a digest of the files' contents: most ranks and steps of a run have the same.
_parsed: LRUCache[str, RankStructure] = LRUCache(100_000, lambda found: min(len(found.keys) + 100, 50_000))
_parsed_lock = Lock()


def read_structure(files: Files, folder: str, names: Collection[str]) -> RankStructure:
    """`names` are the keys of the folder's `dump.json`."""
    problems: list[Problem] = []

    def attempt(file: str, action: Callable[[], Value], otherwise: Value) -> Value:
        try:
            return action()
        except Gone:
            return otherwise
        except Unreadable as error:
            problems.append(Problem.from_error(join(folder, file), error))
            return otherwise

    stack = attempt(STACK, lambda: read(files, join(folder, STACK)), b"{}")
    construct = attempt(CONSTRUCT, lambda: read(files, join(folder, CONSTRUCT)), b"{}")
    identity = digest(stack) + digest(construct) + digest(repr(list(names)))
    with _parsed_lock:
        if not problems and identity in _parsed:
            return _parsed[identity]
    stacks: dict[str, Stack] = attempt(STACK, lambda: _parse_stacks(stack), {})
    parents: dict[str, str] = attempt(CONSTRUCT, lambda: parse_parents(construct), {})
    keys = in_execution_order(names, parents)
    packed = pack(Structure(_nodes(keys, parents, stacks), problems))
    found = RankStructure(keys, [_role(key, parents) for key in keys], packed)
    if not problems:
        with _parsed_lock:
            _parsed[identity] = found
    return found


def _role(key: Key, parents: dict[str, str]) -> Role:
    if key.phase != FORWARD:
        return "gradient"
    return "optimizer_state" if _OPTIMIZER in ancestors(key.name, parents) else "activation"


def _nodes(keys: list[Key], parents: dict[str, str], stacks: dict[str, Stack]) -> list[NodeRecord]:
    nodes = []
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
        nodes.append(
            NodeRecord(
                key.name,
                key.op_type,
                order=order,
                parent=parents.get(key.name),
                stack=stacks.get(key.name, ()),
                forward=forward,
                forward_stacks=tuple(stacks[name] for name in forward if stacks.get(name)),
            )
        )
    return nodes


def _parse_stacks(text: bytes) -> dict[str, Stack]:
    stacks: dict[str, Stack] = {}
    parsed: dict[str, Frame | None] = {}
    for name, recorded in parse(text).items():
        match recorded:
            case [list() as keys, list() as lines]:  # since msprobe 8, keys share their stack
                pass
            case list() as lines:
                keys = [name]
            case _:
                continue
        texts = [line for line in lines if isinstance(line, str)]
        parsed.update({line: _frame(line) for line in texts if line not in parsed})
        stack = tuple(frame for line in texts if (frame := parsed[line]))
        stacks.update({printable(key): stack for key in keys if isinstance(key, str)})
    return stacks


def _frame(text: str) -> Frame | None:
    found = _FRAME.match(printable(text[:_LONGEST_TEXT]))
    if found is None or _OWN_FRAME.search(found[1]):
        return None
    return Frame(found[1], int(found[2]), (found[4] or "").strip(), found[3])
