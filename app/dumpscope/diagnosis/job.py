"""The diagnose job: walks the iterations up to the first in which a NaN or Inf does harm, then looks for findings."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from dumpscope.catalog import problems, steps, tensors
from dumpscope.catalog.selection import JobSelection
from dumpscope.diagnosis import explanation
from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.search import search
from dumpscope.diagnosis.loss_scaling import may_be_scaled_gradient
from dumpscope.diagnosis.origin_report import OriginReporter
from dumpscope.diagnosis.other_origins import OtherOrigins
from dumpscope.diagnosis.rank_order import RankFaults
from dumpscope.diagnosis.set_aside import SetAsideGroups
from dumpscope.diagnosis.step_analysis import StepAnalyser, iteration_span
from dumpscope.formats.recording import Recording
from dumpscope.formats.recording.ranks import notes as recording_notes
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.indexing import coverage_gaps
from dumpscope.indexing.freshness import FreshDump
from dumpscope.jobs.context import JobContext, place_of
from dumpscope.jobs.step_progress import estimate_totals
from dumpscope.model.diagnosis import DiagnoseRequest, Diagnosis
from dumpscope.model.select import within
from dumpscope.model.wording import counted, numbered
from dumpscope.nodes.source_lines import Sources
from dumpscope.tensors.indexed_tensor import IndexedTensor

_UNDECIDED = "have statistics that cannot tell"


def diagnose(context: JobContext) -> Diagnosis:
    with FreshDump(context, context.job.dump) as fresh:
        return _Walk(context, fresh).diagnosis()


def _by_iteration(sizes: Mapping[tuple[int, int], int | None]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for (iteration, _), size in sizes.items():
        found.setdefault(iteration, []).append(size or 0)
    return found


class _Walk:
    def __init__(self, context: JobContext, fresh: FreshDump) -> None:
        self._context = context
        self._fresh = fresh
        self._dump = fresh.dump
        request = DiagnoseRequest.model_validate(context.job.request)
        self._selection = JobSelection(self._dump.id, request.select)
        self._wanted = self._selection.steps
        self._analyser = StepAnalyser(context, fresh, request.set_aside, self._wanted.ranks)
        self._silence = [*context.settings.silence, *request.silence]
        context.restart()
        self._groups = SetAsideGroups()
        self._others = OtherOrigins()
        self._unindexed = 0
        self._sizes: Mapping[tuple[int, int], int | None] | None = None
        self._by_iteration: dict[int, list[int]] = {}
        self._unseen_recovery: list[int] = []
        self._maybe_scaled: dict[int, str] = {}
        """By iteration: the first node that went bad, where a loss scaler may have dealt with that."""
        self._doubts: Counter[str] = Counter()
        self._example: dict[str, str] = {}

    def diagnosis(self) -> Diagnosis:
        # Constants and unnumbered files have no place in time. An operation that reads one is met on the way.
        ranks = found = RankFaults()
        iterations = {iteration for iteration, _ in self._selected_sizes()}
        self._count_unindexed()
        for iteration in sorted(iterations, key=lambda each: (each == CONSTANT_ITERATION, each)):
            found = self._examine(iteration)
            if found.did_harm or not ranks.earliest:
                ranks = found
            if found.did_harm:
                break
        self._context.steps.total = self._context.steps.done
        self._context.progress.total = self._context.progress.done
        fault = ranks.earliest
        if fault and self._wanted.nodes is None:
            fault = self._analyser.traced_back(fault, self._wanted.iterations)
            self._groups.withdraw(fault.trace)
        doubts = list(self._doubts_in_words(fault))
        notes = doubts + list(self._other_notes())
        reporter = OriginReporter(self._context, self._dump, self._analyser, self._wanted)
        origin = reporter.origin(fault, ranks) if fault else None
        if origin and ranks.earliest and fault is not ranks.earliest:
            later = ranks.earliest.call
            origin.inferred.append(
                f"That it was kept is inferred: iteration {later.tensors[0].iteration} begins with such a value, "
                f"at {later.node}."
            )
            origin.explanation += f" {origin.inferred[-1]}"
        if origin and notes:
            origin.inferred += notes
            origin.explanation = " ".join([origin.explanation, *notes])
        result = Diagnosis(origin=origin, set_aside=self._groups.listed(), notes=notes)
        faults = [explanation.event(origin)] if origin else []
        if fault:
            result.other_origins = self._others.listed(fault, ranks.earliest or fault)
        gaps = doubts if origin else self._gaps()
        until = ranks.earliest.tensor.iteration if ranks.earliest and ranks.did_harm else None
        del ranks, found, fault  # they hold a step
        gaps += self._add_findings(result, until)
        result.conclude([*faults, *(each.explanation for each in result.findings)], gaps)
        with self._context.committing():
            return result

    def _add_findings(self, result: Diagnosis, harmed: int | None) -> list[str]:
        """Returns what could not be read. A dump counts up to the iteration that did harm, and a recording beyond."""
        self._analyser.forget_steps()
        end = math.inf if harmed is None or harmed < 0 or self._dump.format == Recording.name else harmed
        chosen = [
            (iteration, rank)
            for (iteration, rank), size in self._selected_sizes().items()
            if 0 <= iteration < end and self._wanted.nodes is None and (size or self._dump.format == Recording.name)
        ]
        run = Run(self._context, self._dump, self._analyser, chosen)
        sources = Sources(place_of(self._context.settings, self._dump), self._context.settings.source_map)
        result.findings, result.remarks, result.silenced, result.not_applied = search(run, sources, self._silence)
        return [f"Findings could not use {each}." for each in run.unreadable[:1]]

    def _gaps(self) -> list[str]:
        found = [*coverage_gaps.of_job(self._context, [self._wanted]), *self._maybe_scaled_in_words()]
        found += coverage_gaps.of_recorder(self._context, self._dump)
        if undecided := self._context.coverage.undecided:
            example = self._example[_UNDECIDED]
            found.append(
                f"The recorded statistics of {counted(undecided, 'tensor')}, such as {example}, cannot tell whether "
                "they hold NaN or Inf. Record their values, or select other nodes."
            )
        return found or ([] if self._context.coverage.checked else [coverage_gaps.nothing_checked(self._context)])

    def _maybe_scaled_in_words(self) -> Iterator[str]:
        for node in list(self._maybe_scaled.values())[:1]:
            yield (
                f"NaN or Inf appears in {numbered('iteration', self._maybe_scaled)}, first at {node}, and the weights "
                "stay finite. That is either a gradient that a loss scaler dealt with, or a fault in the forward "
                "pass. Keep the dump's graphs/ or execution_order/ folder to tell."
            )

    def _selected_sizes(self) -> dict[tuple[int, int], int | None]:
        return {step: size for step, size in self._analyser.sizes.items() if within(step[0], self._wanted.iterations)}

    def _count_unindexed(self) -> None:
        before, self._unindexed = self._unindexed, coverage_gaps.count_unindexed(self._context, self._wanted)
        self._context.coverage.unreadable += self._unindexed - before

    def _examine(self, iteration: int) -> RankFaults:
        context, span, ranks = self._context, iteration_span(iteration), RankFaults()
        self._analyser.index(iteration)
        if self._sizes is not self._analyser.sizes:  # more was indexed
            self._sizes = self._analyser.sizes
            self._by_iteration = _by_iteration(self._selected_sizes())
            estimate_totals(context, self._selected_sizes().values())
            self._count_unindexed()
            with context.catalog.reading() as connection:
                self._wanted = self._selection.current(connection)
                if steps.is_without_nan(connection, self._dump.id, iteration):  # so the walk most likely goes on
                    self._fresh.index_next_meanwhile(iteration)
        sizes = self._by_iteration.get(iteration, [])
        doubtful: list[IndexedTensor] = []
        for rank in self._analyser.flawed_ranks(self._wanted, iteration, doubtful):
            step = self._analyser.step(iteration, rank)
            if may_be_scaled_gradient(step):
                if fault := step.first_fault(self._wanted.nodes):
                    self._maybe_scaled.setdefault(iteration, fault.call.node)
                continue
            skip = self._analyser.skip(iteration) if step.may_have_overflowed else None
            skipped = bool(skip and skip.skipped)
            self._groups.add(step, skipped, self._wanted.nodes)
            if skip and skipped and not skip.streak.followed:
                self._unseen_recovery.append(iteration)
            if fault := step.first_fault(self._wanted.nodes, skipped):
                ranks.add(fault)
                self._others.add(step, skipped, self._wanted.nodes)
        with context.catalog.reading() as connection:
            count, statistics_only = tensors.count(connection, self._wanted, span)
            left = steps.of_dump(connection, self._dump.id, ((iteration, iteration),), self._wanted.ranks)
        # Indexing on behalf of another client may have found files cut or gone, and taken their tensors away.
        context.coverage.unreadable += max(sum(sizes) - sum(step.tensors for step in left), 0)
        unreadable = sum(tensor.stats is None for tensor in doubtful)
        context.coverage.checked += count - unreadable
        context.coverage.statistics_only += statistics_only
        context.coverage.unreadable += unreadable
        context.coverage.undecided += len(doubtful) - unreadable
        context.progress.done += sum(sizes)
        context.steps.done += len(sizes)
        context.report_progress()
        self._count_doubts(doubtful, ranks.earliest)
        return ranks

    def _count_doubts(self, doubtful: list[IndexedTensor], fault: Fault | None) -> None:
        """Those that could hide an earlier origin."""
        last = fault.call.tensors[-1] if fault and fault.call.has_operation else None
        for tensor in doubtful:
            if not (last and tensor.rank == last.rank and tensor.position > last.position):
                what = _UNDECIDED if tensor.stats else "could not be read"
                self._doubts[what] += 1
                self._example.setdefault(what, tensor.node if tensor.stats else tensor.file)

    def _doubts_in_words(self, fault: Fault | None) -> Iterator[str]:
        """What could not be seen, up to the fault."""
        outcome = "the true origin may be earlier" if fault else "a fault may be hidden there"
        yield from self._maybe_scaled_in_words() if fault else ()
        for what, count in self._doubts.items():
            yield f"{count:,} tensor(s) {what}, such as {self._example[what]}, so {outcome}."
        until = fault.tensor.iteration if fault and fault.tensor.iteration != CONSTANT_ITERATION else None
        spans = self._wanted.iterations
        if until is not None:
            spans = tuple(
                (low, min(high, until)) for low, high in spans or [(CONSTANT_ITERATION, until)] if low <= until
            )
        with self._context.catalog.reading() as connection:
            count, example = problems.summed_up(connection, self._dump.id, spans, self._wanted.ranks)
        if count:
            yield f"{count:,} file(s) could not be indexed, so {outcome}. {example}."
        yield from coverage_gaps.of_steps(self._context, self._wanted._replace(iterations=spans))

    def _other_notes(self) -> Iterator[str]:
        if self._dump.format == Recording.name:
            yield from self._context.call(self._dump, recording_notes)
        if self._unseen_recovery:
            yield f"The dump ends while the loss scaler is still skipping (from iteration {self._unseen_recovery[0]})."
        if not self._context.coverage.checked:
            yield "No tensor was checked. Widen the selection, or see the dump's problems."
