"""A run that is NaN throughout gives a bounded number of hits, and says how many more there were."""

import json
import math

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from dumpscope.checks import repeats
from tests.serving import save_tensor


def outputs(path):
    entries = (entry for file in path.glob("*/*/dump.json") for entry in json.loads(file.read_text())["data"].values())
    return [item for entry in entries for item in entry["output"]]


def test_after_the_first_hits_each_step_lists_one_and_the_rest_are_counted(api, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "MOST_ALIKE", 20)
    transformer_dump.write(tmp_path, Run(150, ranks=2, steps=4, fault_step=0))
    dump = api.register(tmp_path)
    job, hits = api.check(dump, "has_nan")
    with_nan = sum(math.isnan(item["Max"]) for item in outputs(tmp_path))
    assert (job["result"]["hits"], job["result"]["repeated_hits"]) == (27, with_nan - 27)
    assert len({(hit["tensor"]["iteration"], hit["tensor"]["rank"]) for hit in hits}) == 8
    assert f"27 hits, and {with_nan - 27:,} more that say the same" in job["reasons"][0]
    again = api.run(f"/dumps/{dump}/checks")
    assert api.all(f"/jobs/{again['id']}/hits") == api.all(f"/dumps/{dump}/hits") == hits

    job, hits = api.check(dump, "too_large", max_gt=0)
    assert len(hits) == sum(item["Max"] > 0 and item["Min"] > -math.inf for item in outputs(tmp_path)) > 100
    assert job["result"]["undecided"] + job["result"]["repeated_undecided"] == job["coverage"]["undecided"] > with_nan
    assert job["result"]["undecided"] == 27


def test_tensors_with_values_are_all_listed(api, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "MOST_ALIKE", 2)
    for number in range(5):
        save_tensor(tmp_path, f"Add-op{number}", [math.nan])
    assert len(api.check(api.register(tmp_path), "has_nan")[1]) == 5
