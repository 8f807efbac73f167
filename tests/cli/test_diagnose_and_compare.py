"""`diagnose` and `compare`."""

import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from tests.serving import save_tensor


def test_diagnose_names_the_origin_with_its_source_lines(dumpscope, samples):
    ran = dumpscope("diagnose", samples / "ms20-conv-fault")
    assert (ran.status, "Log-op47" in ran.out) == (1, True)
    assert dumpscope("diagnose", samples / "ms20-conv-fault", "--json").json["origin"]["source"]["lines"]
    assert dumpscope("diagnose", samples / "ms20-conv-fault", "--iterations", "0-1").status == 0
    assert dumpscope("diagnose", samples / "ms20-conv-healthy", "--json")[0] == 0


def test_a_long_name_that_is_set_aside_keeps_its_end(dumpscope):
    key = "callbacks.ModelCheckpoint{'monitor':None,'mode':'min','every_n_train_steps':0,'every_n_epochs':1}.kth_value"
    np.savez("checkpoint.npz", **{key: np.array(np.inf)})
    ran = dumpscope("diagnose", "checkpoint.npz")
    assert (ran.status, "}.kth_value\n" in ran.out, ran.out.endswith(" 1 tensor\n")) == (0, True, True), ran.out


def test_diagnose_reads_source_from_where_it_was_moved(dumpscope, copy_of, tmp_path):
    dump = copy_of("ms20-conv-fault")
    shutil.move(dump / "source", tmp_path / "code")
    source = dumpscope("diagnose", dump, "--json").json["origin"]["source"]
    assert source["lines"] == []
    moved = f"{source['file'].rpartition('/')[0]}=code"
    assert dumpscope("diagnose", dump, "--json", "--source-map", moved).json["origin"]["source"]["lines"]


def test_compare_two_runs(dumpscope, samples):
    fault, healthy = samples / "ms20-conv-fault", samples / "ms20-conv-healthy"
    ran = dumpscope("compare", fault, healthy, "--json", "--csv", "pairs.csv")
    assert (ran.status, ran.json["first_divergence"]["node"].rpartition("/")[2]) == (1, "Add-op46")
    with open("pairs.csv", encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == ran.json["matched"] + ran.json["unmatched"]
    assert dumpscope("compare", fault, healthy, "--iterations", 1).status == 0
    assert "share the output" in dumpscope("compare", fault, healthy, "--json", "--csv", "-").err


def test_compare_parts_of_one_run_by_a_tolerance(dumpscope, tmp_path):
    for rank, value in enumerate([1, 1.01]):
        save_tensor(tmp_path / "dump", "Add-op1", [value] * 4, rank=rank)
    ranks = "compare", "dump", "--left-rank", 1, "--right-rank", 0
    assert [dumpscope(*ranks, "--tolerance", tolerance).status for tolerance in (0.001, 0.1)] == [1, 0]
    assert "Name a reference" in dumpscope("compare", "dump").err


def test_compare_pairs_by_a_mapping_and_never_passes_on_nothing(dumpscope, tmp_path):
    save_tensor(tmp_path / "left", "old", [1, 2])
    save_tensor(tmp_path / "right", "new", [1, 2])
    save_tensor(tmp_path / "wider", "old", np.ones(3, np.float32))
    (tmp_path / "names.csv").write_text("old,new\n")
    assert dumpscope("compare", "left", "right").status == 2
    assert dumpscope("compare", "left", "right", "--mapping", "names.csv").status == 0
    assert dumpscope("compare", "left", "wider").status == 1


def test_the_report_names_the_other_ranks_and_later_steps_are_not_read(dumpscope, tmp_path):
    run = Run(150, ranks=2, steps=30, fault_step=0)
    transformer_dump.write(tmp_path / "dump", run)
    (tmp_path / "dump/step29/rank0/dump.json").unlink()
    (tmp_path / "dump/step29/rank0/dump.json").write_text("no JSON")
    ran = dumpscope("diagnose", "dump", "--workers", 2)
    assert (ran.status, run.origin in ran.out) == (1, True)
    assert re.search(r"^Ranks +rank 0 got it from Distributed.all_reduce", ran.out, re.MULTILINE)
    assert "unreadable" not in ran.out
    assert "step29" in dumpscope("ls", "dump").out


@pytest.mark.parametrize("command", ["diagnose", "check", "compare"])
def test_statistics_never_load_numba(samples, command):
    dumps = [str(samples / "probe-stats-l1-fault"), str(samples / "probe-stats-l1-healthy")]
    arguments = [command, *dumps[: 2 if command == "compare" else 1]]
    program = f"import sys; from dumpscope import cli; print(cli.run({arguments}), 'numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("1 False\n")
