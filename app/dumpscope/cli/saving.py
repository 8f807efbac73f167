"""`get`, and writing a file so that a failure loses nothing."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from dumpscope.cli.access import Access, opened
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, say, warn
from dumpscope.client.tensors import whereabouts
from dumpscope.errors import Invalid

Format = Literal["npy", "raw", "safetensors", "json"]

_SUFFIXES: dict[Format, str] = {"npy": ".npy", "raw": ".bin", "safetensors": ".safetensors", "json": ".json"}
_STANDARD_OUTPUT = Path("-")


class Download(NamedTuple):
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
            output = Path(re.sub(r"[^\w.-]+", "_", tensor.node.rpartition("/")[2]).lstrip(".-")[:200] + _SUFFIXES[form])
            if os.path.lexists(output):
                raise Invalid(f"{output} exists. Name it with --output to replace it, or name another file.")
        with writing(output, access) as file:
            tensor.download(file, download.part, format=form, dtype=download.dtype)
        if output != _STANDARD_OUTPUT and common.as_json:
            say(as_json(tensor))
        elif output != _STANDARD_OUTPUT:
            warn(f"Saved {whereabouts(tensor)} as {output}")
    return Status.CLEAN


def _format(download: Download) -> Format:
    suffix = download.output.suffix.lower() if download.output else ""
    for form, usual in _SUFFIXES.items():
        if download.form == form or (download.form is None and suffix in (usual, f".{form}")):
            return form
    if download.form is not None:
        raise Invalid(f"There is no format {download.form!r}. Use one of: {', '.join(_SUFFIXES)}.")
    return "npy"


@contextmanager
def writing(path: Path, access: Access) -> Iterator[BinaryIO]:
    """The file appears only once it is complete."""
    if path == _STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = path.expanduser().resolve()
    if access.local and any(target.is_relative_to(dump.path) for dump in access.dumps):
        raise Invalid(f"{path} is inside the dump, which is never written to. Name a file elsewhere.")
    # A pipe or a device cannot be replaced.
    partial = path if path.exists() and not path.is_file() else target.with_name(f".dumpscope-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if partial != path:
            partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    finally:
        if partial != path and os.path.lexists(partial):
            partial.unlink()
