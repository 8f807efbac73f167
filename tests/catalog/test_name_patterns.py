import pytest

from dumpscope.catalog.name_patterns import matching

NAMES = [
    "Default/net/Add-op1",
    "Default/net/Add-op10",
    "Default/network/Mul-op2",
    "fc.weight",
    "moments.fc.weight",
    "x[0]",
    "Cast-op3",
]


@pytest.mark.parametrize(
    ("selector", "found"),
    [
        ("Add-op1", [0]),
        ("Default/net", [0, 1]),
        ("Default/net/", [0, 1]),
        ("Default/*", [0, 1, 2]),
        ("Add-op?", [0]),
        ("fc.weight", [3]),
        ("moments", [4]),
        ("*.weight", [3, 4]),
        ("x[0]*", [5]),
        ("Default/elsewhere/Cast-op3", [6]),
        ("Default/elsewhere/Add-op1", []),
        ("add-op1", []),
        ("*a" * 40 + "b", []),
    ],
)
def test_a_selector_finds_its_nodes(selector, found):
    assert matching([*NAMES, "a" * 200], [selector]) == {NAMES[index] for index in found}


MODULE_NAMES = [
    "Module.model.layers.1.mlp.up_proj.Linear.forward.0",
    "Module.model.layers.1.mlp.up_proj.Linear.parameters_grad.0",
    "Module.model.layers.1.mlp.LlamaMLP.backward.0",
    "Module.model.layers.10.mlp.up_proj.Linear.forward.0",
    "Functional.linear.5.forward",
    "Default/network-Net/fc-Dense/MatMul-op54",
    "Gradients/Default/network-Net/fc-Dense/gradMatMul-expand/MatMul-op59",
    "Default/network-Net/fc2-Dense/MatMul-op55",
    "blocks.0.proj/mm.0",
    "blocks.0.proj/output",
    "blocks.0.proj.weight",
    "blocks.0.proj2/output",
]


@pytest.mark.parametrize(
    ("selector", "found"),
    [
        ("model.layers.1.mlp.up_proj", [0, 1]),
        ("model.layers.1", [0, 1, 2]),
        ("model.layers.*.mlp.up_proj", [0, 1, 3]),
        ("model.layers.?.mlp", [0, 1, 2]),
        ("model.layers.1.mlp.up", []),
        ("network.fc", [5, 6]),
        ("network.fc*", [5, 6, 7]),
        ("blocks.0.proj", [8, 9, 10]),
        ("blocks.*.proj", [8, 9, 10]),
        ("*.weight", [10]),
    ],
)
def test_a_module_path_finds_the_nodes_of_that_module(selector, found):
    assert matching(MODULE_NAMES, [selector]) == {MODULE_NAMES[index] for index in found}
