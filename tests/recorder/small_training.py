"""The small model, data and loops that silent_faults.py and healthy_choices.py share."""

import torch
from torch import distributed, nn
from torch.nn import functional as F
from torch.optim import SGD, Adam
from torch.utils.data import TensorDataset

TURNS = 10
RUNS, RANKS = {}, {}


def case(kind, ranks=1):
    def add(function):
        name = f"{kind}-{function.__name__}"
        RUNS[name], RANKS[name] = lambda marked: function(), ranks
        return function

    return add


healthy = case("healthy")


class Net(nn.Module):
    def __init__(self, run=None, outputs=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.middle, self.head = nn.Linear(16, 16), nn.Linear(16, outputs)
        self.run = run or (lambda self, x: self.head(self.middle(self.body(x)).tanh()))

    def forward(self, x):
        return self.run(self, x)


def batch(rows=12):
    x = torch.randn(rows, 6)
    return x, x[:, :3].argmax(1)


def batches(turns=TURNS):
    return (batch() for _ in range(turns))


def fit(model, optimizer=None, data=None, loss=F.cross_entropy, after=lambda turn: None):
    optimizer = optimizer or Adam(model.parameters(), 0.01)
    for turn, (x, y) in enumerate(data or batches()):  # here
        optimizer.zero_grad()
        loss(model(x), y).backward()  # here
        optimizer.step()  # here
        after(turn)


def regress(loss, outputs=1):
    fit(Net(outputs=outputs), data=((x, x.sum(1)) for x, _ in batches()), loss=loss)


def own_data():
    torch.manual_seed(10 + distributed.get_rank())


def adversarial(zero_generator=True, detach=False, step_generator=True):
    generator, critic = Net(outputs=6), Net(outputs=1)
    own = Adam(generator.parameters(), 1e-3)  # here
    critics = Adam(critic.parameters(), 1e-3)
    for real, _ in batches():
        fake = generator(torch.randn(12, 6))
        critic.zero_grad()
        (F.relu(1 - critic(real)).mean() + F.relu(1 + critic(fake.detach())).mean()).backward()
        critics.step()
        if zero_generator:
            generator.zero_grad()
        score = critic(fake.detach() if detach else fake)  # here
        F.binary_cross_entropy_with_logits(score, torch.ones(12, 1)).backward()  # here
        if step_generator:
            own.step()


def scaled(between, finish=None, loss=F.cross_entropy, turns=TURNS, **options):
    model, scaler = Net(), torch.amp.GradScaler("cpu", **options or {"init_scale": 1024.0})
    optimizer = SGD(model.parameters(), 1e-4)
    for x, y in batches(turns):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            value = loss(model(x), y)
        scaler.scale(value).backward()
        between(model, optimizer, scaler)
        (finish or scaler.step)(optimizer)  # here
        finish or scaler.update()


def attending(masked):
    def run(self, x):
        h = self.body(x).view(3, 4, 16)
        return self.head((masked(self.middle(h) @ h.transpose(1, 2) / 4).softmax(-1) @ h).flatten(0, 1))

    fit(Net(run))


FUTURE = torch.ones(4, 4).triu(1)
torch.manual_seed(1)
DATA = TensorDataset(*batch(240))
