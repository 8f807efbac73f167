"""What the speed benchmarks share: a fresh server for each timing, and the table of results."""

import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from benchmarks import transformer_dump, workloads
from benchmarks.peers import Found
from benchmarks.served import Served, served

Result = TypeVar("Result")


def timed(call: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[float, Result]:
    started = time.perf_counter()
    result = call(*arguments, **options)
    return time.perf_counter() - started, result


def _shown(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"


def first_check(server: Served, path: Path, condition: str, **parameters: float) -> Any:
    """Registers, indexes and checks; returns the job."""
    dump = server.api.ok("POST", "/dumps", {"path": str(path)})["id"]
    server.api.watch(dump, condition, **parameters)
    return server.api.run(f"/dumps/{dump}/checks")


def found_by(server: Served, job: Any) -> Found:
    assert job["coverage"]["unreadable"] == 0, job
    hits = server.api.all(f"/jobs/{job['id']}/hits", limit=10_000)
    return {(hit["tensor"]["iteration"], hit["tensor"]["node"]) for hit in hits}


@dataclass
class Bench:
    folder: Path
    scale: float
    repeats: int
    engine: Path | None
    msprobe: Path | None
    peak_megabytes: float = 0
    missed: list[str] = field(default_factory=list)

    @contextmanager
    def workload(self, write: Callable[..., None], *arguments: Any, under: Path | None = None) -> Iterator[Path]:
        with TemporaryDirectory(dir=under or self.folder) as parent:
            write(Path(parent, "dump"), *arguments)
            yield Path(parent, "dump")

    @contextmanager
    def server(self, *dumps: Path, launcher: Sequence[str] = (), kernels: bool = True) -> Iterator[Served]:
        """A running server that has not seen the dumps, which are in the page cache. It has loaded its `kernels`."""
        hidden = [dump.with_name(f".{dump.name}") for dump in dumps]
        with TemporaryDirectory(dir=self.folder) as own:
            # A server registers what it finds at its start, so the dumps are away until then.
            roots = [Path(own, "warm"), *dumps]
            for dump, away in zip(dumps, hidden, strict=True):
                dump.rename(away)
                dump.mkdir()
            if kernels:
                for dtype in "float32", "float16", "bfloat16":
                    workloads.write_large(roots[0] / dtype, dtype, 1 << 20, 1)
                workloads.write_small(roots[0] / "small", workloads.NODES)
            else:
                transformer_dump.write(roots[0] / "statistics", transformer_dump.Run(0, 1, 1))
            with served(roots, Path(own, "state"), launcher) as server:
                for dump, away in zip(dumps, hidden, strict=True):
                    shutil.rmtree(dump)
                    away.rename(dump)
                for warm in server.api.all("/dumps"):
                    server.api.check(warm["id"], "has_nan")
                server.api.run("/comparisons", {"left": {"dump": 1}, "right": {"dump": 1}})
                for dump in dumps:
                    workloads.load(dump)
                yield server
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
                self.peak_megabytes = max(self.peak_megabytes, int(peak[0]) * 1024 / 1e6)

    def faster(self, work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], least: float | None) -> None:
        ratio = median(theirs) / median(ours)
        goal = None if least is None else (f"at least {least:g}", ratio >= least)
        self.row(work, _shown(median(ours)), f"{peer}: {_shown(median(theirs))}", f"{ratio:.2f}× the speed", goal)

    def slower(self, work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], most: float | None) -> None:
        ratio = median(ours) / median(theirs)
        goal = None if most is None else (f"at most {most:g}", ratio <= most)
        self.row(work, _shown(median(ours)), f"{peer}: {_shown(median(theirs))}", f"{ratio:.2f}× the time", goal)

    def row(self, work: str, ours: str, peer: str = "", ratio: str = "", goal: tuple[str, bool] | None = None) -> None:
        if goal and not goal[1]:
            self.missed.append(work)
        verdict = "" if goal is None else goal[0] + ("" if goal[1] else ": **missed**")
        print(f"| {work} | {ours} | {peer} | {ratio} | {verdict} |", flush=True)
