"""Paths as people give them: a single file, and a snapshot in a model cache."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.serving import serving


@pytest.fixture
def snapshot(tmp_path):
    folder, blobs = tmp_path / "models--a--b/snapshots/0123abc", tmp_path / "models--a--b/blobs"
    for each in folder, blobs:
        each.mkdir(parents=True)
    save_file({"fc.weight": np.array([[1, np.nan]], "f4")}, blobs / "9f2c")
    (blobs / "77aa").write_text("{}")
    (folder / "model.safetensors").symlink_to("../../blobs/9f2c")
    (folder / "tokenizer.json").symlink_to("../../blobs/77aa")
    return folder


def test_a_single_file_is_a_dump_whatever_lies_beside_it(dumpscope):
    save_file({"fc.weight": np.ones((2, 2), "f4")}, "a.safetensors")
    save_file({"fc.weight": np.full((2, 2), np.inf, "f4")}, "b.safetensors")
    assert [dumpscope("check", name).status for name in ("a.safetensors", "b.safetensors")] == [0, 1]
    assert dumpscope("compare", "b.safetensors", "a.safetensors").status == 1
    assert dumpscope("get", "a.safetensors", "fc.weight", "-o", "out.npy").status == 0
    assert dumpscope("diagnose", "out.npy", "--iterations", "0").status == 0
    Path("b.safetensors").replace("a.safetensors")
    assert dumpscope("diagnose", "a.safetensors", "--json").json["origin"]["parameter"] == "fc.weight"


@pytest.mark.parametrize("names", [("a.npy", "b_rank1.npy"), ("grads_step10.npz", "grads_step20.npz")])
def test_two_files_are_compared_whatever_their_names(dumpscope, names):
    for name, last in zip(names, (1, 2), strict=True):
        (np.save if name.endswith(".npy") else np.savez)(name, np.array([1.0, last]))
    ran = dumpscope("compare", *names, "--json")
    assert (ran.status, ran.json["matched"]) == (1, 1)


@pytest.mark.parametrize(("name", "told"), [("notes.txt", "no tensor file"), ("model.gguf", "GGUF")])
def test_another_file_is_refused_with_its_kind(dumpscope, name, told):
    Path(name).touch()
    ran = dumpscope("check", name)
    assert (ran.status, told in ran.err) == (2, True)


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_a_snapshot_is_read_through_its_links(dumpscope, snapshot, name):
    found = dumpscope("diagnose", snapshot / name, "--json").json
    assert (found["origin"]["parameter"], found["notes"]) == ("fc.weight", [])


def test_a_link_is_followed_out_of_its_folder_only_if_it_is_named(dumpscope, snapshot):
    Path("links").mkdir()
    Path("links/best.safetensors").symlink_to(snapshot / "model.safetensors")
    assert [dumpscope("diagnose", path).status for path in ("links", "links/best.safetensors")] == [2, 1]


def test_a_servers_roots_stay_strict(snapshot, tmp_path):
    with serving([snapshot], tmp_path / "state") as api:
        for path in snapshot, snapshot / "model.safetensors":
            dump = api.register(path)
            assert api.all(f"/dumps/{dump}/tensors") == []
            assert "outside the roots" in api.all(f"/dumps/{dump}/problems")[0]["reason"]
        assert api.post("/dumps", json={"path": str(snapshot / "../../blobs/9f2c")}).status_code == 403


def test_blobs_that_lead_elsewhere_are_not_opened(dumpscope, snapshot, tmp_path):
    blobs = snapshot.parents[1] / "blobs"
    blobs.symlink_to(blobs.rename(tmp_path / "private"))
    assert dumpscope("diagnose", snapshot).status == 2
