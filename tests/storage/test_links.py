"""A link in a dump reaches dump data, and nothing else under a wide root."""

import os
import shutil
import stat

import numpy as np
import pytest
from safetensors.numpy import save_file

from dumpscope.errors import Invalid
from tests.serving import save_tensor, serving


@pytest.fixture
def home(tmp_path):
    """A server whose root holds its own state, and a secret."""
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/key").write_text("not a tensor\n")
    with serving([tmp_path], tmp_path / ".local/state") as api:
        yield api, tmp_path


def raw_name(size):
    return f"a_output_0_shape_{size}_UInt8_DefaultFormat.bin"


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (".local/state/token", "state directory"),
        (".ssh/key", "not recognisably a tensor file"),
        ("run/Net/.env", "not recognisably a tensor file"),
    ],
)
def test_a_link_named_like_raw_values_gives_no_other_file(home, target, reason):
    api, top = home
    step = top / "run/Net/device_0/iteration_1"
    step.mkdir(parents=True)
    (top / "run/Net/.env").write_text("KEY=1")
    (step / raw_name((top / target).stat().st_size)).symlink_to(top / target)
    dump = api.register(top / "run")
    assert api.all(f"/dumps/{dump}/tensors") == []
    assert [reason in problem["reason"] for problem in api.all(f"/dumps/{dump}/problems")] == [True]


def test_a_file_that_becomes_a_link_after_indexing_is_not_followed(home):
    api, top = home
    file = top / "run/Net/device_0/iteration_1" / raw_name(13)
    file.parent.mkdir(parents=True)
    file.write_bytes(bytes(13))
    (tensor,) = api.all(f"/dumps/{api.register(top / 'run')}/tensors")
    file.unlink()
    file.symlink_to(top / ".ssh/key")
    response = api.get(f"/tensors/{tensor['id']}/data", params={"format": "raw"})
    assert (response.status_code, "not a tensor\n" in response.text) == (409, False)


def test_the_state_directory_is_no_data_by_any_way(home):
    api, top = home
    np.save(top / ".local/state/planted.npy", [1])
    (top / "run").mkdir()
    np.save(top / "run/own.npy", [1])
    (top / "run/direct").symlink_to(top / ".local/state")
    (top / "run/above").symlink_to(top / ".local")
    (top / "run/file.npy").symlink_to(top / ".local/state/planted.npy")
    assert [tensor["node"] for tensor in api.all(f"/dumps/{api.register(top / 'run')}/tensors")] == ["own"]
    assert api.post("/dumps", json={"path": str(top / ".local/state")}).status_code == 403


def test_a_dump_that_holds_the_state_directory_is_still_clean(tmp_path):
    np.save(tmp_path / "own.npy", [1])
    with serving([tmp_path], tmp_path / "state") as api:
        assert api.run(f"/dumps/{api.register(tmp_path)}/diagnoses")["verdict"] == "clean"


@pytest.mark.parametrize(("target", "shown"), [(".env", False), ("checkout/model.py", True)])
def test_source_is_shown_only_from_a_python_file(home, samples, target, shown):
    api, top = home
    dump = shutil.copytree(samples / "probe-stats-l1-fault", top / "run")
    (top / target).parent.mkdir(exist_ok=True)
    (dump / "source/train.py").rename(top / target)
    (dump / "source/train.py").symlink_to(top / target)
    source = api.run(f"/dumps/{api.register(dump)}/diagnoses")["result"]["origin"]["source"]
    assert bool(source["lines"]) == shown


def test_a_model_cache_of_links_to_nameless_files_is_read(home):
    api, top = home
    blobs, snapshot = top / ".cache/blobs", top / ".cache/snapshots/main"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    save_file({"w": np.ones(2, np.float32)}, blobs / "1a")
    with (blobs / "2b").open("wb") as file:
        np.savez(file, x=np.ones(2))
    (blobs / "3c").write_text('{"metadata": {}, "weight_map": {"w": "model.safetensors"}}')
    (blobs / "4d").write_text("{}")
    names = {"1a": "model.safetensors", "2b": "acts.npz", "3c": "model.safetensors.index.json", "4d": "config.json"}
    for blob, name in names.items():
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    job = api.run(f"/dumps/{api.register(snapshot)}/diagnoses")
    assert (job["verdict"], job["coverage"]["checked"]) == ("clean", 2)


@pytest.mark.parametrize("sample", ["ms20-conv-fault", "probe-tensor-mix-fault", "ms12-bin-constructed"])
def test_a_run_made_of_links_gives_the_same_answer(home, samples, sample):
    api, top = home
    real = shutil.copytree(samples / sample, top / "real")
    linked = shutil.copytree(real, top / "linked", copy_function=os.symlink)
    ours, theirs = (api.run(f"/dumps/{api.register(path)}/diagnoses") for path in (linked, real))
    assert (ours["reasons"], ours["coverage"]) == (theirs["reasons"], theirs["coverage"])
    assert ours["result"]["origin"]["source"] == theirs["result"]["origin"]["source"]


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o702])
def test_a_state_directory_that_others_can_write_is_refused(tmp_path, mode):
    (tmp_path / "state").mkdir()
    (tmp_path / "state").chmod(mode)
    with pytest.raises(Invalid, match="chmod 700"), serving([tmp_path], tmp_path / "state"):
        pass
    assert os.listdir(tmp_path / "state") == []


def test_a_state_directory_of_another_user_is_refused(tmp_path):
    if os.geteuid() == 0:
        (state := tmp_path / "state").mkdir(0o755)
        os.chown(state, 12345, 12345)
    else:
        state = "/usr"
    with pytest.raises(Invalid, match="another user"), serving([tmp_path], state):
        pass


def test_a_root_inside_the_state_directory_is_refused(tmp_path):
    with pytest.raises(Invalid, match="inside the state directory"), serving([tmp_path], tmp_path):
        pass


def test_the_catalog_is_private_also_in_an_open_directory(tmp_path):
    state = tmp_path / "state"
    state.mkdir(0o755)
    save_tensor(tmp_path / "run", "w", [1])
    for _ in "new", "left readable by an earlier release":
        with serving([tmp_path], state) as api:
            api.register(tmp_path / "run")
            assert {stat.S_IMODE(file.stat().st_mode) for file in state.glob("catalog.*")} == {0o600}
        (state / "catalog.sqlite").chmod(0o644)
