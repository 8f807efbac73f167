"""Programs that try the recorder's own promises. Each asserts what only its process can see."""

import gc
import os
import resource
import signal
import weakref
from unittest import mock

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

RUNS, OPTIONS = {}, {}


def run(**options):
    def add(function):
        RUNS[function.__name__], OPTIONS[function.__name__] = lambda marked: function(), options
        return function

    return add


class Training:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)

    def step(self, change=lambda result: result, batch=None):
        self.optimizer.zero_grad()
        change(self.model(torch.randn(6, 4) if batch is None else batch)).square().mean().backward()
        self.optimizer.step()


@run(keep=2)
def long():
    training = Training()
    for turn in range(230):
        if turn == 50:
            training.optimizer.zero_grad()
            (training.model(torch.randn(6, 4)) / 0).sum().backward()
            training.optimizer.zero_grad()
        else:
            training.step()


@run(steps="3,5-6", values=True)
def chosen_with_values():
    training = Training()
    for turn in range(9):
        training.step(lambda result, turn=turn: result + torch.arange(12.0).view(6, 2).add(turn).flip(0))


@run()
def through_views():
    model = nn.Linear(4, 4)
    buffer = torch.zeros(2, 4)
    buffer[0].copy_(model(torch.ones(4)).exp())
    buffer.t()[:, 1].add_(model(torch.ones(4)).sin())
    buffer.sum().backward()


@run()
def transfers():
    training, reads = Training(), []

    def counted(name):
        original = getattr(torch.Tensor, name)
        return mock.patch.object(torch.Tensor, name, lambda *args: reads.append(name) or original(*args))

    training.optimizer = torch.optim.SGD(training.model.parameters(), 0.01)  # Adam reads its own step counts
    names = "tolist", "item", "cpu", "numpy", "__bool__", "__float__", "__int__"
    for name in names:
        counted(name).start()
    for _ in range(5):
        training.step()
    mock.patch.stopall()
    print(",".join(reads))


@run()
def lifetimes():
    gc.disable()
    training = Training()
    for _ in range(3):
        batch = torch.randn(6, 4)
        result = training.model(batch)
        unused = result.detach() * 2
        storages = [weakref.ref(each.untyped_storage()) for each in (unused, batch, result)]
        del unused
        assert storages[0]() is None
        result.square().mean().backward()
        del batch, result
        assert [each() for each in storages] == [None] * 3
        training.optimizer.step()
        gradient = weakref.ref(training.model[0].weight.grad.untyped_storage())
        training.optimizer.zero_grad()
        assert gradient() is None
    weight = weakref.ref(training.model[0].weight.untyped_storage())
    del training
    gc.collect()
    assert weight() is None


@run()
def full_disk():
    training = Training()
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for turn in range(8):
        if turn == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        training.step()
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Opaque(torch.Tensor):
    """A subclass that keeps its values where the recorder cannot find them."""

    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*(each.inner if isinstance(each, Opaque) else each for each in args), **kwargs or {})


@run()
def unknown_subclass():
    training = Training()
    training.model.register_buffer("table", Opaque(torch.ones(2)))
    for _ in range(3):
        training.step(lambda result: result * training.model.table)


@run()
def under_the_programs_own_mode():
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            print(func)
            return func(*args, **kwargs or {})

    training = Training()
    for _ in range(3):
        with Counting():
            training.step()


@run()
def derivatives_that_notice_a_mode():
    training = Training()
    for _ in range(3):
        training.step(lambda result: result.cumprod(0) + result.prod(1, keepdim=True))


@run()
def six_dead_layers():
    class Model(nn.ModuleList):
        def forward(self, x):
            total = self[0](x).relu()
            total = total + self[1](x).relu()
            total = total + self[2](x).relu()
            total = total + self[3](x).relu()
            total = total + self[4](x).relu()
            return total + self[5](x).relu()

    model = Model(nn.Linear(4, 8) for _ in range(6))
    for layer in model:
        nn.init.constant_(layer.bias, -10)
    for _ in range(3):
        model(torch.randn(6, 4)).sum().backward()


@run()
def restarted():
    for _ in range(2):
        if (child := os.fork()) == 0:
            training = Training()
            for _ in range(3):
                training.step()
            os._exit(0)
        os.waitpid(child, 0)
