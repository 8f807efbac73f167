"""`dumpscope record`, around real training processes."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.recording import iterations, with_operations
from tests.serving import eventually

LOOP = """
import os, sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def step(x=None, eps=1.0):
    optimizer.zero_grad()
    loss = (model(torch.randn(6, 4) if x is None else x).abs() * eps).log().square().mean()
    loss.backward()
    optimizer.step()
"""
DISTRIBUTED = """
import torch
def work(rank=-1, store=None):
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2 if store else -1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for turn in range(500):
        optimizer.zero_grad()
        scale = 0.0 if (turn, torch.distributed.get_rank()) == (7, 1) else 1.0
        (model(torch.randn(6, 4)).square() * scale).log().mean().backward()
        optimizer.step()
    print("went on to the end")
"""
BIN = Path(sys.executable).parent
OLDEST = Path(os.environ.get("OLD_TORCH", "/nowhere"), "bin/python")


@pytest.fixture
def record(launch, monkeypatch):
    """Writes train.py, and records it into `dump`."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(program, *options, command=(sys.executable, "train.py")):
        Path("train.py").write_text(program)
        process = launch("record", "-o", "dump", *options, "--", *command)
        process.out, process.err = process.communicate(timeout=240)
        return process

    return run


def test_one_command_ends_on_the_line_and_stops_the_run(samples, launch, dumpscope, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    shutil.copy(samples / "training-scripts/gaze_angle.py", tmp_path)
    process = launch("record", "--", sys.executable, "gaze_angle.py")
    out, err = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "> 24 | return torch.acos(cosine)" in out
    assert "Origin: iteration 3, rank 0" in out
    assert "stopped the run" in err
    assert "Traceback" not in err
    (dump,) = Path("recordings").iterdir()
    assert sorted(file.stem for file in dump.glob("rank0/light/*")) == ["0", "1", "2", "3"]

    Path("gaze_angle.py").unlink()
    source = dumpscope("diagnose", dump.rename("elsewhere"), "--json").json["origin"]["source"]
    assert "cosine = (a * b)" in {line["number"]: line["text"] for line in source["lines"]}[23]


@pytest.mark.skipif(not OLDEST.exists(), reason="OLD_TORCH names no environment with Python 3.9 and torch 2.4")
def test_the_oldest_python_and_torch_with_no_numpy(samples, record):
    program = (samples / "training-scripts/sensor_amp.py").read_text()
    ran = record(
        f"import sys; sys.modules['numpy'] = None; {program}", "--json", "--values", command=(OLDEST, "train.py")
    )
    origin = json.loads(ran.out)["origin"]
    assert (origin["iteration"], origin["source"]["line"], origin["positions"][0]["index"][0]) == (3, 20, 2)
    assert json.loads(Path("dump/rank0/process-0.json").read_text())["python"].startswith("3.9")
    assert subprocess.run([OLDEST, "train.py"], capture_output=True, text=True).stdout in ran.err


def test_light_prints_the_command_that_records_the_iteration_in_full(record, launch):
    ran = record(
        LOOP + "for turn in range(30): step(torch.randn(6, 4) * (1e39 if turn == 12 else 1))", "--level", "light"
    )
    assert (ran.returncode, with_operations(Path("dump"))) == (1, [])
    assert "iteration 12" in ran.out
    program, *arguments = shlex.split(ran.out.splitlines()[-1])
    assert (program, arguments[:3]) == ("dumpscope", ["record", "--steps", "11-12"])
    assert "Origin: iteration 12" in launch(*arguments).communicate(timeout=120)[0]
    assert with_operations(next(Path("recordings").iterdir())) == [11, 12]


@pytest.mark.parametrize(
    ("ending", "command"),
    [
        ("work()", [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port={}", "train.py"]),
        (
            "import os; torch.multiprocessing.spawn(work, (f'file://{os.getcwd()}/store',), 2)",
            ["sh", "-c", f"cd . && exec {sys.executable} train.py"],
        ),
    ],
    ids=["torchrun", "spawn-from-a-shell"],
)
def test_all_ranks_are_recorded_and_stopped(record, free_tcp_port, ending, command):
    command = [str(each).format(free_tcp_port) for each in command]
    ran = record(f"{DISTRIBUTED}if __name__ == '__main__': {ending}", "--json", command=command)
    found = json.loads(ran.out)
    assert (ran.returncode, found["notes"]) == (1, [])
    assert (found["origin"]["iteration"], found["origin"]["rank"], found["origin"]["op_type"]) == (7, 1, "log")
    assert "went on to the end" not in ran.err
    assert [with_operations(Path("dump"), rank) for rank in (0, 1)] == [[0, 1, 2, 5, 6, 7]] * 2


def test_a_bad_batch_from_workers_is_named_with_its_rows(record):
    program = """
data = torch.randn(60, 4)
data[[19, 22]] = float("nan")
for x in torch.utils.data.DataLoader(data, batch_size=6, num_workers=2): step(x)
"""
    ran = record(LOOP + program)
    assert "Bad input: iteration 3, rank 0" in ran.out
    assert "the model's argument input, rows 1, 4" in " ".join(ran.out.split())
    assert [each.name for each in Path("dump").glob("rank*")] == ["rank0"]


def test_the_programs_environment_stays_its_own(record, monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'theirs'")
    Path("own/options.py").write_text("MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", "own")
    monkeypatch.setenv("SOME_TOKEN", "s3cret-value")
    program = """
import options, sitecustomize
assert options.MARK == sitecustomize.MARK == "theirs" and "dumpscope" not in sys.modules
for _ in range(3): step()
"""
    ran = record(LOOP + program)
    assert ran.returncode == 0, ran.err
    assert not [file for file in Path("dump").rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]


def test_an_exception_keeps_its_status_and_the_unfinished_iteration(record):
    program = """
for _ in range(2): step()
scores = model(torch.randn(6, 4)) / 0 * 0
torch.distributions.Normal(scores, 1)
"""
    ran = record(LOOP + program, "--json", command=["sh", "-c", f"{sys.executable} train.py || exit 7"])
    origin = json.loads(ran.out)["origin"]
    assert (ran.returncode, origin["iteration"], origin["op_type"]) == (7, 2, "div")
    assert "The command failed with status 7" in ran.err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_every_finished_iteration_opens_after_a_kill(launch, own_api, tmp_path, number):
    program = "open('pid', 'w').write(str(os.getpid()))\nwhile True: step(); print('done', file=sys.stderr, flush=True)"
    Path("train.py").write_text(LOOP + program)
    process = launch("record", "-o", "dump", "--json", "--", sys.executable, "train.py")
    eventually(Path("dump/rank0/light/130.safetensors").exists)
    os.kill(process.pid if number == signal.SIGTERM else int(Path("pid").read_text()), number)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, json.loads(out)["origin"]) == (128 + number, None)
    found = iterations(own_api, tmp_path / "dump")
    assert found == list(range(len(found)))
    assert len(found) - err.count("done") in (0, 1)
    assert own_api.all(f"/dumps/{own_api.register(tmp_path / 'dump')}/problems") == []


def test_under_compile_it_says_what_it_could_see(record):
    program = """
model = torch.compile(model, backend="aot_eager")
for turn in range(6): step(eps=0.0 if turn == 4 else 1.0)
"""
    ran = record(LOOP + program)
    assert (ran.returncode, "iteration 4" in ran.out, "Traceback" in ran.err) == (1, True, False)
    assert "torch.compile hides operations" in " ".join(ran.out.split())
    assert "TORCHDYNAMO_DISABLE=1 dumpscope record --steps 4 --" in ran.out


def test_what_compile_hides_is_not_counted_as_clean(record, own_api, tmp_path):
    ran = record(LOOP + 'model = torch.compile(model, backend="eager")\nfor turn in range(3): step()')
    assert (ran.returncode, "Incomplete: torch.compile hides" in ran.err) == (2, True)
    checks = f"/dumps/{own_api.register(tmp_path / 'dump')}/checks"
    assert own_api.run(checks, {})["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("code", "status", "told"), [("pass", 2, "python -I, -E and -S"), ("exit(5)", 5, "failed before anything")]
)
def test_when_nothing_was_recorded_it_says_why(dumpscope, code, status, told):
    ran = dumpscope("record", "--", sys.executable, "-c", code)
    assert (ran.status, told in ran.err, list(Path().glob("recordings/*"))) == (status, True, [])


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--", "train.py"], "Run it as: python train.py"),
        (["--level", "full", "--", "true"], "Choose ops or light"),
        (["--steps", "9-3", "--", "true"], "100-200"),
        (["--level", "light", "--values", "--", "true"], "for the level ops"),
        (["-o", "a:b", "--", "true"], "PYTHONPATH cannot hold"),
        (["-o", "earlier", "--", "true"], "holds an earlier recording"),
    ],
)
def test_mistakes_are_named_before_anything_runs(dumpscope, arguments, told):
    Path("earlier/rank0").mkdir(parents=True)
    Path("earlier/rank0/process-0.json").touch()
    ran = dumpscope("record", *arguments)
    assert (ran.status, told in " ".join(ran.err.split())) == (2, True), ran.err


def test_a_finding_is_printed_with_its_line_and_can_be_silenced(recorded_scripts, dumpscope):
    dump = recorded_scripts / "faulty-vocab_extension"
    ran = dumpscope("diagnose", dump)
    assert (ran.status, ran.out.splitlines()[0]) == (1, "1 finding. No NaN or Inf did harm.")
    assert "Finding: not_in_optimizer, iterations 0-7, rank 0" in ran.out
    assert "> 32 | optimizer = torch.optim.AdamW(" in ran.out
    silenced = dumpscope("diagnose", dump, "--silence", "embed")
    assert (silenced.status, "Silenced   1 finding" in silenced.out) == (0, True)


def test_ctrl_c_is_no_failure_even_if_the_program_calls_it_one(launch):
    program = """open('pid', 'w').write(str(os.getpid()))
try:
    while True: step()
except KeyboardInterrupt:
    sys.exit(1)"""
    Path("train.py").write_text(LOOP + program)
    process = launch("record", "-o", "dump", "--level", "light", "--", sys.executable, "train.py")
    eventually(Path("dump/rank0/light/0-99.safetensors").exists)
    for each in process.pid, int(Path("pid").read_text()):  # as a terminal does
        os.kill(each, signal.SIGINT)
    err = process.communicate(timeout=120)[1]
    assert (process.returncode, "interrupted" in err, "failed" in err) == (130, True, False)


def test_the_advice_for_a_bad_batch_covers_a_loader_that_fetches_ahead(dumpscope):
    program = """ahead = torch.randn(6, 4)
for turn in range(9):
    batch, ahead = ahead, torch.randn(6, 4).abs() * (turn != 5)
    ahead = ahead / ahead.std()  # here
    step(batch)"""
    Path("train.py").write_text(LOOP + program)
    advice = dumpscope("record", "--level", "light", "--", sys.executable, "train.py").out.splitlines()[-1]
    ran = dumpscope(*shlex.split(advice)[1:])
    assert ("--steps 5-6" in advice, "ahead.std()  # here" in ran.out.partition("> ")[2].splitlines()[0]) == (
        True,
        True,
    )
    assert ("vanished" in ran.out, "Set aside" in ran.out) == (False, False)


def test_steps_that_never_come_and_a_crash_are_said(dumpscope):
    Path("train.py").write_text(LOOP + "for _ in range(4): step()\nraise KeyError")
    assert "did not reach" in dumpscope("record", "-o", "dump", "--steps", 50, "--", sys.executable, "train.py").err
    assert "ended with an exception" in dumpscope("diagnose", "dump").out


def test_a_mistyped_silence_is_said(dumpscope, recorded_scripts):
    ran = dumpscope("diagnose", recorded_scripts / "faulty-vocab_extension", "--silence", "not_in_optimiser")
    assert (ran.status, "Did you mean 'not_in_optimizer'?" in ran.err) == (1, True)
