"""A recording of format version 1 opens in every later release. tests/data/write_recording.py is its program."""

import json

import numpy as np


def test_version_1_gives_its_origin_and_its_values(samples, own_api, diagnose):
    path = samples / "recording-v1"
    assert json.loads((path / "rank0/process-0.json").read_text())["version"] == 1
    dump = own_api.register(path)
    assert own_api.all(f"/dumps/{dump}/problems") == []

    origin = diagnose(path)["origin"]
    assert (origin["node"], origin["iteration"], origin["rank"]) == ("sqrt.0", 1, 0)
    assert [each["index"] for each in origin["positions"]] == [[1, 1]]
    lines = {line["number"]: line["text"] for line in origin["source"]["lines"]}
    assert lines[origin["source"]["line"]].endswith(".sqrt()")

    outputs = own_api.all(f"/dumps/{dump}/tensors", iteration=0, io="output")
    (roots,) = (each for each in outputs if each["node"] == "sqrt.0")
    values = own_api.ok("GET", f"/tensors/{roots['id']}/data", format="json")["values"]
    assert np.ravel(values).tolist() == [1, 2, 3, 4]
