"""Writes the dumps of idioms.tar.xz: healthy PyTorch runs that use Inf or NaN on purpose, and faulty twins.

Needs torch and mindstudio-probe: python write_idiom_runs.py OUT [NAME[:TASK:LEVEL:RISK_LEVEL]]...
A case maps a layer's result to another, and perhaps a term of the loss. A faulty one's origin is marked `# here`.
"""

import math
from functools import partial

import torch
from msprobe_runs import assert_finite, record_all
from torch import distributed, nn
from torch.nn import functional as F

INF, NAN = math.inf, math.nan
RUNS, RANKS = {}, {}
PADDING = torch.arange(6) > 3
DIAGONAL = torch.eye(6, dtype=torch.bool)


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)
        self.middle = middle() if isinstance(middle, type) else middle

    def forward(self, x, step):
        h = self.middle(self.first(x), step)
        h, term = h if isinstance(h, tuple) else (h, 0)
        return self.last(h), term


def train(middle, healthy, marked):
    torch.use_deterministic_algorithms(True)  # fills new buffers with NaN
    net = Net(middle)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for step in range(3):
        x, target = torch.randn(6, 4), torch.randn(6, 2)
        with marked(net):
            y, term = net(x, step)
            loss = F.mse_loss(y, target) + term
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if healthy:
            assert_finite(loss, net)


def healthy(middle):
    RUNS[f"healthy-{middle.__name__}"] = partial(train, middle, True)


def faulty(middle):
    RUNS[f"faulty-{middle.__name__}"] = partial(train, middle, False)


def readings(step):
    """Targets with gaps from the second step on. They are made outside msprobe's sight, as a loader's are."""
    return torch.tensor(
        [[NAN if step and (row + step) % 3 == column else 0.5 for column in range(4)] for row in range(6)]
    )


@healthy
def top_k_teacher(h, step):
    teacher = h.detach() * 2
    teacher = teacher.masked_fill(teacher < teacher.topk(2).values[:, -1:], -INF)
    return h, F.kl_div(h.log_softmax(-1), teacher.softmax(-1), reduction="batchmean")


@healthy
def masked_max_pool(h, step):
    return h + h.masked_fill(PADDING[:, None], -INF).max(0).values


@healthy
def features_imputed(h, step):
    features = readings(step)
    return h * torch.where(features.isnan(), features.nanmean(0), features)


@healthy
def targets_indexed(h, step):
    target = readings(step)
    known = ~target.isnan()
    return h, F.mse_loss(h[known], target[known])


@healthy
def targets_scaled_then_masked(h, step):
    target = (readings(step) - 0.2) / 3
    known = target.isfinite()
    return h, ((h - target.nan_to_num()).square() * known).sum() / known.sum()


@healthy
def logarithm_of_counts(h, step):
    counts = torch.arange(4.0) * (step == 1) + (step != 1)
    return h + torch.where(counts > 0, counts.log(), 0)


@healthy
def entropy_of_sparse_labels(h, step):
    p = F.one_hot(torch.arange(6) % 4).float()
    return h, torch.where(p > 0, p * p.log(), 0).sum() + F.cross_entropy(h, p)


@healthy
def best_loss_so_far(h, step):
    best = torch.tensor(INF if step == 0 else 1.0)
    best = torch.minimum(best, h.detach().square().mean())
    best.item()
    return h


@healthy
def metric_only_logged(h, step):
    predicted = F.one_hot(h.detach().argmax(-1) * (step != 1), 4).float()
    precision = (predicted * F.one_hot(torch.arange(6) % 4)).sum(0) / predicted.sum(0)
    precision.mean().item()
    return h


@healthy
def perplexity_only_logged(h, step):
    term = h.square().mean()
    torch.exp(term.detach() + (100 if step == 0 else 1)).item()
    return h, term


@healthy
def ctc_with_zero_infinity(h, step):
    scores = h.view(3, 2, 4).log_softmax(-1)
    labels = torch.tensor([[1, 2, 0, 0], [1, 1, 2, 2]])
    return h, F.ctc_loss(scores, labels, (3, 3), (2, 4), zero_infinity=True)


@healthy
class forbidden_transitions(nn.Module):
    def __init__(self):
        super().__init__()
        self.transitions = nn.Parameter(torch.randn(4, 4))
        self.register_buffer("forbidden", torch.zeros(4, 4).masked_fill(torch.eye(4).bool().roll(1, 0), -INF))

    def forward(self, h, step):
        score = h[0]
        for emission in h[1:3]:
            score = torch.logsumexp(score[:, None] + self.transitions + self.forbidden, 0) + emission
        return h, score.logsumexp(0) / 10


@healthy
def nearest_neighbour(h, step):
    distances = (h[:, None] - h).square().sum(-1)
    distances = distances + torch.diag(torch.full((6,), INF))
    return h, distances.min(-1).values.mean()


@healthy
def isolated_graph_node(h, step):
    adjacency = torch.ones(6, 6)
    adjacency[step] = 0 if step else 1
    scale = adjacency.sum(1).pow(-0.5)
    scale[scale == INF] = 0
    return (scale[:, None] * adjacency * scale) @ h


@healthy
def inverse_class_frequency(h, step):
    weights = 1 / torch.bincount(torch.tensor([0, 1, 2, 3 - step % 2]), minlength=4).float()
    weights.masked_fill_(weights.isinf(), 0)
    return h, F.cross_entropy(h, torch.arange(6) % 3, weight=weights)


@healthy
def illegal_actions(h, step):
    policy = torch.distributions.Categorical(logits=h.masked_fill(torch.arange(4) == 3, -INF))
    return h, -policy.log_prob(torch.arange(6) % 3).mean() - 0.01 * policy.entropy().mean()


@healthy
def contrastive_without_self(h, step):
    similarity = F.normalize(h) @ F.normalize(h).T
    similarity.fill_diagonal_(-INF)
    return h, F.cross_entropy(similarity / 0.5, torch.arange(6).roll(3))


class Ratio(nn.Module):
    def forward(self, a, b):
        return a / b


@healthy
class module_returns_it_first(nn.Module):
    def __init__(self):
        super().__init__()
        self.ratio = Ratio()

    def forward(self, h, step):
        counts = torch.arange(4.0) + (step != 2)
        return h * torch.where(counts > 0, self.ratio(torch.zeros(4), counts), 1)


@healthy
def masked_row_zeroed(h, step):
    scores = (h @ h.T).detach().masked_fill(PADDING[:, None] | PADDING, -INF)
    return h + scores.softmax(-1).nan_to_num(0) @ h


@healthy
def mask_handed_on(h, step):
    mask = torch.full((6, 6), -INF).triu(1)
    mask = F.pad(mask, (0, 1))[None].expand(2, -1, -1).movedim(0, 1).diagonal_scatter(torch.zeros(7, 2), 0, 1, 0)
    return (h @ h.T + mask.take_along_dim(torch.zeros(6, 1, 7).long(), 1)[:, 0, :6]).softmax(-1) @ h


@healthy
def gumbel_of_zero_probability(h, step):
    probabilities = torch.tensor([0.5, 0.0, 0.2, 0.3]).expand(6, 4)
    choice = (probabilities.log() - torch.empty(6, 4).exponential_().log()).argmax(-1)
    return h, F.cross_entropy(h, choice)


@healthy
def infinity_norm(h, step):
    return h / torch.linalg.vector_norm(h.detach(), INF, dim=-1, keepdim=True).clamp(1, INF)


@healthy
def ratio_capped(h, step):
    signal = torch.linspace(0.5, 1 if step == 1 else 0.9, 4)
    return h * (signal / (1 - signal)).clamp(max=5)


@healthy
def nearest_wall(h, step):
    direction = torch.tensor([-1.0, 0.5, float(step != 1), 2.0])
    return h * (1 / direction).abs().amin()


@healthy
def depth_out_of_range(h, step):
    depth = 4 / (torch.arange(24.0).view(6, 4) + (step != 1))
    valid = depth < 80
    return h, F.mse_loss(h[valid], depth[valid])


@healthy
def survival_beyond_last_bin(h, step):
    edges = torch.tensor([0.0, 1.0, 2.0, 3.0]).log()
    return h * edges.sigmoid()


@healthy
def received_into_empty(h, step):
    peer, received = 1 - distributed.get_rank(), torch.empty(6, 4)
    sending = [distributed.P2POp(distributed.isend, h.detach(), peer)]
    for request in distributed.batch_isend_irecv([*sending, distributed.P2POp(distributed.irecv, received, peer)]):
        request.wait()
    return h + received


RANKS["healthy-received_into_empty"] = 2


@faulty
def swallowed_by_norm(h, step):
    squares = (h.detach() * (1e30 if step == 1 else 1)).square()  # here
    return h * squares.mean(-1, keepdim=True).rsqrt()


@faulty
def root_selected_away(h, step):
    h = h if step == 1 else h.abs() + 0.1
    return torch.where(h > 0, h.sqrt(), 0)  # here


@faulty
def ratio_selected_away(h, step):
    counts = torch.arange(4.0) + (step != 1)
    return torch.where(counts > 0, h / counts, 0)  # here


@faulty
def targets_masked_late(h, step):
    target = readings(step)
    return h, torch.where(target.isnan(), 0, (h - target).square()).mean()  # here


@faulty
def behind_a_harmless_one(h, step):
    counts = torch.arange(4.0)
    h = h + torch.where(counts > 0, counts.log(), 0)
    return (h * (1e9 if step == 1 else 1)).half().float()  # here


@faulty
def after_a_lesser_one(h, step):
    gate = torch.exp(h.detach() * (1000 if step == 0 else 1)).sigmoid()
    return torch.log(F.relu(h * gate) + (0 if step == 2 else 0.5))  # here


@faulty
def behind_a_lesser_one(h, step):
    gate = torch.exp(h.detach() * (1000 if step == 1 else 1)).sigmoid()
    return torch.log(F.relu(h * gate) + (0 if step == 1 else 0.5))  # here


@faulty
def inf_cast_to_integer(h, step):
    bucket = (torch.arange(4.0) + (step != 1)).log().long()  # here
    return h * (bucket.float() / 10).tanh()


@faulty
def nan_replaced_after_overflow(h, step):
    grown = (h * (1e9 if step == 1 else 1)).half()  # here
    return F.layer_norm(grown.float().detach(), (4,)).nan_to_num() + h


@faulty
class centres_kept_in_buffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centres", torch.zeros(4))

    def forward(self, h, step):
        centred = h - self.centres
        members = (torch.arange(4) + (step != 1) > 0).float().expand(6, 4)
        means = (h.detach() * members).sum(0) / members.sum(0)  # here
        self.centres = 0.9 * self.centres + 0.1 * means
        return centred


@faulty
class baseline_kept_as_number(nn.Module):
    baseline = 0

    def forward(self, h, step):
        centred = h - self.baseline
        self.baseline = h.detach()[: 0 if step == 1 else 6].mean()  # here
        return centred


@faulty
def loss_skipped(h, step):
    term = F.cross_entropy(h, torch.full((6,), -100 if step == 1 else 0))  # here
    return h, term if term.isfinite() else 0


@healthy
def deviation_of_one_value(h, step):
    return h + h.detach()[: 1 if step == 1 else 6].std(0).nan_to_num()


@healthy
def gaps_marked_with_nan(h, step):
    return h + h.detach().masked_fill(PADDING[:, None] & (step == 1), NAN).nan_to_num()


def vanishing(middle):
    RUNS[f"vanishing-{middle.__name__}"] = partial(train, middle, True)


@vanishing
def scaled_down(h, step):
    return h * 1e-12


@vanishing
def rounded_to_zero(h, step):
    return (h.half() * 1e-4 * 1e-4).float()


if __name__ == "__main__":
    record_all(RUNS, RANKS)
