"""How long a person waits for `dumpscope diagnose` on the demo's dump."""

import json
import os
import subprocess
import sys
from statistics import median

from benchmarks.bench import Bench, timed
from dumpscope.cli import demo


def diagnosis(bench: Bench) -> None:
    with bench.workload(demo.unpack) as folder:

        def diagnose(kernels: int, catalog: int) -> float:
            caches = {"NUMBA_CACHE_DIR": f"{folder}/kernels{kernels}", "XDG_CACHE_HOME": f"{folder}/cache{catalog}"}
            command = [sys.executable, "-m", "dumpscope", "diagnose", str(folder / "ms20-conv-fault"), "--json"]
            seconds, result = timed(subprocess.run, command, env=os.environ | caches, capture_output=True)
            assert json.loads(result.stdout)["origin"]["source"]["line"] == 25
            return seconds

        runs = range(bench.repeats)
        cases = {
            "`dumpscope diagnose` on the demo dump, first run after installing": [(run, run) for run in runs],
            "a later run, on a dump that it has not seen": [(0, bench.repeats + run) for run in runs],
            "a later run on the same dump": [(0, 0) for _ in runs],
        }
        for work, caches in cases.items():
            bench.row(work, f"{median(diagnose(*each) for each in caches):.1f} s")
