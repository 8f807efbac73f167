"""The recommended watchpoints, each narrowed until it gives no hit on a healthy run."""

import math
from collections.abc import Iterable

from dumpscope.checks.zero_gradients import VANISHED
from dumpscope.formats.operations.shared_names import LAYER_TYPES, RELU_TYPES
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.model.watchpoints import Definition, NewWatchpoint, Target

# Biases and norm offsets start at zero, and a scalar or a handful of values is zero by chance.
_ENOUGH = 16
_MATRICES = [
    Target(role="weight", node=["*weight", "*kernel"], min_elements=_ENOUGH),
    Target(role="weight", slots=["weight"], min_elements=_ENOUGH),
]
# Other backward results, such as the untaken side of a `Select`, are often zero by construction.
_LAYERS = [*LAYER_TYPES, NO_OPERATION]


def _activations(*op_types: str) -> list[Target]:
    return [Target(role="activation", op_type=list(op_types), io="output", min_elements=_ENOUGH)]


def _saturation(name: str, low: float, high: float) -> NewWatchpoint:
    return NewWatchpoint(
        name=f"saturated {name}",
        condition="range",
        parameters={"range_start_inclusive": low, "range_end_inclusive": high, "range_percentage_lt": 0.1},
        targets=_activations(name, name.capitalize()),
    )


# Each applies to some models and some dumps only.
_OPTIONAL = (
    NewWatchpoint(name="device overflow", condition="is_overflow", excuse_expected=True),
    NewWatchpoint(
        name="weights start at zero", condition="init", parameters={"zero_percentage_ge": 100}, targets=_MATRICES
    ),
    NewWatchpoint(
        name="weights jump",
        condition="change_too_large",
        # With the usual epsilon, the first step of any weight that starts at zero would be an infinite ratio.
        parameters={"abs_mean_update_ratio_gt": 1, "epsilon": 0.01},
        targets=_MATRICES,
    ),
    NewWatchpoint(
        name="gradients vanish",
        condition="too_small",
        parameters={"abs_max_lt": VANISHED},
        excuse_expected=True,
        targets=[
            Target(role="gradient", op_type=_LAYERS, min_elements=_ENOUGH),
            Target(role="gradient", slots=["weight"], min_elements=_ENOUGH),
        ],
    ),
    NewWatchpoint(
        name="dead ReLU",
        condition="all_zero",
        parameters={"max_le": 0},
        targets=_activations(*RELU_TYPES),
    ),
    _saturation("tanh", math.tanh(-8.8), math.tanh(8.8)),
    _saturation("sigmoid", 1 / (1 + math.exp(16.2)), 1 / (1 + math.exp(-16.2))),
)
RECOMMENDED = (
    NewWatchpoint(name="NaN or Inf", condition="general_overflow", excuse_expected=True),
    *(each.model_copy(update={"optional": True}) for each in _OPTIONAL),
)


def includes_recommended(watchpoints: Iterable[Definition]) -> bool:
    given = [(each.condition, each.parameters, each.targets) for each in watchpoints]
    return all((each.condition, each.parameters, each.targets) in given for each in RECOMMENDED)
