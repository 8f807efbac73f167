"""The client's `Tensor`: fetches a tensor's values as NumPy arrays, text or files, and its statistics."""

from __future__ import annotations

import operator
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, overload

from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Async, Mode, Sync, call
from dumpscope.errors import Unavailable
from dumpscope.model import tensors
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.views import Histogram, Preview, Stats

if TYPE_CHECKING:
    import torch

    from dumpscope.model.arrays import Array

#: What NumPy takes between brackets, or the same as text: `"0, :8"`.
Key = Any


def _term(term: Any) -> str:
    if isinstance(term, slice):
        return ":".join("" if end is None else str(operator.index(end)) for end in (term.start, term.stop, term.step))
    if term is None:
        return "None"
    if term is ...:
        return "..."
    if isinstance(term, bool) or not hasattr(term, "__index__") or getattr(term, "ndim", 0) > 0:
        raise TypeError("Only integers, slices, ... and None are sent. Fetch a slice, and index that array further.")
    return str(operator.index(term))


def _slice_text(key: Key) -> str:
    return key if isinstance(key, str) else ",".join(map(_term, key if isinstance(key, tuple) else (key,)))


def iteration_name(iteration: int | None) -> str:
    if iteration is None:
        return "constant"
    return "init" if iteration == INIT_ITERATION else f"iteration {iteration}"


def tensor_label(tensor: tensors.Tensor) -> str:
    """Names a tensor for a message: its node, slot, iteration and rank."""
    again = f", occurrence {tensor.occurrence}" if tensor.occurrence else ""
    return f"{tensor.node} {tensor.io} {tensor.slot}, {iteration_name(tensor.iteration)}, rank {tensor.rank}{again}"


class Tensor(Resource[Mode], tensors.Tensor):
    """A tensor of a dump. `tensor[0, :8]` fetches only that slice."""

    @call
    async def read(self, key: Key = ..., *, dtype: str | None = None) -> Array:
        """The values, in their own dtype unless the server is to cast them."""
        import numpy as np

        from dumpscope.tensors.dtypes import DTYPES

        query = {"format": "raw", "slice": _slice_text(key), "dtype": dtype}
        async with self.connection.stream("GET", f"/tensors/{self.id}/data", query=query) as (headers, chunks):
            shape = [int(length) for length in headers["X-Tensor-Shape"].split(",") if length]
            values = np.empty(shape, DTYPES[headers["X-Tensor-Dtype"]])
            rest = values.reshape(-1).view(np.uint8).data
            async for chunk in chunks:
                rest[: len(chunk)] = chunk
                rest = rest[len(chunk) :]
        if len(rest):
            raise Unavailable(f"The download of tensor {self.id} ended early. Try again.")
        return values

    @overload
    def __getitem__(self: Tensor[Sync], key: Key) -> Array: ...
    @overload
    def __getitem__(self: Tensor[Async], key: Key) -> Coroutine[Any, Any, Array]: ...
    def __getitem__(self: Any, key: Key) -> Any:
        return self.read(key)

    def __array__(self: Tensor[Sync], dtype: Any = None, copy: bool | None = None) -> Array:
        return self.read() if dtype is None else self.read().astype(dtype, copy=False)

    @call
    async def to_torch(self, key: Key = ...) -> torch.Tensor:
        """The values on the CPU, in their own dtype. One that PyTorch lacks is widened to float32, which is exact."""
        import torch

        from dumpscope.tensors.dtypes import EXTENDED

        values = await Tensor.read(self, key)
        if not hasattr(torch, values.dtype.name):
            values = values.astype("float32")
        # PyTorch does not know NumPy's bfloat16 and float8, so they cross as integers of their size.
        crossing = values.view(f"i{values.itemsize}") if values.dtype.name in EXTENDED else values
        return torch.from_numpy(crossing).view(getattr(torch, values.dtype.name))

    @call
    async def download(
        self,
        file: BinaryIO,
        key: Key = ...,
        *,
        format: Literal["npy", "raw", "safetensors", "json"] = "npy",
        dtype: str | None = None,
    ) -> None:
        """Streams the values into an open file."""
        query = {"format": format, "slice": _slice_text(key), "dtype": dtype}
        async with self.connection.stream("GET", f"/tensors/{self.id}/data", query=query) as (_, chunks):
            async for chunk in chunks:
                file.write(chunk)

    @call
    async def text(
        self,
        key: Key = ...,
        *,
        sequences: tensors.Tensor | None = None,
        subsequences: tensors.Tensor | None = None,
        edge_items: int | None = None,
    ) -> str:
        """The values for a person to read. Tensors of start offsets group the rows."""
        query = {"format": "text", "slice": _slice_text(key), "edge_items": edge_items}
        offsets = {"sequences": sequences, "subsequences": subsequences}
        query |= {name: tensor.id for name, tensor in offsets.items() if tensor}
        return (await self.connection.send("GET", f"/tensors/{self.id}/data", query=query)).decode()

    @call
    async def stats(self, key: Key = ()) -> Stats:
        return await self.connection.get(Stats, f"/tensors/{self.id}/stats", slice=_slice_text(key) or None)

    @call
    async def histogram(
        self, key: Key = ..., *, bins: int | None = None, low: float | None = None, high: float | None = None
    ) -> Histogram:
        path = f"/tensors/{self.id}/histogram"
        return await self.connection.get(Histogram, path, slice=_slice_text(key), bins=bins, low=low, high=high)

    @call
    async def preview(self, key: Key = ..., *, rows: int | None = None, columns: int | None = None) -> Preview:
        path = f"/tensors/{self.id}/preview"
        return await self.connection.get(Preview, path, slice=_slice_text(key), rows=rows, columns=columns)

    def __repr__(self) -> str:
        return f"<Tensor {self.id}: {tensor_label(self)}: {self.dtype} {self.shape}>"
