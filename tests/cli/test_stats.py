import csv

import numpy as np
import pandas as pd
import pytest

from tests.serving import save_tensor


@pytest.fixture
def dump(tmp_path):
    path = tmp_path / "dump"
    save_tensor(path, "Add-op1", [3, -4])
    save_tensor(path, "Mul-op2", [np.nan, 1], timestamp=2)
    save_tensor(path, "fc.weight", [20, 0], timestamp=3)
    return path


def test_the_table_is_sorted_largest_first_and_marks_nan(dumpscope, dump):
    ran = dumpscope("stats", dump, "--sort", "abs_max")
    heading, *rows, _, totals = ran.out.splitlines()
    assert (ran.status, totals) == (0, "3 tensors; 1 with NaN or Inf, which the figures leave out.")
    assert [row.split()[heading.split().index("l2_norm")] for row in rows] == ["20", "5", "1"]
    assert rows[2].endswith("Mul-op2  (1 NaN in 2 values)")
    assert "zero_count" in dumpscope("stats", dump, "--sort", "zero_count").out


def test_csv_and_json_have_the_same_rows(dumpscope, dump):
    options = "--sort", "min", "--reverse", "--limit", 2
    items = dumpscope("stats", dump, *options, "--json", "--csv", "out.csv").json["items"]
    piped = csv.DictReader(dumpscope("stats", dump, *options, "--csv", "-").out.splitlines())
    assert [item["summary"]["min"] for item in items] == [float(row["min"]) for row in piped] == [-4, 0]
    assert pd.read_csv("out.csv")["id"].tolist() == [item["id"] for item in items]


def test_it_works_on_a_server_and_narrows_by_role(dumpscope, dump, api):
    ran = dumpscope("stats", dump, "--role", "weight", "--json", "--server", api.url, "--token", api.token)
    assert [(item["node"], item["summary"]["max"]) for item in ran.json["items"]] == [("fc.weight", 20)]


def test_its_csv_is_the_servers(dumpscope, samples, api, tmp_path):
    for name in "ms20-conv-fault", "probe-stats-l1-fault":
        dumpscope("stats", samples / name, "--csv", "out.csv", "--server", api.url, "--token", api.token)
        served = api.get(f"/dumps/{api.register(samples / name)}/tensors", params={"format": "csv"})
        assert (tmp_path / "out.csv").read_bytes() == served.content


def test_an_unusable_file_gives_the_rest_and_status_2(dumpscope, dump):
    cut = save_tensor(dump, "Sub-op3", np.ones(100), timestamp=4)
    cut.write_bytes(cut.read_bytes()[:200])
    ran = dumpscope("stats", dump)
    assert (ran.status, "Add-op1" in ran.out, cut.name in ran.err) == (2, True, True)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--sort", "norm"], "Did you mean 'l2_norm'"),
        (["--csv", "-", "--json"], "Choose one"),
        (["--csv", "dump/out.csv"], "inside the dump"),
        (["--role", "input"], "No tensor matches"),
    ],
)
def test_a_mistake_is_named(dumpscope, dump, options, named):
    ran = dumpscope("stats", dump, *options)
    assert (ran.status, ran.out, named in ran.err) == (2, "", True), ran.err
