import json

import numpy as np
import pytest

from tests.serving import save_tensor

NAN, INF = np.nan, np.inf


def plant(dump, pattern, value=NAN):
    (file,) = dump.glob(pattern)
    values = np.load(file)
    values.flat[0] = value
    np.save(file, values)


def test_positions_are_those_of_the_file(samples, diagnose):
    origin = diagnose(samples / "ms20-conv-fault")["origin"]
    values = np.load(samples / "ms20-conv-fault" / origin["tensor"]["file"])
    assert [each["index"] for each in origin["positions"]] == np.argwhere(np.isinf(values))[:10].tolist()
    assert origin["holds"] == "65 -Inf among 128 values"
    assert origin["inputs"][0]["tensor"]["summary"]["zero_count"] == 65


def test_positions_pass_over_the_mask(samples, diagnose):
    origin = diagnose(samples / "hard-cases/ms210-mask-fault")["origin"]
    assert [each["index"] for each in origin["positions"]] == [[2, column] for column in range(5)]


def test_run_up(samples, diagnose):
    run_up = diagnose(samples / "hard-cases/probe-growth")["origin"]["run_up"]
    assert [point["node"] for point in run_up["points"]] == [f"Functional.linear.{n}.forward" for n in range(10)]
    assert run_up["ratio"] == pytest.approx(2, rel=0.1)
    assert diagnose(samples / "hard-cases/probe-scaler-broken")["origin"]["run_up"]["over"] == "iterations"
    assert diagnose(samples / "ms20-conv-fault")["origin"]["run_up"] is None


def test_a_value_that_vanishes(samples, diagnose):
    origin = diagnose(samples / "ms20-flow-fault")["origin"]
    path = origin["path"]
    edges = {(path["nodes"][e["producer"]]["op_type"], path["nodes"][e["consumer"]]["op_type"]) for e in path["edges"]}
    assert {("SqrtGrad", "ReluGrad"), ("SqrtGrad", "ReduceSum")} <= edges
    assert [each["op_type"] for each in path["nodes"] if each["state"] == "absorbed"] == ["ReluGrad"]
    assert (path["reaches_weights"], path["inferred"]) == (False, False)
    assert [each["node"] for each in origin["forward"]] == ["Default/network-Net/Sqrt-op140"]


@pytest.mark.parametrize("name", ["probe-stats-mix-2rank-fault", "planted/hidden_reduction-statistics-L1"])
def test_a_rank_that_received_it(samples, diagnose, name):
    origin = diagnose(samples / name)["origin"]
    assert [(each["rank"], each["received"]) for each in origin["ranks_reached"]] == [(0, True)]
    assert origin["path"]["inferred"]


def test_only_the_receiving_rank_selected(samples, diagnose):
    origin = diagnose(samples / "probe-stats-mix-2rank-fault", select={"ranks": 0})["origin"]
    assert origin["node"] == "Distributed.all_reduce.0.forward"
    assert "another rank" in origin["explanation"]


def test_selections(samples, diagnose):
    dump = samples / "probe-stats-l1-fault"
    assert diagnose(dump, select={"iterations": "0-1"})["origin"] is None
    late = diagnose(dump, select={"iterations": 3})["origin"]
    assert late["kind"] == "parameter"
    assert "Iterations 0 to 2 were not dumped or not selected" in late["explanation"]
    narrow = diagnose(dump, select={"node": "Functional.cross_entropy"})["origin"]
    assert (narrow["node"], narrow["kind"]) == ("Functional.cross_entropy.0.forward", "input")
    assert "outside the selected nodes, at Torch.log.0.forward" in narrow["explanation"]
    assert "No tensor was checked" in diagnose(dump, select={"iterations": 99})["notes"][0]


@pytest.mark.parametrize("node", ["MatMul-op54", "BiasAdd-*"])
def test_a_selected_reader_names_the_real_start_however_near(samples, diagnose, node):
    origin = diagnose(samples / "ms20-conv-fault", select={"node": node})["origin"]
    assert "selected nodes, at Default/network-Net/features-LogFeatures/Log-op47" in origin["explanation"]


def test_a_pattern_moves_the_origin_on(samples, diagnose):
    found = diagnose(samples / "probe-stats-l1-fault", set_aside=["Torch.log.*"])
    assert found["origin"]["node"] == "Functional.linear.0.forward"
    assert (found["set_aside"][0]["reason"], found["set_aside"][0]["node"]) == ("pattern", "Torch.log.0.forward")
    assert diagnose(samples / "ms20-flow-fault", set_aside=["SqrtGrad-*"])["origin"] is None


def test_reading_stops_at_the_origin(own_api, diagnose, tmp_path):
    for iteration in range(5):
        save_tensor(tmp_path, "Log-op1", [1, -INF if iteration == 1 else 2], iteration)
    assert diagnose(tmp_path)["coverage"]["checked"] == 2
    listed = own_api.all(f"/dumps/{own_api.register(tmp_path)}/tensors", include="summary")
    assert [each["summary"] is not None for each in listed] == [True, True, False, False, False]


@pytest.mark.parametrize(("cut", "warned"), [(0, True), (2, False)])
def test_an_unreadable_file_is_named_if_it_comes_first(diagnose, tmp_path, cut, warned):
    files = [save_tensor(tmp_path, "Log-op1", [1, NAN if step == 1 else 2], step) for step in range(3)]
    files[cut].write_bytes(files[cut].read_bytes()[:-2])
    found = diagnose(tmp_path)
    assert (found["origin"]["iteration"], found["coverage"]["unreadable"]) == (1, 1)
    assert ("true origin may be earlier" in found["origin"]["explanation"]) == warned


def test_statistics_that_cannot_decide(copy_of, diagnose):
    dump = copy_of("probe-stats-l1-healthy")
    file = next(dump.glob("step1/*/dump.json"))
    document = json.loads(file.read_text())
    document["data"]["Torch.log.0.forward"]["output"][0] |= {"Max": None, "Min": None}
    file.write_text(json.dumps(document))
    found = diagnose(dump)
    assert (found["origin"], found["coverage"]["undecided"]) == (None, 1)
    assert "Torch.log.0.forward" in found["notes"][0]


@pytest.mark.parametrize(("stored", "kind"), [("inputs0", "input"), ("conv.weight", "parameter")])
def test_a_stored_value_in_a_dump_of_outputs(copy_of, diagnose, stored, kind):
    dump = copy_of("ms20-conv-healthy")
    for file in dump.rglob("*.input.*.npy"):
        file.unlink()
    plant(dump, f"rank_0/Net/0/0/Parameter.{stored}.*")
    plant(dump, "rank_0/Net/0/0/Conv2D.*")
    origin = diagnose(dump)["origin"]
    assert (origin["kind"], origin["op_type"], origin["tensor"]["node"]) == (kind, "Conv2D", stored)


def test_a_mask_without_a_graph(diagnose, tmp_path):
    for step, weights in enumerate([[[1, 0], [0.5, 0.5]], [[NAN, NAN], [0.5, 0.5]]]):
        save_tensor(tmp_path, "Add-op1", [[-INF if step else 3, -INF], [1, 1]], step, timestamp=1)
        save_tensor(tmp_path, "Softmax-op2", weights, step, timestamp=2)
    found = diagnose(tmp_path)
    assert (found["origin"]["node"], found["origin"]["iteration"]) == ("Softmax-op2", 1)
    assert [group["reason"] for group in found["set_aside"]] == ["mask"]


def test_plain_files(diagnose, tmp_path):
    for step in range(3):
        (folder := tmp_path / f"step_{step}").mkdir()
        np.save(folder / "causal.npy", np.triu(np.full((3, 3), -INF), 1))
        np.save(folder / "loss.npy", np.array(NAN if step else 1))
        np.save(folder / "prediction.npy", np.array([1, INF if step else 2]))
    np.save(tmp_path / "final.npy", np.array([NAN, NAN]))
    origin = diagnose(tmp_path)["origin"]
    assert (origin["node"], origin["iteration"], origin["source"]) == ("prediction", 1, None)
    assert "no order" in origin["explanation"]


def test_following_reports_the_fault_and_not_the_skipped_step(samples, unexcused_when_followed):
    scaled = samples / "planted/scaler_with_clipping-statistics-L1"
    steps = [scaled / "step0", scaled / "step5", samples / "planted/low_rank-statistics-L1/step1"]
    assert unexcused_when_followed(steps) == {2}
