"""Writes the faulty dumps of models.tar.xz: faults planted in tiny models of the transformers library.

Needs what write_model_runs.py needs, and is run like it.
"""

import math

import torch
from msprobe_runs import record_all
from write_model_runs import EAGER, gpt2, llama, t5, text


def train(marked, model, steps=1, optimizer=None, batch=text):
    for step in range(steps):
        inputs = batch(step)
        with marked(model):
            loss = model(**inputs).loss
            if optimizer:
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()


def feed_forward_overflow(marked):
    model = t5(dropout_rate=0)
    layer = model.encoder.block[1].layer[1].DenseReluDense
    layer.wi.weight.data *= 300
    layer.wo.weight.data *= 600
    train(marked, model.half())


def masked_row(marked):
    def batch(step):
        inputs = text(step, left=True)
        seen = torch.ones(16, 16).tril().bool() & inputs["attention_mask"].bool()[:, None, None]
        return inputs | {"attention_mask": torch.zeros(seen.shape).masked_fill(~seen, -math.inf)}

    train(marked, llama(**EAGER), batch=batch)


def nan_weight(marked):
    model = llama()
    model.model.layers[1].mlp.up_proj.weight.data[3, 4] = math.nan
    train(marked, model)


def nan_embedding(marked):
    model = llama()
    model.model.embed_tokens.weight.data[text(1)["input_ids"][0, 3]] = math.nan
    train(marked, model, 2)


def no_labels(marked):
    def batch(step):
        return text(step) | ({"labels": torch.full((2, 16), -100)} if step == 1 else {})

    model = llama()
    train(marked, model, 2, torch.optim.AdamW(model.parameters(), 1e-4), batch)


def learning_rate(marked):
    model = gpt2()
    train(marked, model, 4, torch.optim.SGD(model.parameters(), 3e4))


def half_adam(marked):
    model = llama().half()
    train(marked, model, 1, torch.optim.AdamW(model.parameters(), 1e-4))


FAULTS = (feed_forward_overflow, masked_row, nan_weight, nan_embedding, no_labels, learning_rate, half_adam)
RUNS = {f"faulty-{each.__name__}": each for each in FAULTS}

if __name__ == "__main__":
    record_all(RUNS)
