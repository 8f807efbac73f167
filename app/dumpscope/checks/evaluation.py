"""Applies a check's watchpoints to a batch of tensors, fetching whatever evidence their conditions ask for."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from dumpscope.catalog import name_patterns, nodes, steps, structures
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.nodes import NodeName
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.checks import targets
from dumpscope.checks.evidence import Evidence, Unmeasured
from dumpscope.checks.expectations import Expectations
from dumpscope.checks.hit_locations import HitLocations
from dumpscope.checks.hit_queries import NewHit, new_hit
from dumpscope.checks.related_tensors import RelatedTensors
from dumpscope.checks.repeats import Listed, RepeatLimit
from dumpscope.checks.rules import Rule
from dumpscope.checks.targets import Scope
from dumpscope.errors import Unreadable
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.context import JobContext
from dumpscope.model.select import LARGEST, Select
from dumpscope.model.watchpoints import ConditionResult, Obstacle, Watchpoint
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.measurements import Measure
from dumpscope.tensors.stats import TensorStats

# A rank that is this many dumped iterations behind is no longer waited for.
_PATIENCE = 2
_LEAST_FOR_MAJORITY = 3


class ResolvedWatchpoint(NamedTuple):
    """One revision of a watchpoint, resolved against the dump."""

    watchpoint: Watchpoint
    revision_id: int
    rule: Rule
    scope: Scope

    @property
    def excuses_small_gradients(self) -> bool:
        return self.watchpoint.excuse_expected and self.watchpoint.condition == "too_small"


@dataclass
class Evaluation:
    """What one batch of tensors gave."""

    new_hits: list[NewHit] = field(default_factory=list)
    without_values: dict[int, IndexedTensor] = field(default_factory=dict)
    """The tensors of those hits that have statistics only."""
    repeated: Counter[bool] = field(default_factory=Counter)
    """By whether they were met: the hits that are only counted."""
    listed: dict[str, Listed] = field(default_factory=dict)
    unreadable: set[int] = field(default_factory=set)
    undecided: set[int] = field(default_factory=set)
    set_aside: Counter[str] = field(default_factory=Counter)
    obstacles: Counter[tuple[int, Obstacle, bool]] = field(default_factory=Counter)
    """Undecided tensors by watchpoint, by cause, and by whether that cause only means that there is nothing to ask."""
    waiting: set[tuple[int, int]] = field(default_factory=set)
    """When following: the iterations and ranks with an answer that later files may change."""


def resolve(catalog: Catalog, dump: int, revisions: Mapping[int, Watchpoint]) -> list[ResolvedWatchpoint]:
    named = any(targets.names_nodes(target) for each in revisions.values() for target in each.targets or ())
    with catalog.reading() as connection:
        by_name: dict[str, list[NodeName]] = {}
        for node in nodes.of_dump(connection, dump) if named else ():
            by_name.setdefault(node.name, []).append(node)

    @cache
    def at_source(file: str | None, line: int | None) -> set[int]:
        with catalog.reading() as connection:
            return structures.nodes_with_frame(connection, dump, name_patterns.at_source(file, line))

    watches = []
    for revision_id, watchpoint in revisions.items():
        rule = Rule(watchpoint.condition, watchpoint.parameters)
        scope = targets.resolve(watchpoint.targets, rule, by_name, at_source)
        watches.append(ResolvedWatchpoint(watchpoint, revision_id, rule, scope))
    return watches


def watched(selected: TensorFilter, watches: Sequence[ResolvedWatchpoint]) -> TensorFilter:
    """The selected tensors that some watchpoint watches, less the selection's iterations and ranks."""
    scope = Scope()
    for watch in watches:
        scope.include(watch.scope)
    given = [set(each) for each in (selected.nodes, scope.nodes) if each is not None]
    wanted = TensorFilter(selected.dump, set.intersection(*given) if given else None)
    limits = scope.uniform
    if limits is None or limits.min_elements:
        return wanted._replace(members=scope)
    fields: dict[str, Any] = limits._asdict()
    del fields["min_elements"]
    return wanted._replace(**fields)


class Evaluator:
    """Judges batches of tensors by watchpoints that are resolved against the dump's present nodes."""

    def __init__(
        self,
        context: JobContext,
        dump: Registration,
        watches: Sequence[ResolvedWatchpoint],
        expectations: Expectations,
        repeats: RepeatLimit,
    ) -> None:
        self._context = context
        self._dump = dump
        self._watches = watches
        self._expectations = expectations
        self._repeats = repeats
        self._has_required = not all(watch.watchpoint.optional for watch in watches)
        self._locations = HitLocations(context.catalog)
        self.summariser = Summariser(context, dump)
        self.reads_values = any(watch.rule.reads_values for watch in watches)
        self._related = RelatedTensors(context.catalog, self.summariser, dump.id)
        # Taken before any peers are loaded, so that a rank which arrives in between is still waited for.
        waits = dump.is_growing and any(watch.rule.needs_peers for watch in watches)
        self._progress = self._ranks_progress() if waits else None
        self._everywhere = [index for index, watch in enumerate(watches) if watch.scope.everywhere]
        self._watching_alike = lru_cache(4096)(self._find_watching)
        self._by_node: dict[int, list[int]] = {}
        for index, watch in enumerate(watches):
            for node in watch.scope.by_node:
                self._by_node.setdefault(node, []).append(index)

    @cached_property
    def screens(self) -> list[Screen]:
        """Together they pass every tensor that can give a hit."""
        scopes: defaultdict[Screen, Scope] = defaultdict(Scope)
        for watch in self._watches:
            scopes[watch.rule.screen].include(watch.scope)
        return [screen._replace(members=scope) for screen, scope in scopes.items()]

    def judge(self, batch: Sequence[IndexedTensor]) -> Evaluation:
        evaluated = Evaluation()
        if self.reads_values:
            batch = self.summariser.summarised(batch)
            evaluated.unreadable = {tensor.id for tensor in batch if tensor.stats is None}
        cases = [(t, watch) for t in batch if t.id not in evaluated.unreadable for watch in self._watching(t)]
        answers: dict[tuple[int, str], Any] = {}
        evidence = self._evidence(cases, answers)
        results: list[ConditionResult | None] = [None] * len(cases)
        open_cases: Sequence[int] = range(len(cases))
        if self._progress:
            open_cases = [i for i, (t, w) in enumerate(cases) if not self._awaits_ranks(evidence[t.id], w, evaluated)]
        while open_cases:
            asked: dict[int, Sequence[Measure]] = {}
            for index in open_cases:
                tensor, watch = cases[index]
                try:
                    results[index] = watch.rule.judge(evidence[tensor.id])
                except Unmeasured as need:
                    asked[index] = need.measures
            answers |= self.summariser.answers(m for each in asked.values() for m in each) if asked else {}
            failed = {i for i, each in asked.items() if any(isinstance(answers[m.key], Unreadable) for m in each)}
            evaluated.unreadable |= {cases[index][0].id for index in failed}
            open_cases = [index for index in asked if index not in failed]
            for key in [key for key, answer in answers.items() if isinstance(answer, Unreadable)]:
                del answers[key]
        self._collect([(t, w, result) for (t, w), result in zip(cases, results, strict=True) if result], evaluated)
        return evaluated

    def _watching(self, t: IndexedTensor) -> Sequence[ResolvedWatchpoint]:
        if len(self._watches) == 1:  # the check has asked the catalog for just its tensors
            return self._watches
        node = t.node_id if t.node_id in self._by_node else None
        return self._watching_alike(
            node, t.iteration, t.rank, t.graph, t.io, t.slot, t.role, t.superseded, t.encoding.size
        )

    def _find_watching(self, node: int | None, *facts: Any) -> Sequence[ResolvedWatchpoint]:
        """None stands for every node that no target names."""
        indices = self._everywhere if node is None else sorted({*self._everywhere, *self._by_node[node]})
        return [watch for index in indices if (watch := self._watches[index]).scope.admits(node or 0, *facts)]

    def _evidence(
        self, cases: Sequence[tuple[IndexedTensor, ResolvedWatchpoint]], answers: dict[Any, Any]
    ) -> dict[int, Evidence]:
        found = {t.id: Evidence(t, t.stats or TensorStats(t.encoding.size), answers) for t, _ in cases}
        if looking_back := {tensor.id: tensor for tensor, watch in cases if watch.rule.lookback}:
            lookback = max(watch.rule.lookback for watch in self._watches)
            for tensor, earlier in self._related.earlier(list(looking_back.values()), lookback).items():
                found[tensor].earlier = earlier
        if looking_across := {tensor.id: tensor for tensor, watch in cases if watch.rule.needs_peers}:
            for tensor, peers in self._related.peers(list(looking_across.values())).items():
                found[tensor].peers = peers
        return found

    def _ranks_progress(self) -> tuple[dict[int, int], list[int], bool]:
        """Each rank's latest iteration, the last few of all, and whether more ranks may yet appear."""
        with self._context.catalog.reading() as connection:
            sizes = steps.sizes(connection, self._dump.id)
        covers = (self._dump.select or Select()).covers()
        written = sorted(step for step, size in sizes.items() if size)
        begun = {rank: -LARGEST for _, rank in sizes if rank != steps.ANY_RANK and covers(None, rank)}
        iterations = sorted({iteration for iteration, _ in written})
        starting = sum(iteration >= 0 for iteration in iterations) < 2
        return begun | {rank: iteration for iteration, rank in written}, iterations[-_PATIENCE:], starting

    def _awaits_ranks(self, evidence: Evidence, watch: ResolvedWatchpoint, evaluated: Evaluation) -> bool:
        """A growing dump's comparison across ranks waits until every rank has the tensor, has moved on, or seems dead.

        Ranks seem dead only once enough others are far ahead to outvote them.
        """
        if not (self._progress and watch.rule.needs_peers):
            return False
        tensor, present = evidence.tensor, {peer.rank for peer in evidence.peers.tensors}
        latest, recent, starting = self._progress
        lagging = sum(rank not in present and at <= tensor.iteration for rank, at in latest.items())
        outvoted = tensor.iteration not in recent and len(present) > 2 * lagging
        following = self._context.job.following
        if not (lagging and not outvoted) and not (starting and (following or len(present) < _LEAST_FOR_MAJORITY)):
            return False
        evaluated.undecided.add(tensor.id)
        evaluated.waiting.add((tensor.iteration, tensor.rank))
        if not following:
            evaluated.obstacles[watch.watchpoint.id, "no_peers", False] += 1
        return True

    def _collect(
        self, results: Sequence[tuple[IndexedTensor, ResolvedWatchpoint, ConditionResult]], evaluated: Evaluation
    ) -> None:
        excusable = {
            t.id: t
            for t, watch, _ in results
            if watch.watchpoint.excuse_expected and (t.overflowed or (t.stats and t.stats.non_finite))
        }
        expectations = self._expectations.of(list(excusable.values())) if excusable else {}
        undecidable = self._expectations.undecidable_steps
        small = {
            t.id: t
            for t, watch, result in results
            if watch.excuses_small_gradients and result.met and t.role == "gradient" and t.id not in excusable
        }
        by_construction = self._expectations.of_small_gradients(list(small.values())) if small else {}
        evaluated.set_aside.update(each.reason for each in (*expectations.values(), *by_construction.values()))
        following = self._context.job.following
        if results:
            self._locations.load({tensor.folder for tensor, _, _ in results})
        for tensor, watch, result in results:
            expectation = expectations.get(tensor.id) if watch.watchpoint.excuse_expected else None
            if watch.excuses_small_gradients and tensor.id in by_construction:
                continue
            is_excusable = watch.watchpoint.excuse_expected and tensor.id in excusable
            if is_excusable and result.met and (tensor.iteration, tensor.rank) in undecidable:
                result = ConditionResult(False, [], ["no_graph"], None)
            is_first = not result.met and "no_previous" in result.errors and result.note is None
            if is_first and watch.watchpoint.optional and self._has_required:
                continue
            if not result.met and not expectation:
                evaluated.undecided.add(tensor.id)
                evaluated.obstacles[watch.watchpoint.id, result.errors[0], _has_no_question(result)] += 1
            if following and expectation and expectation.provisional:
                evaluated.waiting.add((tensor.iteration, tensor.rank))
            # Following comes back by itself when the other iteration or rank arrives.
            if expectation or (following and {"no_previous", "no_peers"}.intersection(result.errors)):
                continue
            if not self._repeats.lists(tensor, watch.revision_id, result.met):
                evaluated.repeated[result.met] += 1
                continue
            evaluated.new_hits.append(
                new_hit(tensor, watch.revision_id, watch.watchpoint, result, self._locations.of(tensor))
            )
            if tensor.offset is None:
                evaluated.without_values[tensor.id] = tensor
        evaluated.listed = self._repeats.snapshot()


def _has_no_question(result: ConditionResult) -> bool:
    """A first iteration has no earlier one, a tensor on one rank no copies, and an empty one no values.

    A note says that the other tensor exists, and could not be used.
    """
    return result.note is None and {"no_previous", "no_peers", "empty"}.issuperset(result.errors)
