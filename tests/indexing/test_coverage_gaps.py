"""What was not read is never called clean."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.opening import on_first_open
from tests.serving import save_tensor

WEIGHT = np.arange(1, 17, dtype=np.float32).reshape(4, 4)


def write(top, files):
    """A dict is the tensors of a safetensors file; None makes a folder."""
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            save_file(content, top / name)
        else:
            (top / name).mkdir() if content is None else (top / name).write_text(content)
    return top


def index_of(*shards):
    return json.dumps({"metadata": {}, "weight_map": {f"w{number}": shard for number, shard in enumerate(shards)}})


@pytest.fixture
def verdicts(api):
    """The verdict that a diagnosis and the default check agree on, and the reasons that both give."""

    def run(path, registration=None, **select):
        dump = api.register(path, **registration or {})
        jobs = [api.run(f"/dumps/{dump}/{kind}", {"select": select or None}) for kind in ("diagnoses", "checks")]
        assert jobs[0]["verdict"] == jobs[1]["verdict"] == jobs[0]["result"]["verdict"] == jobs[1]["result"]["verdict"]
        return jobs[0]["verdict"], " ".join(reason for reason in jobs[0]["reasons"] if reason in jobs[1]["reasons"])

    return run


FIRST = "model-00001-of-00002.safetensors"
SECOND = "model-00002-of-00002.safetensors"
LAST_CHECKPOINTS = {
    "fsdp_0/.metadata": {"extra.safetensors": {"loss": WEIGHT}, "fsdp_0/__0_0.distcp": "?"},
    "Orbax": {"state/manifest.ocdbt": "?"},
    "HDF5": {"model.h5": "?"},
    "pickle": {"params.pkl": "?", "grads.safetensors": {"w": WEIGHT}},
    "compressed": {"model.safetensors": {"w": WEIGHT}, "ema.pt.gz": "?"},
    SECOND: {FIRST: {"w": WEIGHT}},
    FIRST: {SECOND: {"w": WEIGHT}, "model.safetensors.index.json": index_of(FIRST, SECOND)},
    "names the shard 'b.safetensors'": {
        "a.safetensors": {"w": WEIGHT},
        "model.safetensors.index.json": index_of("a.safetensors", "b.safetensors"),
    },
    "and 1 more, which the folder lacks": {"model.safetensors.index.json": index_of(FIRST, SECOND)},
    "not a whole index": {"model.safetensors": {"w": WEIGHT}, "model.safetensors.index.json": '{"weight_m'},
    "it was begun": {"config.json": "{}", "optimizer.safetensors": {"m": WEIGHT}},
}


@pytest.mark.parametrize("cause", LAST_CHECKPOINTS)
def test_a_checkpoint_whose_weights_were_not_read(verdicts, tmp_path, cause):
    write(tmp_path / "checkpoint-1", {"model.safetensors": {"w": WEIGHT}})
    write(tmp_path / "checkpoint-2", LAST_CHECKPOINTS[cause])
    verdict, reasons = verdicts(tmp_path)
    assert (verdict, cause in reasons) == ("incomplete", True), reasons
    assert verdicts(tmp_path, iterations=1) == ("clean", "")


def test_the_other_files_of_a_whole_checkpoint_are_no_gap(verdicts, tmp_path):
    files = {FIRST: {"w0": WEIGHT}, SECOND: {"w1": WEIGHT}, "model.safetensors.index.json": index_of(FIRST, SECOND)}
    files |= dict.fromkeys(["tf_model.h5", "flax_model.msgpack", "random_states_0.pkl", "data.h5", "notes.pkl"], "?")
    files["pytorch_model.bin.index.json"] = index_of("pytorch_model-00001-of-00001.bin")
    write(tmp_path / "step_1", files)
    write(tmp_path, {"step_2/sample.png": "?"})
    assert verdicts(tmp_path) == ("clean", "")


@pytest.mark.parametrize("left", [{"step4": None}, {"step4/{}": None}, {"step4/{}/dump.json": '{"data": {}}'}])
def test_an_msprobe_step_that_was_begun_and_holds_nothing(verdicts, copy_of, left):
    dump = copy_of("probe-stats-l1-healthy")
    (rank,) = os.listdir(dump / "step0")
    write(dump, {name.format(rank): content for name, content in left.items()})
    verdict, reasons = verdicts(dump)
    assert (verdict, "killed" in reasons, "4" in reasons) == ("incomplete", True, True)
    assert verdicts(dump, iterations="0-3") == ("clean", "")


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [
        ((1300, 1000), "incomplete"),
        ((1000,), "incomplete"),
        ((900, 1000), "incomplete"),
        ((1000, 1000), "clean"),
        ((1000, 900), "clean"),
    ],
)
def test_an_msprobe_step_that_ends_where_it_was_last_flushed(verdicts, tmp_path, sizes, verdict):
    tensor = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "Max": 2, "Min": 1, "Mean": 1.5}
    for step, size in enumerate(sizes):
        entries = {f"Torch.add.{call}.forward": {"output": [tensor]} for call in range(size)}
        write(tmp_path, {f"step{step}/rank0/dump.json": json.dumps({"data": entries})})
    assert verdicts(tmp_path)[0] == verdict


@pytest.fixture
def dead_rank(copy_of):
    """The fault was on rank 1, at iteration 2."""
    dump = copy_of("ms20-conv-2rank-fault")
    for step in 2, 3:
        shutil.rmtree(dump / f"rank_1/Net/0/{step}")
    return dump


def test_a_rank_that_ends_before_its_peers(verdicts, dead_rank):
    assert verdicts(dead_rank) == ("incomplete", "Rank 1 did not dump iterations 2-3, though another rank did.")
    assert verdicts(dead_rank, ranks=0) == verdicts(dead_rank, iterations="0-1") == ("clean", "")
    assert verdicts(dead_rank, {"select": {"ranks": 0}}) == ("clean", "")


def test_a_rank_without_any_step(verdicts, dead_rank):
    shutil.rmtree(dead_rank / "rank_1/Net")
    verdict, reasons = verdicts(dead_rank)
    assert (verdict, "rank_1: it holds no step" in reasons) == ("incomplete", True)


def test_a_late_rank_is_waited_for_only_while_the_dump_is_followed(api, verdicts, dead_rank):
    assert verdicts(dead_rank, {"follow": True}) == ("clean", "")
    dump = api.ok("GET", f"/dumps/{api.register(dead_rank)}")
    assert not dump["health"]["stale"]
    assert api.ok("PATCH", f"/dumps/{dump['id']}", {"follow": False})["health"]["stale"]


def test_an_origin_says_which_rank_was_not_seen(api, copy_of):
    dump = copy_of("probe-stats-mix-2rank-fault")
    shutil.rmtree(dump / "step2/rank1")
    job = api.run(f"/dumps/{api.register(dump)}/diagnoses")
    assert (job["verdict"], job["reasons"][1:]) == (
        "fault",
        ["Rank 1 did not dump iteration 2, though another rank did."],
    )
    assert job["result"]["notes"] == job["reasons"][1:]


@pytest.mark.parametrize("kind", ["diagnoses", "checks"])
def test_a_file_that_is_cut_while_the_job_runs(api, tmp_path, kind):
    save_tensor(tmp_path, "Add-op1", [1])
    file = save_tensor(tmp_path, "Log-op2", np.append(np.ones(1 << 20), np.nan))
    dump = api.register(tmp_path)
    with on_first_open("Log-op2", lambda: os.truncate(file, 1000)):
        job = api.run(f"/dumps/{dump}/{kind}")
    assert (job["verdict"], job["coverage"]["unreadable"]) == ("incomplete", 1)
    assert file.name in job["reasons"][0]


def test_statistics_that_cannot_tell(verdicts, tmp_path, api):
    known = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "Max": 2, "Min": 1}
    unknown = known | {"dtype": "torch.float8_e5m2", "Max": None, "Min": None}
    entries = {"Torch.add.0.forward": {"output": [known]}, "Tensor.to.0.forward": {"output": [unknown]}}
    write(tmp_path, {"step0/rank0/dump.json": json.dumps({"data": entries})})
    assert verdicts(tmp_path)[0] == "incomplete"
    assert verdicts(tmp_path, node="Torch.add.0.forward")[0] == "clean"


@pytest.mark.parametrize(
    ("select", "cause"),
    [
        ({"iterations": [1, 7]}, "iteration 7 was not dumped"),
        ({"ranks": "0,2-3"}, "ranks 2-3 were not dumped"),
        ({"node": ["Log-op47", "Lgo-op47"]}, "'Lgo-op47' is not in the dump"),
    ],
)
def test_a_selection_that_names_what_is_not_there(verdicts, copy_of, select, cause):
    verdict, reasons = verdicts(copy_of("ms20-conv-healthy"), **select)
    assert (verdict, cause in reasons) == ("incomplete", True)


def test_a_failed_job_is_incomplete(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1]).write_bytes(b"")
    dump = api.register(tmp_path)
    job = api.ended(api.ok("POST", f"/dumps/{dump}/diagnoses", {"on_error": "fail"}))
    assert (job["state"], job["verdict"], job["reasons"]) == ("failed", "incomplete", [job["error"]])
    assert api.ok("GET", f"/jobs/{api.ok('GET', f'/dumps/{dump}')['job']}")["verdict"] is None
