import json

import numpy as np
import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from tests.serving import save_tensor

RULES = """
[[watchpoints]]
name = "large"
condition = "too_large"
parameters = { max_gt = 4 }
targets = [{ node = "Add-*" }]

[[watchpoints]]
condition = "has_nan"
enabled = false
"""


@pytest.fixture
def dump(tmp_path):
    """Twenty iterations, ten apart, on two ranks. The weight is the iteration plus one."""
    for iteration in range(0, 200, 10):
        for rank in 0, 1:
            save_tensor(tmp_path / "dump", "fc.weight", [iteration + 1], iteration, rank)
            save_tensor(tmp_path / "dump", "Add-op1", [5 if (iteration, rank) == (30, 1) else 1], iteration, rank)
    return tmp_path / "dump"


def places(ran):
    return [(hit["tensor"]["node"], hit["tensor"]["iteration"], hit["tensor"]["rank"]) for hit in ran.json["hits"]]


def test_the_report_leads_with_the_first_hit_and_ends_with_coverage(dumpscope, samples):
    ran = dumpscope("check", samples / "ms20-conv-2rank-fault", "--limit", 2)
    log = np.load(next(samples.glob("ms20-conv-2rank-fault/rank_1/*/*/2/Log.*.output.*")))
    lines = ran.out.splitlines()
    assert (ran.status, ran.err, lines[2]) == (1, "", "Iteration 2, rank 1")
    assert f"Log-op47 output 0  {np.isinf(log).sum()} -Inf in {log.size} values" in lines[3]
    assert ran.out.index("All hits") < ran.out.index("Coverage: ")
    assert "\x1b" not in ran.out


def test_a_healthy_run_exits_0(dumpscope, samples):
    assert dumpscope("check", samples / "ms20-conv-healthy").status == 0


def test_flags_and_files_give_the_same_hits(dumpscope, dump, tmp_path):
    (tmp_path / "rules.toml").write_text(RULES, newline="\r\n", encoding="utf-8-sig")
    rule = {"condition": 15, "parameters": {"max_gt": 4}, "targets": [{"op_type": "Add"}]}
    (tmp_path / "rules.json").write_text(json.dumps([rule]))
    for options in (
        ["-w", "rules.toml"],
        ["-w", "rules.json"],
        ["-c", "too_large:max_gt=4,min_lt=-inf", "--node", "Add-op1"],
        ["-c", "MAX_GT", "-p", "param = 4", "--role", "activation"],
    ):
        ran = dumpscope("check", dump, "--json", *options)
        assert (ran.status, ran.json["job"]["result"]["hits"], places(ran)) == (1, 1, [("Add-op1", 30, 1)])
    assert dumpscope("check", dump, "-c", "has_nan").status == 0


def test_narrowing_keeps_the_previous_iteration_and_indexes_little(dumpscope, dump):
    change = "-c", "change_too_large:abs_mean_update_ratio_gt=0.01", "--node", "fc.weight", "--json"
    ran = dumpscope("check", dump, *change, "--iterations", "100-110", "--ranks", 1)
    assert [hit["parameters"][0]["actual"] for hit in ran.json["hits"]] == pytest.approx([10 / 91, 10 / 101])
    assert dumpscope("ls", dump, "-i", 100, "--json").json["dump"]["iterations"] == [100]
    assert len(dumpscope("check", dump, *change).json["hits"]) == 38


def test_narrowing_to_a_rank_keeps_its_peers(dumpscope, dump):
    ran = dumpscope("check", dump, "-c", "rank_mismatch", "--op-type", "Add", "-r", 1, "-i", 30, "--json")
    assert places(ran) == [("Add-op1", 30, 1)]


def test_the_answer_follows_the_files_and_not_the_cache(dumpscope, dump):
    assert dumpscope("check", dump, "-c", "has_nan").status == 0
    file = save_tensor(dump, "Add-op1", [np.nan, 1], iteration=50)
    assert places(dumpscope("check", dump, "-c", "has_nan", "--json")) == [("Add-op1", 50, 0)]
    file.unlink()
    assert dumpscope("check", dump, "-c", "has_nan").status == 0


def test_a_command_works_while_another_holds_the_cache(dumpscope, dump):
    with FileLock(user_cache_path("dumpscope") / "whole/lock"):
        assert dumpscope("check", dump, "-c", "max_gt:param=4").status == 1


def test_finding_nothing_is_not_clean_when_something_was_unreadable(dumpscope, dump):
    file = save_tensor(dump, "Mul-op2", [1, 2], iteration=10)
    file.write_bytes(file.read_bytes()[:-1])
    ran = dumpscope("check", dump, "-c", "has_nan")
    assert (ran.status, file.name in ran.out, "could not be used" in ran.err) == (2, True, True)
    assert dumpscope("check", dump, "-c", "has_nan", "-i", "20-").status == 0
    assert dumpscope("check", dump, "-c", "max_gt:param=4").status == 1
    assert "on_error is fail" in dumpscope("check", dump, "--on-error", "fail").err


def test_a_check_that_decides_nothing_exits_2(dumpscope, dump):
    first = "check", dump, "-i", 0, "-c", "not_changed"
    ran = dumpscope(*first, "--undecided")
    assert (ran.status, "no previous iteration" in ran.out, "could judge none" in ran.err) == (2, True, True)
    assert dumpscope(*first, "-c", "is_overflow").status == 2
    assert dumpscope(*first, "-c", "has_nan").status == 2
    assert dumpscope("check", dump, "-i", 0, "-c", "has_nan").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--node", "Ad-op1"], "Did you mean 'Add-op1'?"),
        (["-c", "has_nann"], "Did you mean 'has_nan'?"),
        (["-c", "too_large"], "no threshold"),
        (["-c", "too_large:max_gt=big"], "max_gt"),
        (["-c", "too_large:max_gt=1,5"], "'5'"),
        (["-p", "max_gt=1"], "belong to a --condition"),
        (["--iterations", "5-2"], "runs backwards"),
        (["--iterations", "7"], "Choose among iterations 0, 10"),
        (["--ranks", "7"], "ranks 0-1"),
        (["-c", "has_nan", "--role", "gradient"], "selects no tensor"),
        (["-w", "absent.toml"], "absent.toml"),
        (["--server", "127.0.0.1:1", "--source-map", "/a=/b"], "the server's to set"),
        (["--nonsense"], "No such option"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(dumpscope, dump, options, message):
    ran = dumpscope("check", dump, *options)
    assert (ran.status, message in ran.err) == (2, True), ran.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULES.replace("parameters", "parameter"), "watchpoint 1: parameter: no such field"),
        (RULES.replace("[watchpoints]", "[watchpoint]"), "called 'watchpoints'"),
        (RULES.replace("Add-*", "Ad-op1"), "Did you mean 'Add-op1'?"),
        (RULES.replace("4 }", "4"), "not valid TOML"),
        ("", "no enabled watchpoint"),
    ],
)
def test_a_bad_watchpoint_file_is_named(dumpscope, dump, tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    ran = dumpscope("check", dump, "-w", "rules.toml")
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_a_wrong_path_suggests_the_right_one(dumpscope, dump):
    assert f"Did you mean '{dump}'?" in dumpscope("check", dump.with_name("dupm")).err
    assert "There is no directory" in dumpscope("check", "~no-such-user/dump").err
    assert f"dump at {dump};" in dumpscope("check", dump / "rank_0").err


def test_a_remote_check_leaves_the_registration_and_watchpoints_as_they_were(dumpscope, dump, api, monkeypatch):
    number = api.register(dump, name="theirs")
    api.watch(number, "max_gt", param=0)
    before = api.all(f"/dumps/{number}/watchpoints")
    monkeypatch.setenv("DUMPSCOPE_SERVER", api.url)
    monkeypatch.setenv("DUMPSCOPE_TOKEN", api.token)
    for name in dump, "theirs", number, dump / "rank_0/..":
        ran = dumpscope("check", name, "-c", "max_gt:param=4", "-i", 30, "-n", "Add-op1", "--json")
        assert places(ran) == [("Add-op1", 30, 1)]
    assert ran.json["hits"] == api.all(f"/jobs/{ran.json['job']['id']}/hits")
    assert ran.json["job"] == api.ended(ran.json["job"])
    assert (api.all(f"/dumps/{number}/watchpoints"), api.ok("GET", f"/dumps/{number}")["select"]) == (before, None)


def test_names_cannot_steer_the_terminal(dumpscope, tmp_path):
    save_tensor(tmp_path / "dump", "[red]\x1b[2J\x9b\u202e", [np.nan])
    for command in ["check"], ["check", "--json"], ["ls"], ["diagnose"]:
        printed = dumpscope(*command, "dump").out
        assert "[red]" in printed
        assert printed.replace("\n", "").isprintable()
