"""`ls`, `show` and `get`."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.serving import save_tensor, serving

VALUES = np.arange(12, dtype=np.float32).reshape(6, 2)


@pytest.fixture
def dump(tmp_path):
    dump = tmp_path / "dump"
    save_tensor(dump, "Log-op1", VALUES, io="input")
    for iteration in 0, 1:
        save_tensor(dump, "Log-op1", VALUES - [np.inf, iteration], iteration, timestamp=2)
    save_tensor(dump, "starts", np.array([0, 2, 6]), iteration=1, timestamp=3)
    save_tensor(dump, "wrong", np.array([0, 9]), iteration=1, timestamp=4)
    return dump


def test_ls_lists_tensors_then_totals(dumpscope, dump):
    ran = dumpscope("ls", dump, "--node", "Log-op1", "--io", "output")
    assert [line.split()[0] for line in ran.out.splitlines()[1:3]] == ["0", "1"]
    assert (ran.status, "5 tensors" in ran.out.splitlines()[-1]) == (0, True)
    files = {str(file.relative_to(dump)) for file in dump.rglob("*.npy")}
    assert {tensor["file"] for tensor in dumpscope("ls", dump, "--json").json["items"]} == files
    assert dumpscope("ls", dump, "--role", "gradient").status == 2


def test_a_read_only_token_can_list_and_show(dumpscope, dump, tmp_path, monkeypatch):
    with serving([dump], tmp_path / "served", read_token="reader") as api:
        api.register(dump)
        monkeypatch.setenv("DUMPSCOPE_READ_TOKEN", "reader")  # as in the shell that started the server
        remote = "--server", api.url, "--token", "reader"
        assert str(dump) in dumpscope("ls", *remote).out
        assert dumpscope("show", "dump", "starts", *remote).out.endswith("0 2 6\n")
        assert "may only read" in dumpscope("check", "dump", *remote).err
        assert "inside the dump" in dumpscope("get", "dump", "starts", "-o", dump / "x.npy", *remote).err


def test_show_marks_what_is_non_finite_and_what_is_missing(dumpscope, dump):
    ran = dumpscope("show", dump, "Log-op1", "-i", "1,7", "--slice", ":1")
    assert ran.status == 0
    assert [" ".join(line.split()) for line in ran.out.splitlines()] == [
        "Log-op1, iteration 1, rank 0",
        "input 0: missing",
        "output 0: float64 [1, 2]",
        "[0] *-Inf* 0",
        "Log-op1, iteration 7, rank 0",
        "input 0: missing",
        "output 0: missing",
    ]
    assert "Inf" not in dumpscope("show", dump, "Log-op1", "--shapes").out
    assert dumpscope("show", dump, "starts", "--json").json["items"][0]["data"]["values"] == [0, 2, 6]
    assert dumpscope("show", dump, "starts", "--slot", 3).status == 2


def test_show_groups_rows_by_offsets(dumpscope, dump):
    node = "show", dump, "Log-op1", "-i", 1
    assert "sequence 1: rows 2:6" in dumpscope(*node, "--sequences", "starts:output:0").out
    ran = dumpscope(*node, "--sequences", "wrong")
    assert (ran.status, "9" in ran.err) == (2, True)


def test_show_says_when_only_statistics_were_recorded(dumpscope, samples):
    ran = dumpscope("show", samples / "probe-stats-l1-fault", "*log*", "-i", 0)
    assert (ran.status, "max " in ran.out, "no values" in ran.err) == (2, True, True)
    ran = dumpscope("show", samples / "probe-stats-l1-fault", "Torch.log.0.forward", "-i", 0, "--json")
    recorded = json.loads(next(samples.glob("probe-stats-l1-fault/step0/*/dump.json")).read_text())
    output = ran.json["items"][-1]
    assert (ran.status, output["data"]) == (2, None)
    assert output["summary"]["max"] == recorded["data"]["Torch.log.0.forward"]["output"][0]["Max"]


def test_get_saves_a_slice_in_the_format_of_the_suffix(dumpscope, dump, tmp_path):
    tensor = "get", dump, "Log-op1", "--io", "input"
    assert dumpscope(*tensor, "--slice", "::2, -1").status == 0
    np.testing.assert_array_equal(np.load("Log-op1.npy"), VALUES[::2, -1], strict=True)
    dumpscope(*tensor, "-o", "x.safetensors", "--dtype", "float16")
    np.testing.assert_array_equal(load_file("x.safetensors")["Log-op1"], VALUES.astype(np.float16), strict=True)
    assert dumpscope(*tensor, "-o", "-", "--format", "json").json["values"] == VALUES.tolist()


def test_get_loses_nothing_and_guesses_nothing(dumpscope, dump, tmp_path):
    (kept := tmp_path / "starts.npy").write_text("mine")
    assert "exists" in dumpscope("get", dump, "starts").err
    assert "outside axis" in dumpscope("get", dump, "starts", "-o", kept, "--slice", "9").err
    assert "inside the dump" in dumpscope("get", dump, "starts", "-o", dump / "x.npy").err
    assert "Cannot write" in dumpscope("get", dump, "starts", "-o", "absent/x.npy").err
    assert "Cannot write" in dumpscope("get", dump, "starts", "-o", "~no-such-user/x.npy").err
    assert "cannot be saved as .pt" in dumpscope("get", dump, "starts", "-o", "x.pt").err
    assert "Several tensors" in dumpscope("get", dump, "Log-op1").err
    assert (kept.read_text(), {each.name for each in tmp_path.iterdir()}) == ("mine", {"dump", "starts.npy"})
