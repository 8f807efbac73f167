"""Checkpoints from their real writers, held against the writers' own loaders, and then cut and mutated."""

import json
import os
import random
import shutil
import subprocess
import sys
import tracemalloc
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.shard_tiling import boxes_of_run, joined
from dumpscope.tensors.encoding import Encoding, Shard
from tests.formats.indexing import index
from tests.formats.test_damaged_containers import mutated

EXACT = """named_tuple named_result model_output batch_encoding dict_subclass default_dict deque dataclass subclass
whole_module cyclic odd_keys arrays_2 arrays_4 arrays_5 without_tensors xla npu float4 float4_pt optimizer_beside_model
optimizer_with_names sharded accelerate fsdp distributed_objects attributes"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("checkpoints")
    command = [sys.executable, Path(__file__).with_name("checkpoint_writers.py"), out]
    ran = subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
    return out


def read(folder, **wanted):
    found = index(folder, "plain")
    assert found.problems == []
    chosen = (each for each in found.tensors if all(getattr(each, key) == value for key, value in wanted.items()))
    return {each.label: each for each in chosen}


def assert_equal(tensors, expected, names):
    for name in names:
        np.testing.assert_array_equal(
            tensors[name].values().astype(float), expected[name].astype(float), name, strict=True
        )


@pytest.mark.parametrize("name", EXACT.split())
def test_names_and_values_equal_the_loaders(written, name):
    tensors, expected = read(written / name), np.load(written / f"{name}.npz")
    assert set(tensors) == set(expected)
    assert_equal(tensors, expected, expected)


def test_each_rank_of_a_dtensor_state_dict_has_its_shard(written):
    expected = np.load(written / "dtensors.npz")
    assert_equal(read(written / "dtensors", rank=1), expected, expected)


def test_each_rank_of_a_sharded_tensor_has_its_shard_under_the_tensors_name(written):
    for rank in 0, 1:
        np.testing.assert_array_equal(
            read(written / "fsdp1", rank=rank)["w"].values(), np.arange(6).reshape(2, 3) + rank
        )


@pytest.mark.parametrize(
    ("name", "cause"), [("index_per_rank", "use_collectives=False"), ("other_shards", "serialization_format")]
)
def test_a_distributed_checkpoint_that_is_not_read_gives_its_cause_and_no_other(written, diagnose, name, cause):
    found = diagnose(written / name)
    assert (found["verdict"], [cause in reason for reason in found["reasons"]]) == ("incomplete", [True])


def test_a_trainers_optimizer_state_is_named_only_where_that_is_certain(written):
    tensors, expected = read(written / "trainer", iteration=2), np.load(written / "trainer.npz")
    assert_equal(tensors, expected, tensors.keys() & set(expected))
    assert "optimizer/state.model.layers.1.mlp.down_proj.weight.exp_avg" in tensors
    assert all(name.split(".")[1].isdecimal() for name in tensors.keys() - set(expected))


def test_an_optimizer_with_an_order_of_its_own_is_named_only_by_unique_shapes(written):
    tensors = read(written / "optimizer_in_another_order", role="optimizer_state")
    expected = np.load(written / "optimizer_in_another_order.npz")
    named = tensors.keys() & set(expected)
    assert {name.split(".", 2)[2].rpartition(".")[0] for name in named} == {
        "0.weight",
        "2.weight",
        "3.weight",
        "3.bias",
    }
    assert_equal(tensors, expected, named)


def test_a_lightning_checkpoint(written, diagnose):
    tensors, expected = read(written / "lightning/checkpoints"), np.load(written / "lightning.npz")
    assert_equal(tensors, expected, expected)
    assert {each.role for name, each in tensors.items() if name.startswith("callbacks")} == {"constant"}
    assert diagnose(written / "lightning")["verdict"] == "clean"


def test_a_broadcast_mask_is_read(written):
    assert read(written / "broadcast")["mask"].encoding.shape == (8, 32, 512, 512)


def test_a_nan_in_a_shard_is_found_at_its_element_and_the_rest_equals_the_consolidated_twin(written, own_api, diagnose):
    origin = diagnose(written / "fsdp_with_nan")["origin"]
    assert (origin["parameter"], [each["index"] for each in origin["positions"]]) == ("2.weight", [[4, 2]])
    left, right = ({"dump": own_api.register(written / name)} for name in ("fsdp_with_nan", "consolidated"))
    pairs = own_api.all(f"/jobs/{own_api.run('/comparisons', {'left': left, 'right': right})['id']}/pairs")
    assert [each["node"] for each in pairs if each["status"] != "identical"] == ["2.weight"]


@pytest.mark.parametrize("part", ["::-1, 1::3", "1, 2:6", ":, 4:", "3:0:-2, ::-2"])
def test_a_slice_crosses_shards(written, own_api, part):
    (tensor,) = own_api.all(f"/dumps/{own_api.register(written / 'fsdp')}/tensors", node="columns")
    values = own_api.ok("GET", f"/tensors/{tensor['id']}/data", slice=part, format="json")["values"]
    expected = eval(f"columns[{part}]", {"columns": np.load(written / "fsdp.npz")["columns"]})
    np.testing.assert_allclose(np.reshape(values, expected.shape), expected, rtol=1e-2)


def test_a_replaced_or_lost_shard_is_noticed(written, tmp_path, diagnose):
    dump = shutil.copytree(written / "fsdp_with_nan", tmp_path / "step_1")
    assert diagnose(tmp_path)["verdict"] == "fault"
    shard = dump / "__1_0.distcp"
    shard.write_bytes(shard.read_bytes().replace(np.float32("nan").tobytes(), bytes(4)))
    assert diagnose(tmp_path)["verdict"] == "clean"
    shard.unlink()
    assert "'__1_0.distcp' is missing" in diagnose(tmp_path)["reasons"][0]
    (dump / ".metadata").unlink()
    assert "its name hides it" in diagnose(tmp_path)["reasons"][0]


def test_a_mindspore_checkpoint(samples):
    folder = samples / "mindspore-checkpoints"
    tensors, expected = read(folder / "types"), np.load(folder / "expected.npz")
    assert (list(tensors), len(tensors["sliced"].encoding.shards) > 4) == (list(expected), True)
    assert_equal(tensors, expected, expected)


def test_mindspores_names_give_the_global_step_and_its_optimizers_state(samples):
    found = index(samples / "mindspore-checkpoints/series", "plain").tensors
    assert [each.iteration for each in found if each.label == "weight"] == [2, 4, 6, 8]
    assert {each.label for each in found if each.role == "weight"} == {"weight", "bias"}


@pytest.mark.parametrize("kind", ["ckpt", "metadata", "distcp", "arrays"])
def test_damage_is_one_problem_or_tensors_that_can_be_read(samples, written, tmp_path, kind):
    source, name = {
        "ckpt": (samples / "mindspore-checkpoints/types", "model.ckpt"),
        "metadata": (written / "fsdp_with_nan", ".metadata"),
        "distcp": (written / "fsdp_with_nan", "__1_0.distcp"),
        "arrays": (written / "arrays_2", "model.pt"),
    }[kind]
    file = Path(shutil.copytree(source, tmp_path / "dump"), name)
    file.chmod(0o644)
    whole, chance, counts_without_problem = file.read_bytes(), random.Random(kind), []
    # The archives in a .distcp file are those of torch.save, which test_damaged_containers.py cuts at every byte.
    for length in range(0, len(whole), {"distcp": 97, "ckpt": 1}.get(kind, 3)):
        file.write_bytes(whole[:length])
        found = index(file.parent, "plain")
        assert len(found.problems) <= 1, length
        counts_without_problem += [] if found.problems else [len(found.tensors)]
    # Nothing marks the end of a MindSpore checkpoint, so it is whole after each of its six tensors, and its text.
    assert counts_without_problem == ([1, 2, 3, 4, 5, 6, 6] if kind == "ckpt" else [])
    tracemalloc.start()
    for _ in range(60):
        file.write_bytes(mutated(whole, chance))
        found = index(file.parent, "plain")
        assert len(found.problems) <= 1
        for tensor in found.tensors:
            assert tensor.values().shape == tensor.encoding.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_runs_become_boxes_and_only_a_whole_tiling_is_accepted():
    shape = 2, 3, 4
    places = np.arange(24).reshape(shape)
    for start, stop in product(range(24), range(25)):
        parts = [
            places[tuple(slice(a, a + n) for a, n in zip(*box, strict=True))]
            for _, box in boxes_of_run(shape, start, stop)
        ]
        assert [each for part in parts for each in part.ravel()] == list(range(start, stop))
    overlapping = [Shard("a", 0, 0, (start,), Encoding("int8", (2,))) for start in (0, 1)]
    with pytest.raises(Unreadable, match="do not fill"):
        joined((4,), overlapping)


def test_an_index_says_which_files_are_shards_and_which_are_left_over(tmp_path):
    files = {"part_1.safetensors": "a.weight", "part_2.safetensors": "b.weight"}
    for file, key in (files | {"model-00001-of-00003.safetensors": "old.weight"}).items():
        save_file({key: np.ones(2, "f4")}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {v: k for k, v in files.items()}}))
    assert {name: each.iteration for name, each in read(tmp_path).items()} == {"a.weight": 0, "b.weight": 0}


@pytest.mark.parametrize(("spelling", "dtype"), [("F6_E2M3", "float6_e2m3fn"), ("F6_E3M2", "float6_e3m2fn")])
def test_six_bit_floats(tmp_path, spelling, dtype):
    header = json.dumps({"w": {"dtype": spelling, "shape": [64], "data_offsets": [0, 48]}}).encode()
    packed = sum(code << 6 * code for code in range(64)).to_bytes(48, "little")
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + packed)
    expected = np.arange(64, dtype="u1").view(getattr(ml_dtypes, dtype))
    np.testing.assert_array_equal(read(tmp_path)["w"].values().astype(float), expected.astype(float))


@pytest.mark.parametrize(
    ("file", "key", "role"),
    [
        ("acts", "model.layers.1.input_layernorm", "activation"),
        ("acts", "encoder.input.dense", "activation"),
        ("acts", "input_ids", "input"),
        ("acts", "layers.0.input", "input"),
        ("step", "batch_norm1", "activation"),
        ("step", "input_layer3", "input"),
        ("model", "momentum_encoder.fc.weight", "weight"),
        ("model", "gradient_reversal.weight", "weight"),
        ("model", "moment1.fc.weight", "optimizer_state"),
    ],
)
def test_a_role_comes_from_a_whole_word_in_the_right_place(tmp_path, file, key, role):
    np.savez(tmp_path / f"{file}.npz", **{key: np.ones(2)})
    assert read(tmp_path)[key].role == role


def test_a_dicts_order_is_the_order_of_execution(tmp_path, own_api, diagnose):
    values = {"z.embed": 1, "z.block.input": 1, "m.scale": np.nan, "a.input_layernorm": np.nan, "a.input": np.nan}
    np.savez(
        tmp_path / "acts.npz",
        **{key: np.full(1 if key == "m.scale" else 3, each, float) for key, each in values.items()},
    )
    assert [each["node"] for each in own_api.all(f"/dumps/{own_api.register(tmp_path)}/tensors")] == list(values)
    assert diagnose(tmp_path)["origin"]["node"] == "m.scale"
