"""The memory that whole commands take on a distributed checkpoint."""

import subprocess
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.large_models import Outcome, command
from benchmarks.workloads import GIB

_PROGRAMS = Path(__file__).with_name("torch_programs.py")
_SMALLEST_BYTES = 8 << 20
_MOST_GROWTH = 1.2


def _write(dump: Path, size: int) -> None:
    subprocess.run([sys.executable, _PROGRAMS, "checkpoint", dump, str(size)], check=True)


def _commands(bench: Bench, size: int) -> dict[str, Outcome]:
    with bench.workload(_write, max(size, _SMALLEST_BYTES)) as dump:
        # Each command runs twice, so that compiling the kernels is not measured.
        command(bench, "diagnose", dump)
        diagnosis = command(bench, "diagnose", dump)
        twin = dump.with_name("twin")
        twin.mkdir()
        for file in dump.iterdir():
            (twin / file.name).hardlink_to(file)
        command(bench, "compare", dump, twin)
        comparison = command(bench, "compare", dump, twin)
    origin = diagnosis.answer["origin"]
    assert (origin["parameter"], origin["positions"][0]["index"][1]) == ("embedding.weight", 4095), origin
    assert comparison.answer["matched"] == 129, comparison.answer
    return {"diagnose": diagnosis, "compare": comparison}


def distributed_checkpoint(bench: Bench) -> None:
    size = int(4 * GIB * bench.scale)
    small, large = _commands(bench, size // 16), _commands(bench, size)
    for name, outcome in large.items():
        ratio = outcome.megabytes / small[name].megabytes
        bench.row(
            f"peak memory of `{name}`, a distributed checkpoint of {size / GIB:g} GiB",
            f"{outcome.megabytes:.0f} MB",
            f"a sixteenth of it: {small[name].megabytes:.0f} MB",
            f"{ratio:.2f}× the size",
            (f"at most {_MOST_GROWTH}", ratio <= _MOST_GROWTH),
        )
