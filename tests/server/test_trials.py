"""The long trials of benchmarks/, run small. Each asserts its own promise."""

from benchmarks import kills, leaks, listeners
from benchmarks.training import Training


def test_kills_change_no_answer(tmp_path):
    training = Training(tmp_path / "dump", nodes=1000, fault_share=0.005, elements=2048)
    landed = kills.trial(tmp_path, training, iterations=60, kills_each=1, kills_per_run=1)
    assert (landed["index"], landed["check"]) == (1, 1)


def test_all_listeners_hear_the_same_hits(tmp_path):
    plan = listeners.Plan(clients=10, backlog=50, iterations=5, seconds_each=0.2, poll_seconds=0.1)
    stats = listeners.trial(tmp_path, plan)
    assert stats.hits == 50 + 5 * 4
    assert stats.reconnections > 0


def test_requests_leave_no_file_open(tmp_path):
    assert len(leaks.trial(tmp_path, requests=160)) == 6
