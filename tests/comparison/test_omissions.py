"""Two runs agree only if their weights, results and steps were compared."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def compare(api):
    def run(left, right, **request):
        sides = {"left": {"dump": api.register(left)}, "right": {"dump": api.register(right)}}
        job = api.ended(api.ok("POST", "/comparisons", sides | request))
        return job["verdict"], " ".join(job["reasons"])

    return run


def checkpoint(folder, names):
    folder.mkdir()
    save_file({name: np.ones(4, np.float32) for name in names}, folder / "model.safetensors")
    return folder


def test_one_tensor_of_many_found_a_partner(compare, tmp_path):
    layers = [f"layers.{number}.weight" for number in range(200)]
    left = checkpoint(tmp_path / "left", ["scale", *(f"encoder.{name}" for name in layers)])
    verdict, reasons = compare(left, checkpoint(tmp_path / "right", ["scale", *layers]))
    assert (verdict, "400 tensors" in reasons, "encoder.layers.0.weight" in reasons) == ("incomplete", True, True)
    assert compare(left, tmp_path / "right", mapping={"encoder.layers": "layers"}) == ("clean", "")


def test_a_checkpoint_lacks_a_layer(compare, tmp_path):
    left, right = checkpoint(tmp_path / "l", ["a.weight", "b.weight"]), checkpoint(tmp_path / "r", ["a.weight"])
    for sides in (left, right), (right, left):
        verdict, reasons = compare(*sides)
        assert (verdict, "b.weight" in reasons) == ("incomplete", True)
    assert compare(left, right, select={"node": "a"}) == ("clean", "")


def test_one_run_ended_early(compare, copy_of, samples):
    short = copy_of("probe-stats-l1-healthy")
    shutil.rmtree(short / "step3")
    verdict, reasons = compare(short, samples / "probe-stats-l1-healthy")
    assert (verdict, "Only the right side has iteration 3" in reasons) == ("incomplete", True)
    assert compare(short, samples / "probe-stats-l1-healthy", select={"iterations": "0-2"}) == ("clean", "")


def edited(dump, change):
    for file in dump.glob("step*/*/dump.json"):
        document = json.loads(file.read_text())
        file.write_text(json.dumps(document | {"data": dict(change(list(document["data"].items())))}))
    return dump


def helper(name, entries):
    return name, {"output": entries[0][1]["output"]}


def logged(name):
    return name, {"output": [{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [], "Max": 1, "Min": 1}]}


EDITS = {
    "a helper in between": (lambda all: [all[0], helper("Tensor.abs.0.forward", all), *all[1:]], "clean"),
    "logging at the end": (lambda all: [*all, logged("Tensor.mean.0.forward")], "clean"),
    "no layer": (lambda all: [(key, entry) for key, entry in all if "linear.0" not in key], "incomplete"),
    "no backward pass": (lambda all: [each for each in all[:5] if "backward" not in each[0]], "incomplete"),
    "no update": (lambda all: [(key, entry) for key, entry in all if "add_" not in key], "incomplete"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_only_helper_operations_may_lack_a_partner(compare, copy_of, samples, edit):
    change, verdict = EDITS[edit]
    sides = edited(copy_of("probe-stats-l1-healthy"), change), samples / "probe-stats-l1-healthy"
    assert compare(*sides)[0] == compare(*reversed(sides))[0] == verdict


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("ms20-conv-healthy", "ms210-conv-healthy"),
        ("probe-stats-l0-md5-healthy", "probe-tensor-mix-healthy"),
        ("probe-stats-l1-healthy", "probe-tensor-mix-healthy"),
    ],
)
def test_one_run_dumped_in_two_ways_agrees_with_itself(compare, samples, left, right):
    assert compare(samples / left, samples / right, select={"iterations": "1-2"}) == ("clean", "")


def test_a_reference_that_changes_makes_the_comparison_stale(api, tmp_path):
    left, right = (api.register(checkpoint(tmp_path / name, ["w"])) for name in "lr")
    job = api.run("/comparisons", {"left": {"dump": left}, "right": {"dump": right}})
    assert (job["verdict"], job["stale"]) == ("clean", False)
    save_file({"w": np.zeros(4, np.float32)}, tmp_path / "r/model.safetensors")
    assert api.run("/comparisons", job["request"])["verdict"] == "fault"
    assert api.ok("GET", f"/jobs/{job['id']}")["stale"]
