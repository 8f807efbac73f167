"""msprobe's rarer tasks, settings and arguments. The dumps of `nan_check`, which needs an NPU, are constructed."""

import json
import shutil

import pytest

from tests.formats.indexing import index
from tests.formats.test_msprobe import VALUES, tensor, write_step

FLAGGED = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "requires_grad": False}


@pytest.fixture
def cases(samples):
    return samples / "msprobe-cases"


def test_empty_arrays_text_and_keys_with_dots(cases, diagnose):
    found = index(cases / "arguments", "msprobe")
    by_slot = {each.slot: each for each in found.tensors if each.io == "input"}
    assert (list(by_slot), found.problems) == (["0", "empty", "dotted.a.b", "dotted.a.b#2"], [])
    assert by_slot["empty"].encoding.shape == (0, 2)
    overwritten, later = by_slot["dotted.a.b"], by_slot["dotted.a.b#2"]
    assert (overwritten.offset, overwritten.stats.max, later.values().tolist()) == (None, 2, [3, 3])
    assert diagnose(cases / "arguments")["verdict"] == "clean"


def test_a_numbered_slot_never_takes_the_name_of_a_key(tmp_path):
    given = {"a.b": tensor(), "a.b#2": tensor(), "a": {"b": tensor()}}
    write_step(tmp_path / "step0/rank", {"Mint.abs.0.forward": {"input_kwargs": given}})
    assert [each.slot for each in index(tmp_path, "msprobe").tensors] == ["a.b", "a.b#2", "a.b#3"]


def test_with_bench_path_only_the_calls_that_differ_have_values(cases):
    found = index(cases / "differing", "msprobe")
    with_values = [(each.label, each.io) for each in found.tensors if each.offset is not None]
    assert with_values == [("Functional.dropout.0.forward", "input"), ("Functional.dropout.0.forward", "output")]
    assert (len(found.tensors), found.problems) == (8, [])


def test_a_lost_file_is_a_problem_with_checksums_too(copy_of):
    dump = copy_of("msprobe-cases/differing")
    [path] = dump.glob("*/*/dump.json")
    entry = json.loads(path.read_text())["data"]["Functional.dropout.0.forward"]
    write_step(path.parent, {"Functional.dropout.0.forward": entry})
    (lost := path.parent / VALUES / entry["output"][0]["data_name"]).unlink()
    assert [dump / problem.file for problem in index(dump, "msprobe").problems] == [lost]


def test_an_origin_in_a_dump_of_the_backward_pass_says_what_is_missing(cases, diagnose):
    origin = diagnose(cases / "backward")["origin"]
    assert origin["node"].endswith(".backward")
    assert "lacks the forward call" in origin["explanation"]


def test_a_killed_step_is_not_clean(cases, diagnose):
    found = diagnose(cases / "killed")
    assert (found["verdict"], found["origin"]) == ("incomplete", None)
    assert "began iteration 1" in found["notes"][0]


def test_the_task_structure_is_not_taken_for_a_killed_job(tmp_path, diagnose):
    (folder := tmp_path / "step0/rank0").mkdir(parents=True)
    (folder / "dump.json").write_text(json.dumps({"task": "structure", "level": "mix", "data": {}}))
    found = diagnose(tmp_path)
    assert (found["verdict"], ['set "task"' in reason for reason in found["reasons"]]) == ("incomplete", [True])


@pytest.mark.parametrize("name", ["dtensor", "batched-transfers"])
def test_a_value_that_was_sent_is_traced_to_its_sender(cases, diagnose, name):
    origin = diagnose(cases / name)["origin"]
    assert (origin["node"], origin["iteration"], origin["rank"]) == ("Torch.log.0.forward", 1, 1)
    assert [(each["rank"], each["received"]) for each in origin["ranks_reached"]] == [(0, True)]


def write_flags(dump, step, flag):
    entries = {"Torch.abs.0.forward": 0, "Torch.log.0.forward": flag, "Torch.sum.0.forward": flag}
    data = {key: {"input_args": [FLAGGED], "output": [FLAGGED], "is_nan": own} for key, own in entries.items()}
    write_step(dump / f"step{step}/rank0", data)


def test_the_devices_flag_marks_an_operation(tmp_path, diagnose, recommended_hits):
    write_flags(tmp_path, 0, 0)
    assert diagnose(tmp_path)["verdict"] == "incomplete"  # a flag says nothing of the values
    write_flags(tmp_path, 1, 1)
    origin = diagnose(tmp_path)["origin"]
    assert (origin["node"], origin["iteration"], origin["cause"]) == ("Torch.log.0.forward", 1, None)
    hits = {(hit["tensor"]["iteration"], hit["tensor"]["node"]) for hit in recommended_hits(tmp_path)}
    assert hits == {(1, "Torch.log.0.forward"), (1, "Torch.sum.0.forward")}


def test_a_step_that_is_recorded_again_loses_its_flags(tmp_path, diagnose):
    write_flags(tmp_path, 0, 1)
    assert diagnose(tmp_path)["origin"]["node"] == "Torch.log.0.forward"
    write_flags(tmp_path, 0, 0)
    assert diagnose(tmp_path)["origin"] is None


def test_a_flag_that_could_not_be_read_is_a_problem(tmp_path):
    write_flags(tmp_path, 0, None)
    [problem] = index(tmp_path, "msprobe").problems
    assert "could not read the device's overflow flag" in problem.reason


def test_flags_for_each_tensor_and_the_files_saved_at_a_nan(tmp_path, cases, diagnose):
    def entry(given, made):
        return {"input_args": [FLAGGED | {"is_nan": given}], "output": [FLAGGED | {"is_nan": made}]}

    folder = tmp_path / "step0/proc7"
    data = {
        "Torch.abs.0.forward": entry(None, 0),
        "Torch.log.0.forward": entry(0, 1),
        "Torch.add.0.forward": entry(1, 1),
    }
    write_step(folder, data)
    assert [each.stats.has_nan for each in index(tmp_path, "msprobe").tensors] == [None, False, False, True, True, True]
    assert {each.stats.has_inf for each in index(tmp_path, "msprobe").tensors} == {None}
    assert diagnose(tmp_path)["origin"]["node"] == "Torch.log.0.forward"

    (folder / VALUES).mkdir()
    [ones] = cases.glob("arguments/*/*/*/*.input.0.pt")
    shutil.copy(ones, folder / VALUES / "Torch.log.0.forward.5.input.0.pt")
    found = index(tmp_path, "msprobe")
    [saved] = [each for each in found.tensors if each.offset is not None]
    assert (saved.label, saved.io, saved.values().tolist()) == ("Torch.log.0.forward", "input", [1, 1])
    assert found.problems == []
