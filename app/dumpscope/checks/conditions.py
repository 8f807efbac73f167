"""The one table of conditions. It drives validation, evaluation, `/conditions` and the docs."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dumpscope.checks import criteria
from dumpscope.checks.statistics import MEANINGS, OF_VALUES, SETTINGS, Setting
from dumpscope.errors import Invalid
from dumpscope.model.documents import suggestion
from dumpscope.model.tensors import Role
from dumpscope.model.watchpoints import ConditionInfo, ParameterInfo

COMPARISONS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_IN_WORDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
LONGEST_WINDOW = 100


class Test(NamedTuple):
    """What a threshold compares, and how."""

    statistic: str
    comparison: str


@dataclass(frozen=True)
class Condition:
    """One row of the table of conditions."""

    name: str
    meaning: str
    thresholds: Mapping[str, float | None] = field(default_factory=dict)
    """Those that a form offers, with suggested values. Every other threshold is valid too."""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    param: Test | None = None
    """What the threshold called `param` tests."""
    criterion: criteria.Criterion | None = None
    needs: Literal["previous", "history", "peers"] | None = None
    judges_anything: bool = False
    """NaN, Inf and empty tensors are judged, not reported as undecided."""
    only_at_init: bool = False
    default_role: Role | None = None
    """What a watchpoint with no targets watches."""

    def test(self, parameter: str) -> Test | None:
        if parameter == "param":
            return self.param
        statistic, _, comparison = parameter.rpartition("_")
        return Test(statistic, comparison) if statistic in MEANINGS and comparison in COMPARISONS else None


def _single(statistic: str, comparison: str) -> Condition:
    meaning = f"{MEANINGS[statistic].capitalize()} is {_IN_WORDS[comparison]} `param`."
    return Condition(f"{statistic}_{comparison}", meaning, {"param": None}, param=Test(statistic, comparison))


def _settings(*names: str) -> dict[str, Setting]:
    return {name: SETTINGS[name] for name in names}


def _tolerance(rtol: float, atol: float) -> dict[str, Setting]:
    return {
        "rtol": Setting(rtol, "Relative tolerance.", least=0),
        "atol": Setting(atol, "Absolute tolerance.", least=0),
    }


_FACTORS = {
    name: Setting(None, f"How many times larger or smaller {MEANINGS[statistic]} may be.", least=1)
    for name, statistic in criteria.FACTORS.items()
}

#: A condition's number is its place here; the first 22 are MindSpore's.
CONDITIONS = (
    Condition("has_nan", "Some element is NaN.", criterion=criteria.has_nan, judges_anything=True),
    Condition("has_inf", "Some element is infinite.", criterion=criteria.has_inf, judges_anything=True),
    Condition(
        "is_overflow",
        "The device recorded an overflow in the operation, whatever its values.",
        criterion=criteria.device_overflow,
        judges_anything=True,
    ),
    *(_single(name, comparison) for name in ("max", "min", "max_min", "mean", "sd") for comparison in ("gt", "lt")),
    Condition(
        "general_overflow", "Some element is NaN or infinite.", criterion=criteria.non_finite, judges_anything=True
    ),
    Condition(
        "init",
        "A threshold is passed at iteration -1, the only one that it checks.",
        {"zero_percentage_ge": 100, "max_gt": None, "min_lt": None},
        only_at_init=True,
    ),
    Condition("too_large", "Values are too large.", dict.fromkeys(("abs_mean_gt", "max_gt", "min_gt", "mean_gt"))),
    Condition("too_small", "Values are too small.", dict.fromkeys(("abs_mean_lt", "max_lt", "min_lt", "mean_lt"))),
    Condition("all_zero", "Too many elements are zero.", {"zero_percentage_ge": 100}),
    Condition(
        "change_too_large",
        "The tensor changed too much since the previous dumped iteration.",
        {"abs_mean_update_ratio_gt": 0.1},
        _settings("epsilon"),
        needs="previous",
    ),
    Condition(
        "change_too_small",
        "The tensor changed too little since the previous dumped iteration.",
        {"abs_mean_update_ratio_lt": 1e-4},
        _settings("epsilon"),
        needs="previous",
    ),
    Condition(
        "not_changed",
        "Every element is within `atol + rtol * abs(previous)` of the previous dumped iteration's.",
        settings=_tolerance(1e-5, 1e-8) | {"equal_nan": Setting(0, "Accepted, and without effect: NaN is undecided.")},
        criterion=criteria.not_changed,
        needs="previous",
    ),
    Condition(
        "range",
        "Too few or too many values lie in a range, or their spread is off.",
        dict.fromkeys(("range_percentage_lt", "range_percentage_gt", "max_min_lt", "max_min_gt")),
        _settings("range_start_inclusive", "range_end_inclusive"),
    ),
    Condition(
        "saturated",
        "Values are pinned at the dtype's largest finite value, which is how older Ascend chips overflow.",
        criterion=criteria.saturated,
        judges_anything=True,
    ),
    Condition(
        "float16_range",
        "Finite values would overflow or flush to zero in float16.",
        settings={"flushed_percentage": Setting(0, "The percentage of elements that may flush to zero.", least=0)},
        criterion=criteria.outside_float16,
        judges_anything=True,
    ),
    Condition(
        "rank_mismatch",
        "A replicated tensor differs from most ranks' copy; the hit is on the odd rank. Watches weights by default.",
        settings=_tolerance(0, 0),
        criterion=criteria.rank_mismatch,
        needs="peers",
        judges_anything=True,
        default_role="weight",
    ),
    Condition(
        "rank_outlier",
        "A statistic is far from the ranks' median; with no factor given, the L2 norm by more than 10 times.",
        settings=_FACTORS,
        criterion=criteria.rank_outlier,
        needs="peers",
    ),
    Condition(
        "spike",
        "A statistic is far from its median over recent iterations; with no factor given, the L2 norm by more than "
        "10 times.",
        settings=_FACTORS | {"window": Setting(10, f"How many earlier iterations count, up to {LONGEST_WINDOW}.", 2)},
        criterion=criteria.spike,
        needs="history",
    ),
)
_BY_KEY: dict[str, Condition] = {key: c for number, c in enumerate(CONDITIONS) for key in (c.name, str(number))}


def find(name_or_number: str | int) -> Condition:
    key = str(name_or_number).strip().lower()
    if key not in _BY_KEY:
        names = [condition.name for condition in CONDITIONS]
        raise Invalid(
            f"There is no condition {name_or_number!r}.{suggestion(key, names)} Use one of: {', '.join(names)}."
        )
    return _BY_KEY[key]


def validated(condition: Condition, parameters: Mapping[str, float | None]) -> dict[str, float]:
    """The enabled parameters. A setting is valid on its own condition, and beside a threshold that uses it."""
    measured = [
        OF_VALUES[t.statistic] for name in parameters if (t := condition.test(name)) and t.statistic in OF_VALUES
    ]
    settings = {**condition.settings, **_settings(*(name for each in measured for name in each.settings))}
    for name, value in parameters.items():
        if name not in settings and not condition.test(name):
            own = [*condition.thresholds, *settings]
            every = [f"{statistic}_{comparison}" for statistic in MEANINGS for comparison in COMPARISONS]
            raise Invalid(
                f"{condition.name} has no parameter {name!r}.{suggestion(name, own + every)} Valid are "
                f"{', '.join(dict.fromkeys(own + every))}."
            )
        if value is not None and math.isnan(value):
            raise Invalid(f"The parameter {name} is NaN, which nothing passes. Give a number, or leave it out.")
        if value is not None and name in settings and value < settings[name].least:
            raise Invalid(f"The parameter {name} is {value:g}. Make it at least {settings[name].least:g}.")
        if value is not None and name == "window" and value > LONGEST_WINDOW:
            raise Invalid(f"The parameter window is {value:g}. Make it at most {LONGEST_WINDOW}.")
    return {name: value for name, value in parameters.items() if value is not None}


def described() -> list[ConditionInfo]:
    def parameters(condition: Condition) -> list[ParameterInfo]:
        tests = {name: test for name in condition.thresholds if (test := condition.test(name))}
        thresholds = [
            ParameterInfo(
                name=name,
                kind="threshold",
                default=condition.thresholds[name],
                meaning=f"Hits when {MEANINGS[test.statistic]} is {_IN_WORDS[test.comparison]} this.",
            )
            for name, test in tests.items()
        ]
        return thresholds + [
            ParameterInfo(name=name, kind="setting", default=setting.default, meaning=setting.meaning)
            for name, setting in condition.settings.items()
        ]

    return [
        ConditionInfo(
            name=condition.name,
            number=number,
            meaning=condition.meaning,
            parameters=parameters(condition),
            default_role=condition.default_role,
        )
        for number, condition in enumerate(CONDITIONS)
    ]
