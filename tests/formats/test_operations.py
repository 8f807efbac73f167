"""The traits of operations, by framework."""

import pytest

from dumpscope.formats.operations.lookup import framework_of, traits_of


def test_select_fills_in_mindspore_and_is_a_view_in_pytorch():
    mindspore, pytorch = traits_of("mindspore", "Select"), traits_of("pytorch", "select")
    assert (mindspore.fills, mindspore.is_view, pytorch.fills, pytorch.is_view) == (True, False, False, True)


@pytest.mark.parametrize("op_type", ["_to_copy", "_unsafe_view", "as_strided", "alias"])
def test_a_mask_passes_through_atens_views_and_casts(op_type):
    assert traits_of("pytorch", op_type).keeps_inf


@pytest.mark.parametrize("op_type", ["masked_fill_", "MaskedFill", "InplaceMaskedFillScalar"])
def test_spellings_of_one_operation_agree(op_type):
    assert traits_of("mindspore", op_type).fills


def test_which_operations_take_weights():
    taking = ["BiasAdd", "Dense", "Conv2D", "conv_transpose2d", "LayerNorm", "npu_rms_norm", "embedding", "linear"]
    assert all(traits_of("mindspore", each).takes_weights for each in taking)
    assert not any(traits_of("mindspore", each).takes_weights for each in ("convert", "vector_norm", "MatMul", "Add"))


def test_in_place_and_reflected_operators():
    assert [traits_of("pytorch", each).in_place for each in ("add_", "__iadd__", "__add__", "add")] == [
        True,
        True,
        False,
        False,
    ]
    assert [traits_of("pytorch", each).divides_by_first for each in ("__rtruediv__", "__truediv__")] == [True, False]


def test_msprobes_names_tell_the_framework():
    assert framework_of(["Tensor.select.0.forward", "Torch.rsqrt.0.forward"]) == "pytorch"
    assert framework_of(["Tensor.select.0.forward", "Primitive.Add.Add.0.forward"]) == "mindspore"
    assert framework_of(["Default/network/Select-op1"]) == "mindspore"
