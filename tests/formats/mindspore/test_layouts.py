import numpy as np
import pytest

from dumpscope.formats.mindspore import Ascend, MindSpore, MindSporeBin
from tests.formats.indexing import files_at, index
from tests.formats.mindspore.wire import device_file

DEVICE = "Add.Add-op1.1.2.3"
BIN = "a_b_output_0_shape_1_kNumberTypeFloat32_FRACTAL_NZ.bin"


def tops(root):
    folders = ["", *(str(path.relative_to(root)) for path in root.rglob("*") if path.is_dir())]
    with files_at(root) as files:
        formats = MindSpore(), Ascend(), MindSporeBin()
        return {(folder, each.name) for folder in folders for each in formats if each.recognises(files, folder)}


def create(root, path):
    (root / path.rpartition("/")[0]).mkdir(parents=True)
    if not path.endswith("/"):
        (root / path).write_bytes(bytes(4) if path.endswith(".bin") else device_file(np.float32([1])))


@pytest.mark.parametrize(
    ("folder", "iteration", "rank", "net", "graph"),
    [
        ("5/20240102030405/3/Net/2/0", 5, 3, "Net", 2),
        ("5/20240102030405/3/2/0", 5, 3, "", 2),
        ("5/20240102030405/3", 5, 3, "", 0),
        ("20240102030405/3/Net/2/7", 7, 3, "Net", 2),
        ("device_3/Res_Net_graph_2/2/7", 7, 3, "Res_Net", 2),
        ("3/Net_graph_2/2/7", 7, 3, "Net", 2),
    ],
)
def test_ascend_layouts(tmp_path, folder, iteration, rank, net, graph):
    create(tmp_path, f"run/{folder}/{DEVICE}")
    assert tops(tmp_path) == {("run", "ascend")}
    [tensor] = index(tmp_path / "run", "ascend").tensors
    assert (tensor.iteration, tensor.rank, tensor.folder.net, tensor.folder.graph) == (iteration, rank, net, graph)


@pytest.mark.parametrize("path", ["rank_0/", "rank_0/Net/", "rank_0/Net/0/", "rank_1/graphs/", "rank_0/Net/0/init/a"])
def test_a_run_is_recognised_from_its_start(tmp_path, path):
    create(tmp_path, f"run/{path}")
    assert tops(tmp_path) == {("run", "mindspore")}


@pytest.mark.parametrize(
    "path",
    [
        "rank_0/a.npy",
        "rank_0/step_1/a.npy",
        "rank_0/saved/10/a.npy",
        "iteration_1/pytorch_model.bin",
        "20240102030405/0/a.npy",
    ],
)
def test_other_peoples_folders_are_not_recognised(tmp_path, path):
    create(tmp_path, f"run/{path}")
    assert tops(tmp_path) == set()


@pytest.mark.parametrize(("folder", "rank"), [("device_2/iteration_4", 2), ("iteration_4", 0)])
@pytest.mark.parametrize("top", ["run", "run/Net"])
def test_bin_layouts(tmp_path, folder, rank, top):
    create(tmp_path, f"run/Net/{folder}/{BIN}")
    assert tops(tmp_path) == {("run", "mindspore-bin"), ("run/Net", "mindspore-bin")}
    [tensor] = index(tmp_path / top, "mindspore-bin").tensors
    assert (tensor.folder.net, tensor.rank, tensor.iteration, tensor.label) == ("Net", rank, 4, "a_b")
    assert (tensor.encoding.dtype, tensor.encoding.layout) == ("float32", "FRACTAL_NZ")


def test_bin_sample_equals_the_dump_it_was_made_from(samples):
    found = index(samples / "ms12-bin-constructed", "mindspore-bin")
    originals = index(samples / "ms20-conv-fault").tensors
    expected = {(t.name, t.slot, t.iteration + 1): t for t in originals if t.io == "output" and t.iteration in (1, 2)}
    assert (len(found.tensors), found.problems) == (len(expected), [])
    for tensor in found.tensors:
        original = expected[tensor.name, tensor.slot, tensor.iteration]
        np.testing.assert_array_equal(
            tensor.values(), np.load(samples / "ms20-conv-fault" / original.path), strict=True
        )
        assert (tensor.role, tensor.op_type) == (original.node.role, original.op_type)
    bad = [tensor for tensor in found.tensors if tensor.node and not np.isfinite(tensor.values()).all()]
    assert min(bad, key=lambda tensor: tensor.node.order).name.endswith("/Log-op47")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a_output_0_shape_2_Float32_ND.bin", "claims 8 bytes"),
        ("a_output_0_shape_2_Int8_ND.bin", "type or shape is wrong"),
        ("a_output_0_shape_2_String_ND.bin", "not supported"),
        (f"a_output_0_shape_{2**40}_{2**40}_Int8_ND.bin", "more elements"),
        ("a.bin", "its name is not"),
    ],
)
def test_bad_bin_files(tmp_path, name, reason):
    create(tmp_path, f"iteration_1/{name}")
    [problem] = index(tmp_path, "mindspore-bin").problems
    assert reason in problem.reason
