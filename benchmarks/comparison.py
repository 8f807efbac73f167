"""The comparison workload, and the same metrics as a person would compute them with NumPy."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

FILES = 128
# The defaults for float32.
RTOL, ATOL = 1.3e-6, 1e-5


def write_workload(left: Path, right: Path, total_bytes: int) -> None:
    """Two plain folders that hold `total_bytes` together. The left is the right with a little noise."""
    random = np.random.default_rng(6)
    shape = max(total_bytes // (2 * FILES * 4 * 256), 1), 256
    for folder in (left, right):
        folder.mkdir(parents=True, exist_ok=True)
    for index in range(FILES):
        reference = random.standard_normal(shape, np.float32)
        noise = (random.random(shape, np.float32) - np.float32(0.5)) * np.float32(4e-5)
        np.save(left / f"layer_{index}.npy", reference + noise)
        np.save(right / f"layer_{index}.npy", reference)


def numpy_loop(left: Path, right: Path) -> dict[str, dict[str, Any]]:
    """The metrics of each node."""
    return {file.stem: _metrics(np.load(file), np.load(right / file.name)) for file in sorted(left.glob("*.npy"))}


def _metrics(left: Any, right: Any) -> dict[str, Any]:
    a, b = left.astype(np.float64).ravel(), right.astype(np.float64).ravel()
    finite = np.isfinite(a) & np.isfinite(b)
    close = np.isclose(a, b, RTOL, ATOL, equal_nan=True)
    if not finite.all():
        a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    error = np.abs(a - b)
    relative = np.divide(error, np.abs(b), out=np.zeros_like(error), where=b != 0)
    worst, worst_relative, norm = error.argmax(), relative.argmax(), np.linalg.norm(b)
    return {
        "max_abs_error": float(error[worst]),
        "max_abs_error_at": [int(i) for i in np.unravel_index(worst, left.shape)],
        "max_rel_error": float(relative[worst_relative]),
        "max_rel_error_at": [int(i) for i in np.unravel_index(worst_relative, left.shape)],
        "rel_l2_error": float(np.linalg.norm(error) / norm),
        "cosine": float(a @ b / (np.linalg.norm(a) * norm)),
        "within_tolerance": float(close.mean()),
        "bitwise_equal": bool(np.array_equal(left.view(np.uint32), right.view(np.uint32))),
        "non_finite_mismatches": int(np.count_nonzero(~finite & ~close)),
    }


def agree(pairs_from_api: Iterable[Mapping[str, Any]], loop_result: Mapping[str, Mapping[str, Any]]) -> None:
    """Raises unless the items of `GET /jobs/{id}/pairs` say what the loop does."""
    found = {pair["node"]: pair["metrics"] for pair in pairs_from_api}
    if found.keys() != loop_result.keys():
        raise AssertionError(f"Only one of the two has {sorted(found.keys() ^ loop_result.keys())}.")
    for node, metrics in loop_result.items():
        for name, expected in metrics.items():
            value = found[node][name]
            if not (math.isclose(value, expected, rel_tol=1e-9) if isinstance(expected, float) else value == expected):
                raise AssertionError(f"{name} of {node} is {value}, and the loop gives {expected}.")
