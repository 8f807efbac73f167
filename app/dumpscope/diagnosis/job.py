"""The diagnose job: walks the iterations up to the first in which a NaN or Inf does harm, then looks for findings."""

import math
from collections.abc import Iterator, Mapping
from threading import Lock

from cachetools import LRUCache

from dumpscope.catalog import jobs, problems, steps, tensors, trends
from dumpscope.catalog.selection import JobSelection
from dumpscope.diagnosis import explanation
from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.search import search
from dumpscope.diagnosis.growing_dump import GrowingDump, is_growing
from dumpscope.diagnosis.loss_scaling import may_be_scaled_gradient
from dumpscope.diagnosis.origin_report import OriginReporter
from dumpscope.diagnosis.rank_order import RankFaults
from dumpscope.diagnosis.recorded_details import was_fetched_ahead
from dumpscope.diagnosis.resumption import Resumption, WalkState
from dumpscope.diagnosis.step_analysis import StepAnalyser, iteration_span
from dumpscope.diagnosis.trends import trends_of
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

_UNDECIDED = "may or may not be finite, by the recorded statistics"
_MOST_RESUMABLE_DUMPS = 32


class Diagnoser:
    """Runs diagnose jobs. That of a whole growing dump goes on from where the one before it ended."""

    def __init__(self) -> None:
        self._resumptions: LRUCache[int, Resumption] = LRUCache(_MOST_RESUMABLE_DUMPS)
        self._lock = Lock()

    def diagnose(self, context: JobContext) -> Diagnosis:
        request = DiagnoseRequest.model_validate(context.job.request)
        with FreshDump(context, context.job.dump) as fresh:
            if request.narrows or request.set_aside:
                return _Walk(context, fresh, request, None).diagnosis()
            with self._lock:
                resumption = self._resumptions.pop(fresh.dump.id, None)
            resumption = resumption or (Resumption() if fresh.dump.is_growing else None)
            result = _Walk(context, fresh, request, resumption).diagnosis()
            if resumption and fresh.dump.is_growing:
                with self._lock:
                    self._resumptions[fresh.dump.id] = resumption
            return result


def _by_iteration(sizes: Mapping[tuple[int, int], int | None]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for (iteration, _), size in sizes.items():
        found.setdefault(iteration, []).append(size or 0)
    return found


class _Walk:
    def __init__(
        self, context: JobContext, fresh: FreshDump, request: DiagnoseRequest, resumption: Resumption | None
    ) -> None:
        self._context = context
        self._fresh = fresh
        self._dump = fresh.dump
        self._is_whole = not request.narrows
        self._selection = JobSelection(self._dump.id, request.select)
        self._wanted = self._selection.steps
        self._analyser = StepAnalyser(context, fresh, request.set_aside, self._wanted.ranks)
        self._silence = [*context.settings.silence, *request.silence]
        context.restart()
        self._resumption = resumption or Resumption()
        self._stamps: Mapping[tuple[int, int], int] = {}
        if resumption:
            with context.catalog.reading() as connection:
                self._stamps = steps.stamps(connection, self._dump.id)
        waits = context.job.following and is_growing(context, self._dump)
        self._growing = GrowingDump(context, self._dump, self._analyser) if waits else None
        self._awaited: list[str] = []
        """What is not judged until the run has written more."""
        self._state = WalkState()
        self._unindexed = 0
        self._sizes: Mapping[tuple[int, int], int | None] | None = None
        self._by_iteration: dict[int, list[int]] = {}

    def diagnosis(self) -> Diagnosis:
        ranks = self._walk()
        self._context.steps.total = self._context.steps.done
        self._context.progress.total = self._context.progress.done
        fault = ranks.earliest
        if fault and self._wanted.nodes is None:
            first = self._analyser.traced_back(fault, self._wanted.iterations)
            self._state.groups.withdraw(first.trace, first.step.traces.all)
            fault = fault if was_fetched_ahead(first, fault) else first
        doubts = list(self._doubts_in_words(fault))
        notes = doubts + list(self._other_notes())
        reporter = OriginReporter(self._context, self._dump, self._analyser, self._wanted)
        origin = reporter.origin(fault, ranks) if fault else None
        if origin and ranks.earliest and fault is not ranks.earliest:
            later = ranks.earliest.call
            origin.inferred.append(
                f"It seems to have lasted: iteration {later.tensors[0].iteration} begins with such a value, "
                f"at {later.node}."
            )
            for node in (each for each in origin.path.nodes if each.state == "absorbed"):
                node.state = "infected"
            origin.explanation += f" {origin.inferred[-1]}"
        if origin and notes:
            origin.inferred += notes
            origin.explanation = " ".join([origin.explanation, *notes])
        result = Diagnosis(origin=origin, set_aside=self._state.groups.listed(), notes=notes)
        faults = [explanation.event(origin)] if origin else []
        if fault:
            result.other_origins = self._state.others.listed(fault, ranks.earliest or fault)
        gaps = list(doubts) if origin else self._gaps()
        until = ranks.earliest.tensor.iteration if ranks.earliest and ranks.did_harm else None
        del ranks, fault  # they hold a step
        run = self._run(until)
        self._add_findings(result, run)
        gaps += [f"Findings could not use {each}." for each in run.unreadable[:1]]
        result.conclude([*faults, *(each.explanation for each in result.findings)], [*self._awaited, *gaps])
        drawn = trends_of(run, result, self._context.job.id) if self._is_whole else None
        with self._context.committing() as connection:
            if drawn:
                trends.replace(connection, self._dump.id, drawn)
            if self._growing:
                jobs.advance(connection, self._context.job.id, False, provisional=True)
            return result

    def _walk(self) -> RankFaults:
        """The faults of the first iteration in which one did harm, or else of the first that has any."""
        # Constants and unnumbered files have no place in time. An operation that reads one is met on the way.
        iterations = sorted({each for each, _ in self._selected_sizes()}, key=lambda e: (e == CONSTANT_ITERATION, e))
        checkpoints, ranks = self._resumption.checkpoints, RankFaults()
        start, state = checkpoints.resume(iterations, self._stamps)
        if state.first_faulty is not None:
            ranks = self._examine(state.first_faulty)
        self._state = state
        self._count_unindexed()
        for place, iteration in enumerate(iterations[start:], start):
            if self._stamps and not self._analyser.is_skipping(iteration):
                checkpoints.offer(place, state)
            found = self._examine(iteration)
            if found.earliest and self._growing and self._growing.may_overturn(found.earliest, iteration):
                self._awaited.append(f"Iteration {iteration} holds NaN or Inf, which is judged once more is written.")
                break
            if found.did_harm:
                return found
            if found.earliest and not ranks.earliest:
                ranks, state.first_faulty = found, iteration
        return ranks

    def _run(self, harmed: int | None) -> Run:
        """A dump counts up to the iteration that did harm, and a recording beyond."""
        self._analyser.forget_steps()
        end = math.inf if harmed is None or harmed < 0 or self._dump.format == Recording.name else harmed
        end = min(end, self._growing.last_whole_iteration + 1) if self._growing else end
        chosen = [
            (iteration, rank)
            for (iteration, rank), size in self._selected_sizes().items()
            if 0 <= iteration < end and self._wanted.nodes is None and (size or self._dump.format == Recording.name)
        ]
        return Run(self._context, self._dump, self._analyser, chosen, self._resumption, self._stamps)

    def _add_findings(self, result: Diagnosis, run: Run) -> None:
        sources = Sources(place_of(self._context.settings, self._dump), self._context.settings.source_map)
        result.findings, result.remarks, result.silenced, result.not_applied = search(run, sources, self._silence)

    def _gaps(self) -> list[str]:
        found = [*coverage_gaps.of_job(self._context, [self._wanted]), *self._maybe_scaled_in_words()]
        found += coverage_gaps.of_recorder(self._context, self._dump)
        if undecided := self._context.coverage.undecided:
            example = self._state.examples[_UNDECIDED]
            found.append(
                f"The recorded statistics of {counted(undecided, 'tensor')}, such as {example}, cannot tell whether "
                "they hold NaN or Inf. Record their values, or select other nodes."
            )
        return found or ([] if self._context.coverage.checked else [coverage_gaps.nothing_checked(self._context)])

    def _maybe_scaled_in_words(self) -> Iterator[str]:
        if found := self._state.maybe_scaled:
            yield (
                f"NaN or Inf appears in {numbered('iteration', found)}, first at {found[min(found)]}, and the weights "
                "stay finite. That is either a gradient that a loss scaler dealt with, or a fault in the forward "
                "pass. Keep the dump's graphs/ or execution_order/ folder to tell."
            )

    def _selected_sizes(self) -> dict[tuple[int, int], int | None]:
        return {step: size for step, size in self._analyser.sizes.items() if within(step[0], self._wanted.iterations)}

    def _count_unindexed(self) -> None:
        self._unindexed = coverage_gaps.count_unindexed(self._context, self._wanted)
        self._show_progress()

    def _show_progress(self) -> None:
        context, state = self._context, self._state
        context.coverage = state.coverage.model_copy(update={"unreadable": state.coverage.unreadable + self._unindexed})
        context.progress.done, context.steps.done = state.tensors, state.steps

    def _examine(self, iteration: int) -> RankFaults:
        context, state, span, ranks = self._context, self._state, iteration_span(iteration), RankFaults()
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
                    state.maybe_scaled.setdefault(iteration, fault.call.node)
                continue
            skip = self._analyser.skip(iteration) if step.may_have_overflowed else None
            skipped = bool(skip and skip.skipped)
            state.groups.add(step, skipped, self._wanted.nodes)
            if skip and skipped and not skip.streak.followed:
                state.unseen_recovery.append(iteration)
            if fault := step.first_fault(self._wanted.nodes, skipped):
                ranks.add(fault)
                state.others.add(step, skipped, self._wanted.nodes)
        with context.catalog.reading() as connection:
            count, statistics_only = tensors.count(connection, self._wanted, span)
            left = steps.of_dump(connection, self._dump.id, ((iteration, iteration),), self._wanted.ranks)
        # Indexing on behalf of another client may have found files cut or gone, and taken their tensors away.
        state.coverage.unreadable += max(sum(sizes) - sum(step.tensors for step in left), 0)
        unreadable = sum(tensor.stats is None for tensor in doubtful)
        state.coverage.checked += count - unreadable
        state.coverage.statistics_only += statistics_only
        state.coverage.unreadable += unreadable
        state.coverage.undecided += len(doubtful) - unreadable
        state.tensors += sum(sizes)
        state.steps += len(sizes)
        self._show_progress()
        context.report_progress()
        self._count_doubts(doubtful, ranks.earliest)
        return ranks

    def _count_doubts(self, doubtful: list[IndexedTensor], fault: Fault | None) -> None:
        """Those that could hide an earlier origin."""
        last = fault.call.tensors[-1] if fault and fault.call.has_operation else None
        for tensor in doubtful:
            if not (last and tensor.rank == last.rank and tensor.position > last.position):
                what = _UNDECIDED if tensor.stats else "could not be read"
                self._state.doubts[what] += 1
                self._state.examples.setdefault(what, tensor.node if tensor.stats else tensor.file)

    def _doubts_in_words(self, fault: Fault | None) -> Iterator[str]:
        """What could not be seen, up to the fault."""
        outcome = "the true origin may be earlier" if fault else "a fault may be hidden there"
        yield from self._maybe_scaled_in_words() if fault else ()
        for what, count in self._state.doubts.items():
            yield f"{counted(count, 'tensor')} {what}, such as {self._state.examples[what]}, so {outcome}."
        until = fault.tensor.iteration if fault and fault.tensor.iteration != CONSTANT_ITERATION else None
        spans = self._wanted.iterations
        if until is not None:
            spans = tuple(
                (low, min(high, until)) for low, high in spans or [(CONSTANT_ITERATION, until)] if low <= until
            )
        with self._context.catalog.reading() as connection:
            count, example = problems.summed_up(
                connection,
                self._dump.id,
                spans,
                self._wanted.ranks,
                coverage_gaps.awaits_ranks(self._context, self._dump),
            )
        if count:
            yield f"{counted(count, 'file')} could not be indexed, so {outcome}. {example}."
        yield from coverage_gaps.of_steps(self._context, self._wanted._replace(iterations=spans))

    def _other_notes(self) -> Iterator[str]:
        if self._dump.format == Recording.name:
            yield from self._context.call(self._dump, recording_notes, bool(self._growing))
        for first in self._state.unseen_recovery[:1]:
            yield f"The dump ends while the loss scaler is still skipping (from iteration {first})."
        if not self._context.coverage.checked:
            yield "No tensor was checked. Widen the selection, or see the dump's problems."
