"""Healthy programs that look like the faulty ones in silent_faults.py."""

import copy

import torch
from small_training import (
    DATA,
    FUTURE,
    RANKS,
    RUNS,
    TURNS,
    Net,
    adversarial,
    attending,
    batch,
    batches,
    case,
    fit,
    healthy,
    own_data,
    regress,
    scaled,
)
from torch import distributed, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD, Adam, lr_scheduler
from torch.utils.data import DataLoader

__all__ = ["RANKS", "RUNS"]


@healthy
def frozen_layers_in_the_optimizer():
    model = Net()
    model.body.requires_grad_(False).eval()
    fit(model)


@healthy
def unfrozen_later():
    model = Net()
    model.body.requires_grad_(False)
    optimizer = Adam([*model.middle.parameters(), *model.head.parameters()])

    def unfreeze(turn):
        if turn == 4:
            optimizer.add_param_group({"params": model.body.requires_grad_(True).parameters()})

    fit(model, optimizer, after=unfreeze)


@healthy
def low_rank_adapter_from_zero():
    model = Net(lambda self, x: self.head(self.middle(h := self.body(x)) + self.up(self.down(h))))
    model.requires_grad_(False)
    model.down, model.up = nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)
    nn.init.zeros_(model.up.weight)
    optimizer = Adam(model.parameters(), 0.01)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: step / TURNS)
    fit(model, optimizer, after=lambda _: scheduler.step())


@healthy
def tied_and_sparse_embeddings():
    model = nn.Sequential(nn.Embedding(5000, 8), nn.Tanh(), nn.Linear(8, 5000, bias=False))
    model[2].weight = model[0].weight
    fit(model, data=((each, each) for each in torch.randint(0, 5000, (TURNS, 12))))
    model = nn.Sequential(nn.Embedding(5000, 8, sparse=True), nn.Linear(8, 3))
    fit(model, SGD(model.parameters(), 0.1), ((each, each % 3) for each in torch.randint(0, 5000, (TURNS, 4))))


@healthy
def unused_pooler_that_is_logged():
    def run(self, x):
        self.middle(h := self.body(x)).tanh().detach().mean().item()
        return self.head(h)

    fit(Net(run))


@healthy
def idle_experts():
    def run(self, x):
        h = self.body(x)
        chosen = (h.sum(1) < -1).nonzero()[:, 0]
        h = h.index_add(0, chosen, F.relu(self.middle(h[chosen])))
        return self.head(h * F.one_hot(h.argmax(1), 16))

    fit(Net(run))


def with_copy(name, follow):
    both = nn.ModuleDict({"online": Net()})
    both[name] = copy.deepcopy(both["online"])
    optimizer = Adam(both.parameters(), 0.01)
    for x, y in batches():
        with torch.no_grad():
            target = both[name](x)
        scores = both["online"](x)
        optimizer.zero_grad()
        (F.cross_entropy(scores, y) + F.mse_loss(scores, target)).backward()
        optimizer.step()
        for own, new in zip(both[name].parameters(), both["online"].parameters(), strict=True):
            own.data.lerp_(new.data, follow)


@healthy
def averaged_teacher():
    with_copy("slow", 0.1)


@healthy
def target_network():
    with_copy("target", 0)


@healthy
def fixed_network_in_the_loss():
    features = Net(lambda self, x: self.body(x)).eval()
    fit(Net(outputs=6), data=((x, x) for x, _ in batches()), loss=lambda a, b: F.l1_loss(features(a), features(b)))


@healthy
def accumulation_with_validation():
    model = Net()
    optimizer, held_out = Adam(model.parameters()), DataLoader(DATA, 120)
    for turn, (x, y) in enumerate(batches(19)):
        model.train()
        F.cross_entropy(model(x), y).backward()
        if turn % 3 == 2:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            for each in model.parameters():
                each.grad.data.zero_()
            model.eval()(next(iter(held_out))[0])


@healthy
def validation_with_dropout_on():
    model = Net()
    fit(model, after=lambda _: torch.no_grad()(model)(batch()[0]))


@healthy
def warm_up_and_decay_to_zero():
    model = Net()
    optimizer = Adam(model.parameters(), 0.01)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: max(min(step / 3, (8 - step) / 5), 0))
    fit(model, optimizer, after=lambda _: scheduler.step())


@healthy
def zero_initialised_layers():
    model = Net(lambda self, x: self.head((h := self.body(x)) + self.middle(h)))
    for each in *model.middle.parameters(), *model.head.parameters():
        nn.init.zeros_(each)
    fit(model)


@healthy
def frozen_batch_norm():
    model = Net()
    model.body[1].eval()
    fit(model)


@healthy
def two_optimizers():
    adversarial()


@healthy
def attack_then_train():
    model = Net()
    optimizer = Adam(model.parameters())
    for x, y in batches():
        for _ in range(2):
            model.zero_grad()
            F.cross_entropy(model.eval()(x.requires_grad_()), y).backward()
            x = (x + 0.01 * x.grad.sign()).detach()
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x), y).backward()
        optimizer.step()


@healthy
def unscaled_then_clipped():
    def between(model, optimizer, scaler):
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)

    scaled(between, init_scale=2.0**19)


@healthy
def master_weights():
    model = Net().bfloat16()
    masters = [each.detach().float().requires_grad_() for each in model.parameters()]
    optimizer = Adam(masters, 1e-3)
    for x, y in batches():
        model.zero_grad()
        F.cross_entropy(model(x.bfloat16()), y).backward()
        for master, own in zip(masters, model.parameters(), strict=True):
            master.grad = own.grad.float()
        optimizer.step()
        for master, own in zip(masters, model.parameters(), strict=True):
            own.data.copy_(master)


@healthy
def pairs_on_purpose():
    regress(lambda guess, y: F.mse_loss(guess - guess.squeeze(1), y[:, None] - y))


@healthy
def ranking_all_pairs():
    regress(lambda guess, y: F.softplus(guess[:6] - guess[6:, 0]).mean())


@healthy
def quantiles_against_one_target():
    regress(lambda guess, y: (guess - y[:, None]).abs().mean() + F.mse_loss(guess, torch.zeros(12)), outputs=12)


@healthy
def energy_distance():
    regress(lambda guess, y: (y[:, None] - guess[:, 0]).abs().mean() - (guess - guess.T).abs().mean() / 2)


@healthy
def small_weights_after_warm_up():
    model = Net()
    nn.init.normal_(model.head.weight, std=0.002)
    optimizer = Adam(model.parameters(), 0.03)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 2, 1))
    fit(model, optimizer, after=lambda _: scheduler.step())


@healthy
def nearest_target():
    regress(lambda guess, y: (guess - y).square().min(1).values.mean())


@healthy
def log_softmax_then_cross_entropy():
    fit(nn.Sequential(Net(), nn.LogSoftmax(1)))


@healthy
def soft_labels_and_probabilities():
    def loss(scores, y):
        chances = F.binary_cross_entropy(scores.sigmoid(), F.one_hot(y, 3).float())
        return chances + F.cross_entropy(scores, torch.randn(12, 3).softmax(1)) + F.nll_loss(scores.softmax(1).log(), y)

    fit(Net(), loss=loss)


@healthy
def full_batch():
    x, y = batch(40)
    fit(Net(), data=((x[:30], y[:30]) for _ in range(200)))


@healthy
def full_batch_from_a_loader():
    fit(Net(), data=(each for _ in range(TURNS) for each in DataLoader(DATA, 240)))


@healthy
def causal_and_padding_masks():
    padding = torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1]]).bool()
    attending(lambda scores: (scores + FUTURE * -1e9).masked_fill(padding[:, None] | padding[..., None], -1e9))


@healthy
def a_hinge_that_is_met():
    fit(Net(), loss=lambda scores, y: F.cross_entropy(scores, y) + F.relu(scores.abs() - 50).mean())


@healthy
def long_and_noisy():
    fit(Net(), data=(batch(4) for _ in range(600)))


@case("healthy", ranks=3)
def data_parallel():
    model = DistributedDataParallel(Net())
    fit(model, data=DataLoader(DATA, 8, sampler=torch.utils.data.DistributedSampler(DATA)))


@case("healthy", ranks=2)
def columns_sharded_by_hand():
    model = Net()
    for each in model.middle.parameters():
        each.data += 0.01 * distributed.get_rank()
    model.middle.register_forward_hook(lambda _, __, result: distributed.all_reduce(result.data))
    fit(model)


@case("healthy", ranks=2)
def local_sgd():
    model = Net()
    own_data()

    def average(turn):
        for each in model.parameters() if turn % 3 == 2 else ():
            distributed.all_reduce(each.data)
            each.data /= 2

    fit(model, after=average)
