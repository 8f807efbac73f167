"""Computes tensors' statistics on their device, and brings all of an iteration's to the host in one transfer."""

from __future__ import annotations

import ctypes
import math
import tempfile
from collections import defaultdict
from typing import IO, Any

import torch

from . import torch_internals
from .records import Figures, Measured

_PAGE = 512
_LONG = 100_000
_MOST_ROWS = 65_536
# On these, a reduction would need values that do not exist, or would change what is compiled.
_DEVICES_WITHOUT_VALUES = ("meta", "xla", "lazy")
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_REDUCIBLE = (*_FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


#: For a used cell: the list to fill, the number of values, how many sums were taken, and whether the norm is squared.
_Waiting = tuple[Figures, int, int, bool]


def readable(tensor: Any) -> Any:
    """The plain tensor that holds its values, or None. FSDP frees the memory of tensors that it still holds."""
    tensor = torch_internals.dense_part(tensor)
    if tensor is None or (not tensor.is_cpu and tensor.device.type in _DEVICES_WITHOUT_VALUES):
        return None
    if torch_internals.is_all_zero_stand_in(tensor):
        return None
    return tensor if tensor.untyped_storage().nbytes() or not tensor.numel() else None


class _Page:
    """Room on a device for the results of some reductions. It is used again in every iteration."""

    def __init__(self, device: Any, dtype: Any) -> None:
        wide = torch.float64 if dtype is torch.float64 else torch.float32
        with torch.inference_mode(False):
            self.extremes = torch.zeros(2, _PAGE, device=device, dtype=dtype)
            self.sums = torch.zeros(3, _PAGE, device=device, dtype=wide)
            self.cells = list(zip(*(row.unbind() for row in (*self.extremes, *self.sums))))
        self.waiting: list[_Waiting] = []


class Measurements:
    """Its methods take `readable` tensors, and must run where autograd and the dispatch mode do not see them."""

    def __init__(self) -> None:
        self._pages: dict[tuple[Any, Any], list[_Page]] = defaultdict(list)
        self._full: dict[tuple[Any, Any], int] = defaultdict(int)
        self._vectors: list[tuple[list[float], Any]] = []
        self._unions: list[tuple[Figures, list[Figures]]] = []
        self._extremes: dict[int, tuple[Any, Any]] = {}
        self._spool: IO[bytes] | None = None
        self.spool_folder: str | None = None
        """While it is set, whole tensors are saved there too."""

    def measure(self, tensor: Any, sums: int = 2, save: bool = True) -> Measured:
        """`sums` says how many of the norm, the sum and the count of zeros to take, besides the extremes."""
        found = Measured([], tensor.dtype, tuple(tensor.shape))
        if 0 not in found.shape:
            self._reduce(tensor.detach() if tensor.requires_grad else tensor, sums, found.figures)
            if save and self.spool_folder:
                self._save(tensor, found)
        return found

    def same_values(self, tensor: Any, earlier: Measured) -> Measured:
        """For a view that holds every value of an earlier tensor equally often."""
        found = Measured(earlier.figures, tensor.dtype, tuple(tensor.shape))
        if self.spool_folder:
            self._save(tensor, found)
        return found

    def mark_rows(self, tensor: Any, measured: Measured) -> None:
        fits = tensor.dtype in _FLOATS and tensor.numel() > 1 and tensor.shape[0] <= _MOST_ROWS
        if fits and measured.row_marks is None:
            axes, tensor = tuple(range(1, tensor.dim())), tensor.detach()
            measured.row_marks = []
            marks = tensor.amax(axes) * 0 + tensor.amin(axes) * 0 if axes else tensor * 0
            self._vectors.append((measured.row_marks, marks))

    def fold(self, tensor: Any, into: Measured | None) -> Measured:
        """Keeps only the extremes of any number of tensors."""
        if into is None or id(into) not in self._extremes:
            into = Measured([], tensor.dtype, tuple(tensor.shape))
            cells = self._cell(tensor.device, torch.float32, (into.figures, 1, 0, False))
            self._extremes[id(into)] = cells[0].fill_(math.inf), cells[1].fill_(-math.inf)
        low, high = self._extremes[id(into)]
        least, most = torch.aminmax(_reducible(tensor).to(low.device))
        low.copy_(torch.minimum(low, least))
        high.copy_(torch.maximum(high, most))
        return into

    def union(self, parts: list[Measured]) -> Measured:
        """The extremes of several tensors together."""
        found = Measured([], parts[0].dtype, (sum(math.prod(each.shape) for each in parts),))
        self._unions.append((found.figures, [each.figures for each in parts]))
        return found

    def read(self) -> None:
        """Fills in all figures so far."""
        pages = [page for each in self._pages.values() for page in each if page.waiting]
        parts = [part[:, : len(page.waiting)] for page in pages for part in (page.extremes, page.sums)]
        numbers = iter(_to_host([*parts, *(vector for _, vector in self._vectors)]))
        for page in pages:
            count, both = len(page.waiting), next(numbers) + next(numbers)
            for place, (figures, size, sums, is_squared) in enumerate(page.waiting):
                low, high, norm, total, nonzero = both[place::count]
                norm = math.sqrt(norm) if is_squared else norm
                if sums and math.isnan(norm):  # some devices' extremes pass over a NaN
                    low = high = norm
                figures += low, high, total / size if sums > 1 else math.nan
                figures += norm / math.sqrt(size) if sums else math.nan, 1 - nonzero / size if sums > 2 else math.nan
            page.waiting.clear()
        for marks, _ in self._vectors:
            marks += next(numbers)
        for figures, joined in self._unions:
            extremes = [number for each in joined for number in each[:2]] or [0]
            ends = [math.nan] * 2 if any(map(math.isnan, extremes)) else [min(extremes), max(extremes)]
            figures += *ends, math.nan, math.nan, math.nan
        for each in self._full, self._extremes, self._vectors, self._unions:
            each.clear()
        self._spool = None

    def _reduce(self, tensor: Any, sums: int, figures: Figures) -> None:
        if tensor.dtype not in _REDUCIBLE:
            tensor = _reducible(tensor)
        dtype, size, is_contiguous = tensor.dtype, tensor.numel(), tensor.is_contiguous()
        sums = sums if dtype in _FLOATS else 0
        is_long = size > _LONG and tensor.is_cpu
        is_squared = bool(sums and is_long and is_contiguous and dtype is torch.float32)
        low, high, norm, total, nonzero = self._cell(tensor.device, dtype, (figures, size, sums, is_squared))
        if is_contiguous and not is_long:
            torch.aminmax(tensor, out=(low, high))
        else:  # aminmax would copy it, or take longer than both
            torch.amin(tensor, out=low)
            torch.amax(tensor, out=high)
        if is_squared:  # three times as fast as the norm
            flat = tensor.view(-1)
            torch.dot(flat, flat, out=norm)
        elif sums:
            torch.linalg.vector_norm(tensor, dtype=norm.dtype, out=norm)
        if sums > 1:
            torch.sum(tensor, None, dtype=total.dtype, out=total)
        if sums > 2:
            nonzero.copy_(torch.count_nonzero(tensor))

    def _cell(self, device: Any, dtype: Any, waiting: _Waiting) -> Any:
        key = device, dtype
        pages, full = self._pages[key], self._full[key]
        if full == len(pages):
            pages.append(_Page(device, dtype))
        page = pages[full]
        page.waiting.append(waiting)
        if len(page.waiting) == _PAGE:
            self._full[key] += 1
        return page.cells[len(page.waiting) - 1]

    def _save(self, tensor: Any, measured: Measured) -> None:
        if tensor.is_quantized:
            return
        self._spool = self._spool or tempfile.TemporaryFile(dir=self.spool_folder)  # noqa: SIM115
        copy = tensor.detach().to("cpu").resolve_conj().resolve_neg().contiguous()
        length = copy.numel() * copy.element_size()
        measured.saved = self._spool, self._spool.seek(0, 2), length
        if length:
            self._spool.write((ctypes.c_char * length).from_address(copy.data_ptr()))
            self._spool.flush()


def _reducible(tensor: Any) -> Any:
    if tensor.dtype in _REDUCIBLE:
        return tensor
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.abs() if tensor.is_complex() else tensor.float()


def _to_host(vectors: list[Any]) -> list[list[float]]:
    """One read for each device."""
    places = defaultdict(list)
    for place, vector in enumerate(vectors):
        places[vector.device].append(place)
    found: list[list[float]] = [[] for _ in vectors]
    for device, own in places.items():
        backend = getattr(torch, device.type, None)
        if device.type != "mps" and backend and hasattr(backend, "synchronize"):
            backend.synchronize(device)  # the reductions ran on the streams of their tensors
        wide = torch.float32 if device.type == "mps" else torch.float64
        numbers, start = torch.cat([vectors[place].to(wide).flatten() for place in own]).tolist(), 0
        for place in own:
            stop = start + vectors[place].numel()
            found[place], start = numbers[start:stop], stop
    return found
