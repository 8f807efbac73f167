"""The rule for a loop that trains on the same batch in every iteration."""

from collections.abc import Iterator

import numpy as np

from dumpscope.diagnosis.findings.history import History, Loop
from dumpscope.diagnosis.findings.history_builder import training_call, training_fetch
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.formats.records import Stack
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.nodes.stacks import stack_of

_LEAST_ITERATIONS = 3
_MOST_PICKS = 32
# A larger part of a tensor may be the whole training split.
_LARGEST_SHARE = 1 / 3
_FULL_BATCH = "If the whole data set is one batch, all is well."

#: Where the batch is chosen, why it repeats, and what to change.
_Cause = tuple[Stack, str, str]


def _repeats(identities: Array) -> bool:
    known = identities[~np.isnan(identities)]
    return len(known) >= max(_LEAST_ITERATIONS, len(identities) / 2) and len(set(known.tolist())) == 1


def same_batch(run: Run) -> Iterator[Sighting]:
    for history in run.distinct_histories():
        if not run.is_recording:
            yield from _of_dump(history)
        trained = np.isin(history.iterations, history.trained_iterations)
        is_same, is_same_fetched = (_repeats(history.totals[each][trained]) for each in ("batch", "fetched"))
        if not history.training or not (is_same or is_same_fetched):
            continue
        loop = max(history.training, key=lambda each: (len(each.iterations), each.iterations[-1]))
        cause = _from_loader(loop, is_same_fetched)
        if is_same:
            cause = cause or _from_seed(run, history, loop) or _from_slice(history, loop)
        call, count = training_call(loop.events), len(history.trained_iterations)
        if call and (cause or is_same):
            stack, why, advice = cause or (
                loop.stacks[call.stack],
                "",
                _FULL_BATCH,
            )
            explanation = f"All {count:,} iterations train on the same batch{why and f': {why}'}."
            evidence = {"iterations": count, "distinct_batches": 1}
            yield Sighting(
                [], history.trained_iterations, stack, evidence, explanation, advice, bool(cause), [history.rank]
            )


def _of_dump(history: History) -> Iterator[Sighting]:
    """A dump does not show where its batch came from."""
    batches = history.series["batch"]
    figures = batches.values[..., :4]
    if (
        batches.names
        and len(figures) >= _LEAST_ITERATIONS
        and (figures == figures[0]).all()
        and np.ptp(figures[0, 0, :2])
    ):
        explanation = f"The first layer's input has the same statistics in all {len(history.iterations):,} iterations."
        evidence, stack = (
            {"iterations": len(history.iterations), "distinct_batches": 1},
            history.stack("batch", "batch"),
        )
        yield Sighting([], batches.iterations, stack, evidence, explanation, _FULL_BATCH, False, [history.rank])


def _from_loader(loop: Loop, is_same_fetched: bool) -> _Cause | None:
    fetch, call = training_fetch(loop.events), training_call(loop.events)
    if fetch is None or call is None:
        return None
    taken = sum(each.stack == fetch.stack for each in loop.of_kind("fetch"))
    if not is_same_fetched:
        # A graph network takes the whole graph each time, and a loader's batch only picks the edges of its loss.
        is_for_model = len(fetch.fingerprints) > len(call.fingerprints)
        why, advice = (
            "the loader gives new ones, and the model is called with an old one",
            "Pass it the loop's own variable.",
        )
        return (loop.stacks[call.stack], why, advice) if is_for_model else None
    if fetch.length is None or fetch.length <= taken or taken >= _MOST_PICKS:
        return None
    if fetch.number > taken:
        return loop.stacks[fetch.stack], "the loader's batches are all equal", "Check that __getitem__ uses its index."
    why = f"a new iterator is made each time, and gives the first of the loader's {fetch.length:,} batches"
    return loop.stacks[fetch.stack], why, "Make the iterator once, or loop over the loader."


def _from_seed(run: Run, history: History, loop: Loop) -> _Cause | None:
    last = run.iterations_with_operations(history)[-2:]
    graphs = [run.graph(iteration, history.rank) for iteration in last]
    draws = [_draws(graph) for graph in graphs]
    repeated = [node for node, figures in draws[-1].items() if len(draws) > 1 and draws[0].get(node) == figures]
    seeds = loop.of_kind("seed") if loop.iterations[-1] > history.iterations[0] else []
    if not repeated and not (seeds and graphs[-1].is_light):
        return None
    stack = loop.stacks[seeds[0].stack] if seeds else stack_of(graphs[-1].structure.get(repeated[0]))
    return stack, "the random generator is seeded again in each", "Seed it once, before the loop."


def _draws(graph: StepGraph) -> dict[str, object]:
    """The figures of the random numbers that are drawn before the model is called."""
    first = min((call.index for call in graph.of_kind("batch")), default=0)
    drawn = (call for call in graph.having(lambda traits: traits.is_random) if call.index < first and call.outputs)
    return {call.node: call.outputs[0].stats for call in drawn}


def _from_slice(history: History, loop: Loop) -> _Cause | None:
    call, batches = training_call(loop.events), history.series["batch"]
    before = loop.events[: loop.events.index(call)] if call and batches.encodings else []
    picks = [each for each in before if each.kind == "pick" and each.rows in batches.encodings[0].shape[:2]]
    taken = sum(
        each.rows for each in loop.of_kind("pick") if picks and each.stack == picks[0].stack and each.of == picks[0].of
    )
    if not picks or len(loop.of_kind("pick")) >= _MOST_PICKS or taken > _LARGEST_SHARE * picks[0].of:
        return None
    why = f"this takes the same {picks[0].rows:,} of {picks[0].of:,} rows each time"
    return loop.stacks[picks[0].stack], why, "Advance the index, or draw it anew."
