"""Real training under the recorder: it changes nothing, and the diagnosis names the line."""

import json

import pytest

from tests.diagnosis.test_real_training import MODEL_FAULTS
from tests.recording import changed_by_recording, dumps_in, iterations, record_all


def alarms(api, diagnose, dumps):
    verdicts = {
        dump.name: (diagnose(dump)["verdict"], api.run(f"/dumps/{api.register(dump)}/checks", {})["verdict"])
        for dump in dumps
    }
    return {name: found for name, found in verdicts.items() if found != ("clean", "clean")}


def marked_places(diagnose, dumps):
    origins = {dump.name: diagnose(dump)["origin"] for dump in dumps}
    return {
        name: each and (each["source"]["code"].endswith("# here"), each["iteration"], each["rank"])
        for name, each in origins.items()
    }


def test_scripts_with_reported_mistakes(samples, recorded_scripts, diagnose):
    truths = json.loads((samples / "training-scripts/truth.json").read_text())
    for name, truth in truths.items():
        origin = diagnose(recorded_scripts / f"faulty-{name}")["origin"]
        if truth["kind"] == "nonfinite":
            assert (origin["iteration"], origin["source"]["line"] in truth["lines"]) == (truth["step"], True), name
            assert origin["source"]["file"].endswith(f"{name}.py")
        else:
            assert origin is None, name
        healthy = diagnose(recorded_scripts / f"healthy-{name}")
        assert (healthy["verdict"], healthy["remarks"]) == ("clean", []), name
    assert changed_by_recording(recorded_scripts) == []


def test_a_backward_fault_has_its_forward_line_and_an_optimizers_its_parameter(recorded_scripts, diagnose):
    backward, update = (diagnose(recorded_scripts / f"faulty-{e}")["origin"] for e in ("gaze_angle", "half_features"))
    assert (backward["tensor"]["role"], backward["source"]["code"]) == ("gradient", "return torch.acos(cosine)")
    assert [each["node"] for each in backward["forward"]] == ["acos.0"]
    assert (update["parameter"], update["source"]["code"]) == ("down.weight", "optimizer.step()")
    assert "Adam's eps" in update["cause"]


def test_loops_of_every_shape(tmp_path, own_api, diagnose):
    out = record_all(tmp_path, "loops", plain=True, keep_going=True)
    assert changed_by_recording(out) == []
    healthy, faulty = dumps_in(out, "healthy-"), dumps_in(out, "faulty-")
    assert len(healthy) == len(faulty) > 20
    assert [dump.name for dump in healthy if iterations(own_api, dump) != [0, 1, 2, 3]] == []
    found = {dump.name: diagnose(dump) for dump in healthy}
    assert [name for name, each in found.items() if each["origin"]] == []
    assert [name for name, each in found.items() if each["findings"]] == ["healthy-optimizer_never_steps"]
    expected = {dump.name: (True, 2, int((dump / "rank1").exists())) for dump in faulty}
    assert marked_places(diagnose, faulty) == expected
    assert [group["reason"] for group in diagnose(out / "healthy-scaler")["set_aside"]] == ["loss_scaling"]


def test_idioms(tmp_path, own_api, diagnose):
    out = record_all(tmp_path, "write_idiom_runs")
    healthy, faulty = dumps_in(out, "healthy-"), dumps_in(out, "faulty-")
    assert (len(healthy), len(faulty)) == (29, 12)
    assert alarms(own_api, diagnose, healthy) == {}
    assert [name for name, place in marked_places(diagnose, faulty).items() if not (place and place[0])] == []


@pytest.mark.parametrize("level", ["ops", "light"])
def test_healthy_library_models(tmp_path, own_api, diagnose, level):
    dumps = dumps_in(record_all(tmp_path, "write_model_runs", level=level))
    assert len(dumps) == 16
    assert alarms(own_api, diagnose, dumps) == {}


def test_faults_in_library_models(tmp_path, diagnose):
    out = record_all(tmp_path, "write_model_faults")
    for name, (_, module, parameter, library, cause) in MODEL_FAULTS.items():
        origin = diagnose(out / f"faulty-{name}")["origin"]
        assert (module in (None, origin["module"]), origin["parameter"]) == (True, parameter), name
        assert origin["library_source"]["file"].endswith(f"{library}.py"), name
        assert origin["source"]["file"].endswith("write_model_faults.py"), name
        assert cause in origin["cause"], name
