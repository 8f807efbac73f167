import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from dumpscope.formats.containers import zips
from dumpscope.formats.records import CONSTANT_ITERATION
from tests.formats.indexing import index

ONES = np.ones(2, "float32")


def save(folder, *paths, key="fc.weight"):
    for path in (folder / path for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, ONES)
        elif path.suffix == ".npz":
            np.savez(path, **{key: ONES})
        else:
            save_file({key: ONES}, path)


def placed(folder, **options):
    found = index(folder, "plain", **options)
    assert found.problems == []
    return sorted((tensor.iteration, tensor.rank, tensor.label) for tensor in found.tensors)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("x.npy", (0, 0, "x")),
        ("step_10/x.npy", (10, 0, "x")),
        ("Step10/RANK2/x.npy", (10, 2, "x")),
        ("rank_1/iter-010/block/x.npy", (10, 1, "block/x")),
        ("checkpoint-500/global_step500/x.npy", (500, 0, "x")),
        ("epoch_3/x.npy", (3, 0, "x")),
        ("epoch_3/x_step70.npy", (70, 0, "x")),
        ("epoch=3-step=70-x.npy", (70, 0, "x")),
        ("12/x.npy", (12, 0, "x")),
        ("step_2/12/x.npy", (2, 0, "12/x")),
        ("12/x_step2.npy", (2, 0, "12/x")),
        ("fc_step10_rank1_out.npy", (10, 1, "fc_out")),
        ("step_1/x_iter2.npy", (1, 0, "x_iter2")),
        ("timestep_3_lora_rank_8_layer_2.npy", (0, 0, "timestep_3_lora_rank_8_layer_2")),
        ("step_4.npy", (4, 0, "tensor")),
        ("model_step10.safetensors", (10, 0, "fc.weight")),
        ("model_100.safetensors", (100, 0, "fc.weight")),
        ("ckpt-100.safetensors", (100, 0, "fc.weight")),
        ("100.safetensors", (100, 0, "fc.weight")),
        ("model_1_000-00001-of-00002.safetensors", (1000, 0, "fc.weight")),
        ("model_100_rank1.safetensors", (100, 1, "fc.weight")),
        ("optimizer_100.safetensors", (100, 0, "optimizer/fc.weight")),
        ("step_3/model_1.safetensors", (3, 0, "fc.weight")),
        ("model-00001-of-00002.safetensors", (0, 0, "fc.weight")),
        ("model_layer_3.safetensors", (0, 0, "fc.weight")),
        ("resnet_50.safetensors", (0, 0, "fc.weight")),
        ("layer_3.npy", (0, 0, "layer_3")),
        ("step_1_000/a.npy", (1000, 0, "a")),
        ("a_step_12_345_678_rank1.npy", (12345678, 1, "a")),
        ("step_1_000_conv.npy", (1, 0, "000_conv")),
        ("mp_rank_01_001/a.npy", (0, 1, "mp_001/a")),
        ("zero_pp_rank_0_mp_rank_00_states.npy", (0, 0, "zero_pp_mp_rank_00_states")),
        ("zero_pp_rank_1_mp_rank_00_states.npy", (0, 1, "zero_pp_mp_rank_00_states")),
        ("rank0/tp_rank_0.npy", (0, 0, "tp_rank_0")),
        ("rank1/x_rank1.npy", (0, 1, "x")),
        ("tmp/x.npy", (0, 0, "tmp/x")),
        ("step_1/anything.npz", (1, 0, "fc.weight")),
    ],
)
def test_iteration_rank_and_name(tmp_path, path, expected):
    save(tmp_path, *{path, path.replace("00001-of", "00002-of")})
    assert set(placed(tmp_path)) == {expected}


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_series_of_checkpoints_keeps_its_names(tmp_path, batch):
    save(tmp_path, "checkpoint-1/model.safetensors", "checkpoint-2/ema.safetensors")
    save(tmp_path, "checkpoint-2/model-00001-of-00002.safetensors")
    save(tmp_path, "checkpoint-2/model-00002-of-00002.safetensors", key="fc.bias")
    for stranger in ("config.json", "training_args.bin", "rng_state.pth", "._model.safetensors"):
        (tmp_path / "checkpoint-2" / stranger).write_text("x")
    expected = [(1, 0, "fc.weight"), (2, 0, "ema/fc.weight"), (2, 0, "fc.bias"), (2, 0, "fc.weight")]
    assert placed(tmp_path, batch=batch) == expected


def test_files_of_equal_standing_are_both_qualified(tmp_path):
    save(tmp_path, "actor_step1.npz", "critic_step1.npz")
    assert placed(tmp_path) == [(1, 0, "actor/fc.weight"), (1, 0, "critic/fc.weight")]


@pytest.mark.parametrize("first", [["net"], ["checkpoint"], ["actor", "critic"], ["weights", "teacher"]])
@pytest.mark.parametrize("later", ["step_2/other", "step_2/model", "best", "model"])
def test_a_series_that_starts_later_renames_nothing(tmp_path, first, later):
    save(tmp_path, *(f"step_1/{name}.safetensors" for name in first))
    before = placed(tmp_path)
    save(tmp_path, f"{later}.safetensors")
    assert [tensor for tensor in placed(tmp_path) if tensor[0] == 1] == before


def test_a_final_model_beside_checkpoints_is_not_iteration_0(tmp_path):
    save(tmp_path, "checkpoint-5/model.safetensors", "model.safetensors")
    assert placed(tmp_path) == [(CONSTANT_ITERATION, 0, "fc.weight"), (5, 0, "fc.weight")]


def test_numbered_models_are_one_series(tmp_path):
    save(tmp_path, "model_100.safetensors", "model_200.safetensors", "model.safetensors")
    assert placed(tmp_path) == [(iteration, 0, "fc.weight") for iteration in (CONSTANT_ITERATION, 100, 200)]


@pytest.mark.parametrize("companion", ["optimizer", "lr_scheduler", "scaler", "grads", "opt_state", "net_ema"])
def test_a_companion_file_renames_nothing(tmp_path, companion):
    save(tmp_path, f"step_0/{companion}.safetensors")
    assert placed(tmp_path) == [(0, 0, f"{companion}/fc.weight")]
    save(tmp_path, "step_0/net.safetensors")
    assert placed(tmp_path) == [(0, 0, "fc.weight"), (0, 0, f"{companion}/fc.weight")]


@pytest.mark.parametrize("folder", ["tmp-checkpoint-10", "checkpoint-10.tmp", "step_10.orbax-checkpoint-tmp-17"])
def test_a_checkpoint_counts_once_it_is_renamed(tmp_path, folder):
    save(tmp_path, "checkpoint-5/model.safetensors", f"{folder}/model.safetensors")
    assert placed(tmp_path) == [(5, 0, "fc.weight")]
    (tmp_path / folder).rename(tmp_path / "checkpoint-10")
    assert placed(tmp_path) == [(5, 0, "fc.weight"), (10, 0, "fc.weight")]


@pytest.mark.parametrize(
    ("path", "step"),
    [
        ("w_step7_rank1.npy", (7, 1)),
        ("step_7/w.npy", (7, 0)),
        ("rank2/model_7.safetensors", (7, 2)),
        ("final.safetensors", None),
    ],
)
def test_an_unreadable_file_gives_its_step(tmp_path, path, step):
    save(tmp_path, "w_step6.npy", path)
    (tmp_path / path).write_bytes(b"")
    assert [problem.step for problem in index(tmp_path, "plain").problems] == [step]


@pytest.mark.parametrize("pattern", ["epoch{}_step{}_w.npy", "epoch_{}/w_step{}.npy", "epoch={}-step={}.safetensors"])
def test_file_names_whose_steps_restart_are_reported(tmp_path, pattern):
    save(tmp_path, pattern.format(0, 1), pattern.format(1, 2))
    assert [iteration for iteration, _, _ in placed(tmp_path)] == [1, 2]
    save(tmp_path, pattern.format(1, 1))
    [problem] = index(tmp_path, "plain").problems
    assert problem.file == pattern.format(1, 1)
    assert pattern.format(0, 1) in problem.reason


def test_steps_that_restart_each_epoch_are_reported(tmp_path):
    save(tmp_path, "epoch_9/step_0/x.npy", "epoch_10/step_0/x.npy")
    assert [problem.file for problem in index(tmp_path, "plain").problems] == ["epoch_10/step_0"]


@pytest.mark.parametrize(
    ("path", "key", "role"),
    [
        ("relu.npy", "", "activation"),
        ("fc.bias.npy", "", "weight"),
        ("weights/fc.npy", "", "weight"),
        ("attn_weights.npy", "", "activation"),
        ("fc.weight.grad.npy", "", "gradient"),
        ("batch.npy", "", "input"),
        ("model.safetensors", "output.input_norm.scale", "weight"),
        ("grads.safetensors", "fc.weight", "gradient"),
        ("activations.safetensors", "fc", "activation"),
        ("optimizer.safetensors", "fc.weight", "optimizer_state"),
        ("tensors.npz", "fc", "activation"),
        ("params.npz", "fc", "weight"),
    ],
)
def test_roles(tmp_path, path, key, role):
    save(tmp_path, path, key=key)
    assert [tensor.role for tensor in index(tmp_path, "plain").tensors] == [role]


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_values(tmp_path, savez):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = {
        "c": grid,
        "f": np.asfortranarray(grid),
        "big": grid.astype(">i4"),
        "scalar": grid[1, 1, 1],
        "no": grid[:0],
    }
    savez(tmp_path / "a.npz", **arrays, objects=np.array([None]))
    found = index(tmp_path, "plain")
    assert {t.label: t.values().tolist() for t in found.tensors} == {k: v.tolist() for k, v in arrays.items()}
    [problem] = found.problems
    assert "'objects'" in problem.reason


def test_an_archive_past_the_inflation_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "LARGEST_INFLATED_BYTES", 1000)
    np.savez_compressed(tmp_path / "packed.npz", np.zeros(1000))
    np.savez(tmp_path / "stored.npz", np.zeros(1000))
    [problem] = index(tmp_path, "plain").problems
    assert problem.file == "packed.npz"
    assert "limit is 1,000" in problem.reason


def test_another_compression_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("x.npy", b"anything")
    assert "deflate" in index(tmp_path, "plain").problems[0].reason


def test_opaque_items_need_their_type(tmp_path):
    values = np.float32([1.5, -2])
    np.save(tmp_path / "a_BF16.npy", values.astype(ml_dtypes.bfloat16))
    np.savez(tmp_path / "b.npz", x_e4m3fn=values.astype(ml_dtypes.float8_e4m3fn))
    np.save(tmp_path / "c.npy", values.astype(ml_dtypes.bfloat16))
    [problem] = index(tmp_path, "plain").problems
    assert problem.file == "c.npy"
    assert "opaque_dtype" in problem.reason
    found = index(tmp_path, "plain", opaque_dtype="bfloat16")
    assert [tensor.values().tolist() for tensor in found.tensors] == [[1.5, -2]] * 3


def test_links_and_impossible_numbers(tmp_path):
    dump = tmp_path / "dump"
    save(tmp_path, "dump/step_1/x.npy", "elsewhere/x.npy", f"dump/step_{2**63}/x.npy", f"dump/step_1/x_rank{2**63}.npy")
    (dump / "latest").symlink_to("step_1")
    (dump / "step_1/loop").symlink_to("..")
    (dump / "step_2").symlink_to(tmp_path / "elsewhere")
    found = index(dump, "plain")
    assert [(tensor.iteration, tensor.label) for tensor in found.tensors] == [(1, "x")]
    assert {problem.file for problem in found.problems} == {"step_2", f"step_{2**63}", f"step_1/x_rank{2**63}.npy"}
