"""The benchmarks' programs that need PyTorch. Each runs in a process of its own.

python torch_programs.py llama TOOL DIRECTORY ROWS LENGTH: takes a step for each line of input, and prints its seconds.
python torch_programs.py deep DIRECTORY OPERATIONS: records one iteration of about that many operations, with a mask.
python torch_programs.py checkpoint DIRECTORY BYTES: saves a distributed checkpoint from two ranks, with one NaN.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

_OPERATIONS_PER_LAYER = 83
_COLUMNS = 4096


def _msprobe(directory: str, model: Any) -> Callable[[], Any]:
    from msprobe.pytorch import PrecisionDebugger

    config = Path(f"{directory}.json")
    config.write_text(json.dumps({"task": "statistics", "level": "mix", "dump_path": directory, "statistics": {}}))
    debugger = PrecisionDebugger(config_path=str(config))

    @contextmanager
    def around_step() -> Iterator[None]:
        debugger.start(model=model)
        yield
        debugger.stop()
        debugger.step()

    return around_step


def llama(tool: str, directory: str, rows: str, length: str) -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=2000, use_cache=False))
    optimizer, answers = torch.optim.AdamW(model.parameters(), 1e-4), sys.stdout
    with ExitStack() as tools, redirect_stdout(sys.stderr):
        around_step: Callable[[], Any] = nullcontext
        if tool == "msprobe":
            around_step = _msprobe(directory, model)
        elif tool == "detect_anomaly":
            around_step = torch.autograd.detect_anomaly
        elif tool != "plain":
            from dumpscope.recorder import Recorder

            tools.enter_context(Recorder(directory, tool))
        for _ in sys.stdin:
            tokens, started = torch.randint(0, 2000, (int(rows), int(length))), time.perf_counter()
            with around_step():
                model(input_ids=tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            print(time.perf_counter() - started, file=answers, flush=True)


class _Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.mix = torch.nn.LayerNorm(8), torch.nn.Linear(8, 8)

    def forward(self, x: Any, mask: Any) -> Any:
        normed = self.norm(x)
        return x + 0.01 * self.mix((normed @ normed.T + mask).softmax(-1) @ normed).tanh()


def deep(directory: str, operations: str) -> None:
    from dumpscope.recorder import Recorder

    class Deep(torch.nn.ModuleList):  # type: ignore[misc]
        def forward(self, x: Any) -> Any:
            mask = torch.full((6, 6), -torch.inf).triu(1)
            for layer in self:
                x = layer(x, mask)
            return x

    model = Deep(_Layer() for _ in range(max(int(operations) // _OPERATIONS_PER_LAYER, 1)))
    with Recorder(directory):
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.randn(6, 8)).square().mean().backward()
        optimizer.step()


def _save_shards(rank: int, group: str, directory: str, size: int) -> None:
    """Half of the bytes are one tensor that is split by columns, and the rest 128 that are split by rows."""
    from torch.distributed import checkpoint, device_mesh
    from torch.distributed.tensor import DTensor, Shard

    torch.manual_seed(rank)
    torch.distributed.init_process_group("gloo", f"file://{group}", rank=rank, world_size=2)
    mesh, rows = device_mesh.init_device_mesh("cpu", (2,)), size // 4 // _COLUMNS
    embedding = torch.rand(rows // 2, _COLUMNS // 2)
    if rank:
        embedding[-1, -1] = torch.nan
    state = {"embedding.weight": DTensor.from_local(embedding, mesh, [Shard(1)])}
    for layer in range(128):
        state[f"layers.{layer}.weight"] = DTensor.from_local(torch.rand(rows // 512, _COLUMNS), mesh, [Shard(0)])
    checkpoint.save(state, checkpoint_id=directory)
    torch.distributed.destroy_process_group()


def distributed_checkpoint(directory: str, size: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            _save_shards, (f"{scratch}/group", directory, int(size)), 2, start_method="fork"
        )


if __name__ == "__main__":
    programs: dict[str, Callable[..., None]] = {"llama": llama, "deep": deep, "checkpoint": distributed_checkpoint}
    programs[sys.argv[1]](*sys.argv[2:])
