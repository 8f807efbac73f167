"""What recording costs a training step, and what large recordings cost a diagnosis."""

import json
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
from safetensors.numpy import load_file, save_file

from benchmarks import large_models
from benchmarks.bench import Bench
from dumpscope.formats.recording import structures
from dumpscope.model.tensors import GRAPH_PARAMETER

_PROGRAMS = Path(__file__).with_name("torch_programs.py")
_WARM_STEPS = 5
_STEPS_PER_REPEAT = 20
_PER_FILE = 100
_GOALS = {"ops": 2.2, "light": 1.05}


class _Trainer(NamedTuple):
    step: Callable[[], float]
    process: psutil.Process


@contextmanager
def _llama(python: Path | str, tool: str, directory: Path, rows: int, length: int) -> Iterator[_Trainer]:
    command = [str(python), str(_PROGRAMS), "llama", tool, str(directory), str(rows), str(length)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process:

        def step() -> float:
            assert process.stdin
            assert process.stdout
            print(file=process.stdin, flush=True)
            return float(next(line for line in process.stdout if line[:1].isdigit() and " " not in line))

        yield _Trainer(step, psutil.Process(process.pid))


def overhead(bench: Bench) -> None:
    """The processes take turns step by step, so that the machine's drift meets all alike."""
    pythons: dict[str, Path | str] = dict.fromkeys(("plain", "light", "ops", "detect_anomaly"), sys.executable)
    pythons |= {"msprobe": bench.msprobe} if bench.msprobe else {}
    with TemporaryDirectory(dir=bench.folder) as folder, ExitStack() as running:
        steps = {
            tool: running.enter_context(_llama(python, tool, Path(folder, tool), 4, 128)).step
            for tool, python in pythons.items()
        }
        count = _WARM_STEPS + max(int(_STEPS_PER_REPEAT * bench.repeats * bench.scale), 1)
        times = np.array([[step() for step in steps.values()] for _ in range(count)])[_WARM_STEPS:]
    for tool, own in list(zip(steps, times.T, strict=True))[1:]:
        work = f"a step of a 4-layer Llama, recorded at `{tool}`" if tool in _GOALS else f"the same, under {tool}"
        bench.slower(work, own.tolist(), "plain", times[:, 0].tolist(), _GOALS.get(tool))


def recorder_memory(bench: Bench) -> None:
    early, late = (max(int(count * bench.scale), 2) for count in (100, 1000))
    with TemporaryDirectory(dir=bench.folder) as folder, _llama(sys.executable, "ops", Path(folder), 1, 16) as trainer:
        sizes = [trainer.step() and trainer.process.memory_info().rss / 1e6 for _ in range(late)]
        kept = len(list(Path(folder).glob("rank0/*/ops.safetensors")))
    first, last = float(np.median(sizes[early // 2 : early])), float(np.median(sizes[-early // 2 :]))
    work = f"its memory at `ops` after {late:,} iterations, of which {kept} have operations"
    goal = "at most 1.02", last <= 1.02 * first
    bench.row(work, f"{last:.0f} MB", f"after {early}: {first:.0f} MB", f"{last / first:.2f}× the size", goal)


def _replicated_rows(entries: dict[str, np.ndarray], iteration: str) -> np.ndarray:
    """Those of the weights, their gradients and the optimizer, which are equal on the ranks of a healthy run."""
    digest = json.loads(zlib.decompress(entries[f"{iteration}/facts"].tobytes()))["structure"]
    columns = structures.parse(entries[f"structure/{digest}"].tobytes()).columns
    return np.equal(columns["op_type"], GRAPH_PARAMETER) & ~np.isin(columns["role"], ("input", "activation"))


def _spread_over_ranks(dump: Path, ranks: int) -> None:
    """Makes rank 0's replicas, each with results of its own."""
    for rank in range(1, ranks):
        shutil.copytree(dump / "rank0", dump / f"rank{rank}")
    for file in (dump / "rank0").rglob("*.safetensors"):
        entries = load_file(file)
        names = [name for name in entries if name.endswith("/figures")]
        replicated = {name: _replicated_rows(entries, name.partition("/")[0])[:, None] for name in names}
        for rank in range(1, ranks):
            factors = [*[1 + rank / 1000] * 4, 1]
            own = {name: entries[name] * np.where(rows, 1, factors) for name, rows in replicated.items()}
            save_file(entries | own, dump / f"rank{rank}" / file.relative_to(dump / "rank0"))
    for file in dump.glob("rank*/process-0.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"world_size": ranks}))


def _write_deep(dump: Path, operations: int) -> None:
    subprocess.run([sys.executable, _PROGRAMS, "deep", dump, str(operations)], check=True)


def many_ranks(bench: Bench) -> None:
    ranks = max(int(64 * bench.scale), 2)
    with bench.workload(_write_deep, int(100_000 * bench.scale)) as dump:
        alone = [large_models.command(bench, "diagnose", dump) for _ in range(bench.repeats)]
        _spread_over_ranks(dump, ranks)
        together = [large_models.command(bench, "diagnose", dump) for _ in range(bench.repeats)]
    (one,), (every,) = alone[0].answer["set_aside"], together[0].answer["set_aside"]
    assert (together[0].answer["verdict"], every["tensors"]) == ("clean", ranks * one["tensors"])
    work = f"`diagnose`, {ranks} ranks × {int(100_000 * bench.scale):,} operations with a mask"
    bench.slower(work, [each.seconds for each in together], "one rank", [each.seconds for each in alone], 5)
    large_models.memory(bench, "its largest process", together, 500)


def _write_long(dump: Path, iterations: int, ranks: int) -> None:
    """Repeats a real file of 100 iterations."""
    with _llama(sys.executable, "light", dump, 1, 16) as trainer:
        for _ in range(_PER_FILE):
            trainer.step()
    entries = load_file(dump / f"rank0/light/0-{_PER_FILE - 1}.safetensors")
    for first in range(_PER_FILE, iterations, _PER_FILE):
        parts = {tuple(name.split("/")): entry for name, entry in entries.items()}
        moved = {f"{int(a) + first if a.isdigit() else a}/{b}": entry for (a, b), entry in parts.items()}
        save_file(moved, dump / f"rank0/light/{first}-{first + _PER_FILE - 1}.safetensors")
    next(dump.glob("rank0/*.ended-*")).rename(dump / f"rank0/process-0.ended-{iterations}")
    _spread_over_ranks(dump, ranks)


def long_run(bench: Bench) -> None:
    iterations = max(int(100 * bench.scale), 1) * _PER_FILE
    with bench.workload(_write_long, iterations, 8) as dump:
        outcome = large_models.command(bench, "diagnose", dump)
    assert outcome.answer["verdict"] == "clean"
    size = outcome.catalog_bytes / 1e6
    work = f"the catalog after `diagnose` of {iterations:,} `light` iterations of it on 8 ranks"
    bench.row(
        f"{work} ({outcome.seconds:.0f} s, {outcome.megabytes:.0f} MB)",
        f"{size:.1f} MB",
        goal=("under 50 MB", size < 50),
    )
