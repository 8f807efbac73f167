"""Writes arrays in every way that a dump can store them, and draws such arrays."""

import math
import zlib
from itertools import count

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Axis, Encoding, TensorLocation, c_axes, fortran_axes
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.slices import select

ORDERS = "C", "F", "blocked"
PADDING = 0x7F


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self.files = Files(Place((str(folder),), str(folder)))
        self._names = count()

    def store(self, values, order="C", big_endian=False, deflate=False):
        laid_out, axes = values, None
        if order == "F":
            laid_out, axes = values.T, fortran_axes(values.shape)
        elif order == "blocked" and values.ndim:
            laid_out, axes = _blocked(values)
        data = laid_out.tobytes()
        if big_endian:
            word = values.itemsize // (2 if values.dtype.kind == "c" else 1)
            data = np.frombuffer(data, np.uint8).reshape(-1, word)[:, ::-1].tobytes()
        if deflate:
            data = zlib.compress(b"skipped" + data, 1, -zlib.MAX_WBITS)
        name = f"{next(self._names)}.bin"
        (self.folder / name).write_bytes(b"hdr" + data)
        encoding = Encoding(values.dtype.name, values.shape, "host", big_endian, axes, 7 if deflate else None)
        return TensorLocation(name, 3, self.files.entry(name).stamp, encoding)

    def view(self, function, values, *arguments, text=None, way=None, **options):
        """Calls a function of a reader and a selection on a stored array."""
        with Reader(self.files, self.store(values, **way or {})) as reader:
            return function(reader, select(text, values.shape), *arguments, **options)


def _blocked(values, block=3):
    """Like NC1HWC0: the first axis is padded, and split into an outermost and an innermost one."""
    blocks = -(-len(values) // block)
    shape = (blocks * block, *values.shape[1:])
    padded = np.full(math.prod(shape) * values.itemsize, PADDING, np.uint8).view(values.dtype).reshape(shape)
    padded[: len(values)] = values
    laid_out = np.moveaxis(padded.reshape(blocks, block, *shape[1:]), 1, -1)
    outer, *middle, _ = c_axes(laid_out.shape)
    return laid_out, (Axis(1, block, outer.stride), *middle)


def widened(values):
    with np.errstate(all="ignore"):
        return np.abs(values.astype(np.complex128)) if values.dtype.kind == "c" else values.astype(np.float64)


def slice_text(index):
    def term(part):
        if isinstance(part, slice):
            return ":".join("" if end is None else str(end) for end in (part.start, part.stop, part.step))
        return "..." if part is ... else str(part)

    return ", ".join(map(term, index if isinstance(index, tuple) else (index,)))


shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
ways = st.fixed_dictionaries({"order": st.sampled_from(ORDERS), "big_endian": st.booleans(), "deflate": st.booleans()})


@st.composite
def tensors(draw, dtype=None, shape=None):
    """Any bit pattern, mixed with ordinary numbers, zeros and non-finite values."""
    dtype = DTYPES[dtype or draw(st.sampled_from(list(DTYPES)))]
    shape = draw(shapes) if shape is None else shape
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = math.prod(shape)
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(bool)
    values = random.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    ordinary = [0.0, -0.0, 1, -2.5, 7, 100] + ([] if dtype.kind in "iu" else [np.nan, np.inf, -np.inf])
    chosen = random.random(size) < draw(st.sampled_from([0, 0.3, 1]))
    with np.errstate(all="ignore"):
        values[chosen] = random.choice(ordinary, chosen.sum()).astype(dtype)
    return values.reshape(shape)


@st.composite
def sliced(draw, dtype=None):
    """A tensor, a slice as text, and what NumPy selects with it."""
    values = draw(tensors(dtype))
    index = draw(st.just(...) | arrays.basic_indices(values.shape, allow_newaxis=True))
    return values, slice_text(index), np.asarray(values[index])
