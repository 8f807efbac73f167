import json
import os
import shutil

import numpy as np
import pytest

from dumpscope.formats.records import CONSTANT_ITERATION
from tests.formats.indexing import index

CONV = ["conv-2rank-fault", "conv-fault", "conv-healthy", "conv-rerun"]
SAMPLES = [f"ms20-{name}" for name in [*CONV, "flow-fault", "flow-healthy", "names"]]
SAMPLES += [f"ms210-{name}" for name in ("conv-fault", "conv-healthy", "flow-fault", "names")]


def users_line(node):
    stack = node.forward_stacks[0] if node.role == "gradient" else node.stack
    frame = next(frame for frame in stack if "site-packages" not in frame.file)
    return frame.line, frame.code


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_agrees_with_truth(samples, name):
    truth = json.loads((samples / "truth.json").read_text())[name]
    found = index(samples / name)
    steps = [tensor for tensor in found.tensors if tensor.iteration != CONSTANT_ITERATION]
    assert len(found.tensors) == truth["tensor_files"]
    assert len(found.tensors) - len(steps) == truth["of_which_constants"]
    assert sorted({tensor.iteration for tensor in steps}) == truth["steps"]
    assert sorted({tensor.rank for tensor in steps}) == truth["ranks"]
    assert all(tensor.node and tensor.node.op_type == tensor.op_type for tensor in steps)
    assert len(found.problems) == (2 if name == "ms20-names" else 0)  # its mapping.csv names two files that are absent
    outputs = [tensor for tensor in steps if tensor.io == "output" and tensor.op_type != "Parameter"]
    outputs.sort(key=lambda tensor: (tensor.iteration, tensor.position))
    bad = next((tensor for tensor in outputs if not np.isfinite(tensor.values()).all()), None)
    if expected := truth["first_bad"]:
        assert (bad.name, bad.path, bad.folder.graph) == (expected["op"], expected["file"], expected["graph"])
        assert users_line(bad.node) == (expected["source_line"], expected["source_text"])
    else:
        assert bad is None


@pytest.mark.parametrize("name", ["ms210-mask-fault", "ms210-scaler", "ms210-scaler-broken"])
def test_hard_case_origin_has_its_graph_name_and_line(samples, name):
    origin = json.loads((samples / "hard-cases/truth.json").read_text())[name]["origin"]
    [tensor] = [tensor for tensor in index(samples / "hard-cases" / name).tensors if tensor.path == origin["file"]]
    assert tensor.name == origin["op"]
    assert users_line(tensor.node) == (origin["source_line"], origin["source_text"])


def test_conformance_dump(samples):
    top = samples / "conformance/dump"
    found = index(top)
    assert not found.problems
    assert sorted(top / tensor.path for tensor in found.tensors) == sorted(top.rglob("*.npy"))
    assert {tensor.iteration for tensor in found.tensors} == {CONSTANT_ITERATION, -1, 0, 1, 2, 3, 5, 6}
    assert [(tensor.label, tensor.iteration) for tensor in found.tensors if tensor.overflowed] == [("MatMul-op47", 3)]
    roles = {tensor.label: tensor.role for tensor in found.tensors}
    expected = {"conv1.bias": "weight", "moments.conv1.weight": "optimizer_state", "data-48": "constant"}
    expected |= {"Conv2DGrad-op48": "gradient", "Conv2D-op27": "activation"}
    assert {label: roles[label] for label in expected} == expected


@pytest.mark.parametrize("name", ["ms20-names", "ms210-names"])
def test_awkward_names_and_types(samples, name):
    tensors = [tensor for tensor in index(samples / name).tensors if tensor.iteration == 1]
    assert "block.0.1.output.0.scale" in {tensor.name for tensor in tensors}
    [exp] = [tensor.values() for tensor in tensors if tensor.op_type == "Exp"]
    assert exp.dtype == np.float32
    assert 65504 < exp.max() < np.inf


def test_a_mapping_row_without_its_file_is_a_problem(samples):
    problems = index(samples / "ms20-names").problems
    assert [(problem.source, problem.incomplete) for problem in problems] == [("mapping.csv", True)] * 2
    listed = (samples / "ms20-names/rank_0/Net/0/1/mapping.csv").read_text().partition(",")[0]
    assert problems[1].file == f"rank_0/Net/0/1/{listed}"


def test_mapping_survives_windows_and_its_loss_is_reported(copy_of):
    top = copy_of("ms210-names")
    mapping = top / "rank_0/Net/0/1/mapping.csv"
    mapping.write_bytes(b"\xef\xbb\xbf" + mapping.read_bytes().replace(b"\n", b"\r\n"))
    found = index(top, batch=1)
    assert (len(found.tensors), found.problems) == (38, [])
    mapping.unlink()
    found = index(top)
    assert len(found.tensors) == 36
    assert ["mapping.csv" in problem.reason for problem in found.problems] == [True, True]


def test_strangers_are_ignored_and_bad_files_stop_nothing(tmp_path):
    step = tmp_path / "rank_0/Net/0/4294967295"
    step.mkdir(parents=True)
    good = step / "Add.Add-op1.0.0.5.output.0.NC1HWC0.npy"
    np.save(good, np.ones(3))
    bad = ["copy.npy", f"Add.Add-op1.0.0.{2**63}.output.0.ND.npy"]
    for name in [*bad, f"{good.name}.tmp", f"._{good.name}", "notes.txt"]:
        shutil.copy(good, step / name)
    cut = step / "Add.Add-op2.0.0.6.output.0.ND.npy"
    cut.write_bytes(good.read_bytes()[:-1])
    found = index(tmp_path)
    assert [(t.source, t.iteration, t.encoding.layout) for t in found.tensors] == [(good.name, -1, "NC1HWC0")]
    assert {p.source: p.incomplete for p in found.problems} == dict.fromkeys(bad, False) | {cut.name: True}


def test_several_nets(copy_of):
    top = copy_of("ms20-conv-rerun")
    shutil.copytree(top / "rank_0/Net", top / "rank_0/Other")
    assert [tensor.folder.net for tensor in index(top).tensors] == ["Net"] * 64 + ["Other"] * 64


def test_folders_that_cannot_be_used_are_reported_and_loops_skipped(copy_of, tmp_path):
    top = copy_of("ms20-conv-rerun")
    graph = top / "rank_0/Net/0"
    (graph / "7").symlink_to(".")
    (graph / "8").symlink_to("8")
    (top / "rank_0/Again").symlink_to("..")
    (graph / "3").symlink_to(tmp_path)
    (graph / "4").symlink_to("nowhere")
    (graph / str(2**63)).mkdir()
    (graph / "2 copy").mkdir()
    found = index(top)
    assert len(found.tensors) == 64
    reasons = {problem.file.removeprefix("rank_0/Net/0/"): problem.reason for problem in found.problems}
    expected = {"3": "outside the roots", "4": "link to nothing", str(2**63): "too large", "2 copy": "not a step"}
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reasons[name] for name in expected)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may list any folder")
def test_an_unlistable_rank_is_a_problem(tmp_path):
    (tmp_path / "rank_0").mkdir(0o000)
    [problem] = index(tmp_path).problems
    (tmp_path / "rank_0").chmod(0o700)
    assert (problem.file, "permission denied" in problem.reason) == ("rank_0", True)
