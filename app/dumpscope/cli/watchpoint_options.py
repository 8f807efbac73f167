"""Builds the watchpoints that a command applies: from flags, from files, or the recommended set."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dumpscope.checks import conditions
from dumpscope.checks.recommended import RECOMMENDED
from dumpscope.cli.options import Rules
from dumpscope.errors import Invalid
from dumpscope.model.documents import describe, read_document, suggestion
from dumpscope.model.watchpoints import NewWatchpoint, Target

_KEY = "watchpoints"


def gather(rules: Rules) -> list[NewWatchpoint]:
    given = {"io": rules.io, "role": rules.roles, "op_type": rules.op_types}
    target = {field: value for field, value in given.items() if value}
    if not rules.conditions and (rules.parameters or target or rules.excuse_expected):
        raise Invalid(
            "--param, --io, --role, --op-type and --excuse-expected belong to a --condition. "
            "Add one, such as -c too_large."
        )
    found = [_from_flag(text, rules, target) for text in rules.conditions or ()]
    found += [watchpoint for file in rules.files or () for watchpoint in _from_file(file)]
    if rules.recommended or not found:
        found += [_checked(each.model_dump(), "") for each in RECOMMENDED]
    return found


def _from_flag(text: str, rules: Rules, target: Mapping[str, Any]) -> NewWatchpoint:
    condition, _, own = text.partition(":")
    parameters: dict[str, str] = {}
    pairs = ",".join([*(rules.parameters or ()), own]).split(",")
    for pair in filter(str.strip, pairs):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or name in parameters:
            raise Invalid(f"Cannot use the parameter {pair.strip()!r}. Give each once, as in max_gt=1e4.")
        parameters[name] = value
    fields = {"condition": condition, "parameters": parameters, "targets": [target] if target else None}
    return _checked(fields | {"excuse_expected": rules.excuse_expected}, f"--condition {condition}")


def _from_file(file: Path) -> Iterator[NewWatchpoint]:
    document = read_document(file)
    if isinstance(document, dict) and "condition" not in document:
        for key in document.keys() - {_KEY}:
            raise Invalid(f"{file} has the key {key!r}. Put each watchpoint in a list called {_KEY!r}.")
        document = document.get(_KEY, [])
    entries = document if isinstance(document, list) else [document]
    found = [_checked(entry, f"{file}, watchpoint {number}") for number, entry in enumerate(entries, 1)]
    if not any(watchpoint.enabled for watchpoint in found):
        raise Invalid(f"{file} holds no enabled watchpoint. Add one under {_KEY!r}.")
    return (watchpoint for watchpoint in found if watchpoint.enabled)


def _checked(fields: Any, origin: str) -> NewWatchpoint:
    """Validates a watchpoint, and returns it as the server will store it.

    Mistakes are found here, before the dump is indexed, and the message names their `origin`.
    """
    try:
        watchpoint = NewWatchpoint.model_validate(fields)
        condition = conditions.find(watchpoint.condition)
        parameters = conditions.validated(condition, watchpoint.parameters)
    except ValidationError as error:
        unknown = [str(fault["loc"][-1]) for fault in error.errors() if fault["type"] == "extra_forbidden"]
        hint = suggestion(unknown[0], [*NewWatchpoint.model_fields, *Target.model_fields]) if unknown else ""
        raise Invalid(f"{origin}: {describe(error.errors())}{hint}") from None
    except Invalid as error:
        raise Invalid(f"{origin}: {error}") from None
    tests = [test for name in parameters if (test := condition.test(name))]
    if not (condition.criterion or tests):
        example = next(iter(condition.thresholds))
        raise Invalid(
            f"{origin}: {condition.name} has no threshold, so nothing could hit. Give one, such as {example}."
        )
    tidy = {"condition": condition.name, "parameters": parameters, "name": watchpoint.name or condition.name}
    return watchpoint.model_copy(update=tidy)
