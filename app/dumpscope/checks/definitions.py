"""Validates a watchpoint as a client gives it, and completes it to a definition."""

from dumpscope.catalog.selection import ensure_few_patterns, ensure_ranks
from dumpscope.checks import conditions
from dumpscope.errors import Invalid
from dumpscope.model.select import listed
from dumpscope.model.watchpoints import Definition, WatchpointChange
from dumpscope.settings import Settings


def definition_of(given: WatchpointChange, settings: Settings) -> Definition:
    condition = conditions.find("" if given.condition is None else given.condition)
    targets = given.targets or []
    selectors = [selector for target in targets for selector in listed(target.node) or ()]
    if max(len(targets), len(selectors)) > settings.max_targets:
        raise Invalid(f"There are more targets than max_targets ({settings.max_targets:,}). Use scopes or patterns.")
    for target in targets:
        ensure_ranks(target.ranks)
    # A target that names no node takes a pass over all of them, as a pattern does.
    ensure_few_patterns(selectors + ["*" for target in targets if target.node is None], settings)
    return Definition(
        name=given.name or condition.name,
        condition=condition.name,
        parameters=conditions.validated(condition, given.parameters),
        targets=given.targets,
        enabled=given.enabled,
        excuse_expected=given.excuse_expected,
        optional=given.optional,
    )
