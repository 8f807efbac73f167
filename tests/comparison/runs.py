"""Small runs written for a test, and the calls that compare them."""

import json

import numpy as np


def started(api, left, right, **options):
    """A side is a path, or a path and its fields."""
    sides = [side if isinstance(side, tuple) else (side, {}) for side in (left, right)]
    left, right = ({"dump": api.register(path), **fields} for path, fields in sides)
    return api.ok("POST", "/comparisons", {"left": left, "right": right, **options})


def compared(api, left, right, **options):
    return api.succeeded(started(api, left, right, **options))


def blamed(job):
    found = job["result"]["first_divergence"]
    return found and (found["kind"], found["node"].rpartition("/")[2], found["iteration"])


def pairs(api, job, **query):
    return api.all(f"/jobs/{job['id']}/pairs", **query)


def save_plain(folder, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    return folder


def save_calls(dump, calls, step=0):
    """One step of an msprobe dump. A call is its key, its inputs and its outputs."""
    folder = dump / f"step{step}/rank0"
    (folder / "dump_tensor_data").mkdir(parents=True)

    def item(name, values):
        np.save(folder / f"dump_tensor_data/{name}.npy", values)
        return {"type": "torch.Tensor", "dtype": str(values.dtype), "shape": values.shape, "data_name": f"{name}.npy"}

    data = {
        key: {
            "input" if "backward" in key else "input_args": [item(f"{key}.in{i}", x) for i, x in enumerate(inputs)],
            "output": [item(f"{key}.out{i}", x) for i, x in enumerate(outputs)],
        }
        for key, inputs, outputs in calls
    }
    (folder / "dump.json").write_text(json.dumps({"task": "tensor", "level": "L1", "data": data}))
    return dump


def train(dump, dtype, fault=None, layers=8, steps=2):
    """A ReLU network with SGD, computed in `dtype`. A fault is planted in layer 5."""
    random = np.random.default_rng(1)
    weights = [(random.standard_normal((64, 64)) / 6).astype(dtype) for _ in range(layers)]
    if fault == "weights":
        weights[5] = weights[5] * dtype(1.2)
    for step in range(steps):
        x = random.standard_normal((32, 64)).astype(dtype)
        x = x[::-1] if fault == "data" and step == 1 else x
        calls, kept, updates = [], [], []
        for i, weight in enumerate(weights):
            z = x @ weight
            y = np.maximum(z, z * dtype(0.2) if (fault, i) == ("forward", 5) else dtype(0))
            relu = (
                "Functional.elu.0"
                if (fault, i) == ("swap", 5)
                else f"Functional.relu.{i - (fault == 'swap' and i > 5)}"
            )
            calls += [(f"Functional.linear.{i}.forward", [x, weight], [z]), (f"{relu}.forward", [z], [y])]
            kept.append((i, relu, x, z))
            x = y
        gradient = random.standard_normal(x.shape).astype(dtype)
        for i, relu, x, z in reversed(kept):
            masked = gradient * (z > 0)
            onward = masked @ (weights[i] if (fault, i) == ("backward", 5) else weights[i].T)
            own = x.T @ masked
            calls += [(f"{relu}.backward", [gradient], [masked])]
            calls += [(f"Functional.linear.{i}.backward", [masked], [onward, own])]
            updated = weights[i] - dtype(1e-4) * own
            updates.append((f"Tensor.add_.{len(updates)}.forward", [weights[i], own], [updated]))
            gradient, weights[i] = onward, updated
        save_calls(dump, calls + updates, step)
    return dump
