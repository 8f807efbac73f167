"""Two implementations of one model, recorded with their values and compared with no mapping."""

import numpy as np
import pytest

from tests.comparison.runs import compared
from tests.recording import record_all

REFERENCE = {"eager": "llama", "plain": "llama", "fused": "llama", "interleaved": "llama", "gpt": "gpt2"}
DTYPES = ["float32", "bfloat16"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return record_all(tmp_path_factory.mktemp("ports"), "ports", values=True)


@pytest.fixture
def compare(api, out):
    def run(kind, mistake, dtype, **options):
        sides = out / f"{kind}-{mistake}-{dtype}", out / f"{REFERENCE[kind]}-none-{dtype}"
        return compared(api, *sides, **options)["result"]

    return run


@pytest.mark.parametrize("dtype", [*DTYPES, "float32-trained", "bfloat16-trained"])
@pytest.mark.parametrize("kind", REFERENCE)
def test_a_correct_port_is_clean(compare, kind, dtype):
    result = compare(kind, "none", dtype)
    assert (result["verdict"], result["reasons"]) == ("clean", [])
    assert result["final"]["error"] < (0.1 if "bfloat16" in dtype else 1e-5)


def test_a_correct_port_in_bfloat16_agrees_with_the_reference_in_float32(api, out):
    assert compared(api, out / "fused-none-bfloat16", out / "llama-none-float32")["verdict"] == "clean"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "mistake", "module"),
    [
        *((kind, "eps", "attention_norm") for kind in ("plain", "fused", "interleaved")),
        *((kind, "base", "attention") for kind in ("plain", "fused", "interleaved")),
        *((kind, "activation", "feed_forward") for kind in ("plain", "fused")),
        *((kind, "scale", "attention") for kind in ("plain", "fused", "interleaved", "gpt")),
    ],
)
def test_a_mistake_is_named_at_its_module_and_line(compare, kind, mistake, module, dtype):
    found = compare(kind, mistake, dtype)["first_divergence"]
    assert found["module"] == f"blocks.0.{module}"
    assert found["source"]["code"].endswith(f"# {mistake}")


@pytest.mark.parametrize(
    ("mistake", "module"), [("eps", "attention_norm"), ("activation", "feed_forward.1"), ("exact", "feed_forward.1")]
)
def test_a_mistake_in_a_module_of_the_framework_is_named_at_that_module(compare, mistake, module):
    assert compare("gpt", mistake, "float32")["first_divergence"]["module"] == f"blocks.0.{module}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_scores_that_lack_their_scale_do_not_excuse_themselves(compare, dtype):
    """They are so large that their rounding alone would explain any error."""
    found = compare("gpt", "overscaled", dtype)["first_divergence"]
    assert found["module"] == "blocks.0.attention"


def test_a_port_that_gives_nan(compare):
    found = compare("fused", "mask", "float32")["first_divergence"]
    assert (found["module"], "NaN" in found["explanation"]) == ("blocks.0.attention", True)


def test_a_weight_that_was_loaded_transposed(compare):
    found = compare("plain", "transposed", "float32")["first_divergence"]
    assert found["module"] == "blocks.0.attention.wo"
    assert "blocks.0.attention.wo.weight is the transpose" in found["explanation"]


def test_another_batch_is_no_operations_fault(compare):
    found = compare("plain", "data", "float32")["first_divergence"]
    assert (found["kind"], "different batches" in found["explanation"]) == ("input", True)


@pytest.mark.parametrize(
    ("mistake", "words"), [("rate", "Compare the optimizers"), ("detached", "The forward passes agree")]
)
def test_a_mistake_in_training_alone(compare, mistake, words):
    found = compare("plain", mistake, "float32-trained")["first_divergence"]
    assert (found["iteration"], words in found["explanation"]) == (0, True)


def test_a_weight_that_only_one_side_trains_is_a_gap(compare):
    result = compare("plain", "frozen", "float32-trained")
    assert (result["verdict"], "gate_proj" in result["reasons"][0]) == ("incomplete", True)


def test_the_final_error_is_that_of_the_logits(compare, out):
    ours, theirs = (np.load(out / f"{name}-float32.npy") for name in ("plain-base", "llama-none"))
    expected = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert compare("plain", "base", "float32")["final"]["error"] == pytest.approx(expected, rel=1e-4)


def test_the_tolerance_that_it_offers_passes(compare):
    passing = compare("plain", "eps", "float32")["passing_tolerance"]
    assert compare("plain", "eps", "float32", tolerance=passing)["first_divergence"] is None
