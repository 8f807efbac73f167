"""Writes the dumps of planted.tar.xz: small PyTorch runs under msprobe, each with one fault or one healthy oddity.

Needs torch and mindstudio-probe: python write_planted_runs.py OUT [CASE[:TASK:LEVEL]]...
A fault strikes at step 1 unless its case says otherwise. Each dump gets a truth.json, taken from what was planted.
"""

import inspect
import json
import math
import sys
from pathlib import Path

import torch
from msprobe_runs import record
from torch import distributed, nn
from torch.nn import functional as F

CASES = {}
WITH_VALUES = ("mask_full_triu", "masked_row", "weights_from_start", "labels", "buffer_copied")
INF = math.inf


def case(origin=None, kind="operation", step=1, rank=0, **options):
    """`origin` is a pattern for the node, and the line that ends in `# here` is its source."""

    def register(middle):
        lines, first = inspect.getsourcelines(middle)
        line = next((first + at for at, text in enumerate(lines) if text.rstrip().endswith("# here")), None)
        truth = origin and {"node": origin, "kind": kind, "iteration": step, "rank": rank, "line": line}
        CASES[middle.__name__] = middle, truth, options
        return middle

    return register


def future():
    return torch.ones(6, 6, dtype=torch.bool).triu(1)


KEPT_MASK = torch.zeros(6, 6).masked_fill(future(), -INF)


@case()
def mask_added(h, bad):
    return F.softmax(h @ h.T / 2 + KEPT_MASK, -1) @ h


@case()
def mask_full_triu(h, bad):
    mask = torch.triu(torch.full((6, 6), -INF), 1)
    return F.dropout(F.softmax((h @ h.T + mask).half().float(), -1), 0.1) @ h


@case()
def mask_where(h, bad):
    return torch.where(future(), torch.tensor(-INF), h @ h.T).softmax(-1) @ h


@case()
def mask_in_place(h, bad):
    scores = h @ h.T
    scores.masked_fill_(future(), -INF)
    scores[:, 5] = -INF
    scores /= 2
    return scores.softmax(-1) @ h


@case()
def mask_fused(h, bad):
    return F.scaled_dot_product_attention(h[None], h[None], h[None], attn_mask=KEPT_MASK)[0]


@case()
def mask_by_log(h, bad):
    return F.softmax(h @ h.T + torch.log((~future()).float()), -1) @ h


@case()
def mask_log_softmax(h, bad):
    scores = F.log_softmax((h @ h.T).masked_fill(future(), -INF), -1)
    return h + F.nll_loss(scores, torch.zeros(6, dtype=torch.long)) + scores.exp() @ h


@case()
def mask_sometimes(h, bad):
    return (h @ h.T).masked_fill(future() & bad, -INF).softmax(-1) @ h


@case()
def minimum_of_others(h, bad):
    distances = torch.cdist(h.detach(), h.detach()).masked_fill(torch.eye(6, dtype=torch.bool), INF)
    return h * distances.min(-1).values[:, None]


@case()
def mask_of_lowest_numbers(h, bad):
    causal = torch.zeros(6, 6).masked_fill(future(), torch.finfo().min)
    padding = torch.zeros(6).masked_fill(torch.arange(6) == 5, torch.finfo().min)
    return F.softmax(h @ h.T + (causal + padding), -1) @ h


ENCODER = nn.TransformerEncoderLayer(4, 2, 8)
ATTENTION = nn.MultiheadAttention(4, 2)


@case()
def mask_in_library_layers(h, bad):
    h = ENCODER(h, src_mask=nn.Transformer.generate_square_subsequent_mask(6))
    return ATTENTION(h, h, h, attn_mask=future(), key_padding_mask=torch.arange(6) == 5)[0]


GAPS = torch.tensor([1.0, math.nan, 2.0, 3.0])


@case()
def missing_values_replaced(h, bad):
    return h * torch.where(torch.isnan(GAPS), 0, GAPS) + GAPS.nan_to_num()


@case("Torch.log.*")
def log_zero_beside_mask(h, bad):
    scores = (h @ h.T).masked_fill(future(), -INF)
    prior = torch.log(F.relu(h.detach() @ h.detach().T) + (0 if bad else 0.5))  # here
    return (scores + prior).softmax(-1) @ h


@case("*softmax*")
def masked_row(h, bad):
    mask = KEPT_MASK.clone()
    mask[0, 0] = -INF if bad else 0
    return F.softmax(h @ h.T + mask, -1) @ h  # here


@case("*mul*")
def mask_times_zero(h, bad):
    scores = (h @ h.T).masked_fill(future(), -INF)
    scores = scores * (0.0 if bad else 1.0)  # here
    return scores.softmax(-1) @ h


@case("*cross_entropy*")
def masked_label(h, bad):
    logits = (h @ h.T).masked_fill(future(), -INF)
    return h, F.cross_entropy(logits, torch.full((6,), 5 if bad else 0))  # here


@case("Torch.log.*", step=0)
def log_zero_always(h, bad):
    return torch.log(F.relu(h))  # here


@case("Torch.log.*")
def log_zero_clamped(h, bad):
    logs = torch.log(F.relu(h) + (0 if bad else 0.5))  # here
    return logs.clamp(min=-10)


@case("Torch.log.*")
def log_zero_into_softmax(h, bad):
    logs = torch.log(F.relu(h.detach()) + (0 if bad else 0.5) + torch.eye(6, 4)[:1])  # here
    return h * logs.softmax(-1)


@case("Torch.exp.*")
def inf_vanishes(h, bad):
    grown = torch.exp(h.detach() * (1000 if bad else 1))  # here
    return h * torch.sigmoid(grown)


@case("Torch.exp.*")
def exp_overflow(h, bad):
    return torch.exp(h * (1000 if bad else 1))  # here


@case("*div*")
def division_by_zero(h, bad):
    return h / torch.full((4,), 0.0 if bad else 2.0)  # here


@case("*div*")
def zero_by_zero_in_place(h, bad):
    h = h * (0 if bad else 1)
    h.div_(h.detach().abs().sum())  # here
    return h


@case("*sqrt*backward")
def root_of_zero(h, bad):
    return torch.sqrt(h * h * (0 if bad else 1))  # here


@case("*linear*|*fc2*", "parameter", step=0, spoilt="weight")
def weights_from_start(h, bad):
    return h


@case("*mse_loss*", "input", spoilt="label")
def labels(h, bad):
    return h


@case("*linear*|*fc1*", "input", spoilt="batch")
def batch_minus_inf(h, bad):
    return h


@case()
def buffer_copied(h, bad):
    buffer = torch.empty(6, 4)
    buffer[:3].copy_(h[:3])
    buffer[3:].copy_(h[3:])
    return buffer * torch.empty_like(h).fill_(2) + torch.empty(4).uniform_()


@case("*", "input", step=0)
def buffer_half_filled(h, bad):
    buffer = torch.empty(6, 4)
    buffer[:3] = h[:3]
    return torch.tanh(buffer)  # here


@case(ranks=2)
def buffer_gathered(h, bad):
    gathered = [torch.empty(6, 4) for _ in range(2)]
    distributed.all_gather(gathered, h.detach())
    received = torch.empty(6, 4) if distributed.get_rank() else h.detach()
    distributed.broadcast(received, 0)
    return h + sum(gathered) + received


@case("Torch.log.*", ranks=2)
def low_rank(h, bad):
    return torch.log(F.relu(h) + (0 if bad and distributed.get_rank() == 0 else 0.5))  # here


@case("Torch.sqrt.*", rank=1, ranks=2)
def high_rank_in_forward(h, bad):
    total = torch.sqrt(h.detach().abs() - (9 if bad and distributed.get_rank() == 1 else 0))  # here
    distributed.all_reduce(total)
    return h * total


@case("Torch.log.*", rank=1, ranks=2, parallel=True)
def hidden_reduction(h, bad):
    return torch.log(F.relu(h) + (0 if bad and distributed.get_rank() == 1 else 0.5))  # here


@case(scale=2.0**19, steps=6, ranks=2, parallel=True, clip=True)
def scaler_with_clipping(h, bad):
    return F.softmax(h @ h.T + KEPT_MASK, -1) @ h * (0.1 if distributed.get_rank() == 0 else 3)


@case(scale=2.0**20, steps=6)
def scaler_recovers(h, bad):
    return h


@case(scale=2.0**30)
def scaler_still_skipping(h, bad):
    return h


@case(scale=2.0**17, steps=5, ranks=2)
def scaler_on_two_ranks(h, bad):
    return h * (0.1 if distributed.get_rank() == 0 else 3)


@case("*sqrt*backward", step=0, scale=2.0**8, steps=12)
def scaler_never_recovers(h, bad):
    return torch.sqrt(F.relu(h) * 0)  # here


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.fc1, self.fc2, self.middle = nn.Linear(4, 4), nn.Linear(4, 2), middle

    def forward(self, x, bad):
        h = self.middle(self.fc1(x), bad)
        h, penalty = h if isinstance(h, tuple) else (h, 0)
        return self.fc2(h), penalty


def train(marked, middle, ranks=1, steps=3, scale=None, parallel=False, clip=False, spoilt=None):
    torch.use_deterministic_algorithms(True)  # fills new buffers with NaN
    net = Net(middle)
    if spoilt == "weight":
        net.fc2.weight.data[0, 0] = math.nan
    net = nn.parallel.DistributedDataParallel(net) if parallel else net
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01) if scale else torch.optim.SGD(net.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, enabled=bool(scale))
    torch.manual_seed(1 + (distributed.get_rank() if ranks > 1 else 0))
    for step in range(steps):
        x, target = torch.randn(6, 4), torch.randn(6, 2)
        if step == 1 and spoilt == "label":
            target[2, 1] = math.nan
        if step == 1 and spoilt == "batch":
            x[2, 1] = -INF
        optimizer.zero_grad()
        with marked(net):
            with torch.autocast("cpu", dtype=torch.float16, enabled=bool(scale)):
                y, penalty = net(x, step == 1)
                loss = F.mse_loss(y, target) + penalty
            scaler.scale(loss).backward()
            for parameter in net.parameters() if ranks > 1 and not parallel else ():
                distributed.all_reduce(parameter.grad)
            if clip:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(net.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()


def write(out, name, task="statistics", level="L1"):
    middle, truth, options = CASES[name]
    dump = out / f"{name}-{task}-{level}"
    record(dump, lambda marked: train(marked, middle, **options), task, level, "FOCUS", options.get("ranks", 1))
    (dump / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    for spec in sys.argv[2:] or [*CASES, *(f"{name}:tensor:mix" for name in WITH_VALUES)]:
        write(Path(sys.argv[1]).resolve(), *spec.split(":"))
