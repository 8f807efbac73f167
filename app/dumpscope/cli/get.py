"""The `get` command: saves one tensor, or a slice of it, to a file."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dumpscope.cli.dump_access import opened
from dumpscope.cli.options import Common
from dumpscope.cli.output_file import STANDARD_OUTPUT, writing
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, say, warn
from dumpscope.client.tensors import tensor_label
from dumpscope.errors import Invalid

Format = Literal["npy", "raw", "safetensors", "json"]

_SUFFIXES: dict[Format, str] = {"npy": ".npy", "raw": ".bin", "safetensors": ".safetensors", "json": ".json"}


class Download(NamedTuple):
    """The options of `get` that say what to save, and where. `part` is the slice, and `form` the file format."""

    output: Path | None
    part: str
    form: str | None
    dtype: str | None


def save_tensor(common: Common, dump: str, node: str, filters: Mapping[str, Any], download: Download) -> Status:
    form = _format(download)
    with opened(replace(common, nodes=[node]), dump) as access:
        tensor = access.dump.tensor(node, iteration=access.select.iterations, rank=access.select.ranks, **filters)
        output = download.output
        if output is None:
            stem = re.sub(r"[^\w.-]+", "_", tensor.node.rpartition("/")[2]).lstrip(".-")[:200]
            output = Path(stem + _SUFFIXES[form])
            if os.path.lexists(output):
                raise Invalid(f"{output} exists. Name it with --output to replace it, or name another file.")
        with writing(output, access.dumps) as file:
            tensor.download(file, download.part, format=form, dtype=download.dtype)
        if output != STANDARD_OUTPUT and common.as_json:
            say(as_json(tensor))
        elif output != STANDARD_OUTPUT:
            warn(f"Saved {tensor_label(tensor)} as {output}")
    return Status.CLEAN


def _format(download: Download) -> Format:
    suffix = download.output.suffix.lower() if download.output else ""
    for form, usual in _SUFFIXES.items():
        if download.form == form or (download.form is None and suffix in (usual, f".{form}")):
            return form
    if download.form is not None:
        raise Invalid(f"There is no format {download.form!r}. Use one of: {', '.join(_SUFFIXES)}.")
    if suffix:
        known = ", ".join(_SUFFIXES.values())
        raise Invalid(f"A tensor cannot be saved as {suffix}. End the name in one of {known}, or give --format.")
    return "npy"
