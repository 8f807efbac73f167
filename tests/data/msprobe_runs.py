"""Records training runs with msprobe, one process for each, and gives the dumps neutral paths.

A run is a function of `marked`, which it enters around each step: `with marked(model): ...`.
"""

import json
import multiprocessing
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import torch


def record(dump, run, task="statistics", level="mix", risk_level="ALL", ranks=1, exit_code=0, **of_task):
    config = {"task": task, "level": level, "risk_level": risk_level, "dump_path": str(dump), task: of_task}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        # msprobe patches torch once per process.
        start = multiprocessing.get_context("fork").Process
        processes = [start(target=_run_rank, args=(run, scratch, rank, ranks)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == exit_code, dump.name
    neutral = {
        dump.parent: "/srv/demo/dumps",
        Path(__file__).resolve().parent: "/srv/demo/planted",
        sys.prefix: "/srv/demo/env",
        sys.base_prefix: "/usr",
    }
    for file in dump.rglob("*.json"):
        text = file.read_text()
        for local, recorded in neutral.items():
            text = text.replace(str(local), recorded)
        file.write_text(text)


def record_all(runs, ranks=None):
    """The command line: OUT [NAME[:TASK:LEVEL:RISK_LEVEL]]..."""
    for spec in sys.argv[2:] or runs:
        name, *options = spec.split(":")
        dump = Path(sys.argv[1]).resolve() / "-".join([name, *options])
        record(dump, runs[name], *options, ranks=(ranks or {}).get(name, 1))


def assert_finite(loss, model):
    assert loss.isfinite()
    assert all(each.isfinite().all() for each in model.parameters())


def _run_rank(run, scratch, rank, ranks):
    from msprobe.pytorch import PrecisionDebugger  # the recorder's tests use these runs without it

    torch.set_num_threads(1)
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{scratch}/group", rank=rank, world_size=ranks)
    debugger = PrecisionDebugger(config_path=f"{scratch}/config.json")

    @contextmanager
    def marked(model):
        debugger.start(model=model)
        yield
        debugger.stop()
        debugger.step()

    torch.manual_seed(0)
    run(marked)
