"""Writes the dumps of graph-runs.tar.xz: small MindSpore graph-mode runs, each with one fault or one healthy oddity.

Needs MindSpore 2: python write_graph_runs.py OUT [CASE[:both|outputs]]...
A fault strikes at step 1 unless its case says otherwise. Each dump gets a truth.json, taken from what was planted.
The archive holds a few of them; the folder names say which.
"""

import inspect
import json
import multiprocessing
import os
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

CASES = {}
VERSION = "".join(ms.__version__.split(".")[:2])
FUTURE = Tensor(np.triu(np.ones((4, 4), bool), 1))
rng = np.random.RandomState(3)


def case(origin=None, kind="operation", step=1, **options):
    """`origin` is a pattern for the last part of the node's name, and the line that ends in `# here` is its source."""

    def register(middle):
        lines, first = inspect.getsourcelines(middle)
        line = next((first + at for at, text in enumerate(lines) if text.rstrip().endswith("# here")), None)
        truth = origin and {"node": origin, "kind": kind, "iteration": step, "rank": 0, "line": line}
        CASES[middle.__name__] = middle, truth, options
        return middle

    return register


def floats(values):
    return Tensor(np.asarray(values, np.float32))


# A case maps the hidden values `h` to new ones. `knob` is all ones, and all zeros at step 1.


@case("MatMul-*", "input", spoilt="batch")
def bad_batch(h, knob):
    return h


@case("Sub-*", "input", spoilt="label")
def bad_label(h, knob):
    return h


@case("MatMul-*", "parameter", step=0, spoilt="weight")
def bad_weight(h, knob):
    return h


@case("*Div-*")
def division_by_zero(h, knob):
    return h / knob  # here


@case("Exp-*")
def exp_overflow(h, knob):
    return ops.exp(h + 200 * (1 - knob))  # here


@case("Mul-*")
def growth(h, knob):
    gain = (10 - 9 * knob).astype(ms.float16)
    h = (h + 2).astype(ms.float16)
    for _ in range(6):
        h = h * gain  # here
    return h.astype(ms.float32)


@case("Log-*")
def in_loop(h, knob):
    left = knob.sum() / 8 + 2
    while left > 0.5 * knob.max() - 0.5:
        h = h + 0.1 * ops.log(left)  # here
        left = left - 1
    return h


@case("Sqrt-*")
def in_branch(h, knob):
    if knob.sum() > 1:
        return h * 2
    return ops.sqrt(h - 2)  # here


@case("Gradients/*")
def backward_only(h, knob):
    squares = ops.square(h) * knob
    return ops.sqrt(squares)  # here


@case()
def mask_selected(h, knob):
    return ops.softmax(ops.select(FUTURE, ops.fill(ms.float32, (4, 4), -np.inf), h))


@case()
def mask_filled(h, knob):
    return ops.softmax(ops.masked_fill(h, FUTURE, -np.inf))


ADDITIVE = floats(np.triu(np.full((4, 4), -np.inf), 1))


@case()
def mask_constant(h, knob):
    return ops.softmax(h / 2 + ADDITIVE)


@case(spoilt="mask")
def mask_stored(h, knob):
    return ops.softmax(h + knob)


@case("Sub-*")
def masked_row(h, knob):
    scores = ops.masked_fill(h, ops.logical_or(FUTURE, knob < 0.5), -np.inf)
    shifted = scores - ops.stop_gradient(ops.ReduceMax(True)(scores, 1))  # here
    weights = ops.exp(shifted)
    return weights / ops.ReduceSum(True)(weights, 1)


@case("Log-*", step=0)
def log_of_relu(h, knob):
    return ops.log(ops.relu(h))  # here


@case("*Div-*")
def negative_by_zero(h, knob):
    return (h - 2) / knob  # here


@case(scales=[2**24, 2**22, 2**8, 2**8], guarded=True)
def scaling(h, knob):
    return h.astype(ms.float16).astype(ms.float32) * 2


@case(scales=[2**8, 2**24, 2**8], zeroed=True)
def scaling_by_select(h, knob):
    return h.astype(ms.float16).astype(ms.float32) * 2


@case("Gradients/*", scales=[2**8, 2**24, 2**8])
def scaling_unguarded(h, knob):
    return h.astype(ms.float16).astype(ms.float32) * 2  # here


@case("MatMul-*", "parameter", step=2, dumped="0|2")
def step_not_dumped(h, knob):
    return h / knob


@case()
def mask_into_branch(h, knob):
    scores = ops.masked_fill(h, FUTURE, -np.inf)
    scores = scores * 2 if knob.sum() > 1 else scores + h
    return ops.softmax(scores)


@case(spoilt="mask")
def mask_stored_in_loop(h, knob):
    left = h.sum() * 0 + 2
    while left > 0.5:
        h = ops.softmax(h + knob)
        left = left - 1
    return h


@case("MatMul-*", "input", spoilt="batch")
def bad_batch_before_branch(h, knob):
    return h * 2 if knob.sum() > 1 else h * 3


@case("Sub-*", "input", spoilt="label")
def bad_label_after_branch(h, knob):
    return h * 2 if knob.sum() > 1 else h * 3


@case("MatMul-*", "parameter", step=0, spoilt="weight")
def bad_weight_before_branch(h, knob):
    return h * 2 if knob.sum() > 1 else h * 3


@case("Gradients/*")
def backward_in_branch(h, knob):
    if knob.sum() > 1:
        return h * 2
    return ops.sqrt(ops.square(h) * knob)  # here


@case("Log-*")
def log_before_softmax(h, knob):
    return ops.softmax(ops.log(ops.relu(h) + knob))  # here


@case("MatMul-*", "input", spoilt="batch", adam=True)
def bad_batch_with_adam(h, knob):
    return h


class Net(nn.Cell):
    def __init__(self, middle, spoilt):
        super().__init__()
        first = rng.randn(3, 4) / 2
        if spoilt == "weight":
            first[1, 2] = np.nan
        self.first = Parameter(floats(first), name="first")
        self.last = Parameter(floats(rng.randn(4, 2) / 2), name="last")
        self.mask = Parameter(ADDITIVE, name="mask", requires_grad=False) if spoilt == "mask" else None
        self.matmul = ops.MatMul()
        self.middle = middle

    def construct(self, x, target, knob):
        h = ops.tanh(self.matmul(x, self.first))
        h = self.middle(h, knob if self.mask is None else self.mask)
        return ops.square(self.matmul(h, self.last) - target).mean()


class ScaledStep(nn.Cell):
    def __init__(self, net, optimizer, guarded, zeroed):
        super().__init__()
        self.net, self.optimizer, self.weights = net, optimizer, optimizer.parameters
        self.grad = ops.GradOperation(get_by_list=True, sens_param=True)
        self.guarded, self.zeroed = guarded, zeroed

    def construct(self, x, target, knob, scale):
        loss = self.net(x, target, knob)
        first, last = self.grad(self.net, self.weights)(x, target, knob, scale)
        first, last = first / scale, last / scale
        finite = ops.isfinite(first.sum() + last.sum())
        if self.zeroed:
            first = ops.select(ops.broadcast_to(finite, first.shape), first, ops.zeros_like(first))
            last = ops.select(ops.broadcast_to(finite, last.shape), last, ops.zeros_like(last))
        if not self.guarded or finite:
            self.optimizer((first, last))
        return loss


def train(middle, spoilt=None, scales=None, guarded=False, zeroed=False, adam=False, dumped=None):
    ms.set_context(mode=ms.GRAPH_MODE, device_target="CPU")
    net = Net(middle, spoilt)
    weights = net.trainable_params()
    optimizer = nn.AdamWeightDecay(weights) if adam else nn.Momentum(weights, 0.01, 0.9)
    run_step = ScaledStep(net, optimizer, guarded, zeroed) if scales else nn.TrainOneStepCell(net, optimizer)
    for step in range(len(scales) if scales else 3):
        x, target = rng.randn(4, 3), rng.randn(4, 2)
        if step == 1 and spoilt in ("batch", "label"):
            (x if spoilt == "batch" else target)[2, 1] = np.nan
        scale = [floats(scales[step])] if scales else []
        loss = run_step(floats(x), floats(target), floats(np.full((4, 4), step != 1)), *scale)
        print(f"{loss}/{np.isfinite(net.first.asnumpy()).all()}", end=" ", flush=True)


def hide_local_paths(dump):
    """Each keeps its length, which the graph's protobuf states."""
    folders = sorted(map(str, (dump.parent, Path(__file__).resolve().parent, sys.prefix)), key=len, reverse=True)
    for file in (*dump.glob("*/graphs/*"), *dump.glob("*/.dump_metadata/*")):
        content = file.read_bytes()
        for folder in folders:
            content = content.replace(folder.encode(), b"/srv/".ljust(len(folder), b"x"))
        file.chmod(0o644)
        file.write_bytes(content)


def record(out, name, saved):
    middle, truth, options = CASES[name]
    dump = out / f"{name}-ms{VERSION}-{saved}"
    dump.mkdir(parents=True)
    settings = {
        "dump_mode": 0,
        "path": str(dump),
        "net_name": "Net",
        "iteration": options.get("dumped", "all"),
        "saved_data": "tensor",
        "input_output": {"both": 0, "outputs": 2}[saved],
        "kernels": [],
        "support_device": [0],
        "op_debug_mode": 0,
    }
    config = dump / "config.json"
    config.write_text(
        json.dumps({"common_dump_settings": settings, "e2e_dump_settings": {"enable": True, "trans_flag": True}})
    )
    os.environ["MINDSPORE_DUMP_CONFIG"] = str(config)
    print(dump.name, "loss/weights finite:", end=" ", flush=True)
    # MindSpore reads its dump settings once per process.
    process = multiprocessing.get_context("fork").Process(target=train, args=(middle,), kwargs=options)
    process.start()
    process.join()
    assert process.exitcode == 0, name
    print()
    config.unlink()
    hide_local_paths(dump)
    (dump / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    for spec in sys.argv[2:] or CASES:
        name, _, chosen = spec.partition(":")
        for saved in [chosen] if chosen else ["both", "outputs"]:
            record(Path(sys.argv[1]).resolve(), name, saved)
