"""Which files of a plain folder hold tensors, as far as their names tell."""

import re

from dumpscope.formats.plain.names import names_iteration, names_training_state

NPY = (".npy", ".NPY")
# Hidden files are a copy in progress, or the metadata that macOS leaves beside each file.
# A trainer's random state is no tensor of the model.
_CONTAINER = re.compile(r"(?!\.|rng_state).*\.(?:npz|safetensors|pth?(?:\.tar)?|ckpt|bin)", re.I | re.S)
# Pickled settings, tokenizers, and the raw values of MindSpore 1.2.
_OTHER_BIN = re.compile(r"training_args|sampler|tokenizer|vocab|_(?:in|out)put_[0-9]+_shape_", re.I)
_EXTENSION = re.compile(r"\.(pth?\.tar|[^.]*)\Z", re.I)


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


def may_be_tensor_file(name: str) -> bool:
    return name[0] != "." and (name.endswith(NPY) or may_be_container(name))


def stem_and_extension(name: str) -> tuple[str, str]:
    stem, extension, _ = _EXTENSION.split(name)
    return stem, extension.lower()


def _is_bin(name: str) -> bool:
    return name[-4:].lower() == ".bin"
