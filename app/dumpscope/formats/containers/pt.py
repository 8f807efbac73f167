"""Reads the files of `torch.save`: a zip of one pickle, which describes the tensors, and a member for each storage."""

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents, quoted
from dumpscope.formats.containers.pickled_tensors import BUILDERS, Refused, Tensor, storage
from dumpscope.formats.containers.pickles import (
    LARGEST_PICKLE_BYTES,
    PickledDict,
    PickledObject,
    code_is_not_run,
    read_pickle,
)
from dumpscope.formats.containers.tensor_search import Found, TensorSearch, numpy_type
from dumpscope.formats.containers.zips import SIGNATURE, Archive
from dumpscope.formats.npy import element_type
from dumpscope.formats.shapes import checked_shape, is_count
from dumpscope.model.wording import counted
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Axis, Encoding, c_axes, fortran_axes
from dumpscope.tensors.unpacking import BITS, BITS_OF, TEXT

# A view may repeat its storage, as a broadcast mask does. Beyond this many times, a file's views share an allowance.
_MOST_REPEATS = 4096
_FREE_VIEW_ELEMENTS = 1 << 30
_PICKLE_START = b"\x80"
_TWO_IN_A_BYTE = "float4_e2m1fn_x2"


def starts_as_zip(files: Files, path: str) -> bool:
    return files.read_at(path, 0, len(SIGNATURE)) == SIGNATURE


def read_pt(files: Files, path: str) -> Contents:
    """Lists a file's tensors. Each is named by the keys, indices and attributes that lead to it, joined with dots."""
    try:
        archive = Archive(files, path)
    except Unreadable:
        start = files.read_at(path, 0, len(SIGNATURE))
        if start.startswith(_PICKLE_START):
            raise Unreadable(
                "it is a bare pickle, the legacy format of torch.save before PyTorch 1.6; "
                "load it and save it again with a current torch.save"
            ) from None
        if not SIGNATURE.startswith(start):
            raise Unreadable(
                "it is neither the zip archive that torch.save writes nor a MindSpore checkpoint without encryption; "
                "save its tensors as .safetensors or .npz"
            ) from None
        raise
    with archive:
        file = _SavedFile(archive)
    if file.unknown_call:
        raise Unreadable(code_is_not_run(file.unknown_call))
    return file.contents


def read_archive(archive: Archive) -> Contents:
    return _SavedFile(archive).contents


class _SavedFile:
    def __init__(self, archive: Archive) -> None:
        prefix = next((name.removesuffix("data.pkl") for name in archive.members if name.endswith("/data.pkl")), None)
        if prefix is None:
            raise Unreadable("it has no data.pkl, so torch.save did not write it; save it again")
        self._archive, self._prefix, self._pickle = archive, prefix, archive.span(f"{prefix}data.pkl")
        self._free_elements = _FREE_VIEW_ELEMENTS
        if self._pickle.size > LARGEST_PICKLE_BYTES:
            raise Unreadable(f"its pickle has more than {LARGEST_PICKLE_BYTES:,} bytes; save arrays as tensors")
        saved, self._positions = read_pickle(archive.head(self._pickle, self._pickle.size), BUILDERS, storage)
        has_order = f"{prefix}byteorder" in archive.members
        order = archive.head(archive.span(f"{prefix}byteorder"), 8) if has_order else b"little"
        if order not in (b"little", b"big"):
            raise Unreadable("its byte order is neither little nor big; save it again")
        self._big_endian = order == b"big"
        search = TensorSearch(saved, self._pickle.size)
        is_call = not search.found and isinstance(saved, PickledObject) and saved.name.rpartition(".")[2].islower()
        self.unknown_call = saved.name if is_call else None
        """A function that is all the file holds. What it would return is unknown, unlike what an object holds."""
        self.contents = Contents(is_ordered=True, optimizers=search.optimizers)
        for key, tensor in search.found:
            try:
                located = self._located(tensor)
            except Unreadable as error:
                self.contents.refused.append((key, error.detail))
            else:
                if located:
                    self.contents.add(key, *located)

    def _located(self, found: Found) -> tuple[Encoding, int] | None:
        """None for an array of text or dates."""
        if isinstance(found, Refused):
            raise Unreadable(found.reason)
        return self._of_tensor(found) if isinstance(found, Tensor) else self._of_array(found)

    def _of_array(self, array: PickledObject) -> tuple[Encoding, int] | None:
        if not isinstance(array.state, tuple) or len(array.state) != 5:
            raise Unreadable("its NumPy array is damaged; save it again")
        _, given_shape, given_type, is_fortran, data = array.state
        if numpy_type(given_type)[1:2] in tuple("USMm"):
            return None
        (dtype, big_endian), shape = element_type(numpy_type(given_type), None), checked_shape(given_shape)
        axes = fortran_axes(shape) if is_fortran is True and len(shape) > 1 else None
        encoding = Encoding(dtype, shape, big_endian=big_endian, axes=axes)
        if not encoding.size:
            return encoding, 0
        if (
            not isinstance(data, str | bytes | bytearray)
            or len(data) != encoding.nbytes
            or id(data) not in self._positions
        ):
            raise Unreadable("its NumPy array does not hold the bytes of its shape; save it as a tensor")
        if self._pickle.deflated:
            raise Unreadable("its NumPy array is in a compressed pickle; save the file again with torch.save")
        packing = TEXT if isinstance(data, str) else None
        return encoding._replace(packing=packing), self._pickle.offset + self._positions[id(data)]

    def _of_tensor(self, tensor: Tensor) -> tuple[Encoding, int]:
        shape, strides = checked_shape(tensor.shape), tensor.strides
        if not (
            isinstance(strides, tuple) and len(strides) == len(shape) and all(map(is_count, (tensor.start, *strides)))
        ):
            raise Unreadable("its offset or strides are damaged; save it again")
        # A device may add flags of its own, as Ascend's does for its formats.
        if isinstance(tensor.flags, PickledDict) and any(tensor.flags.get(each) is True for each in ("conj", "neg")):
            raise Unreadable("it is a conjugated or negated view; save tensor.resolve_conj().resolve_neg() instead")
        dtype = "uint8" if tensor.dtype == _TWO_IN_A_BYTE else tensor.dtype
        if dtype not in DTYPES or dtype in BITS_OF or tensor.storage.dtype not in DTYPES:
            raise Unreadable(f"its type {quoted(tensor.dtype)} is not read; save it as float32")
        span = self._archive.span(f"{self._prefix}data/{tensor.storage.key}")
        if span.size != tensor.storage.count * DTYPES[tensor.storage.dtype].itemsize:
            raise Unreadable(f"its storage {quoted(tensor.storage.key)} is not of the declared size; save it again")
        encoding, itemsize = Encoding(dtype, shape, big_endian=self._big_endian), DTYPES[dtype].itemsize
        if not encoding.size:
            return encoding, span.offset
        extent = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if (tensor.start + extent) * itemsize > span.size:
            raise Unreadable("it reaches past the end of its storage; save it again")
        if encoding.size > extent * _MOST_REPEATS:
            if encoding.size > self._free_elements:
                raise Unreadable(
                    f"it expands {counted(extent, 'stored value')} to {encoding.size:,}; save it before expanding it"
                )
            self._free_elements -= encoding.size
        # The stride of an axis of length 1 means nothing.
        ordinary = c_axes(shape)
        axes = tuple(Axis(s) if length > 1 else c for length, s, c in zip(shape, strides, ordinary, strict=True))
        encoding = encoding._replace(axes=None if axes == ordinary else axes)
        if tensor.dtype == _TWO_IN_A_BYTE:
            if encoding.axes or span.deflated or not shape:
                raise Unreadable("it is a view of packed float4; save tensor.contiguous() instead")
            encoding = Encoding("float4_e2m1fn", (*shape[:-1], 2 * shape[-1]), packing=BITS)
        if span.deflated:
            return encoding._replace(inflate_skip=tensor.start * itemsize), span.offset
        return encoding, span.offset + tensor.start * itemsize
