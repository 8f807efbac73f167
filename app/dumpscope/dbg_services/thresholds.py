"""Converts a script's watchpoint parameters to the API's, and the API's results back to the script's."""

import math
from collections.abc import Sequence

from dumpscope.checks import conditions
from dumpscope.checks.conditions import COMPARISONS, Condition, Test
from dumpscope.checks.statistics import MEANINGS, OF_VALUES
from dumpscope.dbg_services.records import Parameter
from dumpscope.errors import Invalid
from dumpscope.model.watchpoints import ParameterResult

#: It tests nothing by itself, like a condition number that MindSpore does not know.
PLAIN_CONDITION = "too_large"
_MINDSPORE_CONDITIONS = 22


def _test(condition: Condition, parameter: Parameter) -> Test | None:
    if parameter.disabled:
        return None
    statistic, _, comparison = parameter.name.rpartition("_")
    if condition.param and parameter.name == "param":
        return condition.param
    if statistic not in MEANINGS:
        return None
    # Conditions 3 to 12 impose their comparison on every parameter.
    return Test(statistic, condition.param.comparison if condition.param else comparison)


def _can_hit(test: Test, parameter: Parameter) -> bool:
    return test.comparison in COMPARISONS and not math.isnan(parameter.value)


class Thresholds:
    """A script's condition number and parameters, as the API's `condition` and `parameters`."""

    def __init__(self, number: int, parameters: Sequence[Parameter]) -> None:
        self.condition = conditions.find(number if number < _MINDSPORE_CONDITIONS else PLAIN_CONDITION)
        self._tests = [(Parameter(p.name, p.disabled, p.value), _test(self.condition, p)) for p in parameters]
        measured = [OF_VALUES[test.statistic] for _, test in self._tests if test and test.statistic in OF_VALUES]
        settings = {*self.condition.settings, *(name for each in measured for name in each.settings)}
        sent = {p.name: p.value for p in parameters if not p.disabled and p.name in settings}
        for parameter, test in self._tests:
            if test and _can_hit(test, parameter):
                # Of two thresholds with one name, the looser finds the tensors of both.
                name = "_".join(test)
                loosest = min if test.comparison in ("gt", "ge") else max
                sent[name] = loosest(parameter.value, sent.get(name, parameter.value))
            elif test:
                # It cannot hit, but its statistic is still reported.
                sent.setdefault(f"{test.statistic}_gt", math.inf)
        try:
            self.parameters = conditions.validated(self.condition, sent)
        except Invalid as error:
            raise ValueError(error.detail) from None

    def as_script_parameters(self, results: Sequence[ParameterResult]) -> list[Parameter]:
        """All of the script's parameters, in its order, each with its measured value and whether it hit."""
        actuals = {result.name.rpartition("_")[0]: result.actual for result in results}
        converted = []
        for parameter, test in self._tests:
            actual = actuals.get(test.statistic) if test else None
            hit = False
            if test and actual is not None and _can_hit(test, parameter):
                hit = COMPARISONS[test.comparison](actual, parameter.value)
            converted.append(Parameter(parameter.name, parameter.disabled, parameter.value, hit, actual or 0.0))
        return converted
