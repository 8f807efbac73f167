import shutil

import numpy as np
import pytest

from tests.formats.indexing import index
from tests.formats.mindspore.wire import device_file

SAMPLE = "ascend-async-constructed"
RECORD = "Opdebug.Node_OpDebug.4.7.1700000000000450"
FORMS = [
    f"rank_0/debug_files/1/{RECORD}",
    "opdebug_magic_variant/Opdebug.Node_OpDebug.4.7.1700000000000451",
    f"expected/converter_opdebug/{RECORD}.output.0.json",
    "expected/converter_opdebug/Opdebug.Node_OpDebug.4.7.1700000000000451.output.0.json",
]


def overflowed(found):
    return {tensor.label for tensor in found.tensors if tensor.overflowed}


def read_back(tmp_path, content, name="Add.Add-op1.1.2.3"):
    (tmp_path / "rank_0/Net/0/0").mkdir(parents=True)
    (tmp_path / "rank_0/Net/0/0" / name).write_bytes(content)
    return index(tmp_path)


def test_sample_equals_the_arrays_before_packing(samples):
    found = index(samples / SAMPLE)
    expected = {path.name: np.load(path) for path in (samples / SAMPLE / "expected/host").iterdir()}
    tensors = {f"{tensor.source}.{tensor.io}.{tensor.slot}.npy": tensor for tensor in found.tensors}
    assert (tensors.keys(), found.problems) == (expected.keys(), [])
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.values(), expected[name], strict=True)
        assert tensor.encoding.layout == "host"
    assert overflowed(found) == {"Default/network-Net/Exp-op3"}
    assert tensors["8312750465519283.output.0.npy"].op_type == "Cast"


def test_batched_fractal_nz(tmp_path):
    host = np.arange(2 * 3 * 5 * 7, dtype="f4").reshape(2, 3, 5, 7)
    padded = np.pad(host, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    stored = padded.reshape(2, 3, 3, 2, 2, 4).transpose(0, 1, 4, 2, 3, 5)
    [tensor] = read_back(tmp_path, device_file(stored, 29, host.shape)).tensors
    np.testing.assert_array_equal(tensor.values(), host)


def test_nc1hwc0_of_a_channels_last_tensor(tmp_path):
    host = np.arange(2 * 3 * 4 * 5, dtype="f4").reshape(2, 3, 4, 5)
    stored = np.pad(host, [(0, 0), (0, 0), (0, 0), (0, 3)]).reshape(2, 3, 4, 2, 4).transpose(0, 3, 1, 2, 4)
    [tensor] = read_back(tmp_path, device_file(stored, 3, host.shape)).tensors
    np.testing.assert_array_equal(tensor.values(), host)


@pytest.mark.parametrize(
    ("shape", "number", "host", "groups", "layout"),
    [
        ((1, 1, 1, 2, 2, 4), 32, (1, 3, 1, 2, 2), 0, "NDC1HWC0"),
        ((1, 1, 4, 4), 4, (4, 2, 1, 1), 2, "FRACTAL_Z"),
        ((1, 1, 2, 2, 4), 3, (1, 9, 2, 2), 0, "NC1HWC0"),
        ((1, 1, 4, 4), 29, (), 0, "FRACTAL_NZ"),
    ],
)
def test_what_cannot_be_restored_is_served_as_stored(tmp_path, shape, number, host, groups, layout):
    stored = np.arange(16, dtype="f4").reshape(shape)
    [tensor] = read_back(tmp_path, device_file(stored, number, host, groups)).tensors
    assert tensor.encoding.layout == layout
    np.testing.assert_array_equal(tensor.values(), stored)


def test_aclnn_operators_swap_type_and_name(tmp_path):
    [tensor] = read_back(tmp_path, device_file(np.float32([1])), "aclnnAdd_0_AddAiCore.Add.1.2.99").tensors
    assert (tensor.op_type, tensor.label) == ("Add", "aclnnAdd_0_AddAiCore")


@pytest.mark.parametrize("name", ["Add.sum.1.99", "Add.sum.1.2.99", "Add.sum.1.2.99.0.1.2.3"])
def test_name_forms(tmp_path, name):
    [tensor] = read_back(tmp_path, device_file(np.float32([1])), name).tensors
    assert (tensor.op_type, tensor.label, tensor.timestamp) == ("Add", "sum", 99)


def test_an_unknown_type_is_a_problem(tmp_path):
    [problem] = read_back(tmp_path, device_file(np.float32([1]), data_type=99)).problems
    assert "data type 99" in problem.reason


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("folder", ["debug_files/1", "Net/0/1"])
def test_a_record_is_matched_by_its_content_before_its_name(copy_of, form, folder):
    top = copy_of(SAMPLE)
    misnamed = f"Opdebug.Node_OpDebug.2.7.9{'.output.0.json' * form.endswith('json')}"
    shutil.move(top / form, top / "rank_0" / folder / misnamed)
    (top / FORMS[0]).unlink(missing_ok=True)
    found = index(top, batch=1)
    assert (overflowed(found), found.problems) == ({"Default/network-Net/Exp-op3"}, [])


def test_a_record_finds_its_operator_in_any_graph_and_by_wrapped_task(copy_of):
    top = copy_of(SAMPLE)
    [exp] = top.glob("rank_0/Net/0/1/Exp*")
    (top / "rank_0/Net/5/1").mkdir(parents=True)
    exp.rename(top / "rank_0/Net/5/1" / exp.name.replace(".4.7.", ".65540.7."))
    found = index(top)
    assert (overflowed(found), found.problems) == ({"Default/network-Net/Exp-op3"}, [])


@pytest.mark.parametrize("lost", ["rank_0/Net/0/1/Exp*", "rank_0/Net/0/1"])
def test_a_record_without_its_operator_is_a_problem(copy_of, lost):
    top = copy_of(SAMPLE)
    next(top.glob(lost)).rename(top / "elsewhere")
    found = index(top)
    assert (overflowed(found), [problem.file for problem in found.problems]) == (set(), [FORMS[0]])
    assert "task 4 of stream 7" in found.problems[0].reason
