"""What changed between two checkpoints, whatever their names and layouts."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.comparison.runs import save_plain

SHAPES = {"embed.weight": (20, 8), "head.weight": (21, 8), "norm.weight": (8,)}
SHAPES |= {f"layers.{n}.{name}.weight": shape for n in range(3) for name, shape in [("up", (16, 8)), ("out", (8, 8))]}
WEIGHTS = {name: np.random.default_rng(n).normal(size=SHAPES[name]).astype("f4") for n, name in enumerate(SHAPES)}


@pytest.fixture
def compare(dumpscope, tmp_path):
    def run(left, *options):
        for name, tensors in ("left", left), ("right", WEIGHTS):
            save_file({key: np.ascontiguousarray(each) for key, each in tensors.items()}, f"{name}.safetensors")
        return dumpscope("compare", "left.safetensors", "right.safetensors", *options)

    return run


def renamed(rename):
    return {rename(name): each for name, each in WEIGHTS.items()}


def test_the_largest_error_is_named_and_not_the_first_name(compare):
    left = {name: each * 1.01 for name, each in WEIGHTS.items()}
    ran = compare(left | {"layers.1.up.weight": WEIGHTS["layers.1.up.weight"] * 50})
    assert ran.status == 1
    assert "layers.1.up.weight is off by 4,900%" in ran.out.splitlines()[1]


def test_a_bias_that_has_just_left_zero_does_not_lead(dumpscope):
    for name, factor, bias in ("left", 5, 0.01), ("right", 1, 1e-4):
        changed = {key: each * (factor if key == "head.weight" else 1 + factor / 100) for key, each in WEIGHTS.items()}
        save_file(changed | {"head.bias": np.full(21, bias, "f4")}, f"{name}.safetensors")
    ran = dumpscope("compare", "left.safetensors", "right.safetensors", "--json")
    assert ran.json["first_divergence"]["node"] == "head.weight"


def test_layers_say_what_is_identical_changed_added_and_removed(compare):
    left = {name: each for name, each in WEIGHTS.items() if "layers.2" not in name}
    left |= {"layers.0.out.weight": WEIGHTS["layers.0.out.weight"] * 1.5, "extra.bias": np.ones(3, "f4")}
    result = compare(left, "--json").json
    counts = {
        e["name"]: [e[key] for key in ("identical", "changed", "left_only", "right_only")] for e in result["layers"]
    }
    assert counts == {
        **{name: [1, 0, 0, 0] for name in ("embed", "head", "norm")},
        "extra": [0, 0, 1, 0],
        "layers.0": [1, 1, 0, 0],
        "layers.1": [2, 0, 0, 0],
        "layers.2": [0, 0, 0, 2],
    }
    assert [(each["node"], round(each["error"], 4)) for each in result["worst"]] == [("layers.0.out.weight", 0.5)]
    report = compare(left).out
    assert "Identical: embed, head, layers.1 and norm." in report
    assert ("extra.bias" in report, "layers.2.out.weight" in report) == (True, True)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "base_model.model.", "model.", "module._orig_mod."])
def test_a_wrappers_prefix_is_seen_through_and_said(compare, prefix):
    ran = compare(renamed(lambda name: prefix + name))
    assert (ran.status, "9 identical" in ran.out) == (0, True)
    assert f'without their "{prefix.partition(".")[0]}.' in ran.out


@pytest.mark.parametrize("change", [lambda x: x[None], lambda x: x.reshape(-1), lambda x: x.T])
def test_other_layouts_of_the_same_values(compare, change):
    assert compare({name: change(each) for name, each in WEIGHTS.items()}).status == 0


def test_one_square_weight_that_is_transposed_is_a_fault_with_its_cause(compare):
    ran = compare(WEIGHTS | {"layers.1.out.weight": WEIGHTS["layers.1.out.weight"].T})
    assert (ran.status, "Transposing would make these agree: layers.1.out.weight" in ran.out) == (1, True)


def test_shapes_that_differ_are_named(compare):
    ran = compare(WEIGHTS | {"embed.weight": WEIGHTS["embed.weight"][:19]})
    assert (ran.status, "embed.weight: [19, 8] against [20, 8]" in ran.out) == (1, True)


@pytest.mark.parametrize(("dtype", "largest", "axis"), [(np.int8, 127, 1), (ml_dtypes.float8_e4m3fn, 448, None)])
@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_stored_scale_is_applied(compare, dtype, largest, axis, factor, status):
    weight = WEIGHTS["head.weight"]
    scale = np.abs(weight).max(axis, keepdims=True) / largest
    stored = (np.rint(weight / scale) if dtype is np.int8 else weight / scale).astype(dtype)
    ran = compare(WEIGHTS | {"head.weight": stored, "head.weight_scale": scale * factor})
    assert (ran.status, "scale was applied" in ran.out) == (status, True)


@pytest.mark.parametrize(
    "rename",
    [lambda name: f"decoder.{name}", lambda name: name.replace("layers", "h").replace("up.weight", "fc.kernel")],
)
def test_the_suggested_mapping_pairs_them(compare, tmp_path, rename):
    ran = compare(renamed(rename))
    assert (ran.status, rename("layers.0.up.weight") in ran.out, " layers.0.up.weight" in ran.out) == (2, True, True)
    rows = ran.out.partition("map.csv:\n")[2].partition("\n\n")[0]
    (tmp_path / "map.csv").write_text(rows)
    assert "*" in rows
    assert compare(renamed(rename), "--mapping", "map.csv").status == 0


def test_a_mapping_with_msprobes_headings_and_wildcards(compare, tmp_path):
    (tmp_path / "map.csv").write_text("NPU Name,Bench Name\nh.*.up,layers.*.up\nh.*.out,layers.*.out\n")
    assert compare(renamed(lambda name: name.replace("layers", "h")), "--mapping", "map.csv").status == 0


def test_ignored_tensors_are_left_out_on_both_sides(compare):
    left = {name: each * (1 + (".up" in name)) for name, each in WEIGHTS.items() if name != "head.weight"}
    assert compare(left, "--ignore", "*.up.*").status == 2
    assert compare(left, "--ignore", "head").status == 1
    ran = compare(left, "--ignore", "*.up.*", "--ignore", "head", "--ignore", "haed")
    assert (ran.status, "Nothing was found to ignore for 'haed'" in ran.out) == (0, True)


def test_a_result_under_another_name_is_never_clean(dumpscope, tmp_path):
    hidden, logits = WEIGHTS["embed.weight"], WEIGHTS["head.weight"]
    left = save_plain(tmp_path / "l", {"hidden": hidden, "output": -logits})
    ran = dumpscope("compare", left, save_plain(tmp_path / "r", {"hidden": hidden, "logits": logits}))
    assert (ran.status, "output,logits" in ran.out, "The final output" in ran.out) == (2, True, False)
