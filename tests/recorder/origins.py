"""Programs in whose fourth iteration a NaN or Inf comes from the data, a copy or a call's arguments."""

import functools
import itertools

import torch
from edge_cases import Training
from torch import nn

RUNS = {}


def run(function):
    RUNS[function.__name__] = lambda marked: function()
    return function


def train_on(batches):
    training = Training()
    for batch in batches:
        training.step(batch=batch)


def samples():
    """In batches of six, the bad ones are rows 1 and 4 of the fourth."""
    data = torch.randn(60, 4)
    data[[19, 22], 2] = float("nan")
    return data


@run
def batch_stacked():
    train_on(torch.utils.data.DataLoader(samples(), 6))


@run
def batch_indexed():
    data = samples()
    train_on(data[rows] for rows in torch.arange(60).split(6))


@run
def batch_normalised():
    train_on((batch - 0.5) / 2 for batch in torch.utils.data.DataLoader(samples(), 6))


@run
def batch_fetched_ahead():
    train_on(batch for batch, _ in itertools.pairwise(torch.utils.data.DataLoader(samples(), 6)))


def train_on_labels(ahead):
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(samples()[:, 1:3]), 6)
    training = Training()
    for (labels,) in (first for first, _ in itertools.pairwise(loader)) if ahead else loader:
        training.step(lambda result, labels=labels: result - labels)  # here


@run
def labels_stacked():
    train_on_labels(False)


@run
def labels_fetched_ahead():
    train_on_labels(True)


@run
def written_into_a_buffer():
    training = Training()
    training.model.append(nn.BatchNorm1d(2))
    for turn in range(5):
        if turn == 3:
            training.model[3].running_var[1] = float("inf")  # here
        training.step()


@run
def loaded_midway():
    state = nn.Linear(8, 2).state_dict()
    state["weight"].numpy()[1, 3] = float("nan")
    training = Training()
    for turn in range(5):
        if turn == 3:
            training.model[2].load_state_dict(state)  # here
        training.step()


def aligned(zero_infinity):
    def loss(result, length):
        scores = result.view(6, 1, 2).log_softmax(-1)
        return nn.functional.ctc_loss(scores, torch.ones(1, 5).long(), [6], [length], zero_infinity=zero_infinity)

    training = Training()
    for length in 2, 2, 2, 5, 2:  # five equal labels need nine frames
        training.step(functools.partial(loss, length=length))


@run
def long_target():
    aligned(False)


@run
def long_target_left_out():
    aligned(True)


@run
def last_batch_of_one():
    training = Training()
    for rows in 6, 6, 6, 1:
        training.step(lambda result, rows=rows: result[:rows].std(0))


@run
def scheduled_to_nan():
    training = Training()
    for rate in 0.01, 0.01, 0.01, float("nan"):
        training.optimizer.param_groups[0]["lr"] = rate
        training.step()


@run
def gradient_normalised():
    training = Training()
    for scale in 1, 1, 1, 0:
        training.optimizer.zero_grad()
        (training.model(torch.randn(6, 4)).sum() * scale).backward()
        for weight in training.model.parameters():
            weight.grad /= weight.grad.norm()
        training.optimizer.step()


@run
def labels_marked_missing():
    training = Training()
    for turn in range(4):
        labels = torch.randn(6, 2)
        if turn == 3:
            labels = labels.masked_fill(torch.eye(6, 2).bool(), float("nan"))
        training.step(lambda result, labels=labels: (result - labels).square().nanmean())  # here
