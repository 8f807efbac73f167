"""Seeded dumps in MindSpore's layout, with the history file that its engine needs."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

GIB = 1 << 30
LARGE_FILES = 128
NODES = 1000
#: Above every ordinary value of a workload, and below every planted one.
THRESHOLD = 100.0


def _header(descr: str, length: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": (length,)})
    return header.getvalue()


def _files(dump: Path, iterations: int, nodes: int) -> Iterator[Path]:
    history = dump / "rank_0/execution_order/ms_global_execution_order_graph_0.csv"
    history.parent.mkdir(parents=True)
    history.write_text("".join(f"{iteration}\n" for iteration in range(iterations)))
    for iteration in range(iterations):
        folder = dump / f"rank_0/Net/0/{iteration}"
        folder.mkdir(parents=True)
        for node in range(nodes):
            timestamp = 1_800_000_000_000_000 + iteration * nodes + node
            yield folder / f"Add.Add-op{node}.0.0.{timestamp}.output.0.DefaultFormat.npy"


def write_large(dump: Path, dtype: str, total_bytes: int, files: int = LARGE_FILES) -> None:
    """Normal values, and one large one in every sixteenth file. A huge file repeats its first 16 MiB."""
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    length = total_bytes // files // kind.itemsize
    generator = np.random.default_rng(0)
    for number, file in enumerate(_files(dump, 1, files)):
        values = generator.standard_normal(min(length, (16 << 20) // kind.itemsize), np.float32).astype(kind)
        if number % 16 == 0:
            values[generator.integers(len(values))] = 10 * THRESHOLD
        with file.open("wb") as output:
            output.write(_header("<E2" if dtype == "bfloat16" else kind.str, length))
            for start in range(0, length, len(values)):
                output.write(values[: length - start].tobytes())


def write_small(dump: Path, files: int, nodes: int = NODES) -> None:
    """Files of 1 KB, `nodes` to an iteration. One in ten thousand holds a NaN, and another a large value."""
    generator = np.random.default_rng(1)
    header = _header("<f4", 224)
    for number, file in enumerate(_files(dump, max(files // nodes, 1), min(files, nodes))):
        values = generator.standard_normal(224, np.float32)
        values[0] = {7: np.nan, 11: 10 * THRESHOLD}.get(number % 10_000, 1)
        file.write_bytes(header + values.tobytes())


def load(dump: Path) -> None:
    """Puts the files in the page cache, with no writing left pending."""
    os.sync()
    for folder, _, names in os.walk(dump):
        for name in names:
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass


def evict(dump: Path) -> None:
    """Drops the files' contents from the page cache."""
    os.sync()
    for file in dump.rglob("*.npy"):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
