"""Files that the real torch.save and safetensors wrote, and pickles that they never would."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest

from tests.formats.indexing import index

READABLE = "single.pt dtypes.pt views.pt nested.pt state_dict.pt checkpoint.pt protocol4.pt dtypes.safetensors"


@pytest.fixture
def read(samples, tmp_path):
    def index_alone(name):
        shutil.copy(samples / "torch-files" / name, tmp_path)
        return index(tmp_path, "plain")

    return index_alone


@pytest.fixture
def rewritten(samples, tmp_path):
    """Indexes a sample again after `change` has had its members."""

    def rewrite(change, name="single", compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(samples / f"torch-files/{name}.pt") as archive:
            members = {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}
        with zipfile.ZipFile(tmp_path / "changed.pt", "w", compression) as archive:
            for member, data in (members | change(members)).items():
                archive.writestr(f"archive/{member}", data)
        return index(tmp_path, "plain")

    return rewrite


def assert_as_pytorch_lists(found, samples, name):
    expected = json.loads((samples / "torch-files/expected.json").read_text())[name]
    assert found.problems == []
    assert {tensor.part for tensor in found.tensors} == set(expected)
    for tensor in found.tensors:
        values = tensor.values()
        listed = values.astype(complex if values.dtype.kind == "c" else float).ravel().tolist()
        ours = {"dtype": values.dtype.name, "shape": list(values.shape), "values": [repr(value) for value in listed]}
        assert ours == expected[tensor.part], tensor.part


@pytest.mark.parametrize("name", READABLE.split())
def test_values_equal_what_pytorch_lists(read, samples, name):
    assert_as_pytorch_lists(read(name), samples, name)


def test_a_recompressed_file_reads_the_same(rewritten, samples):
    assert_as_pytorch_lists(rewritten(lambda _: {}, "views", zipfile.ZIP_DEFLATED), samples, "views.pt")


def test_a_big_endian_file_reads_the_same(rewritten, samples):
    found = rewritten(lambda old: {"byteorder": b"big", "data/0": np.frombuffer(old["data/0"], "u4").byteswap().data})
    assert_as_pytorch_lists(found, samples, "single.pt")


def test_contiguous_views_need_no_axes(read):
    strided = {tensor.part for tensor in read("views.pt").tensors if tensor.encoding.axes}
    assert strided == {
        "transposed",
        "stepped",
        "channels_last",
        "broadcast",
        "windows",
        "diagonal",
        "float8",
        "imaginary",
    }


def test_roles_in_a_checkpoint(read):
    roles = {tensor.label: tensor.role for tensor in read("checkpoint.pt").tensors}
    assert roles["model.0.bias"] == "weight"
    assert roles["optimizer.state.0.weight.exp_avg"] == roles["optimizer.state.0.weight.step"] == "optimizer_state"
    assert roles["model.1.num_batches_tracked"] != "weight"


@pytest.mark.parametrize(
    ("name", "cause", "kept"),
    [
        ("legacy.pt", "legacy format", []),
        ("sparse.pt", "to_dense", []),
        ("conj.pt", "resolve_conj", ["plain"]),
        ("neg.pt", "resolve_neg", []),
        ("expanded.pt", "expands 1 stored value to 1,000,000,000,000", []),
    ],
)
def test_a_refusal_names_its_cause(read, name, cause, kept):
    found = read(name)
    [problem] = found.problems
    assert cause in problem.reason
    assert not problem.incomplete
    assert [tensor.label for tensor in found.tensors] == kept


@pytest.mark.parametrize("name", ["objects.pt", "objects4.pt"])
def test_the_tensors_beside_foreign_objects_are_read(read, name):
    found = read(name)
    values = {t.label: t.values().tolist() for t in found.tensors}
    assert len(values.pop("rng.1")) == 624  # the state of the Mersenne Twister
    assert values == {"before": [1, 2], "args.hidden": [1], "queue.0": [1], "model.after": [3]}
    [problem] = found.problems
    assert "sparse" in problem.reason


@pytest.mark.parametrize(("name", "labels"), [("namespace.pt", ["weight"]), ("module.pt", ["weight", "bias"])])
def test_an_object_is_no_problem(read, name, labels):
    found = read(name)
    assert ([tensor.label for tensor in found.tensors], found.problems) == (labels, [])


def test_a_model_saved_with_its_optimizer_keeps_its_weights(samples, tmp_path):
    shutil.copy(samples / "torch-files/checkpoint.pt", tmp_path / "model_optim_rng.pt")
    roles = {tensor.part: tensor.role for tensor in index(tmp_path, "plain").tensors}
    assert (roles["model.0.bias"], roles["optimizer.state.0.exp_avg"]) == ("weight", "optimizer_state")


@pytest.mark.parametrize(
    ("name", "iteration", "label"),
    [
        ("epoch=0-step=1.ckpt", 1, "0.bias"),
        ("model.pth.tar", 0, "0.bias"),
        ("model_7.pth.tar", 7, "0.bias"),
        ("model.bin", 0, "0.bias"),
        ("resnet50.bin", 0, "resnet50/0.bias"),
    ],
)
def test_other_names_for_a_torch_file(samples, tmp_path, name, iteration, label):
    shutil.copy(samples / "torch-files/state_dict.pt", tmp_path / name)
    shutil.copy(samples / "torch-files/module.pt", tmp_path / "training_args.bin")
    for stranger in ("tokenizer_model.bin", "train.bin", "model.fc_output_0_shape_1_Float32_DefaultFormat.bin"):
        (tmp_path / stranger).write_bytes(bytes(4))
    found = index(tmp_path, "plain")
    assert found.problems == []
    assert (iteration, label) in {(tensor.iteration, tensor.label) for tensor in found.tensors}


@pytest.mark.parametrize("name", ["lenet-1_1875.ckpt", "model.bin", "model.pth.tar"])
def test_another_format_under_such_a_name_says_so(tmp_path, name):
    (tmp_path / name).write_bytes(b"\n\x20\n\x09fc.weight" + bytes(30))
    [problem] = index(tmp_path, "plain").problems
    assert "MindSpore" in problem.reason
    assert not problem.incomplete


def test_a_pickle_is_never_run(rewritten, tmp_path):
    marker = tmp_path / "made"
    [problem] = rewritten(lambda _: {"data.pkl": f"cos\nmkdir\n(V{marker}\ntR.".encode()}).problems
    assert "os.mkdir" in problem.reason
    assert not marker.exists()


def test_a_view_must_stay_within_its_storage(rewritten):
    [problem] = rewritten(lambda old: {"data.pkl": old["data.pkl"].replace(b"QK\x00", b"QK\x01")}).problems
    assert "past the end of its storage" in problem.reason


DOUBLING = pickle.BINPUT + b"\xf0" + pickle.BINGET + b"\xf0" + pickle.TUPLE2


@pytest.mark.parametrize(
    ("wrapping", "cause"),
    [(DOUBLING * 60, "repeats its containers"), (pickle.TUPLE1 * 50_000, "nest more than 64")],
    ids=["shared", "deep"],
)
def test_a_pickle_that_blows_up_is_refused(rewritten, wrapping, cause):
    [problem] = rewritten(lambda old: {"data.pkl": old["data.pkl"][:-1] + wrapping + pickle.STOP}).problems
    assert cause in problem.reason


def test_keys_are_not_hashed(rewritten):
    def with_a_key_of_2_to_the_60_items(old):
        key = pickle.EMPTY_DICT + pickle.NONE + DOUBLING * 60
        return {"data.pkl": key + old["data.pkl"][:-1] + pickle.SETITEM + pickle.STOP}

    assert len(rewritten(with_a_key_of_2_to_the_60_items).tensors) == 1
