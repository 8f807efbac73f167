"""Reports files that hold weights in a format that is not read. Skipping them silently would count them as clean."""

import re
from collections.abc import Iterator, Sequence

from dumpscope.formats.plain.file_kinds import SHARDED_FORMATS, is_model_file
from dumpscope.formats.plain.names import names_iteration, names_training_state

_AS_SAFETENSORS = "save the weights as .safetensors or .npz too, in a folder of their own"
# File pattern to (format name, advice).
_FORMATS = {
    **SHARDED_FORMATS,
    re.compile(r"\.(?:npy|npz|safetensors|pth?|ckpt)\.(?:gz|bz2|xz|zst|zip|lz4)\Z"): ("compressed", "unpack it"),
    re.compile(r"\.gguf\Z"): ("GGUF", _AS_SAFETENSORS),
    re.compile(r"\.onnx\Z"): ("ONNX", _AS_SAFETENSORS),
    re.compile(r"\.(?:keras|weights\.h5)\Z"): ("Keras", _AS_SAFETENSORS),
    re.compile(r"\.pd(?:i?params|opt)\Z"): ("PaddlePaddle", _AS_SAFETENSORS),
    re.compile(r"\.nemo\Z"): ("NeMo", "unpack it with tar"),
}
# These hold anything, so only one that is named like a checkpoint counts.
_GENERAL_FORMATS = {
    re.compile(r"\.(?:h5|hdf5)\Z"): ("HDF5", _AS_SAFETENSORS),
    re.compile(r"\.msgpack\Z"): ("Flax msgpack", _AS_SAFETENSORS),
    re.compile(r"\.(?:pkl|pickle)\Z"): ("pickle", _AS_SAFETENSORS),
}
_ANY = re.compile("|".join(pattern.pattern for pattern in (*_FORMATS, *_GENERAL_FORMATS)))
# A model hub's folder repeats one model's weights for other frameworks.
_EXPORT = re.compile(r"tf_model.*\.h5|flax_model.*\.msgpack|.*\.onnx")
# Saved beside a model, and no part of it.
_BOOKKEEPING = re.compile(r"random|rng|sampler|dataloader|scheduler|trainer|args|config|meta")


def unread_files(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the first file, and the reason, for each such format among a folder's files."""
    found = [name for name in names if _ANY.search(name) and name[0] != "."]
    if found and any(map(is_model_file, names)):
        found = [name for name in found if not _EXPORT.fullmatch(name)]
    for pattern, (kind, advice) in (_FORMATS | _GENERAL_FORMATS).items():
        some = [name for name in found if pattern.search(name) and (pattern in _FORMATS or _names_weights(name))]
        if some:
            found = [name for name in found if not pattern.search(name)]
            others = f", and it is one of {len(some):,} such files in its folder" if len(some) > 1 else ""
            yield some[0], f"its format ({kind}) is not read{others}; {advice}"


def _names_weights(name: str) -> bool:
    return (names_training_state(name) or names_iteration(name)) and not _BOOKKEEPING.search(name.lower())
