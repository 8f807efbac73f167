"""Writes the dumps of comparisons.tar.xz: runs that differ inside and agree in their results, and their faulty twins.

Needs torch, transformers and mindstudio-probe, with tests/recorder on PYTHONPATH: python write_comparison_runs.py OUT
The tests record the same `RUNS` with our own recorder.
"""

import sys
from functools import partial
from pathlib import Path

import ports
import torch
from msprobe_runs import record
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM


def llama(attention="sdpa"):
    sizes = {"vocab_size": 24, "hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, attn_implementation=attention, use_cache=False, **sizes))


def batch(step=0, padded=True):
    ids = torch.randint(1, 24, (2, 7), generator=torch.Generator().manual_seed(step))
    mask = torch.ones_like(ids)
    mask[1, 5:] = not padded
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def train(marked, model, batches, called=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for each in batches:
        with marked(model):
            (called or model)(**each).loss.backward()
            optimizer.step()
            optimizer.zero_grad()


def one_sequence(marked, length, scale=1):
    model = llama()
    model.model.layers[0].self_attn.scaling *= scale
    train(marked, model, [{key: each[1:, :length].contiguous() for key, each in batch().items()}])


def data_parallel(marked, synchronised=True):
    """The same global batch on any number of ranks."""
    rank, ranks = (distributed.get_rank(), 2) if distributed.is_initialized() else (0, 1)
    model = DistributedDataParallel(llama()) if ranks > 1 else llama()
    batches = [{key: each.chunk(ranks)[rank] for key, each in batch(step, False).items()} for step in range(2)]
    train(marked, model, batches, None if synchronised else model.module)


@torch.no_grad()
def forward(marked, build):
    model = build()
    with marked(model):
        model(torch.arange(ports.LENGTH)[None])


@torch.no_grad()
def save_activations(file, scale):
    """As people do it, with a hook on each module."""
    torch.manual_seed(0)
    model, found = ports.library_llama(), {}
    model.model.layers[0].self_attn.scaling *= scale
    for name, module in model.named_modules():
        if name.endswith(("proj", "norm", "lm_head")):
            module.register_forward_hook(lambda _, __, output, name=name: found.update({name: output.clone()}))
    model(torch.arange(4)[None])
    torch.save(found, file)


RUNS = {
    "eager": lambda marked: train(marked, llama("eager"), [batch()]),
    "sdpa": lambda marked: train(marked, llama(), [batch()]),
    "padded": partial(one_sequence, length=7),
    "padded-faulty": partial(one_sequence, length=7, scale=3000),
    "unpadded": partial(one_sequence, length=5),
    "one-rank": data_parallel,
    "two-ranks": data_parallel,
    "unsynchronised": partial(data_parallel, synchronised=False),
    "library": partial(forward, build=ports.library_llama),
    "port": partial(forward, build=partial(ports.ported, "plain", "none")),
    "port-base": partial(forward, build=partial(ports.ported, "plain", "base")),
}
RANKS = {"two-ranks": 2, "unsynchronised": 2}

if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    for name in RUNS.keys() - {"padded-faulty", "unsynchronised"}:
        record(out / name, RUNS[name], "tensor", "mix", ranks=RANKS.get(name, 1))
    for name, scale in ("hooks", 1), ("hooks-faulty", 2):
        (out / name).mkdir()
        save_activations(out / name / "activations.pt", scale)
