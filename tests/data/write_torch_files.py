"""Writes torch-files.tar.xz. Needs torch, numpy and safetensors: `python tests/data/write_torch_files.py`.

`expected.json` gives each readable tensor as PyTorch itself lists it, so no reader of ours is behind it.
"""

import argparse
import collections
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

DTYPES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
)


def sample(name):
    values = torch.rand(2, 3) * 9
    if name.startswith("complex"):
        values = torch.complex(values, -values / 2)
    return values > 4 if name == "bool" else values.to(getattr(torch, name))


def listed(saved, key=""):
    if isinstance(saved, torch.Tensor):
        values = saved.detach().to(torch.complex128 if saved.is_complex() else torch.float64).flatten().tolist()
        dtype = str(saved.dtype).removeprefix("torch.")
        return {key: {"dtype": dtype, "shape": list(saved.shape), "values": [repr(value) for value in values]}}
    if not isinstance(saved, dict | list | tuple):
        return {}
    children = saved.items() if isinstance(saved, dict) else enumerate(saved)
    return {k: v for name, child in children for k, v in listed(child, f"{key}.{name}" if key else str(name)).items()}


def readable_files():
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    tagged = torch.ones(2)
    tagged.note = "kept as an attribute"
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    model(torch.rand(5, 3)).square().sum().backward()
    optimizer.step()
    return {
        "single.pt": torch.tensor([[1.5, float("nan")], [float("-inf"), -0.0]]),
        "dtypes.pt": {name: sample(name) for name in DTYPES.split()},
        "views.pt": {
            "whole": base,
            "row": base[1],
            "transposed": base[0, 0].T,
            "stepped": base[:, 1:, ::2, 1::3],
            "channels_last": base.to(memory_format=torch.channels_last),
            "broadcast": base[0, 0, 1].expand(3, 5),
            "windows": base.flatten()[:9].unfold(0, 4, 2),
            "diagonal": base[1, 2].diagonal(),
            "element": base[1, 2, 3, 4],
            "float8": sample("float8_e4m3fn")[1:, ::2],
            "uint16": sample("uint16")[1],
            "imaginary": sample("complex64").imag,
            "bits": base[1, 1].view(torch.int32).clone(),
            "empty": torch.empty(0, 3),
            "empty_slice": base[2:],
        },
        "nested.pt": {
            "parameter": torch.nn.Parameter(torch.rand(2)),
            "tagged": tagged,
            "layers": [torch.ones(1), (torch.zeros(2), None, {3: torch.rand(1)})],
            "settings": [torch.Size([2]), torch.device("cpu"), torch.bfloat16, {1, 2}, np.float64(0.5), b"x", 2**80],
        },
        "state_dict.pt": model.state_dict(),
        "checkpoint.pt": {
            "epoch": 3,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "schedule": schedule.state_dict(),
        },
    }


def write(folder):
    files = readable_files()
    for name, saved in files.items():
        torch.save(saved, folder / name)
    files["protocol4.pt"] = files["checkpoint.pt"]
    torch.save(files["protocol4.pt"], folder / "protocol4.pt", pickle_protocol=4)
    files["dtypes.safetensors"] = {name: sample(name) for name in DTYPES.split() if name != "complex128"}
    files["dtypes.safetensors"] |= {"scalar": torch.tensor(2.5), "empty": torch.empty(0, 2)}
    save_file(files["dtypes.safetensors"], folder / "dtypes.safetensors", metadata={"format": "pt"})
    (folder / "expected.json").write_text(json.dumps({name: listed(saved) for name, saved in files.items()}))

    torch.save(torch.ones(2), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"weight": torch.ones(2), "args": argparse.Namespace(lr=0.1)}, folder / "namespace.pt")
    objects = {
        "before": torch.tensor([1.0, 2.0]),
        "args": argparse.Namespace(lr=0.1, hidden=torch.ones(1)),
        "rng": np.random.get_state(),
        "queue": collections.deque([torch.ones(1)]),
        "sparse": torch.eye(2).to_sparse(),
        "model": {"after": torch.tensor([3.0])},
    }
    torch.save(objects, folder / "objects.pt")
    torch.save(objects, folder / "objects4.pt", pickle_protocol=4)
    torch.save(torch.nn.Linear(1, 1), folder / "module.pt")
    torch.save(torch.eye(2).to_sparse(), folder / "sparse.pt")
    torch.save({"plain": torch.ones(2), "conjugated": sample("complex64").conj()}, folder / "conj.pt")
    torch.save(sample("complex64").conj().imag, folder / "neg.pt")
    torch.save(torch.ones(1).expand(10**6, 10**6), folder / "expanded.pt")


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        with tarfile.open(Path(__file__).with_name("torch-files.tar.xz"), "w:xz") as packed:
            packed.add(scratch, "torch-files")
