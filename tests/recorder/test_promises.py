"""What the recorder keeps, and that it never gets in the program's way."""

import json
import subprocess
import sys

import numpy as np
import pytest

import dumpscope
from tests.recording import iterations, record_all, with_operations


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return record_all(tmp_path_factory.mktemp("edges"), "edge_cases", plain=True)


@pytest.fixture
def opened(out, own_api):
    with dumpscope.Client(own_api.url, token=own_api.token) as client:
        yield lambda name: client.open(str(out / name))


def test_statistics_cross_from_the_device_once_in_each_iteration(out):
    assert json.loads((out / "transfers.recorded.0").read_text())[0] == [",".join(["tolist"] * 5)]


@pytest.mark.parametrize(
    "name",
    ["lifetimes", "full_disk", "unknown_subclass", "under_the_programs_own_mode", "derivatives_that_notice_a_mode"],
)
def test_the_run_is_not_changed(out, name):
    assert (out / f"{name}.recorded.0").read_text() == (out / f"{name}.plain.0").read_text()


def test_operations_take_bounded_space_and_the_light_record_is_whole(out, own_api, diagnose):
    assert with_operations(out / "long") == [0, 1, 2, 48, 49, 50, 228, 229]
    assert len(list(out.glob("long/rank0/light/*"))) == 2 + 30
    assert iterations(own_api, out / "long") == list(range(230))
    found = diagnose(out / "long")
    assert (found["origin"]["iteration"], found["origin"]["light"], found["notes"]) == (50, False, [])


def test_values_are_saved_for_the_chosen_steps(out, opened):
    assert with_operations(out / "chosen_with_values") == [3, 5, 6]
    (tensor,) = opened("chosen_with_values").tensors(node="flip.0", iteration=5, io="output")
    np.testing.assert_array_equal(tensor[...], np.arange(5, 17).reshape(6, 2)[::-1])


def test_edges_pass_through_views_and_writes_in_place(opened, own_api):
    dump = opened("through_views")
    ids = {node["name"]: node["id"] for node in own_api.all(f"/dumps/{dump.id}/nodes")}

    def upstream(name):
        direct = {each["node"] for each in own_api.ok("GET", f"/nodes/{ids[name]}")["producers"]}
        return direct.union(*map(upstream, direct))

    assert {"exp.0", "sin.0", "copy_.0", "add_.0"} <= upstream("sum.0")
    assert "sin.0" not in upstream("copy_.0")


def test_a_full_disk_warns_once_and_is_no_all_clear(out, diagnose):
    found = diagnose(out / "full_disk")
    assert (found["verdict"], with_operations(out / "full_disk")) == ("incomplete", [0, 1, 2])
    assert "The recorder failed" in found["notes"][0]
    assert (out / "stderr").read_text().count("nothing is recorded. Training goes on.") == 1


def test_an_unknown_subclass_warns_once_and_is_no_all_clear(out, diagnose):
    found = diagnose(out / "unknown_subclass")
    assert (found["verdict"], "a Opaque could not be read" in found["notes"][-1]) == ("incomplete", True)
    assert (out / "stderr").read_text().count("could not be read") == 1


def test_silencing_the_listed_findings_shows_those_that_were_not_listed(out, diagnose):
    listed = [each["subjects"][0] for each in diagnose(out / "six_dead_layers")["findings"]]
    rest = diagnose(out / "six_dead_layers", silence=listed)
    assert (listed, [each["subjects"] for each in rest["findings"]], rest["silenced"]) == (list("01234"), [["5"]], 5)


def test_a_restarted_process_goes_on_with_the_numbering(out, own_api):
    assert iterations(own_api, out / "restarted") == list(range(6))
    assert [each.name for each in out.glob("restarted/rank*")] == ["rank0"]


def test_the_program_can_say_where_iterations_end(tmp_path):
    program = """
import sys, torch
from dumpscope.recorder import Recorder
model = torch.nn.Linear(2, 2)
optimizer, call = torch.optim.SGD(model.parameters(), 0.1), torch.nn.Module.__call__
with Recorder(sys.argv[1], level="light") as recorder:
    recorder.step()
    for turn in range(6):
        model(torch.randn(2)).sum().backward()
        optimizer.step()
        if turn % 3 == 2:
            recorder.step()
assert torch.nn.Module.__call__ is call
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "dump"], check=True)
    assert sorted(file.stem for file in tmp_path.glob("dump/rank0/light/*")) == ["0", "1"]
