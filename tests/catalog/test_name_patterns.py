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
