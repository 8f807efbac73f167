"""A check for a person to read: the first hits, all of them counted, then coverage."""

import shlex
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from dumpscope.cli.dump_access import Access
from dumpscope.cli.terminal import say, styled
from dumpscope.cli.wording import covered, evidence, source_lines, unusable
from dumpscope.client import Client, Hit, Job, Sync
from dumpscope.client.filters import Outcomes
from dumpscope.client.tensors import iteration_name
from dumpscope.model.jobs import CheckResult
from dumpscope.model.watchpoints import OBSTACLES
from dumpscope.model.wording import counted, numbered

_MOST_PROBLEMS = 5
_REASONS_SAMPLED = 200
_NON_FINITE = ("has_nan", "has_inf", "general_overflow")


def print_report(access: Access, job: Job[Sync], names: Mapping[int, str], limit: int, outcome: Outcomes) -> None:
    result = CheckResult.model_validate(job.result)
    headline = f"{counted(result.hits, 'hit')} in" if result.hits else "No hits in"
    if result.verdict == "incomplete":
        headline += " what could be checked of"
    styled((f"{headline} {access.dump.name}", "bold red" if result.hits else "bold"))
    first = job.hits(outcome=outcome).head(limit)
    step = None
    for hit in first:
        if step != (hit.tensor.iteration, hit.tensor.rank):
            step = hit.tensor.iteration, hit.tensor.rank
            say("")
            when = iteration_name(step[0]) if step[0] is not None or hit.tensor.op_type else "no iteration"
            styled((f"{when.capitalize()}, rank {step[1]}", "bold"))
        print_hit(access.client, hit, "  ", location_below=True)
    if result.hits > sum(hit.outcome == "met" for hit in first):
        say("", f"All hits, with the {len(first):,} above (--limit shows more):" if first else "All hits:")
        _print_groups(job, names, "met")
    if result.repeated_hits:
        say(f"  {result.repeated_hits:,} more say the same, and were only counted.")
    if result.undecided:
        say("", "Could not be judged (--undecided lists them):" if outcome == "met" else "Could not be judged:")
        _print_groups(job, names, "undecided")
    if result.repeated_undecided:
        say(f"  {result.repeated_undecided:,} more were only counted.")
    if result.set_aside:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in result.set_aside.items())
        say("", f"Tensors set aside as expected: {reasons}")
    if job.coverage.unreadable:
        print_problems(access)
    say("", f"Coverage: {covered(job.coverage)}.")
    if any(hit.condition in _NON_FINITE and hit.outcome == "met" for hit in first):
        remote = [] if access.local else ["--server", access.client.url]
        say(f"To find where it began: {shlex.join(['dumpscope', 'diagnose', access.dump.path, *remote])}")


def print_hit(client: Client, hit: Hit[Sync], prefix: str, location_below: bool = False) -> None:
    if hit.condition in _NON_FINITE:
        hit.tensor = client.tensor(hit.tensor.id)
    tensor = hit.tensor
    scope, slash, last = tensor.node.rpartition("/")
    again = f" (occurrence {tensor.occurrence})" if tensor.occurrence else ""
    title = (hit.name, "red") if hit.outcome == "met" else (f"{hit.name} (undecided)", "yellow")
    facts = evidence(hit)
    where = (scope + slash, "dim"), (last, "bold"), f" {tensor.io} {tensor.slot}{again}"
    line = prefix, title, "  ", *where, (facts and f"  {facts}", "cyan")
    location = _location(hit)
    if location and location_below:
        styled(*line)
        styled((f"{prefix}  {location}", "dim"))
    else:
        styled(*line, (location and f"  {location}", "dim"))


def _location(hit: Hit[Sync]) -> str:
    subject, lines = hit.parameter or hit.module, source_lines(hit.library_source, hit.source)
    parts = [f"in {subject}"] if subject and subject != hit.tensor.node else []
    return " ".join([*parts, f"at {lines}"] if lines else parts)


def print_problems(access: Access) -> None:
    problems = list(islice(access.problems(), _MOST_PROBLEMS + 1))
    if problems:
        more = ["  ... `dumpscope ls --limit 0` lists them all"] if len(problems) > _MOST_PROBLEMS else []
        say("", "Unusable files:", *(f"  {unusable(problem)}" for problem in problems[:_MOST_PROBLEMS]), *more)


def _print_groups(job: Job[Sync], names: Mapping[int, str], outcome: Outcomes) -> None:
    groups = {int(group.key or 0): group.count for group in job.hit_groups(outcome=outcome)}
    width, digits = max(len(names[key]) for key in groups), len(f"{max(groups.values()):,}")
    for key, count in groups.items():
        iterations, ranks = (
            [group.key for group in job.hit_groups(by, outcome=outcome, watchpoint=key).all()]
            for by in ("iteration", "rank")
        )
        numbers = [each for each in iterations if isinstance(each, int)]
        facts = [numbered("iteration", numbers)] if numbers else []
        if None in iterations:
            facts.append("no iteration")
        facts.append(numbered("rank", (each for each in ranks if isinstance(each, int))))
        if outcome == "undecided":
            sample = job.hits(outcome=outcome, watchpoint=key).head(_REASONS_SAMPLED)
            reasons = Counter(error for hit in sample for error in hit.errors)
            facts.append(", ".join(OBSTACLES[error] for error, _ in reasons.most_common()))
        say(f"  {count:>{digits},}  {names[key]:<{width}}  {'; '.join(facts)}")
