"""The commands that keep running, and what only a real process shows."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.serving import save_tensor


def ended(process, number):
    process.send_signal(number)
    out, err = process.communicate(timeout=30)
    assert "Traceback" not in err, err
    return process.returncode, out, err


def test_help_needs_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-m", "dumpscope", "check", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "fastapi", "sqlalchemy", "httpx"}


def test_the_version_is_the_projects_and_no_commands_summary_is_cut(dumpscope):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert dumpscope("--version")[:2] == (0, f"dumpscope {project['version']}\n")
    assert "..." not in dumpscope("--help").out.partition("Commands:")[2]


def test_config_says_where_each_value_came_from(dumpscope, tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("port = 9000\nworkers = 3\n")
    monkeypatch.setenv("DUMPSCOPE_CONFIG", "settings.toml")
    monkeypatch.setenv("DUMPSCOPE_WORKERS", "5")
    monkeypatch.setenv("DUMPSCOPE_TOKEN", "top-secret")
    printed = dumpscope("config").out
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    assert {"port = 9000 # file settings.toml", "workers = 5 # environment", 'host = "127.0.0.1" # default'} <= lines
    assert "top-secret" not in printed + dumpscope("config", "--json").out


def test_serve_keeps_a_given_token_out_of_its_output_and_explains_a_wrong_root(launch, samples, monkeypatch):
    monkeypatch.setenv("DUMPSCOPE_TOKEN", "top-secret")
    process = launch("serve", samples / "ms20-conv-fault", samples / "ms20-conv-healthy/rank_0", "--port", 0)
    url = process.stdout.readline().split()[-1]
    listed = httpx.get(f"{url}/api/v1/dumps", headers={"Authorization": "Bearer top-secret"}, trust_env=False)
    assert [dump["name"] for dump in listed.json()["items"]] == ["ms20-conv-fault"]
    status, out, err = ended(process, signal.SIGTERM)
    assert (status, "top-secret" in out + err, f"dump at {samples / 'ms20-conv-healthy'};" in err) == (0, False, True)


def test_the_demos_commands_can_be_pasted(launch, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    process, lines = launch("demo", "--port", 0), []
    for line in process.stdout:
        lines.append(line)
        if "-o tensor.npy" in line:
            break
    assert "/#token=" in lines[2]
    answers = [subprocess.check_output(f"{line.strip()} -sf", shell=True) for line in lines if "curl" in line]
    assert json.loads(answers[1])["items"][0]["tensor"]["node"].endswith("/Log-op47")
    assert np.isinf(np.load("tensor.npy")).any()
    assert any("Log-op47" in line for line in process.stdout)
    assert (ended(process, signal.SIGINT)[0], list(scratch.iterdir())) == (0, [])


def test_a_closed_pipe_is_no_error_and_no_finding(launch, samples):
    process = launch("ls", samples / "ms20-conv-fault")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_failed_job_is_reported_once(launch, tmp_path):
    save_tensor(tmp_path / "left", "old", [1])
    save_tensor(tmp_path / "right", "new", [1])
    (line,) = launch("compare", "left", "right").stderr
    assert line.startswith("Error: No tensor found a partner")


def test_watch_reports_each_hit_of_a_growing_run_once(launch, tmp_path, monkeypatch):
    monkeypatch.setenv("DUMPSCOPE_POLL_SECONDS", "0.05")
    (dump := tmp_path / "dump").mkdir()
    process = launch("watch", dump, "-c", "has_nan", "--json")
    assert "Watching" in process.stderr.readline()
    for iteration in range(3):
        save_tensor(dump, "Mul-op2", [1], iteration)
        save_tensor(dump, "Add-op1", [np.nan], iteration)
        assert json.loads(process.stdout.readline())["tensor"]["iteration"] == iteration
    assert ended(process, signal.SIGINT)[:2] == (1, "")


@pytest.mark.parametrize(
    ("last", "options", "status"),
    [("sound", [], 0), ("nan", [], 1), ("cut", [], 2), ("nan", ["--iterations", "5-"], 2)],
)
def test_an_ended_watch_answers_for_all_that_was_written(dumpscope, tmp_path, monkeypatch, last, options, status):
    def write_and_interrupt(_):
        file = save_tensor(tmp_path / "dump", "Add-op1", [np.nan if last == "nan" else 1], iteration=1)
        if last == "cut":
            file.write_bytes(file.read_bytes()[:-1])
        raise KeyboardInterrupt

    save_tensor(tmp_path / "dump", "Add-op1", [1])
    monkeypatch.setattr("dumpscope.cli.hit_stream.Watcher._followed", write_and_interrupt)
    assert dumpscope("watch", "dump", *options).status == status


def batch_script(tmp_path, training):
    """Runs the manual's recipe, with a `train.py` of these lines and an `scancel` that leaves a file.

    The lines may read the job's output so far in `job.log`.
    """
    page = Path(__file__).parents[2] / "docs/tasks/cluster-job.md"
    (recipe,) = re.findall(r"```sh\n([^`]*scancel[^`]*)```", page.read_text())
    (tmp_path / "train.py").write_text(
        f"import time, pathlib\nfrom tests.serving import eventually, save_tensor\n{training}"
    )
    commands = f'python() {{ exec {sys.executable} "$@"; }}; dumpscope() {{ {sys.executable} -m dumpscope "$@"; }}\n'
    commands += "scancel() { touch cancelled; kill $training; }\n"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "DUMPSCOPE_POLL_SECONDS": "0.05"}
    with open("job.log", "w") as log:
        ran = subprocess.run(
            ["bash", "-c", commands + recipe],
            env=environment,
            stdout=log,
            stderr=subprocess.PIPE,
            text=True,
            timeout=90,
        )
    ran.stdout = Path("job.log").read_text()
    return ran


def test_the_batch_recipe_passes_over_an_old_runs_fault_and_ends_with_the_new_run(tmp_path):
    save_tensor(tmp_path / "dump", "Log-op1", [np.nan], iteration=5)
    ran = batch_script(tmp_path, "save_tensor(pathlib.Path('dump'), 'Log-op1', [1])")
    assert (ran.returncode, (tmp_path / "cancelled").exists()) == (0, False)
    assert ran.stdout.startswith("iteration 5")
    assert "No new hits" in ran.stderr


def test_the_batch_recipe_passes_over_old_steps_that_hit_only_beside_new_ones(tmp_path):
    """The old run's second step jumps from the new run's first, until that is replaced too."""
    for iteration in range(3):
        save_tensor(tmp_path / "dump", "fc.weight", [100.0] * 16, iteration)
    save_tensor(tmp_path / "dump", "Log-op1", [np.nan], iteration=2)
    training = (
        "log = pathlib.Path('job.log')",
        "eventually(lambda: 'Log-op1' in log.read_text())",
        "save_tensor(pathlib.Path('dump'), 'fc.weight', [1.0] * 16)",
        "eventually(lambda: 'weights jump' in log.read_text())",
    )
    ran = batch_script(tmp_path, "\n".join(training))
    assert ("weights jump" in ran.stdout, (tmp_path / "cancelled").exists()) == (True, False)


def test_the_batch_recipe_stops_a_new_fault_and_prints_its_origin(tmp_path):
    ran = batch_script(tmp_path, "save_tensor(pathlib.Path('dump'), 'Log-op1', [float('nan')], 2); time.sleep(80)")
    assert (tmp_path / "cancelled").exists()
    assert ran.stdout.startswith("iteration 2, rank 0")
    assert "Origin: iteration 2, rank 0" in ran.stdout


def test_watch_prints_the_origin_while_it_goes_on(launch, samples):
    process = launch("watch", samples / "ms20-conv-2rank-fault", "-c", "max_gt:param=1e30")
    assert next(line for line in process.stdout if "Origin" in line) == "Origin: iteration 2, rank 1\n"
    assert process.poll() is None


@pytest.mark.parametrize("follow", [True, False, None], ids=["followed", "not followed", "not registered"])
def test_a_remote_watch_sees_new_hits_and_leaves_nothing_changed(dumpscope, api, tmp_path, follow):
    dump = tmp_path / "dump"
    save_tensor(dump, "Add-op1", [1])
    if follow is not None:
        api.register(dump, follow=follow)

    def registered():
        return [each for each in api.all("/dumps") if each["path"] == str(dump)]

    def write_once_checked():
        deadline = time.monotonic() + 30
        try:
            while time.monotonic() < deadline and not any(
                api.all("/jobs", dump=each["id"], kind="check", state="succeeded") for each in registered()
            ):
                time.sleep(0.02)
        finally:
            save_tensor(dump, "Add-op1", [np.nan], iteration=1)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_once_checked)
        ran = dumpscope("watch", dump, "--exit-on-hit", "--server", api.url, "--token", api.token)
    writer.result()
    (after,) = registered()
    assert (ran.status, ran.out.startswith("iteration 1"), after["follow"]) == (1, True, bool(follow))
    assert api.all(f"/dumps/{after['id']}/watchpoints") == []
    api.ok("DELETE", f"/dumps/{after['id']}")
