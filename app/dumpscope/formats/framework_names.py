"""Parses the frameworks' names: call numbers, compiler numbers, backward calls, and their own source files."""

import re
from collections.abc import Sequence
from functools import lru_cache

_OP_NUMBER = re.compile(r"-op\d+$")
_TOP_SCOPES = "Default", "Gradients"
_CALL_NUMBER = re.compile(r"\.(\d{1,9})(?=\.(?:forward|backward)$)|(?:(?<=\.forward)|(?<=\.backward))\.(\d{1,9})$")
_BACKWARD = re.compile(r"\.backward(?=(?:\.\d+)?$)")
# MindSpore 2.0 writes `gradLog-expand` where 2.10 writes `Grad_Log`.
_GRADIENT_SCOPE = re.compile(r"(?<=/)grad([A-Z]\w*)(?:-expand|-meta)?(?=/)")
_FLATTEN = str.maketrans("/.", "__")
_MODULE_KEY = re.compile(
    r"(?:Module|Cell)\.(.+?)\.[^.\d][^.]*(?:\.\d+)?\.(?:forward|backward|parameters_grad)(?:\.\d+)?"
)
_RECORDED_MODULE = re.compile(r"(.+)/output(?:\.no_grad)?(?:\.rest)?(?:\.\d+)?")
# A cell in a MindSpore scope is its attribute's name and its class.
_CELL_SCOPE = re.compile(r"(?<=/)(\w+)-[A-Z_]\w*(?=/)")
_FRAMEWORK_FILE = re.compile(r"(^|[/\\])(torch|torch_npu|mindspore|msprobe)[/\\]")
_DATA_LOADER_FILE = re.compile(r"torch[/\\]utils[/\\]data[/\\]dataloader\.py$")

#: Stands for the number in a `stem`.
NUMBER = "#"


def is_compiled(name: str) -> bool:
    """Whether a graph compiler numbered this operation, so that another compilation may number it otherwise."""
    return bool(_OP_NUMBER.search(name))


def lack_scopes(names: Sequence[str]) -> bool:
    """MindSpore 2.0 leaves the scope, which tells a gradient from an activation, out of its file names."""
    operations = list(filter(is_compiled, names))
    return bool(operations) and not any(name.startswith(_TOP_SCOPES) for name in operations)


def call_number(name: str) -> int | None:
    """Which call of its API or module this node is, where calls are numbered as they run."""
    found = _CALL_NUMBER.search(name)
    return int(found[1] or found[2]) if found else None


def is_backward_call(name: str) -> bool:
    return bool(_BACKWARD.search(name))


def forward_call(name: str) -> str:
    """The name of the forward call that a backward call belongs to."""
    return _BACKWARD.sub(".forward", name)


@lru_cache(maxsize=1 << 16)
def stem(name: str) -> str:
    """Scope and type without the number, spelt alike whether a graph or a file's name gave it."""
    unnumbered = _CALL_NUMBER.sub(NUMBER, _OP_NUMBER.sub(NUMBER, name))
    return _GRADIENT_SCOPE.sub(r"Grad_\1", unnumbered).translate(_FLATTEN)


def is_framework_file(path: str) -> bool:
    return bool(_FRAMEWORK_FILE.search(path))


def fills_collective_buffer(path: str, function: str) -> bool:
    """Whether this is where FSDP cuts an empty buffer into views, to fill them in a way that a dump does not see."""
    return "copy_in" in function and is_framework_file(path)


def is_data_loader_file(path: str) -> bool:
    return bool(_DATA_LOADER_FILE.search(path))


def is_parameter_gradient(name: str) -> bool:
    """Whether the node's tensors are the gradients of a module's parameters, each in the slot of that name."""
    return ".parameters_grad" in name


@lru_cache(maxsize=1 << 14)
def module_path(name: str) -> str | None:
    """The path by which the program reaches the module that this node is, or whose scope it names."""
    if found := _MODULE_KEY.fullmatch(name) or _RECORDED_MODULE.fullmatch(name):
        return found[1]
    return ".".join(_CELL_SCOPE.findall(name)) or None


def module_node(path: str) -> str:
    """The name of the node that a recording has for a module's first call."""
    return f"{path}/output"


def is_recorded_module(name: str) -> bool:
    return "/output" in name and bool(_RECORDED_MODULE.fullmatch(name))
