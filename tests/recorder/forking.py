"""Runs training programs, each in a fork of one process that has imported torch, since that takes seconds.

python forking.py OUT MODULE [NAME]...: records each of the module's `RUNS` into OUT/NAME, with the options in $OPTIONS.
With $PLAIN it also runs each without the recorder. Each rank then leaves the losses that it printed, a digest of each
weight, and one of the random state.
"""

import contextlib
import gc
import hashlib
import importlib
import io
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch

from dumpscope.recorder import Recorder


def digest(tensor):
    local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return hashlib.md5(bytes(local.detach().contiguous().flatten().view(torch.uint8).tolist())).hexdigest()


def weights():
    modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    return sorted({digest(tensor) for each in modules for tensor in (*each.parameters(False), *each.buffers(False))})


def run_rank(run, recorder, result, group, rank, ranks):
    torch.set_num_threads(1)
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{group}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    models = []

    def marked(model):
        models[:] = [model]
        return contextlib.nullcontext()

    with recorder, contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()) as printed:
        run(marked)
    losses = [line for line in printed.getvalue().splitlines() if " " not in line]
    if os.environ.get("PLAIN"):
        Path(f"{result}.{rank}").write_text(json.dumps([losses, weights(), digest(torch.get_rng_state())]))


def fork(run, recorder, result, ranks):
    with tempfile.TemporaryDirectory() as scratch:
        start = multiprocessing.get_context("fork").Process
        processes = [
            start(target=run_rank, args=(run, recorder, result, f"{scratch}/group", rank, ranks))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert not any(process.exitcode for process in processes), result


if __name__ == "__main__":
    out, module = Path(sys.argv[1]), importlib.import_module(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    importlib.import_module("dumpscope.recorder.hooks")
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # imports the compiler
    gc.collect()
    gc.freeze()
    for name in sys.argv[3:] or module.RUNS:
        ranks = getattr(module, "RANKS", {}).get(name, 1)
        options = json.loads(os.environ.get("OPTIONS", "{}")) | getattr(module, "OPTIONS", {}).get(name, {})
        fork(module.RUNS[name], Recorder(out / name, **options), out / f"{name}.recorded", ranks)
        if os.environ.get("PLAIN"):
            fork(module.RUNS[name], contextlib.nullcontext(), out / f"{name}.plain", ranks)
