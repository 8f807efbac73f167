"""Checks that a symbolic link in a dump leads to dump data.

A format tells what a file is by its name, and a link can give any file any name. So the target must be dump data by
its own name or by its first bytes, as the nameless files in a model cache are.
"""

import os
import re
from pathlib import PurePath

from dumpscope.errors import Unreadable

_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".ckpt", ".distcp")
# MindSpore's raw values have no suffix of their own, and no fixed first bytes.
_RAW_NAME = re.compile(r".+_(?:in|out)put_\d+_shape_\w+\.bin")
_HEAD_BYTES = 4096
_HEADS = re.compile(
    rb"\x93NUMPY"
    rb"|PK\x03\x04.{26}[^\0]{0,2000}?(?:\.npy|data\.pkl)"  # an archive whose first member is NumPy's or PyTorch's
    rb'|.{4}\0{4}\{\s*".*(?:"data_offsets"|__metadata__)'  # safetensors
    rb"|\x80.{1,16}torch\.distributed\.checkpoint"
    rb'|\s*\{.*"weight_map"',  # the index of a sharded checkpoint
    re.DOTALL,
)


class NotData(Unreadable):
    """A link leads to a file that is not dump data."""


def ensure_data(dump: str, link: str, target: str, descriptor: int) -> None:
    """Raises `NotData` unless the link's target is dump data.

    `dump` and `target` are resolved paths, and `descriptor` is open on the target.
    """
    name, target_name = PurePath(link).name, PurePath(target).name
    if name == target_name:
        return
    if name.endswith(".py"):
        if not target_name.endswith(".py"):
            raise NotData("it is a link to a file that is not Python source; copy the source in")
        return
    stays_inside = target.startswith(f"{dump}/") and "/." not in target[len(dump) :]
    named_as_data = target_name.lower().endswith(_SUFFIXES) or _RAW_NAME.fullmatch(target_name)
    if not (stays_inside or named_as_data or _HEADS.match(os.pread(descriptor, _HEAD_BYTES, 0))):
        raise NotData("it is a link to a file that is not recognisably a tensor file; if it is one, copy it in")
