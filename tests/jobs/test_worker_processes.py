"""Large files are parsed, and large steps compared, in processes of their own."""

import operator
import os
import signal
import time
from concurrent.futures import wait
from dataclasses import replace

import psutil
import pytest

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from dumpscope.errors import Unavailable
from dumpscope.jobs import worker_processes
from dumpscope.jobs.worker_processes import PARSED_AT_ONCE_BYTES, LocalWorkers
from tests.comparison.runs import compared, pairs
from tests.serving import serving


def test_a_process_is_used_again_raises_the_calls_error_and_ends_with_the_pool():
    with LocalWorkers(2) as workers:
        process = workers.submit_cpu_bound(1, os.getpid).result()
        with pytest.raises(ZeroDivisionError):
            workers.submit_cpu_bound(1, operator.truediv, 1, 0).result()
        workers.submit_cpu_bound(1, print, "this must not reach the pipe").result()
        assert workers.submit_cpu_bound(1, os.getpid).result() == process != os.getpid()
    assert not psutil.pid_exists(process)


def test_a_killed_process_fails_its_call_and_no_other():
    with LocalWorkers(1) as workers:
        with pytest.raises(Unavailable, match="status -9, most likely for lack of memory"):
            workers.submit_cpu_bound(1, signal.raise_signal, signal.SIGKILL).result()
        assert workers.submit_cpu_bound(1, abs, -1).result() == 1


def test_a_process_that_ended_while_idle_is_replaced():
    with LocalWorkers(1) as workers:
        idle = psutil.Process(workers.submit_cpu_bound(1, os.getpid).result())
        idle.kill()
        while idle.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert workers.submit_cpu_bound(1, abs, -1).result() == 1


def test_calls_wait_for_memory_and_an_abandoned_one_gives_it_back():
    with LocalWorkers(2) as workers:
        process = workers.submit_cpu_bound(1, os.getpid).result()
        huge = workers.submit_cpu_bound(2 * PARSED_AT_ONCE_BYTES, time.sleep, 600)
        assert not wait([huge], 0.2).done
        small = workers.submit_cpu_bound(1, abs, -1)
        assert not wait([small], 1).done
        workers.abandon(huge)
        assert (small.result(60), psutil.pid_exists(process)) == (1, False)


def test_answers_from_processes_are_those_from_threads(tmp_path, monkeypatch):
    run = Run(2600, ranks=2, steps=2, fault_step=1)
    transformer_dump.write(tmp_path / "dumps/left", run)
    transformer_dump.write(tmp_path / "dumps/right", replace(run, fault_step=None, rounding=1e-6))
    functions, attempt = [], LocalWorkers._attempt

    def noting(self, call):
        functions.append(call.function.args[2].function.__name__)
        return attempt(self, call)

    monkeypatch.setattr(worker_processes.LocalWorkers, "_attempt", noting)
    answers = []
    for name, settings in ("processes", {"workers": 2}), ("inline", {"debug": True}):
        with serving([tmp_path / "dumps"], tmp_path / name, **settings) as api:
            job = compared(api, tmp_path / "dumps/left", tmp_path / "dumps/right")
            diverged = [
                (each["node"], each["rank"], each["carried_error"]) for each in pairs(api, job, status="diverged")
            ]
            answers.append((job["result"]["statuses"], job["result"]["first_divergence"]["node"], diverged))
    assert answers[0] == answers[1]
    assert answers[0][1] == "Tensor.mean.34.forward"
    assert set(functions) == {"read_folders", "on_worker"}
