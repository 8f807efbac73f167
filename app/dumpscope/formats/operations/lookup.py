"""Finds an operation's traits from its type, its node's name and its framework."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Literal

from dumpscope.formats.framework_names import is_parameter_gradient, is_recorded_module
from dumpscope.formats.operations import mindspore_names, pytorch_names, shared_names
from dumpscope.formats.operations.traits import Traits

Framework = Literal["pytorch", "mindspore", "aten"]

_TABLES = {
    "pytorch": [pytorch_names.TABLE],
    "mindspore": [mindspore_names.TABLE],
    "aten": [pytorch_names.TABLE, pytorch_names.RECORDED],
}
_RECORDED_MODULE, _RECORDED_COLLECTIVE = Traits(is_module=True), Traits(is_collective=True, sums=True)
_DECORATION = re.compile(r"^(inplace|foreach)|(ext|v\d|[123]d|scalar|tensor|tensorscalar|tensortensor)$")
_REFLECTED = re.compile(r"__[ir](add|sub|mul|truediv|div|pow|matmul|floordiv|mod)__")
_IN_PLACE = re.compile(r".*[^_]_|__(i(?!nt|nvert|ndex).+|setitem)__")
# What msprobe puts before the name of a PyTorch operation, and never before one of MindSpore's.
_PYTORCH_PREFIXES = ("Torch.", "Module.", "Aten.", "NPU.", "VF.")
_MODULE_PREFIXES = ("Module.", "Cell.")
# The collectives of `torch.distributed` whose first argument is what they send.
_SEND_FIRST = ("allreduce", "reduce", "send", "isend", "gather")
#: A trait, and the traits from each of which it follows. A row may rest on those above it.
_IMPLIED = {
    "keeps_inf": ("is_view", "is_cast", "fills", "may_flip_sign", "limits"),
    "replaces_non_finite": ("tests_finite", "selects"),
    "picks": ("is_view", "fills", "reads_shape_only"),
    "inspects": ("tests_finite",),
    "is_loss": ("is_class_loss",),
    "ignores_first": ("reads_shape_only", "receives_into_first"),
    "may_take_weights": ("takes_weights",),
    "ends_in_root": ("is_root", "is_power"),
    "singular": ("is_logarithm", "is_division", "is_arc", "ends_in_root"),
}


def framework_of(nodes: Iterable[str]) -> Framework:
    """From the names of a step's nodes, since msprobe dumps both frameworks in one layout."""
    return "pytorch" if any(node.startswith(_PYTORCH_PREFIXES) for node in nodes) else "mindspore"


def plain_name(op_type: str) -> str:
    """`masked_fill_`, `MaskedFill` and `InplaceMaskedFillScalar` are all `maskedfill`."""
    name = _REFLECTED.sub(r"\1", op_type).replace("_", "").lower()
    return _DECORATION.sub("", name) or name


def traits_of(framework: Framework, op_type: str, node: str = "") -> Traits:
    """Equal operations share one object."""
    if framework == "aten":
        if op_type.startswith("c10d."):
            return _RECORDED_COLLECTIVE
        return _RECORDED_MODULE if is_recorded_module(node) else _traits(framework, op_type, False, False, False)
    is_module, is_distributed = node.startswith(_MODULE_PREFIXES), node.startswith("Distributed.")
    return _traits(framework, op_type, is_module, is_distributed, is_parameter_gradient(node))


def traits_of_class(name: str) -> Traits:
    """What a module of this class does."""
    return traits_of("pytorch", name)


@lru_cache(1 << 14)
def _traits(framework: Framework, op_type: str, is_module: bool, is_distributed: bool, of_parameters: bool) -> Traits:
    name, in_place = plain_name(op_type), bool(_IN_PLACE.fullmatch(op_type))
    found = {trait: bool(pattern.fullmatch(name)) for trait, pattern in _patterns(framework).items()}
    by_spelling = {
        "is_module": is_module,
        "is_parameter_gradient": of_parameters,
        "is_collective": is_distributed,
        "receives_into_first": is_distributed and name not in _SEND_FIRST,
        "returns_early": is_distributed and name in ("irecv", "batchisendirecv"),
        "in_place": in_place,
        "ignores_first": in_place and name in (*shared_names.OVERWRITING, "setitem"),
        "divides_by_first": found["is_division"] and op_type.startswith("__r"),
        "is_singular_derivative": name.endswith("grad") and traits_of(framework, name.removesuffix("grad")).singular,
    }
    found |= {trait: True for trait, holds in by_spelling.items() if holds}
    for trait, sources in _IMPLIED.items():
        found[trait] = any(found.get(each) for each in (trait, *sources))
    return Traits(**found, is_unknown=not any(found.values()))


@cache
def _patterns(framework: Framework) -> dict[str, re.Pattern[str]]:
    names: dict[str, list[str]] = defaultdict(list)
    for table in shared_names.TABLE, *_TABLES[framework]:
        for trait, text in table.items():
            names[trait] += text.split()
    return {trait: re.compile("|".join(alternatives)) for trait, alternatives in names.items()}
