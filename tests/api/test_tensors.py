import io
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tests.serving import save_tensor


@pytest.fixture(scope="module")
def conv(api, samples):
    return api.register(samples / "ms20-conv-fault")


@pytest.fixture(scope="module")
def log(api, conv):
    (tensor,) = api.all(f"/dumps/{conv}/tensors", node="Log-op47", iteration=2, io="output")
    return tensor


def test_tensors_come_in_the_order_that_they_ran(api, conv, samples):
    files = (samples / "ms20-conv-fault/rank_0/Net/0/2").iterdir()
    expected = [file.name for file in sorted(files, key=lambda file: int(file.name.split(".")[-5]))]
    listed = api.all(f"/dumps/{conv}/tensors", iteration=2, limit=7)
    assert [tensor["file"].rpartition("/")[2] for tensor in listed] == expected


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({"node": "Default/network-Net/features-LogFeatures/Log-op47"}, 8),
        ({"node": "Default/network-Net/features-LogFeatures", "io": "output"}, 8),
        ({"node": "*/Log-op4?", "iteration": "1-2"}, 4),
        ({"node": ["Log-op47", "fc.bias"], "iteration": "0,3", "io": "output"}, 4),
        ({"node": "Log-op4"}, 0),
        ({"role": "weight", "iteration": 0}, 3),
        ({"role": "constant"}, 17),
        ({"op_type": "SoftmaxCrossEntropyWithLogits", "slot": "1", "io": "output"}, 4),
        ({"net": "Other"}, 0),
        ({"graph": 1}, 0),
        ({"rank": 0, "net": "Net", "graph": 0}, 337),
        ({"iteration": ",".join(map(str, range(1, 200, 2))) + ",300-400"}, 160),
    ],
)
def test_filters(api, conv, query, count):
    assert len(api.all(f"/dumps/{conv}/tensors", **query)) == count


def test_repeated_files_are_numbered_in_time_order(api, tmp_path):
    for timestamp in 1000, 999:
        save_tensor(tmp_path, "Add-op1", [timestamp], timestamp=timestamp)
    dump = api.register(tmp_path)
    first = save_tensor(tmp_path, "Add-op1", [5], timestamp=5)
    api.run(f"/dumps/{dump}/index")
    assert [(t["timestamp"], t["occurrence"]) for t in api.all(f"/dumps/{dump}/tensors")] == [
        (5, 0),
        (999, 1),
        (1000, 2),
    ]
    assert [t["timestamp"] for t in api.all(f"/dumps/{dump}/tensors", last=True)] == [1000]
    first.unlink()
    api.run(f"/dumps/{dump}/index")
    assert [t["occurrence"] for t in api.all(f"/dumps/{dump}/tensors")] == [0, 1]


def test_every_encoding_holds_the_files_values(api, log, samples):
    expected = np.load(samples / "ms20-conv-fault" / log["file"])[1, :, ::-2]
    route, query = f"/tensors/{log['id']}/data", {"slice": "1, :, ::-2"}
    np.testing.assert_array_equal(np.load(io.BytesIO(api.get(route, params=query).content)), expected)
    raw = api.get(route, params=query, headers={"Accept": "application/octet-stream"})
    assert (raw.headers["x-tensor-dtype"], raw.headers["x-tensor-shape"]) == ("float32", "2,2,4")
    assert raw.content == expected.tobytes()
    (packed,) = safetensors.numpy.load(api.get(route, params=query | {"format": "safetensors"}).content).values()
    np.testing.assert_array_equal(packed, expected)
    document = json.loads(api.get(route, params=query | {"format": "json"}).text, parse_constant=pytest.fail)
    np.testing.assert_array_equal(np.array(document["values"], object).astype(np.float32), expected)
    assert "-Inf" in api.get(route, params=query | {"format": "text"}).text


def test_bfloat16_is_widened_in_npy_and_native_in_raw(api, samples):
    dump = api.register(samples / "ms210-names")
    tensor = next(each for each in api.all(f"/dumps/{dump}/tensors") if each["dtype"] == "bfloat16")
    raw = api.get(f"/tensors/{tensor['id']}/data", params={"format": "raw"}).content
    assert (samples / "ms210-names" / tensor["file"]).read_bytes().endswith(raw)
    widened = np.load(io.BytesIO(api.get(f"/tensors/{tensor['id']}/data").content))
    np.testing.assert_array_equal(
        widened.ravel(), np.frombuffer(raw, ml_dtypes.bfloat16).astype(np.float32), strict=True
    )


def test_stats_histogram_and_preview_see_the_infinities(api, log, samples):
    values = np.load(samples / "ms20-conv-fault" / log["file"])
    stats = api.ok("GET", f"/tensors/{log['id']}/stats")
    assert (stats["neg_inf_count"], stats["max"]) == (65, values.max())
    assert stats["first_non_finite"][0] == {"index": np.argwhere(np.isinf(values))[0].tolist(), "value": "-Infinity"}
    histogram = api.ok("GET", f"/tensors/{log['id']}/histogram", bins=5)
    assert histogram["counts"] == np.histogram(values[np.isfinite(values)].astype(float), 5)[0].tolist()
    assert np.sum(api.ok("GET", f"/tensors/{log['id']}/preview", rows=2, columns=2)["neg_inf_counts"]) == 65


def test_a_replaced_file_keeps_its_id_and_gets_a_new_etag(api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [1, 2])
    (tensor,) = api.all(f"/dumps/{api.register(tmp_path)}/tensors")
    route = f"/tensors/{tensor['id']}/data"
    etag = api.get(route).headers["etag"]
    assert api.get(route, headers={"If-None-Match": etag}).status_code == 304
    assert api.get(route, params={"slice": "0"}).headers["etag"] != etag
    np.save(file, np.arange(6).reshape(2, 3))
    replaced = api.get(route, headers={"If-None-Match": etag})
    assert np.load(io.BytesIO(replaced.content)).tolist() == [[0, 1, 2], [3, 4, 5]]
    file.unlink()
    assert api.get(route).status_code == 410
    api.run(f"/dumps/{tensor['dump']}/index")
    assert api.get(route).status_code == 410
    assert api.all(f"/dumps/{tensor['dump']}/tensors") == []


def test_a_statistics_dump_says_how_to_record_values(api, samples):
    tensor = api.all(f"/dumps/{api.register(samples / 'probe-stats-l1-healthy')}/tensors", include="summary")[0]
    assert not tensor["has_values"]
    assert (tensor["summary"]["has_nan"], tensor["summary"]["abs_mean"]) == (False, None)
    assert api.ok("GET", f"/tensors/{tensor['id']}/stats")["max"] == tensor["summary"]["max"]
    refusal = api.get(f"/tensors/{tensor['id']}/data")
    assert refusal.status_code == 409
    assert "task" in refusal.json()["detail"]


def test_series_and_overview_follow_the_summaries(api, tmp_path):
    for iteration, rank, values in (0, 0, [1, -3]), (0, 1, [2, np.nan]), (5, 0, [np.inf, 4]):
        file = save_tensor(tmp_path, "Add-op1", values, iteration, rank)
    dump = api.register(tmp_path)
    node = api.all(f"/dumps/{dump}/tensors")[0]["node_id"]

    def overview():
        keys = "iteration", "rank", "summarised", "nan", "inf", "abs_max"
        return [tuple(cell[key] for key in keys) for cell in api.all(f"/dumps/{dump}/overview", limit=2)]

    assert overview() == [(0, 0, 0, 0, 0, None), (0, 1, 0, 0, 0, None), (5, 0, 0, 0, 0, None)]
    api.check(dump, "has_nan")
    assert overview() == [(0, 0, 1, 0, 0, 3), (0, 1, 1, 1, 0, 2), (5, 0, 1, 0, 1, 4)]
    series = api.all(f"/nodes/{node}/series", statistic="min", rank=0)
    assert [(point["iteration"], point["value"], point["non_finite"]) for point in series] == [
        (0, -3, False),
        (5, 4, True),
    ]
    np.save(file, [1.0])
    api.run(f"/dumps/{dump}/index")
    assert overview()[2] == (5, 0, 0, 0, 0, None)
