"""Measures the whole product, through its API, beside its peers. Prints a Markdown table; Linux only."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import checkpoints, following, large_models, large_tensors, many_files, recording, start_up
from benchmarks.bench import Bench

_ALL = (
    large_tensors.summaries,
    large_tensors.huge,
    large_tensors.comparing,
    large_tensors.downloads,
    checkpoints.distributed_checkpoint,
    many_files.small_files,
    many_files.small_folders,
    many_files.scaling,
    many_files.slow_filesystem,
    many_files.responsiveness,
    many_files.writer,
    large_models.commands,
    large_models.growth,
    large_models.early_answer,
    large_models.huge_step,
    large_models.meanwhile,
    following.announcement,
    recording.overhead,
    recording.recorder_memory,
    recording.many_ranks,
    recording.long_run,
    start_up.diagnosis,
)
_MOST_MEGABYTES = 400


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[each.__name__ for each in _ALL])
    parser.add_argument("--engine", type=Path, help="a Python interpreter that has mindspore==2.0.0")
    parser.add_argument("--msprobe", type=Path, help="a Python interpreter that has mindstudio-probe and PyTorch")
    parser.add_argument("--folder", type=Path, help="where to write the workloads, which take up to 9 GB")
    parser.add_argument("--scale", type=float, default=1, help="shrinks every workload, for a quick try")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print("| work | Dumpscope | beside | ratio | goal |\n|---|---|---|---|---|")
    with TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(Path(folder).resolve(), options.scale, options.repeats, options.engine, options.msprobe)
        for benchmark in _ALL:
            if not options.only or benchmark.__name__ in options.only:
                benchmark(bench)
    if bench.peak_megabytes:
        goal = f"under {_MOST_MEGABYTES} MB", bench.peak_megabytes < _MOST_MEGABYTES
        bench.row("the server's peak memory in all of these", f"{bench.peak_megabytes:.0f} MB", goal=goal)
    return bool(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
