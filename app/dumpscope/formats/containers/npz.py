"""Reads the archives of `numpy.savez` and `numpy.savez_compressed`: a zip of `.npy` files."""

from collections.abc import Callable

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents
from dumpscope.formats.containers.zips import Archive
from dumpscope.formats.npy import LONGEST_HEADER, parse_header
from dumpscope.storage.files import Files


def read_npz(files: Files, path: str, opaque_dtype_of: Callable[[str], str | None]) -> Contents:
    """Lists an archive's tensors. `opaque_dtype_of` gives the dtype for a key whose items are saved untyped."""
    contents = Contents(is_ordered=True)
    with Archive(files, path) as archive:
        for name in archive.members:
            key = name.removesuffix(".npy")
            try:
                span = archive.span(name)
                encoding, start = parse_header(archive.head(span, LONGEST_HEADER), span.size, opaque_dtype_of(key))
            except Unreadable as error:
                contents.refused.append((key, error.detail))
                continue
            if span.deflated and encoding.packing:
                contents.refused.append((key, "a compressed long double is not read; save it as float64"))
            elif span.deflated:
                contents.add(key, encoding._replace(inflate_skip=start), span.offset)
            else:
                contents.add(key, encoding, span.offset + start)
    return contents
