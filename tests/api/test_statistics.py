"""The summarise job, and the tensor listing's orders and CSV."""

import csv
import io
import json

import numpy as np
import pytest

from dumpscope.catalog import tensor_order
from tests.serving import save_tensor


def rows_of(response):
    assert response.headers["Content-Type"].startswith("text/csv"), response.text
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def test_one_job_gives_every_tensor_the_statistics_of_its_file(api, copy_of):
    path = copy_of("ms20-conv-fault")
    dump = api.register(path)
    job = api.ok("POST", f"/dumps/{dump}/summaries", wait=60)
    rows = rows_of(api.get(f"/dumps/{dump}/tensors", params={"format": "csv"}))
    arrays = [np.load(path / row["file"]).astype(np.float64) for row in rows]
    assert len(rows) == len(list(path.rglob("*.npy")))
    for row, values in zip(rows, arrays, strict=True):
        finite = values[np.isfinite(values)]
        assert (int(row["nan_count"]), json.loads(row["shape"])) == (np.isnan(values).sum(), list(values.shape))
        if finite.size:
            assert (float(row["max"]), float(row["l2_norm"])) == pytest.approx((finite.max(), np.linalg.norm(finite)))
        else:
            assert row["max"] == ""
    non_finite = sum(not np.isfinite(values).all() for values in arrays)
    assert job["result"] == {"tensors": len(rows), "non_finite": non_finite, "gaps": []}
    assert job["verdict"] is None
    assert api.all(f"/dumps/{dump}/hits", outcome="all") == []


def test_only_the_selection_is_indexed_and_read(api, copy_of):
    dump = api.register(copy_of("ms20-conv-fault"), lazy=True)
    job = api.run(f"/dumps/{dump}/summaries", {"select": {"iterations": 2}, "role": "weight"})
    listed = api.all(f"/dumps/{dump}/tensors", include="summary")
    read = sorted((each["iteration"], each["node"]) for each in listed if each["summary"])
    assert read == [(2, "conv.weight"), (2, "fc.bias"), (2, "fc.weight")]
    assert job["result"]["tensors"] == 3 < len(listed)


def test_what_is_missing_or_unreadable_is_a_gap(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, 2])
    cut = save_tensor(tmp_path, "Mul-op2", np.ones(100))
    dump = api.register(tmp_path)
    cut.write_bytes(cut.read_bytes()[:200])
    job = api.run(f"/dumps/{dump}/summaries", {"select": {"iterations": "0,7", "node": ["*", "Sub-op3"]}})
    assert (job["result"]["tensors"], job["coverage"]["unreadable"]) == (1, 1)
    for gap, word in zip(job["result"]["gaps"], (cut.name, "iteration 7", "Sub-op3"), strict=True):
        assert word in gap
    assert api.ok("POST", f"/dumps/{dump}/summaries", {"on_error": "fail"}, wait=60)["state"] == "failed"


def test_values_that_are_damaged_behind_a_good_header_are_a_gap(api, tmp_path):
    np.save(tmp_path / "good.npy", np.ones(2))
    np.savez_compressed(file := tmp_path / "packed.npz", weight=np.arange(100_000.0))
    packed = file.read_bytes()
    file.write_bytes(packed[:50_000] + b"\xff" * 5000 + packed[55_000:])
    dump = api.register(tmp_path)
    assert api.all(f"/dumps/{dump}/problems") == []
    job = api.run(f"/dumps/{dump}/summaries")
    assert (job["result"]["tensors"], job["coverage"]["unreadable"]) == (1, 1)
    assert ["packed.npz" in gap for gap in job["result"]["gaps"]] == [True]


def test_a_selection_of_nothing_is_a_gap(api, samples):
    job = api.run(f"/dumps/{api.register(samples / 'ms20-conv-fault')}/summaries", {"op_type": "Absent"})
    assert job["result"]["gaps"] == ["No tensor matches. Widen the selection."]


@pytest.mark.parametrize("name", ["ms20-conv-2rank-fault", "probe-stats-mix-2rank-fault"])
@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("sort", ["min", "abs_max", "nan_count", "count", "non_finite"])
def test_sorted_pages_and_csv_keep_ties_in_order_and_the_unknown_last(api, samples, name, sort, order):
    dump = api.register(samples / name)
    api.run(f"/dumps/{dump}/summaries")
    every = api.all(f"/dumps/{dump}/tensors", include="summary")

    def key(tensor):
        summary = tensor["summary"]
        flags = [summary[flag] for flag in ("has_nan", "has_pos_inf", "has_neg_inf")]
        ends = summary["min"], summary["max"]
        derived = {"abs_max": None if None in ends else max(map(abs, ends))}
        derived["non_finite"] = any(flags) or (None if None in flags else False)
        value = (summary | derived)[sort]
        return (1, 0) if value is None else (0, -value if order == "desc" else value)

    expected = [tensor["id"] for tensor in sorted(every, key=key)]
    query = {"sort": sort, "order": order}
    assert [tensor["id"] for tensor in api.all(f"/dumps/{dump}/tensors", limit=150, **query)] == expected
    for limit in {}, {"limit": 7}:
        rows = rows_of(api.get(f"/dumps/{dump}/tensors", params={"format": "csv", **query, **limit}))
        assert [int(row["id"]) for row in rows] == expected[: limit.get("limit")]


def test_csv_runs_past_a_page(api, tmp_path):
    np.savez(tmp_path / "many.npz", **{f"w{number}": np.zeros(1) for number in range(10_001)})
    rows = rows_of(api.get(f"/dumps/{api.register(tmp_path)}/tensors", params={"format": "csv"}))
    assert len({row["node"] for row in rows}) == len(rows) == 10_001
    assert {row["l2_norm"] for row in rows} == {""}


def test_names_sort_by_their_numbers_and_stay_text_in_a_spreadsheet(api, tmp_path):
    for name in "layer10", "=1+1", "layer2":
        np.save(tmp_path / f"{name}.npy", np.array([-1.0]))
    dump = api.register(tmp_path)
    api.run(f"/dumps/{dump}/summaries")
    rows = rows_of(api.get(f"/dumps/{dump}/tensors", params={"format": "csv", "sort": "node", "order": "desc"}))
    assert [(row["node"], row["min"]) for row in rows] == [("layer10", "-1.0"), ("layer2", "-1.0"), ("'=1+1", "-1.0")]
    assert api.all(f"/dumps/{dump}/tensors", sort="node", node="absent") == []


def test_later_pages_keep_the_first_ones_order_or_are_refused(api, tmp_path):
    for number in range(4):
        save_tensor(tmp_path, f"Add-op{number}", [number], timestamp=number + 1)
    dump = api.register(tmp_path)
    path, query = f"/dumps/{dump}/tensors", {"sort": "max", "order": "desc", "limit": 2}
    first = api.ok("GET", path, **query)
    api.run(f"/dumps/{dump}/summaries")
    rest = api.ok("GET", path, cursor=first["next"], **query)
    assert [each["node"] for each in first["items"] + rest["items"]] == [f"Add-op{number}" for number in range(4)]
    tensor_order._orders.clear()
    assert api.get(path, params={"cursor": first["next"], **query}).status_code == 409


def test_a_module_path_selects_for_lists_jobs_and_watchpoints(api, samples):
    path, module = samples / "models/healthy-llama-left-padded", "model.layers.0.mlp.up_proj"
    dump = api.register(path)
    keys = {key for file in path.rglob("dump.json") for key in json.loads(file.read_text())["data"]}
    expected = {key for key in keys if key.startswith(f"Module.{module}.")}
    listed = api.all(f"/dumps/{dump}/tensors", node=module)
    assert {tensor["node"] for tensor in listed} == expected != set()
    assert api.run(f"/dumps/{dump}/summaries", {"select": {"node": module}})["result"]["tensors"] == len(listed)
    watchpoint = {"condition": "too_large", "parameters": {"l2_norm_gt": 0}, "targets": [{"node": module}]}
    job = api.run(f"/dumps/{dump}/checks", {"watchpoints": [watchpoint]})
    assert {hit["tensor"]["node"] for hit in api.all(f"/jobs/{job['id']}/hits")} == expected
