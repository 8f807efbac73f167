"""How soon a followed run's fault is announced, early in the run and late."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench
from benchmarks.served import served

_RANKS, _OPERATIONS = 16, 8
_PATIENCE_SECONDS = 3600


def _write_iteration(dump: Path, iteration: int, value: float) -> None:
    figures = dict.fromkeys(("Max", "Min", "Mean", "Norm"), value)
    output = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [1], **figures}
    data = {f"Torch.add.{number}.forward": {"output": [output]} for number in range(_OPERATIONS)}
    for rank in range(_RANKS):
        file = dump / f"step{iteration}/rank{rank}/dump.json"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps({"task": "statistics", "level": "L1", "data": data}))


def _seconds_to_origin(bench: Bench, iterations: int) -> float:
    with TemporaryDirectory(dir=bench.folder) as folder:
        dump = Path(folder, "dump")
        for iteration in range(iterations):
            _write_iteration(dump, iteration, 1)
        with served([dump], Path(folder, "state"), follow=True) as server:
            while server.api.ok("GET", "/dumps/1", refresh=False)["health"]["verdict"] != "clean":
                time.sleep(0.2)
            with server.api.socket("type=health") as socket:
                for iteration in iterations, iterations + 1:
                    _write_iteration(dump, iteration, float("nan"))
                started, origin = time.perf_counter(), None
                while origin is None:
                    event = json.loads(socket.recv(_PATIENCE_SECONDS))
                    origin = event["data"] and event["data"]["health"].get("origin")
                assert origin["iteration"] == iterations, origin
                return time.perf_counter() - started


def announcement(bench: Bench) -> None:
    many = max(int(1000 * bench.scale), 40)
    # Once each, since the first diagnosis of the long run takes minutes.
    late, early = ([_seconds_to_origin(bench, count)] for count in (many, many // 10))
    work = f"from a NaN to its `health` event, after {many:,} iterations on {_RANKS} ranks"
    bench.slower(work, late, f"after {many // 10}", early, 5)
