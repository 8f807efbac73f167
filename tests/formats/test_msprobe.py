import json
import random
import shutil

import ml_dtypes
import numpy as np
import pytest

from tests.formats.indexing import index

VALUES = "dump_tensor_data"


@pytest.fixture(scope="module")
def probes(samples):
    """Every msprobe sample: its truth, and what we find in it."""
    return {
        name: (truth, index(folder / name, "msprobe"))
        for folder in (samples, samples / "hard-cases")
        for name, truth in json.loads((folder / "truth.json").read_text()).items()
        if name.startswith("probe-")
    }


def write_step(folder, data, **others):
    folder.mkdir(parents=True, exist_ok=True)
    for name, document in ({"dump": {"data": data}} | others).items():
        (folder / f"{name}.json").write_text(json.dumps(document))


def tensor(dtype="Float32", shape=(2,), **more):
    return {"type": "mindspore.Tensor", "dtype": dtype, "shape": shape, "Max": 2, "Min": 1} | more


def test_samples_agree_with_their_truth(probes):
    assert len(probes) == 22
    for name, (truth, found) in probes.items():
        assert found.problems == [], name
        assert sorted({tensor.iteration for tensor in found.tensors}) == truth["steps"], name
        assert sorted({tensor.rank for tensor in found.tensors}) == truth["ranks"], name
        assert len({(t.iteration, t.rank, t.part) for t in found.tensors}) == len(found.tensors), name
        if "tensor_files" in truth:
            assert sum(tensor.offset is not None for tensor in found.tensors) == truth["tensor_files"], name


def test_the_first_bad_output_in_our_order_is_the_planted_one(probes):
    faulty = [(truth["first_bad"], found) for truth, found in probes.values() if truth.get("first_bad")]
    assert len(faulty) == 7
    for planted, found in faulty:
        rank = 1 if planted["rank_dir"] == "rank1" else 0
        first = next(
            t
            for t in sorted(found.tensors, key=lambda t: (t.iteration, t.position))
            if t.rank == rank and (t.stats.non_finite if t.stats else not np.isfinite(t.values()).all())
        )
        assert (first.label, first.iteration, first.io) == (planted["op"], planted["step"], "output")
        frame = next(frame for frame in found.named(first.label).stack if "site-packages" not in frame.file)
        assert frame[:3] == (planted["source_file"], planted["source_line"], planted["source_text"])


@pytest.mark.parametrize("name", ["tensor-mix-fault", "tensor-l1-bf16-fault", "tensor-l0-fp16-fault"])
def test_values_agree_with_the_recorded_figures(probes, samples, name):
    recorded = {}
    for path in (samples / f"probe-{name}").glob("*/*/dump.json"):
        items = []
        json.loads(path.read_text(), object_hook=items.append)
        recorded |= {(path.parts[-3], item["data_name"]): item for item in items if "data_name" in item}
    found = probes[f"probe-{name}"][1]
    assert len(found.tensors) == len(recorded)
    for record in found.tensors:
        item, values = recorded[f"step{record.iteration}", record.file.partition("/")[2]], record.values()
        wide = values.astype(float)
        np.testing.assert_equal([wide.min(), wide.max()], [item["Min"], item["Max"]])
        if item["Norm"] is not None and np.isfinite(wide).all():
            rounding = 4 * float(ml_dtypes.finfo(values.dtype).eps) * np.linalg.norm(wide)
            assert [wide.mean(), np.linalg.norm(wide)] == pytest.approx([item["Mean"], item["Norm"]], abs=rounding)


def test_slots_roles_and_nodes(probes):
    found = probes["probe-stats-mix-2rank-fault"][1]

    def slots(label):
        own = sorted((t.position, t) for t in found.tensors if (t.label, t.iteration, t.rank) == (label, 0, 0))
        return [f"{t.op_type} {t.io} {t.slot} {t.role}" for _, t in own]

    assert slots("Module.fc.Linear.forward.0") == [
        "Linear input 0 activation",
        "Linear parameter weight weight",
        "Linear parameter bias weight",
        "Linear output 0 activation",
    ]
    assert slots("Module.fc.Linear.parameters_grad.0") == [
        "Linear output bias gradient",
        "Linear output weight gradient",
    ]
    assert slots("Torch.log.0.backward") == ["log input 0 gradient", "log output 0 gradient"]
    assert slots("Tensor.add_.0.forward")[-1] == "add_ output 0 optimizer_state"
    update, backward = found.named("Tensor.add_.0.forward"), found.named("Torch.log.0.backward")
    assert (update.parent, update.arguments) == ("optimizer", (("alpha", "-0.01"),))
    assert backward.forward == ("Torch.log.0.forward",)
    assert backward.forward_stacks[0][0].line == 20
    assert found.named("Module.fc.Linear.parameters_grad.0").forward == ("Module.fc.Linear.forward.0",)


def test_early_parameter_gradients_move_to_where_the_newer_msprobe_records_them(probes, samples):
    newer = json.loads(next((samples / "probe-tensor-mix-fault").glob("step2/*/dump.json")).read_text())["data"]
    expected = [key.replace("parameters_grad.0", "parameters_grad") for key in newer]
    older = sorted((t.position, t.label) for t in probes["probe-v8.3-stats-mix-fault"][1].tensors if t.iteration == 2)
    assert [label for label in dict.fromkeys(label for _, label in older) if label in expected] == expected


def test_msprobes_own_frames_are_dropped(probes):
    assert probes["probe-v1.3-stats-l1-fault"][1].named("Torch.log.0.forward").stack[0].function == "forward"


def test_processes_stay_apart_and_keep_their_rank(tmp_path):
    for path in ("step0/proc99", "step0/proc100", "step1/proc100", "step2/proc7", "step3/rank0", "step3/rank"):
        write_step(tmp_path / path, {path: {"output": [tensor()]}})
    assert {t.label: t.rank for t in index(tmp_path, "msprobe").tensors} == {
        "step0/proc99": 0,
        "step0/proc100": 1,
        "step1/proc100": 1,
        "step2/proc7": 0,
        "step3/rank0": 0,
        "step3/rank": 1,
    }


def test_a_dump_from_mindspore(samples):
    dump = samples / "msprobe-mindspore"
    found = index(dump, "msprobe")
    assert found.problems == []
    assert {dump / tensor.path for tensor in found.tensors} == set(dump.rglob("*.npy"))
    for record in found.tensors:
        np.testing.assert_array_equal(record.values(), np.load(dump / record.path))
    first = next(tensor for tensor in found.tensors if not np.isfinite(tensor.values()).all())
    assert (first.label, first.iteration, first.io) == ("Functional.log.0.forward", 1, "output")
    assert "ops.log(" in next(frame.code for frame in found.named(first.label).stack if frame.file.endswith("train.py"))


def test_rarer_spellings_of_mindspore(tmp_path):
    folder, cell = tmp_path / "step0/rank3", "Cell.net.fc.Dense.forward.0"
    data = {
        "Mint.cat.0.forward": {
            "input_args": [[tensor(), tensor("Bool")], {"type": "int", "value": 1}, None],
            "input_kwargs": {"dtype": {"type": "mindspore.dtype", "value": "Float32"}, "out": tensor("Int4")},
            "output": [tensor("BFloat16", data_name="out.npy")],
        },
        "Primitive.matmul.MatMul.0.backward": {"output": [tensor(Max="inf")]},
        "Jit.Net.0.forward": {"output": [tensor()]},
        cell: {"output": [tensor()]},
    }
    write_step(folder, data, construct={"Mint.cat.0.forward": [cell, 2], "megatron_micro_step_number": 4})
    (folder / VALUES).mkdir()
    np.save(folder / VALUES / "out.npy", np.float32([1, 2]))
    found = index(tmp_path, "msprobe")
    assert found.problems == []
    assert [(t.op_type, t.slot, t.encoding.dtype) for t in found.tensors] == [
        ("cat", "0.0", "float32"),
        ("cat", "0.1", "bool"),
        ("cat", "out", "int4"),
        ("cat", "0", "float32"),
        ("MatMul", "0", "float32"),
        ("Net", "0", "float32"),
        ("Dense", "0", "float32"),
    ]
    assert found.tensors[3].values().tolist() == [1, 2]
    assert found.tensors[4].stats.has_pos_inf
    node = found.named("Mint.cat.0.forward")
    assert (node.parent, node.arguments) == (cell, (("1", "1"), ("dtype", "Float32")))


@pytest.mark.parametrize(
    ("damage", "cause", "incomplete"),
    [
        (lambda path: path.unlink(), "not there", True),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "stopped", True),
        (lambda path: shutil.copy(path.with_name("Module.fc.Linear.forward.0.output.0.pt"), path), "says", False),
    ],
)
def test_a_bad_value_file_falls_back_to_the_statistics(copy_of, damage, cause, incomplete):
    dump = copy_of("probe-tensor-l0-fp16-fault")
    path = next(dump.glob("*/*/*/Module.features.LogFeatures.forward.0.output.0.pt"))
    damage(path)
    found = index(dump, "msprobe")
    [problem] = found.problems
    assert (dump / problem.file, problem.incomplete) == (path, incomplete)
    assert cause in problem.reason
    [fallen] = [tensor for tensor in found.tensors if tensor.offset is None]
    assert fallen.stats.has_neg_inf


@pytest.mark.parametrize("name", ["../../../../secret.npy", "{}/secret.npy", "link.npy"])
def test_a_data_name_cannot_lead_outside(tmp_path, name):
    np.save(tmp_path / "secret.npy", np.float32([1, 2]))
    folder = tmp_path / "dump/step0/rank"
    write_step(folder, {"Mint.abs.0.forward": {"output": [tensor(data_name=name.format(tmp_path))]}})
    (folder / VALUES).mkdir()
    (folder / VALUES / "link.npy").symlink_to(tmp_path / "secret.npy")
    found = index(tmp_path / "dump", "msprobe")
    assert "outside" in found.problems[0].reason
    assert found.tensors[0].offset is None


def test_what_a_dying_job_leaves_is_reported(tmp_path):
    write_step(tmp_path / "step0/rank", {})
    for step in ("step0", "step1"):
        (tmp_path / step / "rank" / VALUES).mkdir(parents=True)
        (tmp_path / step / "rank" / VALUES / "unlisted.pt").touch()
    problems = {problem.file: problem.incomplete for problem in index(tmp_path, "msprobe").problems}
    assert problems == {f"step0/rank/{VALUES}": True, "step1/rank/dump.json": True}


def test_numbers_and_names_that_cannot_be_stored(tmp_path):
    write_step(tmp_path / f"step{2**63}/rank", {})
    write_step(
        tmp_path / "step0/rank", {"a\ud800": {"output": [tensor(), tensor(shape=[2**40] * 2), tensor(shape=[1] * 65)]}}
    )
    found = index(tmp_path, "msprobe")
    assert [tensor.label for tensor in found.tensors] == ["a\\ud800"]
    assert [problem.file for problem in found.problems] == [f"step{2**63}", "step0/rank/dump.json"]


def test_dump_json_cut_at_every_byte_is_incomplete(tmp_path):
    write_step(tmp_path / "step0/rank", {"Mint.abs.0.forward": {"output": [tensor()]}})
    path = tmp_path / "step0/rank/dump.json"
    text = path.read_bytes()
    for length in range(len(text)):
        path.write_bytes(text[:length])
        assert [problem.incomplete for problem in index(tmp_path, "msprobe").problems] == [True]


def places_in(document):
    for key in list(document) if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from places_in(document[key])


@pytest.mark.parametrize("name", ["dump.json", "stack.json", "construct.json"])
def test_any_value_anywhere_in_the_json_is_survived(copy_of, name):
    dump = copy_of("probe-v8.3-stats-mix-fault")
    shutil.rmtree(dump / "step1")
    path, chance = dump / "step2/rank" / name, random.Random(0)
    text = path.read_text()
    strange = [None, True, -1, 10**400, 1.5, "", "\ud800", [], [[]], {}, {"type": "x", "shape": 3}, "optimizer"]
    for _ in range(40):
        document = json.loads(text)
        for container, key in chance.sample(list(places_in(document)), 6):
            container[key] = chance.choice(strange)
        path.write_text(json.dumps(document))
        found = index(dump, "msprobe")
        assert found.tensors or found.problems
        assert all(0 <= tensor.encoding.size < 2**63 and tensor.part.encode() for tensor in found.tensors)
