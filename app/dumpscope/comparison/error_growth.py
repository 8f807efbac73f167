"""Bounds on how far a correct operation, such as a sum or a division, can enlarge the error of its inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dumpscope.comparison.differences import Difference, ratio
from dumpscope.comparison.tolerances import DEFAULT_JUMP, Precision
from dumpscope.formats.operations.traits import Traits
from dumpscope.model.tensors import Role
from dumpscope.tensors.indexed_tensor import IndexedTensor

# Beyond this, values that flush to zero are a fault and no longer rounding.
_MOST_UNDERFLOW = 0.05
_MOST_FLIPPED_ERROR = 0.6
# With fewer flips expected than this, one is no likelier than a fault.
_LEAST_EXPECTED_FLIPS = 1e-3


class MeasuredPair(NamedTuple):
    """Two tensors whose difference is known."""

    place: int
    """Among the step's matches."""
    left: IndexedTensor
    right_node: str
    difference: Difference
    role: Role
    """The left tensor's, or `optimizer_state` for an optimizer's operation in a dump that does not mark those."""
    error: float
    precision: Precision

    @property
    def is_vector(self) -> bool:
        return sum(length > 1 for length in self.left.encoding.shape) <= 1

    @property
    def noise(self) -> float:
        """The absolute error of a sum of its elements. If both sides are equal, the sum's own rounding is left."""
        given = self.difference
        return max(given.distance, given.norm * self.precision.tolerances.error / (64 if given.errors else 8))

    @property
    def passed_on(self) -> float:
        """The error that a reader may show. A wrong index picks another value, however near the right one it is."""
        errors = self.difference.errors
        if errors and self.precision.discrete:
            return max(self.error, math.sqrt(ratio(errors.outside, errors.size)))
        return self.error


def amplified(traits: Traits, result: MeasuredPair, operands: Sequence[MeasuredPair], carried: float) -> float:
    """The error that this kind of operation can make of `carried`, the largest relative error of its operands."""
    floats = [operand for operand in operands if not operand.precision.discrete]
    bounds = [carried, underflow(result)]
    if result.precision.discrete and carried:  # a comparison or an index flips wherever two values nearly tie
        errors = result.difference.errors
        bounds += [math.sqrt(carried), result.error / math.sqrt(errors.outside) if errors and errors.outside else 0.0]
    if result.role == "gradient" and traits.saturates:  # 1 - y*y cancels where y nears 1
        bounds.append(DEFAULT_JUMP * carried)
    sums_a_batch = result.role == "gradient" and result.is_vector
    for operand in floats:
        given = operand.difference
        shrinks = given.size > result.difference.size
        if traits.sums or (shrinks and sums_a_batch) or not result.difference.norm:
            bounds.append(cancelled(result, operand.noise if shrinks or not given.errors else given.distance))
        elif shrinks and traits.averages:
            bounds.append(cancelled(result, operand.noise) * result.difference.size / given.size)
        if traits.exponentiates:
            bounds.append(min(ratio(given.distance, math.sqrt(given.size)), 1.0))
        divisor = traits.is_division and (operand.left.slot != "0" or traits.divides_by_first)
        if given.errors and operand.left.io == "input" and (divisor or traits.magnifies_small_inputs):
            bounds.append(given.errors.max_rel)
    return max(bounds)


def cancelled(result: MeasuredPair, distance: float) -> float:
    """A sum keeps the absolute error of its terms, however small it comes out."""
    if result.difference.norm:
        return ratio(distance, result.difference.norm)
    return math.inf if 0 < result.difference.distance <= DEFAULT_JUMP * distance else 0.0


def underflow(pair: MeasuredPair) -> float:
    if not (quantum := pair.precision.quantum):
        return 0.0
    return min(ratio(quantum * math.sqrt(pair.difference.size), pair.difference.norm), _MOST_UNDERFLOW)


def is_flipped_gradient(pair: MeasuredPair, forward_error: float, allowed: float) -> bool:
    """Whether a few wrong elements make the error, as when drift takes values across the kink of a ReLU or a max."""
    errors = pair.difference.errors
    if errors is None or pair.role != "gradient" or pair.error > _MOST_FLIPPED_ERROR:
        return False
    if errors.size * forward_error < _LEAST_EXPECTED_FLIPS:
        return False
    return errors.abs_error_sum - min(4, errors.size // 16) * errors.max_abs <= allowed * errors.right_sum
