"""Tracks the error that two runs have gathered so far, which is assumed for operands that were not dumped."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dumpscope.comparison import error_growth
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.model.arrays import Array


class History(NamedTuple):
    """What the step before left behind."""

    errors: Mapping[tuple[bool, int], float] = {}
    """The largest, by whether it can have reached the weights, and by element count."""
    non_finite_disagree: bool = False
    """Non-finite values already disagreed."""


def history_of(differences: Array, roles: Array, is_input: Array) -> History:
    """Takes columns of a step's pairs. Gradients become weights, and a result may come back as a state or a cache."""
    lasting = (roles != "input") & (roles != "constant") & (~is_input | (roles == "gradient"))
    found: dict[tuple[bool, int], float] = {}
    for of_weights, chosen in (True, lasting), (False, lasting & (roles == "activation")):
        sizes, size_of_pair = np.unique(differences["size"][chosen], return_inverse=True)
        largest = np.zeros(len(sizes))
        np.maximum.at(largest, size_of_pair, differences["error"][chosen])
        found |= {(of_weights, size): error for size, error in zip(sizes.tolist(), largest.tolist(), strict=True)}
    return History(found, bool(differences["mismatches"][lasting].any()))


class Drift:
    """The largest errors of a step so far, by kind of tensor."""

    def __init__(self, history: History) -> None:
        self.of_floats = 0.0
        self.of_forward_pass = 0.0
        self.non_finite_disagree = history.non_finite_disagree
        """Non-finite values already disagree."""
        self._of_integers = 0.0
        self._history = history
        self._of_gradients: dict[int, float] = {}
        self._gradient_noise = 0.0

    @property
    def largest(self) -> float:
        return max(self.of_floats, self._of_integers)

    def of_kind(self, pair: MeasuredPair) -> float:
        return self._of_integers if pair.precision.discrete else self.of_floats

    def left_in(self, pair: MeasuredPair, learnt: bool) -> float:
        """The error that earlier updates, or the step before, can have left in a tensor of this size."""
        size = pair.difference.size
        updated = self._of_gradients.get(size, 0.0) if learnt else 0.0
        if pair.role == "optimizer_state" and pair.is_vector:  # a bias's gradient may have cancelled to noise unseen
            updated = max(updated, error_growth.cancelled(pair, self._gradient_noise))
        return (
            0.0 if pair.precision.discrete and learnt else max(self._history.errors.get((learnt, size), 0.0), updated)
        )

    def note(self, pair: MeasuredPair) -> None:
        self.non_finite_disagree |= bool(pair.difference.mismatches)
        if pair.left.io == "input" and pair.role == "gradient":
            self.of_floats = max(self.of_floats, min(pair.error, 1.0))

    def note_result(self, pair: MeasuredPair, is_noise: bool) -> None:
        """A sum that cancels to noise has any relative error, and says nothing of the drift around it."""
        if pair.precision.discrete:
            self._of_integers = max(self._of_integers, pair.passed_on)
        elif not is_noise:
            self.of_floats = max(self.of_floats, pair.passed_on)
        if pair.role == "gradient":
            self._gradient_noise = max(self._gradient_noise, pair.noise)
        if pair.role == "activation":
            self.of_forward_pass = self.of_floats
        else:
            size = pair.difference.size
            self._of_gradients[size] = max(self._of_gradients.get(size, 0.0), pair.error)
