"""What the keys of `dump.json` say, and the order in which their entries ran."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FORWARD, BACKWARD, PARAMETERS_GRAD = "forward", "backward", "parameters_grad"
_DEEPEST_MODULE = 256

_API = re.compile(r"(?P<subject>.+)\.(?P<call>\d+)\.(?P<phase>forward|backward)", re.DOTALL)
_MODULE = re.compile(r"(?P<subject>.+)\.(?P<phase>forward|backward|parameters_grad)(?:\.(?P<call>\d+))?", re.DOTALL)


class Key(NamedTuple):
    """A parsed key of `dump.json`, such as `Torch.rsqrt.3.forward`."""

    name: str
    subject: str
    """The API or module, without the phase and the number of the call."""
    phase: str
    call: str | None
    is_module: bool

    @property
    def op_type(self) -> str:
        return self.subject.rpartition(".")[2]

    @property
    def forward(self) -> str:
        """The key of the same call's forward entry."""
        if not self.is_module:
            return f"{self.subject}.{self.call}.{FORWARD}"
        return f"{self.subject}.{FORWARD}" + (f".{self.call}" if self.call else "")


def parse_key(name: str) -> Key:
    if found := _API.fullmatch(name) or _MODULE.fullmatch(name):
        return Key(name, found["subject"], found["phase"], found["call"], found.re is _MODULE)
    return Key(name, name, FORWARD, None, False)


def ancestors(name: str, parents: dict[str, str]) -> Iterator[str]:
    """Innermost first. Bounded, since a damaged file can hold a loop."""
    for _ in range(_DEEPEST_MODULE):
        if name not in parents:
            return
        name = parents[name]
        yield name


def in_execution_order(names: Iterable[str], parents: dict[str, str]) -> list[Key]:
    """msprobe 8 reserves a module's `parameters_grad` entry in the forward pass, long before it is computed."""
    keys = [parse_key(name) for name in names]
    early = {
        index
        for index, key in enumerate(keys)
        if key.phase == PARAMETERS_GRAD
        and (key.call is None or (index and (keys[index - 1].subject, keys[index - 1].phase) == (key.subject, FORWARD)))
    }
    if not early:
        return keys
    ends = _ends_of_backward(keys, parents)
    last = max(ends.values(), default=len(keys))
    places = [
        max(index, ends.get(key.subject, last) + 0.5) if index in early else index for index, key in enumerate(keys)
    ]
    return [keys[index] for index in sorted(range(len(keys)), key=places.__getitem__)]


def _ends_of_backward(keys: list[Key], parents: dict[str, str]) -> dict[str, int]:
    """By subject: the last backward entry of an operation that ran inside it, or else its own."""
    own: dict[str, int] = {}
    inner: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key.phase == BACKWARD:
            own[key.subject] = index
            if not key.is_module:
                inner.update(dict.fromkeys(ancestors(key.forward, parents), index))
    return own | {parse_key(module).subject: index for module, index in sorted(inner.items(), key=lambda pair: pair[1])}
