"""Tells from their names which files of a plain folder hold tensors."""

import re

from dumpscope.formats.containers.distributed_checkpoint import SHARDS
from dumpscope.formats.plain.names import names_iteration, names_training_state, without_shard

NPY = (".npy", ".NPY")
# Hidden files are a copy in progress, or the metadata that macOS leaves beside each file.
# A trainer's random state is no tensor of the model.
_CONTAINER = re.compile(r"(?!\.|rng_state).*\.(?:npz|safetensors|pth?(?:\.tar)?|ckpt|bin)", re.I | re.S)
# Pickled settings, tokenizers, and the raw values of MindSpore 1.2.
_OTHER_BIN = re.compile(r"training_args|sampler|tokenizer|vocab|_(?:in|out)put_[0-9]+_shape_", re.I)
_EXTENSION = re.compile(r"\.(pth?\.tar|[^.]*)\Z", re.I)
#: In order of preference: the stems that say no more than "this is the model".
MODEL_STEMS = (
    "model",
    "pytorch_model",
    "",
    "checkpoint",
    "ckpt",
    "weights",
    "state_dict",
    "adapter_model",
    "pytorch_model_fsdp_0",
)
#: Checkpoint formats that are not read, and whose folders may hold nothing else: file pattern to (name, advice).
SHARDED_FORMATS = {
    re.compile(r"(?:\Amanifest\.ocdbt|\A_CHECKPOINT_METADATA)\Z"): ("Orbax", "restore it, and save the arrays as .npz"),
    re.compile(r"\.data-\d{5}-of-\d{5}\Z"): ("TensorFlow checkpoint", "restore it, and save the arrays as .npz"),
}
_SHARDED = re.compile("|".join(pattern.pattern for pattern in SHARDED_FORMATS))


def may_be_container(name: str) -> bool:
    if name.endswith(NPY) or not _CONTAINER.fullmatch(name):
        return False
    return not (_is_bin(name) and _OTHER_BIN.search(name))


def is_container(name: str) -> bool:
    """Anything may be called `.bin`, so only one that is named like a checkpoint must hold tensors."""
    if not may_be_container(name):
        return False
    stem = name[:-4]
    return not _is_bin(name) or names_training_state(stem) or names_iteration(stem)


def is_tensor_file(name: str) -> bool:
    return name[0] != "." and (name.endswith(NPY) or is_container(name))


def marks_dump(name: str) -> bool:
    """True if this file shows that its folder belongs to a dump, even if the file itself cannot be read."""
    return is_tensor_file(name) or name.endswith(SHARDS) or _SHARDED.search(name) is not None


def is_model_file(name: str) -> bool:
    return is_container(name) and without_shard(stem_and_extension(name)[0]) in MODEL_STEMS


def is_shard_index(name: str) -> bool:
    return name.endswith(".index.json") and may_be_container(name.removesuffix(".index.json"))


def may_be_tensor_file(name: str) -> bool:
    return name[0] != "." and (name.endswith(NPY) or may_be_container(name))


def stem_and_extension(name: str) -> tuple[str, str]:
    stem, extension, _ = _EXTENSION.split(name)
    return stem, extension.lower()


def _is_bin(name: str) -> bool:
    return name[-4:].lower() == ".bin"
