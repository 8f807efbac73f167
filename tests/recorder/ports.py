"""Library models, and re-implementations of them under other names, with and without a mistake.

A run is named MODEL-MISTAKE-DTYPE. The line of each mistake ends in a comment with its name.
"""

import math
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

WIDTH, HEAD, LENGTH, WORDS = 32, 8, 16, 128
DTYPES = "float32", "bfloat16"


def library_llama(attention="sdpa"):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=WORDS, num_hidden_layers=2, attn_implementation=attention, use_cache=False, **sizes)
    return as_if_trained(LlamaForCausalLM(config), "proj")


def library_gpt2():
    sizes = {"n_embd": WIDTH, "n_layer": 2, "n_head": 4, "n_positions": LENGTH, "bos_token_id": 1, "eos_token_id": 1}
    return as_if_trained(GPT2LMHeadModel(GPT2Config(vocab_size=WORDS, use_cache=False, **sizes)), ".c_")


@torch.no_grad()
def as_if_trained(model, part):
    """With its first weights, attention is uniform and no mistake in it shows."""
    for name, weight in model.named_parameters():
        weight.mul_(8) if part in name and weight.ndim == 2 else weight.add_(
            torch.randn_like(weight) * weight.mean() / 9
        )
    return model.eval()


def heads(x):
    return x.unflatten(-1, (-1, HEAD)).transpose(1, 2)


def attend(q, k, v, mistake):
    scores = q @ k.mT if mistake == "scale" else q @ k.mT / math.sqrt(HEAD)  # scale
    scores = scores * 300 if mistake == "overscaled" else scores
    scores = scores.masked_fill(torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(int(mistake != "mask")), -math.inf)
    return scores.float().softmax(-1).to(v.dtype) @ v


class Norm(nn.Module):
    def __init__(self, mistake):
        super().__init__()
        self.gain, self.eps = nn.Parameter(torch.ones(WIDTH)), 1e-5 if mistake == "eps" else 1e-6

    def forward(self, x):
        square = x.float().square().mean(-1, keepdim=True)
        root = (square + self.eps).sqrt()  # eps
        return (x / root).type_as(x) * self.gain


class Attention(nn.Module):
    """Its table of angles is made before the run, and PyTorch does the rest."""

    def __init__(self, mistake):
        super().__init__()
        self.wq, self.wk, self.wv, self.wo = (nn.Linear(WIDTH, n, bias=False) for n in (WIDTH, 16, 16, WIDTH))
        angles = torch.outer(torch.arange(LENGTH), (5e5 if mistake == "base" else 1e4) ** -(torch.arange(4) / 4))
        self.register_buffer("cos", angles.cos().repeat(1, 2), persistent=False)
        self.register_buffer("sin", angles.sin().repeat(1, 2), persistent=False)
        self.scale = 1.0 if mistake == "scale" else None

    def rotated(self, x):
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin  # base

    def forward(self, x):
        q, k, v = self.rotated(heads(self.wq(x))), self.rotated(heads(self.wk(x))), heads(self.wv(x))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True, scale=self.scale)  # scale
        return self.wo(y.transpose(1, 2).flatten(2))


class FusedAttention(nn.Module):
    """It has one weight for q, k and v, rotates with complex numbers, and spells the attention out."""

    def __init__(self, mistake):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 64, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.mistake, self.base = mistake, 5e5 if mistake == "base" else 1e4

    def rotated(self, x):
        frequencies = self.base ** -(torch.arange(4) / 4)  # base
        turns = torch.polar(torch.ones(LENGTH, 4), torch.outer(torch.arange(LENGTH), frequencies))
        turned = torch.complex(*x.float().chunk(2, -1)) * turns
        return torch.cat([turned.real, turned.imag], -1).type_as(x)

    def forward(self, x):
        q, k, v = map(heads, self.qkv(x).split([WIDTH, 16, 16], -1))
        y = attend(self.rotated(q), self.rotated(k).repeat_interleave(2, 1), v.repeat_interleave(2, 1), self.mistake)
        return self.out(y.transpose(1, 2).flatten(2))


class InterleavedAttention(nn.Module):
    """It rotates neighbouring elements, so the rows of its q and k weights are in another order."""

    def __init__(self, mistake):
        super().__init__()
        self.wq, self.wk, self.wv, self.wo = (nn.Linear(WIDTH, n, bias=False) for n in (WIDTH, 16, 16, WIDTH))
        angles = torch.outer(torch.arange(LENGTH), (5e5 if mistake == "base" else 1e4) ** -(torch.arange(4) / 4))
        self.mistake, self.turns = mistake, torch.polar(torch.ones(LENGTH, 4), angles)

    def rotated(self, x):
        turned = torch.view_as_complex(heads(x).float().unflatten(-1, (-1, 2))) * self.turns  # base
        return torch.view_as_real(turned).flatten(-2).type_as(x)

    def forward(self, x):
        q, k, v = self.rotated(self.wq(x)), self.rotated(self.wk(x)), heads(self.wv(x))
        y = attend(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), self.mistake)
        return self.wo(y.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, mistake):
        super().__init__()
        self.w1, self.w3 = nn.Linear(WIDTH, 64, bias=False), nn.Linear(WIDTH, 64, bias=False)
        self.w2, self.activation = nn.Linear(64, WIDTH, bias=False), F.gelu if mistake == "activation" else F.silu

    def forward(self, x):
        up = self.w3(x)
        gate = self.activation(self.w1(x))  # activation
        return self.w2(gate * up)


class Block(nn.Module):
    def __init__(self, attention, feed_forward, *norms):
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.attention_norm, self.ffn_norm = norms

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.ffn_norm(x))


class Llama(nn.Module):
    def __init__(self, mistake, attention):
        super().__init__()
        self.tokens = nn.Embedding(WORDS, WIDTH)
        layers = (Block(attention(mistake), FeedForward(mistake), Norm(mistake), Norm(mistake)) for _ in range(2))
        self.blocks, self.norm, self.head = nn.Sequential(*layers), Norm(None), nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, ids):
        return self.head(self.norm(self.blocks(self.tokens(ids))))


class GptAttention(nn.Module):
    def __init__(self, mistake):
        super().__init__()
        self.qkv, self.out, self.mistake = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH), mistake

    def forward(self, x):
        return self.out(attend(*map(heads, self.qkv(x).chunk(3, -1)), self.mistake).transpose(1, 2).flatten(2))


class Gpt(nn.Module):
    """Its weights are the transposes of the library's."""

    def __init__(self, mistake):
        super().__init__()
        self.tokens, self.places = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.empty(LENGTH, WIDTH))
        self.blocks = nn.Sequential(self.block(mistake), self.block(mistake))
        self.norm = nn.LayerNorm(WIDTH)

    def block(self, mistake):
        activation = {"activation": nn.ReLU(), "exact": nn.GELU()}.get(mistake, nn.GELU("tanh"))
        feed_forward = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), activation, nn.Linear(4 * WIDTH, WIDTH))
        norms = (nn.LayerNorm(WIDTH, 1e-3 if mistake == "eps" else 1e-5) for _ in range(2))
        return Block(GptAttention(mistake), feed_forward, *norms)

    def forward(self, ids):
        return self.norm(self.blocks(self.tokens(ids) + self.places)) @ self.tokens.weight.T


def ported(kind, mistake):
    """Both models list their weights in one order, but for those that are moved or joined here."""
    if kind == "gpt":
        named = list(library_gpt2().named_parameters())
        weights = [weight.T if ".c_" in name and weight.ndim == 2 else weight for name, weight in named]
        layers = [weights[start + each] for start in (2, 14) for each in (2, 3, 4, 5, 8, 9, 10, 11, 0, 1, 6, 7)]
        model, weights = Gpt(mistake), [weights[1], weights[0], *layers, *weights[-2:]]
    else:
        weights = list(library_llama().parameters())
        for start in (10, 1) if kind == "fused" else ():
            weights[start : start + 3] = [torch.cat(weights[start : start + 3])]
        for place in (1, 2, 10, 11) if kind == "interleaved" else ():
            weights[place] = weights[place].unflatten(0, (-1, 2, HEAD // 2)).transpose(1, 2).flatten(0, 2)
        model = Llama(mistake, {"fused": FusedAttention, "interleaved": InterleavedAttention}.get(kind, Attention))
    if mistake == "transposed":
        weights[4] = weights[4].T
    for own, weight in zip(model.parameters(), weights, strict=True):
        own.data = weight.detach().contiguous()
    if mistake == "frozen":
        model.blocks[0].feed_forward.w1.requires_grad_(False)
    if mistake == "detached":
        model.blocks[1].feed_forward.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    return model.eval()


LIBRARY = {"llama": library_llama, "eager": lambda: library_llama("eager"), "gpt2": library_gpt2}


def run(kind, mistake, dtype, trains):
    model = (LIBRARY[kind]() if kind in LIBRARY else ported(kind, mistake)).to(getattr(torch, dtype))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3 if mistake == "rate" else 1e-3) if trains else None
    for step in range(2 if trains else 1):
        ids = torch.randint(WORDS, (2, LENGTH), generator=torch.Generator().manual_seed(step + (mistake == "data")))
        with torch.set_grad_enabled(trains):
            logits = model(ids).logits if kind in LIBRARY else model(ids)
        if trains:
            F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), ids[:, 1:].flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
    if not trains:
        np.save(f"{sys.argv[1]}/{kind}-{mistake}-{dtype}.npy", logits.tolist())


MISTAKES = {
    **dict.fromkeys(LIBRARY, ()),
    "plain": ("eps", "base", "activation", "scale", "transposed", "data"),
    "fused": ("eps", "base", "activation", "scale", "mask"),
    "interleaved": ("eps", "base", "scale"),
    "gpt": ("eps", "activation", "scale", "overscaled", "exact"),
}
CASES = [
    *((kind, each, dtype, False) for kind, own in MISTAKES.items() for each in ("none", *own) for dtype in DTYPES),
    *((kind, "none", dtype, True) for kind in MISTAKES for dtype in DTYPES),
    *(("plain", each, "float32", True) for each in ("rate", "detached", "frozen")),
]
RUNS = {"-".join(case[:3]) + "-trained" * case[3]: lambda _, case=case: run(*case) for case in CASES}
