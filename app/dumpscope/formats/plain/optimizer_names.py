"""Names an optimizer's state for its parameters, which its file only numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dumpscope.formats.containers.contents import Contents, Member, OptimizerState
from dumpscope.formats.training_names import is_running_statistic
from dumpscope.tensors.dtypes import is_float

_NUMBER = re.compile(r"[0-9]{1,18}")

#: A model's tensors, and whether they are in the model's own order.
Model = tuple[Sequence[Member], bool]


def renamed_keys(contents: Contents, model: Callable[[], Model]) -> dict[str, str]:
    """By the key in the file. A parameter that cannot be told for certain keeps its number."""
    found: dict[str, str] = {}
    for optimizer in contents.optimizers[:16]:
        state = list(_state_of(optimizer, contents.members))
        names = optimizer.names or (_by_shape(optimizer, state, *model()) if state else {})
        found |= {
            each.key: f"{optimizer.prefix}{names[number]}.{rest}" for number, rest, each in state if number in names
        }
    return found


def _state_of(optimizer: OptimizerState, members: Sequence[Member]) -> Iterator[tuple[int, str, Member]]:
    for each in members:
        number, _, rest = each.key.removeprefix(optimizer.prefix).partition(".")
        if each.key.startswith(optimizer.prefix) and _NUMBER.fullmatch(number) and rest:
            yield int(number), rest, each


def _by_shape(
    optimizer: OptimizerState, state: Sequence[tuple[int, str, Member]], model: Sequence[Member], is_ordered: bool
) -> dict[int, str]:
    """Parameters of one shape are in the model's order if they are all in one group, and all have state."""
    shapes: dict[int, tuple[int, ...]] = {}
    for number, _, each in sorted(state, key=lambda each: each[2].encoding.size):
        shapes[number] = each.encoding.shape
    numbers, keys = defaultdict(list), defaultdict(list)
    for number in sorted(shapes):
        numbers[shapes[number]].append(number)
    tied: set[tuple[int, tuple[int, ...]]] = set()
    for each in model:
        place = each.offset, each.encoding.shape
        if is_float(each.encoding.dtype) and not is_running_statistic(each.key) and not (is_ordered and place in tied):
            keys[each.encoding.shape].append(each.key)
            tied.add(place)
    group_of = {number: place for place, group in enumerate(optimizer.groups) for number in group}
    found: dict[int, str] = {}
    for shape, own in numbers.items():
        # Without the model's order, only the layers of one stack can be put in line.
        is_stack = len({_NUMBER.sub("", key) for key in keys[shape]}) == 1
        if (
            shape
            and len(own) == len(keys[shape])
            and len({group_of.get(each) for each in own}) == 1
            and (is_ordered or is_stack)
        ):
            in_line = (
                keys[shape] if is_ordered else sorted(keys[shape], key=lambda key: list(map(int, _NUMBER.findall(key))))
            )
            found |= zip(own, in_line, strict=True)
    if is_ordered and not _follows(model, optimizer.groups, found):
        return {number: key for number, key in found.items() if len(numbers[shapes[number]]) == 1}
    return found


def _follows(model: Sequence[Member], groups: Sequence[Sequence[int]], names: dict[int, str]) -> bool:
    """Whether these names put each group in the model's order. If not, the optimizer has an order of its own."""
    places = {each.key: place for place, each in enumerate(model)}
    in_groups = ([places[names[number]] for number in group if number in names] for group in groups)
    return all(each == sorted(each) for each in in_groups)
