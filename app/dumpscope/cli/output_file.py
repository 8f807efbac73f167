"""Writes a command's output file atomically, so that a failure loses nothing."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dumpscope.errors import Invalid
from dumpscope.model.dumps import Dump

STANDARD_OUTPUT = Path("-")


@contextmanager
def writing(path: Path, dumps: Iterable[Dump]) -> Iterator[BinaryIO]:
    """The file appears only once it is complete."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if any(target.is_relative_to(dump.path) for dump in dumps):
        raise Invalid(f"{path} is inside the dump, which is never written to. Name a file elsewhere.")
    # A pipe or a device cannot be replaced.
    in_place = os.path.exists(path) and not os.path.isfile(path)
    partial = path if in_place else target.parent / f".dumpscope-{os.getpid()}.partial"
    try:
        with partial.open("wb") as file:
            yield file
        if not in_place:
            partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    finally:
        if not in_place and os.path.lexists(partial):
            partial.unlink()
