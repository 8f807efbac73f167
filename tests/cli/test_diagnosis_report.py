from rich.console import Console

from dumpscope.cli.diagnosis_report import render
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import Coverage


def screen(found):
    console = Console(width=1000)
    with console.capture() as captured:
        console.print(render(Diagnosis(**found), Coverage(**found["coverage"])))
    lines = captured.get().splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    return lines


def test_the_source_line_comes_first(samples, diagnose):
    lines = screen(diagnose(samples / "hard-cases/probe-scaler"))
    assert lines[0] == "/srv/demo/hard/amp/train.py:21"
    assert "> 21 | h = torch.sqrt(h)" in lines
    assert any("skipped by the loss scaler" in line and "iterations 0-2" in line for line in lines)


def test_the_outcome_is_not_cut_off_by_long_names(samples, diagnose):
    found = diagnose(samples / "ms20-conv-fault")
    assert not any(line.endswith("...") for line in screen(found))
    for node in found["origin"]["path"]["nodes"]:
        node["op_type"] *= 20
    assert any("it reached the weights" in line for line in screen(found))


def test_the_fullest_report_fits_and_stays_text(samples, diagnose):
    found = diagnose(samples / "hard-cases/ms210-mask-fault")
    origin, long = found["origin"], "[red]\x1b[2J\n" + "word " * 200
    origin |= {"node": "n" * 500 + long[:11], "cause": long, "holds": long, "inputs": origin["inputs"] * 9}
    origin |= {"inferred": [long], "ranks_reached": [{"rank": 1, "node": long, "tensor": 1, "received": True}] * 99}
    origin["forward"] = [{"node": long, "node_id": None, "source": None, "stack": []}]
    origin["trace"] = {"label": "", "markers": [], "subject": "", "text": long}
    frame = {"file": long, "line": 1, "code": long, "function": ""}
    origin |= {"module": long, "parameter": long, "library_source": frame, "advice": long}
    found["other_origins"] = [origin | {"tensor": 1, "source": frame}] * 9
    text = "\n".join(screen(found | {"set_aside": found["set_aside"] * 9}))
    assert "\x1b" not in text
    assert "[red]\\x1b[2J\\n" in text
    assert "126 tensors" in text


def test_no_origin_is_not_clean_while_something_was_unreadable(samples, diagnose):
    found = diagnose(samples / "ms20-conv-healthy")
    assert screen(found)[0] == "No fault found, and no NaN or Inf."
    found["verdict"] = "incomplete"
    assert screen(found)[0] == "No fault found in what could be checked."


def test_a_library_models_fault_is_told_in_the_users_terms(samples, diagnose):
    text = "\n".join(screen(diagnose(samples / "models/faulty-nan_weight")))
    assert "Module     model.layers.1.mlp.up_proj\nParameter  model.layers.1.mlp.up_proj.weight\n" in text
    assert "Library    modeling_llama.py:" in text
    assert "Advice     Check the checkpoint" in text


def test_a_parameter_comes_with_its_element(samples, diagnose):
    assert "Parameter  fc2.weight[0, 0]" in screen(diagnose(samples / "planted/weights_from_start-tensor-mix"))


def test_other_origins_are_listed(samples, diagnose):
    lines = screen(diagnose(samples / "idioms/faulty-after_a_lesser_one"))
    assert any(line.startswith("Also       Torch.exp.0.forward") for line in lines)
