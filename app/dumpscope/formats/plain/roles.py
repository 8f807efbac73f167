"""Tells a tensor's role from the words in its file's name and its key."""

import re
from collections.abc import Collection
from itertools import pairwise

from dumpscope.model.tensors import Role

_WORD = re.compile("[a-z]+")
_PART = re.compile(r"[./]")
# What a trainer saves of its own beside the model. A best score starts at Inf.
_BOOKKEEPING = re.compile(r"^(callbacks|loops|lr_schedulers?|scheduler|hyper_parameters)\.|(^|\.)(best|kth)(_\w+)?$")
# "opt" alone is also a family of models. The last are MindSpore's.
_OPTIMIZER_NAME = re.compile(r"exp_avg|opt_state|^(moments|accum|global_step|learning_rate|beta\d_power)(\.|$)")
_OPTIMIZER = {"optimizer", "optimizers", "optimiser", "optim", "adam", "momentum", "moment"}
_GRADIENT = {"grad", "grads", "gradient", "gradients"}
_WEIGHT = {"weight", "weights", "bias", "biases", "kernel", "gamma", "beta", "param", "params", "parameters"}
_INPUT = {"input", "inputs", "batch", "label", "labels", "target", "targets"}
_ACTIVATION = {"act", "acts", "activation", "activations", "out", "output", "outputs", "logits", "loss", "hidden"}
_ATTENTION = {"attn", "attention"}
#: A word before one of these only describes a layer, as in `input_layernorm` and `momentum_encoder`.
_LAYER = re.compile(
    r"(layer|batch|rms|group)?norm|proj(ection|ector)?|embed(ding|dings|der)?|emb|linear|dense|gate|head|blocks|layers?"
    r"|net(work)?|(en|de)coder|backbone|dropout|reversal|queue"
)


def _words(part: str) -> list[str]:
    """Those of one part of a name that say what the tensor is. In `input_layer3` the number shows what is meant."""
    found = list(_WORD.finditer(part))
    describing = [
        before
        for before, after in pairwise(found)
        if _LAYER.fullmatch(after[0])
        and not (after[0].startswith("layer") and after[0] != "layernorm" and re.match(r"_?\d", part[after.end() :]))
    ]
    return [each[0] for each in found if each not in describing]


def role_named(name: str) -> Role | None:
    """The role that the name of a file, or of a key in one, suggests."""
    name = name.lower()
    parts = list(map(_words, _PART.split(name)))
    words = [word for part in parts for word in part]
    if not _OPTIMIZER.isdisjoint(words) or _OPTIMIZER_NAME.search(name):
        return "optimizer_state"
    if not _GRADIENT.isdisjoint(words):
        return "gradient"
    # An input is named at either end of a path. In between, that word is a module's name.
    ends = {*parts[0], *next((part for part in reversed(parts) if part), ())}
    for word in reversed(words):
        if word in _WEIGHT:
            return "activation" if word == "weights" and not _ATTENTION.isdisjoint(words) else "weight"
        if word in _ACTIVATION:
            return "activation"
        if word in _INPUT and word in ends:
            return "input"
    return None


def role_of_key(file: str, key: str, *, checkpoint: bool) -> Role:
    """The role of one tensor in a container file.

    In a checkpoint only the key's last word counts, so `output.scale` and `batch_norm.mean` are still weights.
    """
    if checkpoint and _BOOKKEEPING.search(key):
        return "constant"
    of_file, of_key = role_named(file), role_named(key)
    if of_file == "optimizer_state" and key.startswith("model."):  # Megatron's model_optim_rng.pt holds both
        of_file = None
    for role in ("optimizer_state", "gradient"):
        if role in (of_file, of_key):
            return role
    if of_file in ("activation", "input"):
        return "input" if "input" in (of_file, of_key) else "activation"
    if checkpoint or of_file == "weight":
        return role_named("".join(_WORD.findall(key.lower())[-1:])) or "weight"
    return of_key or "activation"


def are_results(keys: Collection[str]) -> bool:
    """Whether a file's keys are modules' paths, as hooks give them, and not those of parameters."""
    paths = [key for key in keys if "." in key]
    is_state = any(role_named(key) in ("weight", "optimizer_state") for key in keys)
    return len(paths) > max(len(keys) / 2, 1) and not is_state and all(_names_module(key) for key in paths)


def _names_module(path: str) -> bool:
    """A parameter with a name of its own is mostly a letter or two, such as `w` or `b1`."""
    last = _PART.split(path)[-1]
    return last.isdecimal() or not re.fullmatch(r"[a-z]\d*|scale|embedding|mean|var", last, re.I)
