"""What Dumpscope is measured against. Each gives the set of (iteration, node) that it finds."""

import glob
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.workloads import THRESHOLD

Found = set[tuple[int, str]]


def _paths(dump: Path) -> list[str]:
    return glob.glob(f"{glob.escape(str(dump))}/rank_0/Net/0/*/*.npy")


def _identity(path: str) -> tuple[int, str]:
    return int(Path(path).parent.name), Path(path).name.split(".")[1]


def plain_read(dump: Path, threads: int) -> None:
    """The limit: every byte into a reused buffer of the size that reads fastest, and nothing done with it."""

    def read(path: str) -> None:
        buffer = bytearray(1 << 20)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, _paths(dump)))


def nan_loop(dump: Path) -> Found:
    return {_identity(path) for path in _paths(dump) if np.isnan(np.load(path)).any()}


def threshold_loop(dump: Path) -> Found:
    return {_identity(path) for path in _paths(dump) if np.load(path).max() > THRESHOLD}


def summary_loop(dump: Path) -> Found:
    """The statistics of a summary, as NumPy users write them."""
    found = set()
    for path in _paths(dump):
        values = np.load(path)
        finite = values[np.isfinite(values)].astype(np.float64)
        counts = [np.count_nonzero(test(values)) for test in (np.isnan, np.isposinf, np.isneginf)]
        counts += [np.count_nonzero(finite == 0), np.count_nonzero(finite < 0), np.count_nonzero(finite > 0)]
        stats = (
            finite.max(),
            finite.min(),
            finite.mean(),
            np.abs(finite).mean(),
            finite.std(ddof=1),
            np.linalg.norm(finite),
        )
        assert sum(counts) == values.size
        if stats[0] > THRESHOLD:
            found.add(_identity(path))
    return found


def engine(python: Path, dump: Path) -> tuple[float, Found]:
    """MindSpore 2.0.0's offline debugger, timed inside its own process so that its import does not count."""
    script = Path(__file__).with_name("engine.py")
    output = subprocess.run([python, script, dump, str(THRESHOLD)], capture_output=True, text=True, check=True).stdout
    seconds, names = json.loads(output.splitlines()[-1])
    return seconds, {(0, name) for name in names}
