"""The one table of rules, the most serious first. It drives the search for findings, and the docs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from dumpscope.diagnosis.findings import (
    activations,
    batches,
    broadcasting,
    gradient_paths,
    loop_order,
    loss_inputs,
    modes,
    replicas,
    schedules,
    softmaxes,
    trends,
    unlearned_weights,
)
from dumpscope.diagnosis.findings.history import History
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.graph.step_graph import StepGraph

#: What a dump must hold: a recording's calls, operations, modules or operations, or figures over iterations.
Needs = Literal["loop", "operations", "layers", "weights", "losses"]
#: In how many of the steps that it looks at a rule must hold.
Lasting = Literal["once", "mostly", "at_the_end"]


@dataclass(frozen=True)
class Rule:
    """One kind of finding. It looks at the whole run, at each rank's history, or at single steps."""

    kind: str
    meaning: str
    needs: Needs
    of_run: Callable[[Run], Iterator[Sighting]] | None = None
    of_rank: Callable[[History], Iterator[Sighting]] | None = None
    of_step: Callable[[StepGraph], Iterator[Sighting]] | None = None
    lasting: Lasting = "mostly"
    needs_ranks: bool = False
    follows_from: tuple[str, ...] = ()
    """It is left out beside a finding of these kinds that began no later, since it only shows their effect."""


RULES = (
    Rule(
        "optimizer_never_steps",
        "An optimizer has gradients and never steps.",
        "loop",
        of_rank=unlearned_weights.optimizer_never_steps,
    ),
    Rule(
        "gradients_zeroed_before_step",
        "`zero_grad` comes between the backward pass and the step.",
        "loop",
        of_rank=loop_order.gradients_zeroed_before_step,
    ),
    Rule("learning_rate_zero", "The learning rate is 0 in every step.", "loop", of_rank=schedules.learning_rate_zero),
    Rule(
        "layer_made_in_forward",
        "A layer is built anew in each forward pass.",
        "loop",
        of_rank=loop_order.layer_made_in_forward,
    ),
    Rule(
        "not_in_optimizer",
        "A parameter has gradients and no optimizer holds it, or it was replaced after the optimizer was built.",
        "loop",
        of_rank=unlearned_weights.not_in_optimizer,
        follows_from=("layer_made_in_forward",),
    ),
    Rule(
        "softmax_over_one_value",
        "A softmax runs over an axis of size 1.",
        "operations",
        of_step=softmaxes.softmax_over_one_value,
    ),
    Rule(
        "mask_swallows_scores",
        "A finite mask covers whole rows of scores, or has the wrong sign.",
        "operations",
        of_step=softmaxes.mask_swallows_scores,
    ),
    Rule(
        "masked_row_breaks_softmax",
        "A softmax gives values outside 0 to 1, as some kernels do for a fully masked row.",
        "operations",
        of_step=softmaxes.masked_row_breaks_softmax,
        lasting="once",
    ),
    Rule(
        "dead_layer",
        "A layer's units are all dead (ReLU) or saturated (tanh, sigmoid) at the end.",
        "layers",
        of_step=activations.dead_layer,
        lasting="at_the_end",
        follows_from=("weights_jump", "steady_growth"),
    ),
    Rule(
        "no_gradient",
        "A module is in an optimizer and the loss depends on it, but `detach`, `no_grad` or an operation without "
        "slope cuts its gradient.",
        "loop",
        of_run=gradient_paths.no_gradient,
        follows_from=("gradients_zeroed_before_step", "softmax_over_one_value", "dead_layer"),
    ),
    Rule(
        "learning_rate_collapses",
        "The learning rate is under a thousandth of its peak for half the run. From a quarter it is a remark.",
        "loop",
        of_rank=schedules.learning_rate_collapses,
    ),
    Rule(
        "loss_scale_collapses",
        "The loss scale falls to 1, or keeps falling while steps are skipped.",
        "loop",
        of_rank=schedules.loss_scale_collapses,
    ),
    Rule(
        "clipped_before_unscaling",
        "Gradients are clipped while they are still scaled.",
        "loop",
        of_rank=loop_order.clipped_before_unscaling,
    ),
    Rule(
        "updates_rounded_away",
        "Nine tenths of a weight's updates are lost to rounding in bfloat16 or float16.",
        "loop",
        of_rank=unlearned_weights.updates_rounded_away,
        follows_from=("gradients_zeroed_before_step", "clipped_before_unscaling"),
    ),
    Rule(
        "never_changed",
        "In a dump or checkpoints, weights stay as they are. It is a finding if they have gradients and others move.",
        "weights",
        of_rank=unlearned_weights.never_changed,
    ),
    Rule(
        "replicas_drift",
        "Weights that should be equal on all ranks are not.",
        "weights",
        of_run=replicas.replicas_drift,
        needs_ranks=True,
    ),
    Rule(
        "gradients_never_zeroed",
        "A step applies earlier steps' gradients again.",
        "loop",
        of_rank=loop_order.gradients_never_zeroed,
    ),
    Rule(
        "accumulation_discarded",
        "`zero_grad` comes between the backward passes of one step.",
        "loop",
        of_rank=loop_order.accumulation_discarded,
    ),
    Rule(
        "gradients_left_scaled",
        "The loss is scaled, and the optimizer steps without the scaler.",
        "loop",
        of_rank=loop_order.gradients_left_scaled,
    ),
    Rule(
        "same_batch",
        "Every iteration trains on one batch, though the data has more. Where that cannot be seen, it is a remark.",
        "layers",
        of_run=batches.same_batch,
    ),
    Rule(
        "same_batch_on_every_rank",
        "Data-parallel ranks all get the same batch.",
        "loop",
        of_run=replicas.same_batch_on_every_rank,
        needs_ranks=True,
    ),
    Rule(
        "activation_applied_twice",
        "A softmax or sigmoid is fed to a loss that applies its own.",
        "operations",
        of_step=loss_inputs.activation_applied_twice,
    ),
    Rule(
        "loss_without_logarithm",
        "`nll_loss` is given probabilities or raw logits.",
        "operations",
        of_step=loss_inputs.loss_without_logarithm,
    ),
    Rule(
        "softmax_over_batch",
        "The `log_softmax` before `nll_loss` runs over the batch.",
        "operations",
        of_step=loss_inputs.softmax_over_batch,
    ),
    Rule(
        "loss_broadcasts",
        "A loss averages over all pairs of rows, as [N, 1] against [N] does.",
        "operations",
        of_step=broadcasting.loss_broadcasts,
    ),
    Rule(
        "training_in_eval_mode",
        "A model with dropout or batch norm trains in eval mode, or a part of it with dropout does.",
        "loop",
        of_rank=modes.training_in_eval_mode,
    ),
    Rule(
        "optimizer_rebuilt",
        "An optimizer with state is built anew for every step.",
        "loop",
        of_rank=loop_order.optimizer_rebuilt,
    ),
    Rule(
        "clipping_without_effect",
        "Gradients are clipped before the backward pass, or after the step.",
        "loop",
        of_rank=loop_order.clipping_without_effect,
    ),
    Rule(
        "rank_far_from_peers",
        "One rank's loss or first result is ten times its peers', or a tenth.",
        "losses",
        of_run=replicas.rank_far_from_peers,
        needs_ranks=True,
    ),
    Rule(
        "steady_growth",
        "Values grow steadily toward their type's limit.",
        "weights",
        of_rank=trends.steady_growth,
        follows_from=("gradients_never_zeroed", "gradients_left_scaled"),
    ),
    Rule(
        "spike",
        "The loss or the gradient norm is 30 times its recent peak, or both are 10 times. From 10 it is a remark.",
        "losses",
        of_run=trends.spike,
        follows_from=("steady_growth", "weights_jump", "gradients_left_scaled"),
    ),
    Rule(
        "weights_jump",
        "A layer's weights become three times as large or as small at once.",
        "weights",
        of_rank=trends.weights_jump,
        follows_from=("steady_growth", "spike", "gradients_left_scaled"),
    ),
    Rule(
        "evaluation_in_train_mode",
        "The model runs without gradients but with dropout or batch statistics on. Always a remark.",
        "loop",
        of_rank=modes.evaluation_in_train_mode,
    ),
)
