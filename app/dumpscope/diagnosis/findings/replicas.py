"""Rules that hold the ranks of a data-parallel job against each other."""

from collections.abc import Iterator, Sequence

import numpy as np

from dumpscope.diagnosis.findings.history import History, Series
from dumpscope.diagnosis.findings.history_builder import training_call, training_fetch
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.diagnosis.findings.subjects import Kind
from dumpscope.formats.records import Stack
from dumpscope.formats.training_names import is_all_reduce, is_data_parallel
from dumpscope.model.arrays import Array
from dumpscope.model.wording import numbered

# Sums over equal values may round differently on two ranks.
_SUM_ROUNDING = 1e-5
_MEAN_ROUNDING = 1e-6
_FAR = 10
_LEAST_ITERATIONS = 3


def _aligned(one: Series, other: Series) -> tuple[list[str], list[int], Array, Array]:
    """The subjects and iterations that both have, and the figures of each there."""
    names = [
        n
        for n, c in one.columns.items()
        if n in other.columns and one.encodings[c].shape == other.encodings[other.columns[n]].shape
    ]
    iterations, *places = np.intersect1d(one.iterations, other.iterations, return_indices=True)
    left, right = (
        each.values[own][:, [each.columns[name] for name in names]]
        for each, own in zip((one, other), places, strict=True)
    )
    return names, iterations.tolist(), left, right


def _differ(one: Array, other: Array) -> Array:
    """Takes figures on the last axis."""
    gaps, size = np.abs(one - other), np.abs(one[..., :2]).max(-1, keepdims=True)
    return (gaps[..., :2] > 0).any(-1) | (gaps[..., 2:4] > _SUM_ROUNDING * size).any(-1)  # type: ignore[no-any-return]


def _equal_tables(one: Array, other: Array) -> Array:
    """Constants, such as a bias of zeros, are equal in shards too."""
    return ~_differ(one, other) & (one[..., 0] < one[..., 1]) & (other[..., 0] < other[..., 1])


def _has_own_batches(one: History, other: History) -> bool:
    _, _, left, right = _aligned(one.series["batch"], other.series["batch"])
    return bool(_differ(left, right).any())


def _replicas(first: History, other: History, names: Sequence[str], left: Array, right: Array) -> Array:
    """Which weights are meant to be equal: DDP's, and those that begin equal or share their gradients."""
    declared = np.array(["replicated" in first.facts.get(name, {}) for name in names], bool)
    if declared.any() or not _has_own_batches(first, other):
        was_equal = _equal_tables(left[0], right[0]) & _equal_tables(
            left[min(1, len(left) - 1)], right[min(1, len(left) - 1)]
        )
        return declared if declared.any() else was_equal & np.array([name in first.changed for name in names], bool)
    if not any(np.isnan(each.initial).all() for each in (first, other)):
        left, right = (each.initial[None, [each.weights.columns[name] for name in names]] for each in (first, other))
    found = _equal_tables(left[0], right[0])
    with_gradients, _, *gradients = _aligned(first.gradients, other.gradients)
    averaged = {
        name
        for name, equal in zip(with_gradients, np.any(_equal_tables(*gradients), axis=0).tolist(), strict=True)
        if equal
    }
    is_sharded = np.array(["Shard" in first.facts.get(name, {}).get("placements", "") for name in names], bool)
    return (found | np.array([name in averaged for name in names], bool)) & ~is_sharded  # type: ignore[no-any-return]


def _are_averaged_now_and_then(first: History, other: History, chosen: Sequence[str]) -> bool:
    """As in local SGD: copies that were apart became equal again, and not much longer ago than they usually do."""
    names, iterations, left, right = _aligned(first.weights, other.weights)
    columns = np.isin(names, chosen)
    is_apart = _differ(left, right)[:, columns].any(1)
    is_equal = ~is_apart | np.isin(iterations, _begun_equal(first, other, chosen))
    again = np.array(iterations)[is_equal & (np.arange(len(iterations)) > is_apart.argmax())]
    return bool(len(again)) and bool(iterations[-1] - again[-1] <= 2 * np.diff([iterations[0], *again]).max())


def _begun_equal(first: History, other: History, chosen: Sequence[str]) -> list[int]:
    """A recording has weights as each step left them. A small one's update is whole, and gives its mean before."""
    updates, weights = first.series["update"], first.weights
    updated, stepped, *changes = _aligned(updates, other.series["update"])
    names, iterations, left, right = _aligned(weights, other.weights)
    whole = [
        name
        for name in set(chosen).intersection(updated)
        if updates.sizes[updates.columns[name]] == weights.sizes[weights.columns[name]]
    ]
    shared, rows, change_rows = np.intersect1d(iterations, stepped, return_indices=True)
    own, own_changes = np.isin(names, whole), [updated.index(name) for name in names if name in whole]
    after = (left - right)[rows][:, own, 2]
    before = np.abs(after - (changes[0] - changes[1])[change_rows][:, own_changes, 2])
    is_rounding = (before <= _MEAN_ROUNDING * np.abs(left[rows][:, own, :2]).max(-1)).all(1)
    return shared[is_rounding & (_FAR * before.sum(1) < np.abs(after).sum(1))].tolist()  # type: ignore[no-any-return]


def replicas_drift(run: Run) -> Iterator[Sighting]:
    first, *others = run.histories
    drifting: dict[int, tuple[list[str], list[int], float]] = {}
    for other in others if run.is_one_job else ():
        names, iterations, left, right = _aligned(first.weights, other.weights)
        if names and iterations and (apart := _differ(left, right))[-1].any():
            chosen = apart[-1] & _replicas(first, other, names, left, right)
            since = np.flatnonzero(~apart[:, chosen].any(1)).max(initial=-1) + 1
            if chosen.any():
                gap = float(np.nanmax(np.abs(left - right)[-1, chosen, :2]))
                start = _first_apart(run, first, other, iterations[since - 1] if since else None, iterations[since])
                drifting[other.rank] = (
                    [n for n, c in zip(names, chosen, strict=True) if c],
                    [start, iterations[-1]],
                    gap,
                )
    if drifting:
        names, iterations, gap = min(drifting.values(), key=lambda each: each[1][0])
        is_first_odd = (
            len(drifting) == len(others) > 1 and not _differ(*_aligned(others[0].weights, others[1].weights)[2:]).any()
        )
        ranks = [first.rank] if is_first_odd else list(drifting)
        odd = [each for each in others if each.rank in drifting]
        stack, cause, advice = _drift_cause(first, odd[0], names[0])
        is_local_sgd = all(_are_averaged_now_and_then(first, each, drifting[each.rank][0]) for each in odd)
        if is_local_sgd:
            cause, advice = ", and are made equal now and then, as in local SGD", "If that is meant, nothing is wrong."
        yield Sighting(
            names,
            iterations,
            stack,
            {"largest_gap_in_extremes": gap, "parameters": len(names)},
            f"The copies of {{subjects}} on {numbered('rank', ranks)} have drifted from the others since iteration "
            f"{iterations[0]:,}{cause}.",
            advice,
            not is_local_sgd,
            ranks=ranks if len(others) > 1 else [first.rank, *ranks],
        )


def _first_apart(run: Run, first: History, other: History, equal: int | None, apart: int) -> int:
    """Between two samples of a long run."""
    between = (
        first.iterations[(first.iterations > equal) & (first.iterations < apart)].tolist() if equal is not None else []
    )
    if not between:
        return apart
    _, iterations, left, right = _aligned(*(run.series(each.rank, between, "weight") for each in (first, other)))
    differing = _differ(left, right).sum(1)
    return next((number for number, count in zip(iterations, differing, strict=True) if count > differing.min()), apart)


def _drift_cause(first: History, other: History, name: str) -> tuple[Stack, str, str]:
    loop = max(other.training, key=lambda each: each.iterations[-1], default=None)
    call = loop and training_call(loop.events)
    names, _, left, right = _aligned(first.gradients, other.gradients)
    is_averaged = name in names and not _differ(left, right)[:, names.index(name)].any()
    if loop and call and "replicated" in first.facts[name] and not loop.of_kind("wrapper"):
        return (
            loop.stacks[call.stack],
            ": the model is called without its DDP wrapper",
            "Call the wrapper, and not its module.",
        )
    if loop and not is_averaged:
        advice = (
            "Average them in the last backward pass before each step, outside no_sync. If the weights are averaged "
            "instead, as in local SGD, silence this finding."
        )
        return loop.stacks[loop.of_kind("backward")[-1].stack], ": their gradients differ", advice
    advice = "Start all ranks from the same weights, and give each the same rate, clipping and changes by hand."
    return other.stack("weight", name), "", advice


def _is_wrapped(history: History) -> bool:
    classes = [event.type for event, *_ in history.events("wrapper")]
    classes += [record.op_type for loop in history.training[:1] for record, _ in loop.nodes("module")]
    return any(map(is_data_parallel, classes))


def _is_data_parallel(first: History, other: History) -> bool:
    """Ranks that share one model's layers between them are given the same batch on purpose."""
    names, iterations, left, right = _aligned(first.weights, other.weights)
    are_equal = iterations and 0 < len(names) == len(first.weights.names) and not _differ(left[0], right[0]).any()
    return _is_wrapped(first) or bool(are_equal and not any("placements" in each for each in first.facts.values()))


def _averages_by_hand(run: Run, history: History) -> bool:
    graph = run.graph(run.iterations_with_operations(history)[-1], history.rank)
    return any(is_all_reduce(call.tensors[0].op_type) for call in graph.having(lambda traits: traits.is_collective))


def same_batch_on_every_rank(run: Run) -> Iterator[Sighting]:
    first, *others = run.histories
    count = min(len(each.iterations) for each in run.histories)
    batches = np.array([each.totals["batch"][:count] for each in run.histories])
    known = ~np.isnan(batches).any(0)
    if not first.training or known.sum() < 2 or np.ptp(batches[:, known], axis=0).any() or not run.is_one_job:
        return
    loop = first.training[0]
    event = training_fetch(loop.events) or training_call(loop.events)
    if event and all(_is_data_parallel(first, other) for other in others):
        # A model of a whole graph has one input, and its ranks differ in their losses.
        losses_differ = np.ptp([each.totals["loss"][:count] for each in run.histories], axis=0).any()
        yield Sighting(
            [],
            first.iterations[:count][known].tolist(),
            loop.stacks[event.stack],
            {"ranks": len(run.histories), "iterations": int(known.sum())},
            "The ranks train on the same batch in every iteration, so all but one do the same work again.",
            "Give the loader a DistributedSampler, or seed the data by rank.",
            bool(np.ptp(batches[0, known]) or not losses_differ)
            and (_is_wrapped(first) or _averages_by_hand(run, first)),
            [each.rank for each in run.histories],
        )


def rank_far_from_peers(run: Run) -> Iterator[Sighting]:
    histories = run.histories
    if not run.is_one_job or not all(_is_data_parallel(histories[0], other) for other in histories[1:]):
        return
    count = min(len(each.iterations) for each in histories)
    losses = np.array([each.totals["loss"][:count] for each in histories])
    sampled = min(len(each.weights.iterations) for each in histories)
    firsts = np.array([each.series["output"].rms[:sampled, :1].sum(1) for each in histories])
    for what, figures in ("loss", losses), ("first module's result", firsts):
        usable = (figures > 0).all(0)
        if usable.sum() < _LEAST_ITERATIONS:
            continue
        ratios = figures[:, usable] / np.sort(figures[:, usable], 0)[(len(histories) - 1) // 2]
        is_far = ((ratios >= _FAR).mean(1) >= 0.75) | ((ratios <= 1 / _FAR).mean(1) >= 0.75)
        if is_far.any():
            odd, peer = histories[int(is_far.argmax())], histories[int(is_far.argmin())]
            ranks, ratio = (
                [histories[place].rank for place in np.flatnonzero(is_far)],
                float(np.median(ratios[is_far.argmax()])),
            )
            kind, name = _first_far(odd, peer)
            yield Sighting(
                [name.removeprefix("batch/")],
                odd.iterations[:count].tolist(),
                odd.stack(kind, name),
                {"ratio": ratio},
                f"The {what} on {numbered('rank', ranks)} is {ratio:.3g} times that on the others. The difference "
                f"first shows in {'the batch, as ' * (kind == 'batch')}{{subjects}}.",
                "Compare that rank's data, and how it is prepared, with the others'.",
                ranks=ranks,
            )
            return


def _first_far(odd: History, peer: History) -> tuple[Kind, str]:
    kinds: tuple[Kind, ...] = "batch", "output"
    for kind in kinds:
        names, _, left, right = _aligned(odd.series[kind], peer.series[kind])
        with np.errstate(all="ignore"):
            is_far = (np.abs(np.log(left[..., 3] / right[..., 3])) > np.log(_FAR) / 2).mean(0) >= 0.75
        if is_far.any():
            return kind, names[int(is_far.argmax())]
    return "loss", "loss"
