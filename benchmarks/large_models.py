"""Whole commands, from an empty cache, on the statistics of a model with 20,000 operations in a step."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import transformer_dump
from benchmarks.bench import Bench, timed
from benchmarks.served import Served
from benchmarks.transformer_dump import Run

_MOST_MEGABYTES = 400
_MOST_BYTES_EACH = 50
# A process starts with its parent's peak memory, so the command is started from a small one.
_MEASURING = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:])
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""
_SIZES = ("page_count", "freelist_count", "page_size")


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of its largest process."""
    answer: Any
    catalog_bytes: int


def _run(bench: Bench, **changes: Any) -> Run:
    return Run(int(20_000 * bench.scale), **changes)


def command(bench: Bench, *arguments: str | Path) -> Outcome:
    with TemporaryDirectory(dir=bench.folder) as cache:
        line = [sys.executable, "-c", _MEASURING, sys.executable, "-m", "dumpscope", *arguments, "--json"]
        ran = subprocess.run(line, env=os.environ | {"XDG_CACHE_HOME": cache}, capture_output=True, check=True)
        seconds, kibibytes = map(float, ran.stderr.split()[-2:])
        size = sum(file.stat().st_size for file in Path(cache).rglob("catalog.sqlite*"))
        return Outcome(seconds, kibibytes * 1024 / 1e6, json.loads(ran.stdout), size)


def _diagnose(bench: Bench, dump: Path, run: Run) -> Outcome:
    outcome = command(bench, "diagnose", dump)
    origin = outcome.answer["origin"]
    assert (origin["node"], origin["iteration"], origin["rank"]) == (run.origin, run.fault_step, run.ranks - 1), origin
    return outcome


def _json_loads(*dumps: Path) -> float:
    program = (
        "import json, sys, time, pathlib; started = time.perf_counter()\n"
        "for file in (f for dump in sys.argv[1:] for f in pathlib.Path(dump).rglob('*.json')):\n"
        "    json.loads(file.read_bytes())\n"
        "print(time.perf_counter() - started)"
    )
    return float(subprocess.check_output([sys.executable, "-c", program, *dumps]))


def _overflow_check(bench: Bench, python: Path, dump: Path, run: Run) -> float:
    """msprobe's own search, which takes one step at a time."""
    with TemporaryDirectory(dir=bench.folder) as output:
        started = time.perf_counter()
        for step in range(run.steps):
            line = [str(python.with_name("msprobe")), "overflow_check", "-i", f"{dump}/step{step}", "-o", output]
            subprocess.run(line, capture_output=True, check=True)
        seconds = time.perf_counter() - started
        assert any(Path(output).rglob("*.json"))  # it names the first mask, and not the origin
        return seconds


def memory(bench: Bench, work: str, outcomes: list[Outcome], most: int = _MOST_MEGABYTES) -> None:
    peak = max(each.megabytes for each in outcomes)
    bench.row(work, f"{peak:,.0f} MB", goal=(f"under {most:,} MB", peak < most))


def _bytes_each(bench: Bench, work: str, size: float) -> None:
    bench.row(work, f"{size:.0f} bytes", goal=(f"at most {_MOST_BYTES_EACH}", size <= _MOST_BYTES_EACH))


def commands(bench: Bench) -> None:
    run = _run(bench, fault_step=1)
    other = replace(run, fault_step=None, rounding=1e-6)
    with (
        bench.workload(transformer_dump.write, run) as dump,
        bench.workload(transformer_dump.write, other) as reference,
    ):
        loads, both, diagnoses, checks, comparisons = [], [], [], [], []
        for _ in range(bench.repeats):
            loads.append(_json_loads(dump))
            diagnoses.append(_diagnose(bench, dump, run))
            checks.append(command(bench, "check", dump))
            both.append(_json_loads(dump, reference))
            comparisons.append(command(bench, "compare", dump, reference))
        assert all(each.answer["job"]["verdict"] == "fault" for each in checks)
        assert all(each.answer["matched"] == run.tensors and each.answer["first_divergence"] for each in comparisons)
        seconds = [each.seconds for each in diagnoses]
        bench.slower(
            f"`diagnose`, 4 ranks × 2 steps × {run.operations:,} operations", seconds, "`json.loads`", loads, 3
        )
        if bench.msprobe:
            theirs = [_overflow_check(bench, bench.msprobe, dump, run) for _ in range(min(bench.repeats, 3))]
            bench.faster("the same", seconds, "msprobe's `overflow_check`", theirs, 2.5)
        bench.slower("the recommended `check` of it", [each.seconds for each in checks], "`json.loads`", loads, 4)
        bench.slower("`compare` of two such runs", [each.seconds for each in comparisons], "`json.loads`", both, 4)
        memory(bench, "the largest process of these", diagnoses + checks + comparisons)
        _bytes_each(bench, "the catalog, for each tensor", diagnoses[0].catalog_bytes / run.tensors)
        _bytes_each(bench, "the catalog, for each compared pair", _pair_bytes(bench, dump, reference) / run.tensors)


def _pair_bytes(bench: Bench, left: Path, right: Path) -> int:
    """On a server, since a command's cache keeps no comparison."""
    with bench.server(left, right, kernels=False) as server:

        def size() -> int:
            with closing(sqlite3.connect(server.state / "catalog.sqlite")) as catalog:
                pages, free, page = (catalog.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZES)
                return int((pages - free) * page)

        sides = {"left": {"dump": server.api.register(left)}, "right": {"dump": server.api.register(right)}}
        before = size()
        server.api.run("/comparisons", sides)
        return size() - before


def growth(bench: Bench) -> None:
    """The cost of a command that only starts is taken off, or it would flatter the larger dumps."""

    def measure(run: Run, repeats: int) -> dict[str, list[Outcome]]:
        other = replace(run, fault_step=None, rounding=1e-6)
        with (
            bench.workload(transformer_dump.write, run) as dump,
            bench.workload(transformer_dump.write, other) as right,
        ):
            return {
                "diagnose": [_diagnose(bench, dump, run) for _ in range(repeats)],
                "check": [command(bench, "check", dump) for _ in range(repeats)],
                "compare": [command(bench, "compare", dump, right) for _ in range(repeats)],
            }

    few = min(bench.repeats, 3)
    start, small = measure(Run(0, 4, 2, 1), few), measure(_run(bench, fault_step=1), few)
    for ranks, steps in (64, 2), (4, 20):
        large, factor = measure(_run(bench, ranks=ranks, steps=steps, fault_step=steps - 1), 1), ranks * steps / 8
        for name, outcomes in large.items():
            idle = median(each.seconds for each in start[name])
            linear = idle + factor * (median(each.seconds for each in small[name]) - idle)
            work = f"`{name}`, {ranks} ranks × {steps} steps"
            bench.slower(work, [outcomes[0].seconds], f"{factor:g} times that of 4 × 2", [linear], 1.2)
        memory(bench, "the largest process of these", [outcomes[0] for outcomes in large.values()])


def early_answer(bench: Bench) -> None:
    long, short = _run(bench, steps=100, fault_step=0), _run(bench, steps=1, fault_step=0)
    with bench.workload(transformer_dump.write, long) as dump, bench.workload(transformer_dump.write, short) as alone:
        pairs = [(_diagnose(bench, dump, long), _diagnose(bench, alone, short)) for _ in range(bench.repeats)]
    ours, theirs = ([each.seconds for each in side] for side in zip(*pairs, strict=True))
    bench.slower("`diagnose`, NaN in step 0 of 100", ours, "that step alone", theirs, 2)


def huge_step(bench: Bench) -> None:
    run = Run(int(280_000 * bench.scale), 1, 1, 0)
    with bench.workload(transformer_dump.write, run) as dump:
        megabytes = (dump / "step0" / "rank0" / "dump.json").stat().st_size / 1e6
        outcome = _diagnose(bench, dump, run)
    memory(
        bench,
        f"the largest process for one `dump.json` of {megabytes:.0f} MB ({outcome.seconds:.0f} s)",
        [outcome],
        1500,
    )


def meanwhile(bench: Bench) -> None:
    def latency(server: Served) -> float:
        time.sleep(0.002)
        return timed(server.api.ok, "GET", "/tensors/1")[0]

    idle, busy = [], []
    with bench.workload(transformer_dump.write, _run(bench, fault_step=1)) as dump:
        for _ in range(min(bench.repeats, 3)):
            with bench.server(dump, kernels=False) as server:
                idle += [latency(server) for _ in range(300)][10:]
                number = server.api.ok("POST", "/dumps", {"path": str(dump)})["id"]
                sides = {"left": {"dump": number}, "right": {"dump": number, "rank": 0}}
                for route, body in (
                    (f"/dumps/{number}/diagnoses", {}),
                    (f"/dumps/{number}/checks", {}),
                    ("/comparisons", sides),
                ):
                    job = server.api.ok("POST", route, body)
                    while job["state"] in ("queued", "running"):
                        busy += [latency(server) for _ in range(5)]
                        job = server.api.ok("GET", f"/jobs/{job['id']}")
                    assert job["state"] == "succeeded", job
    slow, usual = ([quantiles(each, n=100, method="inclusive")[98]] for each in (busy, idle))
    bench.slower(
        "a small request while it is indexed, diagnosed, checked and compared, 99th percentile", slow, "idle", usual, 10
    )
