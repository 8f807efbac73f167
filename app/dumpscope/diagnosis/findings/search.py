"""Applies the rules to a run, and joins what they see into one finding for each cause."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from dumpscope.catalog import name_patterns
from dumpscope.diagnosis.findings.history import History
from dumpscope.diagnosis.findings.rules import RULES, Needs, Rule
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.model.findings import Finding, UnappliedRules
from dumpscope.model.nodes import Frame
from dumpscope.model.wording import named
from dumpscope.nodes.source_lines import Sources
from dumpscope.nodes.stacks import library_frame, user_frame

_MOST_OF_A_KIND = 5
_LAST_STEPS = 3
_TO_RECORD: dict[Needs, str] = {
    "loop": "Record two or more iterations of training with dumpscope record.",
    "operations": "Record operations: dumpscope record at its level ops, msprobe at L1 or mix, or a MindSpore dump.",
    "layers": "Record two or more iterations with their modules or operations.",
    "weights": "Record the weights of two or more iterations.",
    "losses": "Record the loss, the gradients or the modules' results of four or more iterations.",
}


class Findings(NamedTuple):
    """The fields that a `Diagnosis` takes from here."""

    findings: list[Finding]
    remarks: list[Finding]
    silenced: int
    not_applied: list[UnappliedRules]


def search(run: Run, sources: Sources, silence: Sequence[str]) -> Findings:
    held: set[Needs] = {need for history in run.histories for need in _held_by(history)}
    seen: dict[str, list[Sighting]] = defaultdict(list)
    with np.errstate(all="ignore"):
        for history in run.distinct_histories():
            for rule, sighting in _of_steps(run, history, held):
                seen[rule.kind].append(sighting._replace(ranks=[history.rank]))
        applicable = [rule for rule in RULES if len(run.histories) != 1 or not rule.needs_ranks]
        for rule in (rule for rule in applicable if rule.needs in held):
            seen[rule.kind] += rule.of_run(run) if rule.of_run else ()
            for history in run.histories if rule.of_rank else ():
                seen[rule.kind] += (each._replace(ranks=[history.rank]) for each in rule.of_rank(history))  # type: ignore[misc]
    joined = [(rule, each) for rule in RULES for each in _joined(seen[rule.kind])]
    causes = [(rule.kind, each) for rule, each in joined if not _is_effect(rule, each, joined)]
    heard = [(kind, kept) for kind, each in causes if (kept := _unsilenced(kind, each, silence))]
    listed = [each for _, own in groupby(heard, itemgetter(0)) for each in islice(own, _MOST_OF_A_KIND)]
    return Findings(
        [_finding(kind, each, sources) for kind, each in listed if each.is_certain],
        [_finding(kind, each, sources) for kind, each in listed if not each.is_certain],
        len(causes) - len(heard),
        [
            UnappliedRules(kinds=kinds, advice=advice)
            for need, advice in _TO_RECORD.items()
            if need not in held and (kinds := [rule.kind for rule in applicable if rule.needs == need])
        ],
    )


def _held_by(history: History) -> Iterator[Needs]:
    if len(history.trained_iterations) > 1:
        yield "loop"
    if (history.weights.present.sum(0) > 1).any():
        yield "weights"
    figures = history.series["output"].names or history.gradients.names or (history.totals["loss"] > 0).any()
    if len(history.iterations) > 3 and figures:
        yield "losses"


def _of_steps(run: Run, history: History, held: set[Needs]) -> Iterator[tuple[Rule, Sighting]]:
    """Adds to `held` what the steps turn out to hold."""
    iterations = run.iterations_with_operations(history)
    found: dict[tuple[Rule, Hashable], list[Sighting]] = defaultdict(list)
    for iteration in iterations:
        graph = run.graph(iteration, history.rank)
        own: set[Needs] = {"operations"} if graph.has_operations else set()
        if len(iterations) > 1 and (own or history.series["output"].names):
            own.add("layers")
        held |= own
        for rule in (rule for rule in RULES if rule.needs in own):
            for each in rule.of_step(graph) if rule.of_step else ():
                found[rule, (user_frame(each.stack), *each.subjects)].append(each)
    for (rule, _), sightings in found.items():
        hit = {each.iterations[0] for each in sightings}
        lasts = {
            "once": True,
            "mostly": 2 * len(hit) >= len(iterations),
            "at_the_end": hit >= set(iterations[-_LAST_STEPS:]),
        }
        yield from ((rule, each) for each in sightings if lasts[rule.lasting])


def _joined(sightings: Sequence[Sighting]) -> list[Sighting]:
    """By source line. The earliest speaks for the rest."""
    groups: dict[Hashable, list[Sighting]] = defaultdict(list)
    for each in sorted(sightings, key=lambda each: (not each.is_certain, min(each.iterations))):
        groups[user_frame(each.stack), each.is_certain].append(each)
    return [
        group[0]._replace(
            subjects=list(dict.fromkeys(name for each in group for name in each.subjects)),
            iterations=[min(min(each.iterations) for each in group), max(max(each.iterations) for each in group)],
            ranks=sorted({rank for each in group for rank in each.ranks}),
        )
        for group in groups.values()
    ]


def _is_effect(rule: Rule, sighting: Sighting, others: Sequence[tuple[Rule, Sighting]]) -> bool:
    """Of two that explain each other and began together, the one higher in the table stays."""
    for other_rule, other in others:
        if other_rule.kind in rule.follows_from and other.is_certain:
            wins_tie = not sighting.is_certain or rule.kind not in other_rule.follows_from
            wins_tie |= RULES.index(other_rule) < RULES.index(rule)
            if other.iterations[0] < sighting.iterations[0] + wins_tie:
                return True
    return False


def _unsilenced(kind: str, sighting: Sighting, silence: Sequence[str]) -> Sighting | None:
    selectors = [each.removeprefix(f"{kind}:") for each in silence]
    silent = name_patterns.matching(sighting.subjects, selectors)
    left = [each for each in sighting.subjects if each not in silent]
    return None if kind in selectors or (silent and not left) else sighting._replace(subjects=left)


def _finding(kind: str, sighting: Sighting, sources: Sources) -> Finding:
    library = library_frame(sighting.stack)
    return Finding(
        kind=kind,
        subjects=list(sighting.subjects),
        iterations=list(sighting.iterations),
        ranks=list(sighting.ranks),
        source=sources.of(user_frame(sighting.stack)),
        library_source=Frame(**library._asdict()) if library else None,
        evidence=dict(sighting.evidence),
        explanation=sighting.explanation.replace("{subjects}", named(sighting.subjects)),
        advice=sighting.advice,
    )
