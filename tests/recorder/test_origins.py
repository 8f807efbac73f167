"""What a recording's origin says of a bad batch, of a copy into the model, and of the cause."""

import pytest

from tests.recording import record_all


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return record_all(tmp_path_factory.mktemp("origins"), "origins")


@pytest.mark.parametrize("name", ["stacked", "indexed", "normalised", "fetched_ahead"])
def test_a_bad_batch_has_its_argument_and_rows_however_it_was_put_together(out, diagnose, name):
    origin = diagnose(out / f"batch_{name}")["origin"]
    assert [origin[key] for key in ("kind", "iteration", "argument", "rows")] == ["input", 3, "input", [1, 4]]
    assert origin["path"]["reaches_weights"]


@pytest.mark.parametrize("name", ["stacked", "fetched_ahead"])
def test_bad_labels_have_their_rows_and_their_first_use(out, diagnose, name):
    origin = diagnose(out / f"labels_{name}")["origin"]
    assert [origin[key] for key in ("kind", "iteration", "argument", "rows")] == ["input", 3, None, [1, 4]]
    assert origin["source"]["code"].endswith("# here")


def test_missing_values_that_the_iteration_marked_are_not_called_data(out, diagnose):
    origin = diagnose(out / "labels_marked_missing")["origin"]
    assert origin["source"]["code"].endswith("# here")
    assert origin["inferred"] == [f"It was put there at origins.py:{origin['source']['line'] - 1}."]


@pytest.mark.parametrize(
    ("name", "stored"), [("written_into_a_buffer", "3.running_var"), ("loaded_midway", "2.weight")]
)
def test_a_value_that_is_copied_into_the_model_is_no_bad_input(out, diagnose, name, stored):
    origin = diagnose(out / name)["origin"]
    assert (origin["kind"], origin["iteration"], origin["parameter"]) == ("parameter", 3, stored)
    assert origin["source"]["code"].endswith("# here")
    assert (f"into {stored}." in origin["explanation"], "vanished" in origin["explanation"]) == (True, False)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("long_target", "a target that is too long for its input, so that CTC finds no alignment"),
        ("last_batch_of_one", "the deviation of a single value, which divides by zero"),
        ("scheduled_to_nan", "a Python number that is NaN, such as a learning rate"),
        ("gradient_normalised", "zero divided by zero"),
    ],
)
def test_the_cause_is_named(out, diagnose, name, cause):
    origin = diagnose(out / name)["origin"]
    assert (origin["iteration"], origin["cause"]) == (3, cause)


def test_the_advice_for_a_long_target_works(out, diagnose):
    assert diagnose(out / "long_target_left_out")["origin"] is None
