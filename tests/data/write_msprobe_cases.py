"""Writes the dumps of msprobe-cases.tar.xz: msprobe's rarer settings, arguments and endings.

Needs torch and mindstudio-probe: python write_msprobe_cases.py OUT
"""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msprobe_runs import record
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.nn import functional as F


class Echo(nn.Module):
    def forward(self, x, **_):
        return x


def arguments(marked):
    model, ones = nn.ModuleDict({"echo": Echo()}), torch.ones(2)
    dotted = {"a.b": ones * 2, "a": {"b": ones * 3}}
    with marked(model):
        model.echo(ones, empty=np.zeros((0, 2)), text=np.array(["a", "b"]), dotted=dotted)


def dropout(marked, seed):
    """Between two seeds, only the dropout has equal inputs and other outputs."""
    model, x = nn.Linear(4, 4), torch.ones(8, 4)
    torch.manual_seed(seed)
    with marked(model):
        F.dropout(model(x)).sum()


def logarithm(marked, killed=False):
    first, last = nn.Linear(4, 4), nn.Linear(4, 1)
    for shift in 9, -9:
        with marked(nn.ModuleList([first, last])):
            loss = last(torch.log(first(torch.ones(2, 4)) + shift)).mean()
            if killed and shift < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()


def sent(marked, send):
    """Rank 1 makes a NaN in step 1, and sends it to rank 0."""
    rank, mesh = distributed.get_rank(), init_device_mesh("cpu", (2,))
    for step in 0, 1:
        x = torch.full((4,), -1.0 if step and rank else 2.0)
        with marked(None):
            torch.sigmoid(send(torch.log(x), rank, mesh))


def as_dtensor(x, rank, mesh):
    return DTensor.from_local(x, mesh, [Shard(0)]).full_tensor()


def in_batch(x, rank, mesh):
    buffer = torch.from_numpy(np.full(4, np.nan, "f4"))  # as torch.empty may be
    transfers = [
        distributed.P2POp(distributed.isend, x, 1 - rank),
        distributed.P2POp(distributed.irecv, buffer, 1 - rank),
    ]
    for request in distributed.batch_isend_irecv(transfers):
        request.wait()
    return buffer


class Log(nn.Module):
    def forward(self, x):
        return torch.log(x)


def between_modules(marked, as_pipeline):
    """Rank 1 makes a NaN in step 1: in a module of its own stage, or else between two modules that both ranks run."""
    rank = distributed.get_rank()
    model = nn.ModuleDict({"first": nn.Linear(4, 4), "log": Log(), "last": nn.Linear(4, 1)})
    for step in 0, 1:
        x, sign = torch.rand(2, 4), -1 if step and rank else 1
        with marked(model), torch.no_grad():
            if not as_pipeline:
                x = torch.log(model.first(x).abs() * sign)
                distributed.all_reduce(x)
            elif rank:
                distributed.send(model.log(model.first(x).abs() * sign), 0)
                continue
            else:
                distributed.recv(x, 1)
            model.last(x)


def one_negative_row(marked):
    x = torch.rand(8, 4) + 1
    x[6] = -1
    with marked(None):
        torch.log(x).mean()


def buffer(marked, junk, written_rows):
    """`junk` stands for what torch.empty leaves."""
    x, memory = torch.rand(6, 4), torch.from_numpy(np.full((8, 4), junk, "f4"))
    with marked(None):
        memory[:2] = x[:2]
        memory.narrow(0, 2, written_rows - 2).copy_(x[2:written_rows])
        torch.sigmoid(memory.narrow(0, 0, 6)).sum()


def sharded(marked):
    """Under FSDP, whose new buffers hold NaN here, rank 1 makes a NaN in step 1."""
    torch.use_deterministic_algorithms(True)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    for each in *model, model:
        fully_shard(each, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in 0, 1:
        with marked(model):
            shift = -9 if step and distributed.get_rank() else 9
            torch.sqrt(model(torch.rand(2, 4)) + shift).mean().backward()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    record(out / "arguments", arguments, "tensor", "L0")
    record(out / "checksums", partial(dropout, seed=1), level="L1", summary_mode="md5")
    differing = {"summary_mode": "md5", "bench_path": str(out / "checksums"), "diff_nums": -1}
    record(out / "differing", partial(dropout, seed=2), "tensor", "L1", **differing)
    record(out / "backward", logarithm, level="L1", data_mode=["backward"])
    record(out / "killed", partial(logarithm, killed=True), level="L1", exit_code=-signal.SIGKILL)
    record(out / "dtensor", partial(sent, send=as_dtensor), level="L1", risk_level="FOCUS", ranks=2)
    record(out / "batched-transfers", partial(sent, send=in_batch), level="L1", ranks=2)
    record(out / "stages", partial(between_modules, as_pipeline=True), level="L0", ranks=2)
    record(out / "reduced", partial(between_modules, as_pipeline=False), level="L0", ranks=2)
    record(out / "sliced", one_negative_row, level="L1", slice=[{"dim": 0, "size": 8, "begin": 0, "end": 2}])
    record(out / "sharded", sharded, risk_level="FOCUS", ranks=2)
    for junk, rows in (1, 6), (5, 6), (1, 5), (5, 5):
        record(out / f"buffer-{rows}-{junk}", partial(buffer, junk=junk, written_rows=rows), level="L1")
