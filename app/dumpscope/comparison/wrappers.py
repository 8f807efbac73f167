"""Sees through what wrappers and nested dicts add to the names of a model's parts."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

# Those of DDP, torch.compile, FSDP, activation checkpointing and PEFT. They can stand anywhere in a name.
_WRAPPER = re.compile(
    r"(?<![^./])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_model\.model|base_layer)\."
)
# The keys under which a state dict is saved, and the attributes under which a trainer holds its model.
_NESTING = re.compile(r"(?:model|net|network|app|weights|params|(?:model_)?state(?:_dict)?)[./]")
_DEEPEST_NESTING = 2


class Unwrapped(NamedTuple):
    """One side's names without their wrappers."""

    names: dict[str, str]
    """Only those that change."""
    removed: list[str]


def unwrapped(left: Collection[str], right: Collection[str]) -> tuple[Unwrapped, Unwrapped]:
    """Removes the least that gives the most names a namesake."""
    shared = set(left) & set(right)
    choices = [_choices([name for name in side if name not in shared], shared) for side in (left, right)]
    (ours, _), (theirs, _) = max(product(*choices), key=lambda pair: len(pair[0][1] & pair[1][1]))
    return ours, theirs


def _choices(names: list[str], taken: set[str]) -> list[tuple[Unwrapped, set[str]]]:
    """Each with the names that it leaves."""
    found = [(Unwrapped({}, []), set(names))]
    for depth in range(_DEEPEST_NESTING + 1):
        bare = {name: _bare(name, depth) for name in names}
        counts = Counter(new for new, _ in bare.values())
        changed = {old: new for old, (new, cut) in bare.items() if cut and counts[new] == 1 and new not in taken}
        removed = dict.fromkeys(part for old in changed for part in bare[old][1])
        found.append((Unwrapped(changed, list(removed)), {changed.get(name, name) for name in names}))
    return found


def _bare(name: str, depth: int) -> tuple[str, list[str]]:
    removed, name = _WRAPPER.findall(name), _WRAPPER.sub("", name)
    for _ in range(depth):
        if nesting := _NESTING.match(name):
            removed, name = [*removed, nesting[0]], name[nesting.end() :]
    return name, removed
