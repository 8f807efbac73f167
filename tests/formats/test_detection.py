import json
import re
import shutil

import pytest

from dumpscope.errors import Forbidden, Invalid
from dumpscope.formats.detection import FORMATS, NoFormat, discover, locate
from dumpscope.formats.mindspore import MindSpore, MindSporeBin
from tests.formats.indexing import place_of


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()


def test_each_sample_is_one_dump_of_its_format(samples):
    expected = {
        samples / "ascend-async-constructed": MindSpore.name,
        samples / "ms12-bin-constructed": MindSporeBin.name,
        samples / "conformance/dump": MindSpore.name,
        samples / "msprobe-mindspore": "msprobe",
        samples / "torch-files": "plain",
        samples / "mindspore-checkpoints": "plain",
        samples / "recording-v1": "recording",
    }
    for folder in (samples, samples / "hard-cases"):
        for name in json.loads((folder / "truth.json").read_text()):
            expected[folder / name] = "msprobe" if name.startswith("probe") else MindSpore.name
    folders = dict.fromkeys(("planted", "idioms", "models", "scripts"), "msprobe") | {"graph-runs": MindSpore.name}
    folders["msprobe-cases"] = "msprobe"
    for folder, name in folders.items():
        expected |= {run: name for run in (samples / folder).iterdir() if run.is_dir()}
    expected |= {run: "plain" if "hooks" in run.name else "msprobe" for run in (samples / "comparisons").iterdir()}
    assert discover(place_of(samples)) == sorted(map(str, expected))
    for path, name in expected.items():
        assert locate(place_of(path, samples)) == (str(path), FORMATS[name])


@pytest.mark.parametrize("within_roots", [True, False])
@pytest.mark.parametrize(
    "inner",
    [
        "ms20-conv-fault/rank_0",
        "ms20-conv-fault/rank_0/Net",
        "ms20-conv-fault/rank_0/Net/0",
        "ms20-conv-fault/rank_0/Net/0/2",
        "ms210-conv-fault/rank_0/Net/0/2",
        "ms12-bin-constructed/Net/device_0/iteration_2",
        "probe-tensor-mix-fault/step1",
        "probe-tensor-mix-fault/step1/proc9126",
        "probe-tensor-mix-fault/step1/proc9126/dump_tensor_data",
    ],
)
def test_a_path_too_deep_names_the_one_that_was_meant(samples, inner, within_roots):
    place = place_of(samples / inner, samples if within_roots else None)
    with pytest.raises(Invalid, match=re.escape(f"{samples / inner.partition('/')[0]};")) as raised:
        locate(place)
    assert ("one of its roots" in raised.value.detail) != within_roots
    assert discover(place) == []


def test_a_path_too_shallow(copy_of):
    dump = copy_of("probe-stats-l1-fault")
    assert locate(place_of(dump.parent)) == (str(dump), FORMATS["msprobe"])
    touch(dump.parent, "stray.npy")
    with pytest.raises(Invalid, match=r"a dump.*probe-stats-l1-fault.*stray\.npy"):
        locate(place_of(dump.parent))
    shutil.copytree(dump, dump.parent / "more/second")
    with pytest.raises(Invalid, match=r"2 dumps.*more/second.*probe-stats-l1-fault"):
        locate(place_of(dump.parent))


def test_no_format_says_what_was_looked_for(tmp_path):
    touch(tmp_path, "logs/train.log")
    with pytest.raises(NoFormat) as raised:
        locate(place_of(tmp_path))
    assert all(format.looks_for in raised.value.detail for format in FORMATS.values())


def test_paths_that_are_missing_or_outside_the_root(tmp_path):
    touch(tmp_path, "root/x.npy")
    with pytest.raises(Invalid, match="does not exist"):
        locate(place_of(tmp_path / "typo", tmp_path))
    with pytest.raises(Forbidden):
        locate(place_of(tmp_path, tmp_path / "root"))


@pytest.mark.parametrize(
    ("paths", "tops"),
    [
        (["x.npy", "block/y.npy"], [""]),
        (["step_1/rank0/x.npy", "step_2/rank0/x.npy"], [""]),
        (["step1/rank0/x.pt"], [""]),
        (["rank_0/step_1/x.npy"], [""]),
        (["rank_0/acts/1/x.npy"], [""]),
        (["0/x.npy", "1/x.npy"], [""]),
        (["iteration_1/x.npy", "iteration_2/pytorch_model.bin"], [""]),
        (["model.safetensors", "checkpoint-5/model.safetensors", "checkpoint-5/global_step5/x.pt"], [""]),
        (["run_a/step_1/x.npy", "run_b/step_1/x.npy", "stray.npy"], ["run_a", "run_b"]),
        (["checkpoints/step_1/model.pt", "checkpoints/step_2/model.pt", "final.pt"], [""]),
        (["a/saved/step_1/x.pt", "a/final.pt", "b/saved/step_1/x.pt", "b/final.pt", "stray.npy"], ["a", "b"]),
        (["1/saved/step_1/x.pt", "1/final.pt", "2/saved/step_1/x.pt", "2/final.pt"], ["1", "2"]),
        (["a/last.ckpt", "b/model.pth.tar", "c/model.bin", "d/001.bin", "e/training_args.bin"], ["a", "b", "c"]),
        (["model.fc_output_0_shape_1_Float32_DefaultFormat.bin"], []),
        (["tmp-checkpoint-10/model.safetensors"], []),
        (["1/step_1/x.npy", "2/step_1/x.npy"], ["1", "2"]),
        (["good/x.npy", "deep/down/bad/x.npy", ".cache/x.npy"], ["deep/down/bad", "good"]),
        (["a/" * 9 + "x.npy"], []),
    ],
)
def test_the_tops_of_plain_dumps(tmp_path, paths, tops):
    touch(tmp_path, *paths)
    assert discover(place_of(tmp_path)) == [str(tmp_path / top) for top in tops]
    assert all(locate(place_of(tmp_path / top))[1].name == "plain" for top in tops)


def test_links_neither_loop_nor_repeat_nor_lead_outside(tmp_path):
    root = tmp_path / "root"
    touch(tmp_path, "root/run/step_1/x.npy", "outside/x.npy")
    for name, target in {"again": "run", "loop": ".", "knot": "knot", "up": "..", "out": "../outside"}.items():
        (root / name).symlink_to(target)
    assert discover(place_of(root)) == [str(root / "run")]
