"""Rules for weights that have gradients, and do not move."""

from collections.abc import Iterator

import numpy as np

from dumpscope.diagnosis.findings.history import History
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.diagnosis.findings.subjects import rate_name
from dumpscope.formats.training_names import has_sparse_gradient, rounds_plainly
from dumpscope.model.wording import counted

_HALVES = ("float16", "bfloat16")
_LEAST_STEPS = 3
# With fewer, one of several optimizers may not have had its turn.
_LEAST_TURNS = 6
_MOSTLY_LOST = 0.9
_STRONG_PULL = 1e-3


def _gradient_size(history: History, names: list[str]) -> float:
    gradients = history.gradients
    return float(np.fmax.reduce(gradients.abs_max[:, [gradients.columns[each] for each in names]], None))


def not_in_optimizer(history: History) -> Iterator[Sighting]:
    gradients, stepped = history.gradients, [event.subject for event, *_ in history.events("step")]
    recent = set(gradients.where((gradients.abs_max[-_LEAST_TURNS:] > 0).any(0)))
    loose = [name for name, facts in history.facts.items() if "optimizer" not in facts and name in recent]
    records = [(loop, loop.subjects.record("weight", name)) for loop in history.loops for name in loose[:1]]
    since = sorted(n for loop, each in records if each and "optimizer" not in dict(each.facts) for n in loop.iterations)
    # Weights that move all the same are updated by hand, or from the optimizer's own copies.
    if not stepped or len(since) < 2 or not set(loose).isdisjoint(history.weights.moved(since[0])):
        return
    idle = [name for names in history.held.values() for name in names if name not in recent]
    stale = [name for name in idle if history.facts[name].get("in_model") == "False"]
    trains_in_train_mode = any(
        history.module_of(name) and not history.is_in_eval_mode(name) for each in history.held.values() for name in each
    )
    trains_no_module = not any(map(history.module_of, recent.difference(loose)))
    trains_nothing = not recent.difference(loose)
    for is_fixed in False, True:
        names = [name for name in loose if is_fixed == history.is_in_eval_mode(name)]
        if not names:
            continue
        explanation = "No optimizer holds {subjects}, so the gradients are computed and never applied."
        advice = (
            "Give them to the optimizer, and keep layers in an nn.ModuleList. To freeze them, set requires_grad to "
            "False."
        )
        if stale:
            explanation += f" It still holds {counted(len(stale), 'tensor')} that the model no longer uses."
        if stale or trains_nothing:
            advice = "Build the optimizer after the last change to the model's layers."
        holder = history.facts[stale[0]]["optimizer"] if stale else stepped[0]
        evidence = {
            "parameters": len(names),
            "largest_gradient": _gradient_size(history, names),
            "unused_in_optimizer": len(stale),
        }
        is_choice = is_fixed and not stale and (trains_in_train_mode or trains_no_module)
        yield Sighting(names, since, history.optimizer(holder)[1], evidence, explanation, advice, not is_choice)


def optimizer_never_steps(history: History) -> Iterator[Sighting]:
    stepped = {event.subject for event, *_ in history.events("step", "scaler_step")}
    passes = sum(len(loop.iterations) * len(loop.of_kind("backward")) for loop in history.training)
    for optimizer, held in history.held.items():
        names = [name for name in held if name in history.with_gradient]
        enough = len(history.trained_iterations) >= (_LEAST_TURNS if stepped else _LEAST_STEPS)
        # A compiled step has no name.
        if names and enough and stepped.isdisjoint((optimizer, "")) and history.changed.isdisjoint(names):
            kind, built = history.optimizer(optimizer)
            loop = history.training[0]
            yield Sighting(
                names,
                history.trained_iterations,
                built if stepped else loop.stacks[loop.of_kind("backward")[-1].stack],
                {"backward_passes": passes, "steps": 0},
                f"The {kind} that holds {{subjects}} never stepped, in {passes:,} backward passes.",
                "Call its step() after the backward pass.",
                # A short run may have ended while it was still accumulating.
                bool(stepped or loop.of_kind("zero_grad")) or passes >= _LEAST_TURNS,
            )


def updates_rounded_away(history: History) -> Iterator[Sighting]:
    updates, gradients = history.series["update"], history.gradients
    sampled, lost, moving = np.isin(history.iterations, updates.iterations), {}, 0
    for name, column in updates.columns.items():
        facts = history.facts.get(name, {})
        rates = history.rates.get(rate_name(facts.get("optimizer", ""), facts.get("group", "")))
        if rates is None or name not in gradients.columns:
            continue
        due = (gradients.abs_max[:, gradients.columns[name]] > 0) & (rates[sampled] > 0)
        shares = updates.zero_share[
            due & updates.present[:, column] & (history.totals["skipped"][sampled] == 0), column
        ]
        module = history.module_of(name)
        is_sampled_fairly = module is not None and not has_sparse_gradient(module.op_type)
        if len(shares) >= _LEAST_STEPS and (
            name not in history.changed or (is_sampled_fairly and shares.min() >= _MOSTLY_LOST)
        ):
            lost[name] = float(shares.mean())
        moving += name in history.changed
    dtypes = {name: history.weights.encodings[history.weights.columns[name]].dtype for name in lost}
    # In a wider type, a single weight stands still if its gradient is only noise.
    if names := [name for name in lost if dtypes[name] in _HALVES or not moving]:
        optimizer, dtype = history.facts[names[0]]["optimizer"], dtypes[names[0]]
        share, rate = (
            float(np.mean([lost[each] for each in names])),
            history.rates[rate_name(optimizer, history.facts[names[0]]["group"])],
        )
        size = float(history.weights.abs_max[-1, history.weights.columns[names[0]]])
        yield Sighting(
            names,
            history.trained_iterations,
            history.stack("update", names[0]),
            {"share_of_updates_lost": share, "dtype": dtype, "learning_rate": float(np.nanmax(rate)), "weight": size},
            f"{share:.0%} of the updates to {{subjects}} are lost: in {dtype}, they are too small to change the "
            "weight.",
            "Keep the weights in float32, and use autocast for the arithmetic."
            if dtype in _HALVES
            else "Raise the learning rate.",
            rounds_plainly(history.optimizer(optimizer)[0]),
        )


def never_changed(history: History) -> Iterator[Sighting]:
    """For dumps and checkpoints, which do not say what the optimizer did."""
    weights = history.weights
    if history.facts:
        return
    low, high, seen = weights.values[..., 0], weights.values[..., 1], (~np.isnan(weights.abs_max)).sum(0)
    # Figures that a dump rounded to 16 bits hide a small change. Zeros among both signs are counted only from values.
    is_wide = np.array([each.dtype not in _HALVES for each in weights.encodings], bool)
    is_exact = is_wide | (low == high).all(0) | (~np.isnan(weights.zero_share) & (low < 0) & (high > 0)).any(0)
    still = [name for name in weights.where((seen > 1) & is_exact & (weights.sizes > 1)) if name not in history.changed]
    # A weight that moved under a weaker gradient shows that these would have.
    least = min(filter(None, (_pull(history, name) for name in history.changed)), default=None)
    pulled = {name for name in still if least and _pull(history, name) >= min(least, _STRONG_PULL)}
    for has_gradients in True, False:
        if names := [name for name in still if (name in pulled) == has_gradients]:
            others = f"while {counted(len(history.changed), 'other')} did" if history.changed else "nor did any other"
            yield Sighting(
                names,
                weights.iterations,
                history.stack("weight", names[0]),
                {"unchanged": len(names), "changed": len(history.changed)},
                f"{counted(len(names), 'weight')} never changed in {seen.max():,} iterations"
                f"{', despite gradients' * has_gradients}, {others}: {{subjects}}.",
                "If they should train, check the learning rate, that the optimizer holds them, and that their type "
                "can hold an update.",
                has_gradients,
            )


def _pull(history: History, name: str) -> float:
    """The gradient that a weight had at least twice, relative to its size. The last one was not yet applied."""
    gradients, weights = history.gradients, history.weights
    sizes = np.nan_to_num(gradients.abs_max[:-1, gradients.columns[name]]) if name in gradients.columns else ()
    size = float(np.fmax.reduce(weights.abs_max[:, weights.columns[name]])) or 1
    return float(np.sort(sizes)[-2]) / size if len(sizes) > 1 else 0
