"""Gives each pair of one step its status. It takes and gives NumPy columns, so a worker process can run it."""

from typing import NamedTuple

import numpy as np

from dumpscope.comparison import differences, divergence
from dumpscope.comparison.differences import Difference
from dumpscope.comparison.divergence import Limits, PairJudgement
from dumpscope.comparison.drift import History
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.operations import operations
from dumpscope.comparison.pair_table import STATUSES
from dumpscope.comparison.tolerances import precision_of
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_structure import StepStructure
from dumpscope.model.arrays import Array
from dumpscope.model.tuples import from_columns
from dumpscope.storage.files import Files
from dumpscope.tensors.tensor_columns import TensorColumns, codes


class MeasuredStep(NamedTuple):
    """The pairs of a step whose difference is known. The arrays have an item for each, in the order of the matches."""

    left: TensorColumns
    left_structure: StepStructure
    right_structure: StepStructure
    places: Array
    """Among the matches."""
    left_rows: Array
    roles: Array
    right_nodes: Array
    right_encodings: Array
    differences: Array
    """See `DIFFERENCE`."""
    of_values: dict[int, Difference]
    """By place: all that is known of the pairs with values."""


class StepJudgement(NamedTuple):
    """The arrays have an item for each judged pair."""

    places: Array
    statuses: Array
    carried_errors: Array
    tolerances: Array
    notes: dict[int, str]
    """By place."""
    excess: float
    """The tolerance that the step needs."""
    first_divergence: tuple[int, PairJudgement] | None
    """With the number of pairs that were judged before it."""


def judge_step(step: MeasuredStep, history: History, limits: Limits) -> StepJudgement:
    graph = StepGraph(step.left, step.left_structure)
    graph.calls()
    ours = list(map(graph.tensors.__getitem__, step.left_rows.tolist()))
    places = step.places.tolist()
    found = list(map(step.of_values.get, places, differences.as_tuples(step.differences)))
    precisions = [precision_of(a.encoding.dtype, b.dtype) for a, b in zip(ours, step.right_encodings, strict=True)]
    errors = step.differences["error"].tolist()
    pairs = from_columns(MeasuredPair, places, ours, step.right_nodes, found, step.roles, errors, precisions)
    ordered = operations(graph, pairs, step.left_rows)
    judged = divergence.judge(ordered, step.left_structure, step.right_structure, history, limits)
    return StepJudgement(
        places=np.array([each.pair.place for each in judged], np.int64),
        statuses=codes([each.status for each in judged], STATUSES)[1],
        carried_errors=np.array([each.carried for each in judged]),
        tolerances=np.array([each.tolerance for each in judged]),
        notes={each.pair.place: each.note for each in judged if each.note},
        excess=max((each.excess for each in judged), default=0.0),
        first_divergence=next(
            ((number, each) for number, each in enumerate(judged) if each.status == "diverged"), None
        ),
    )


def on_worker(_: Files, step: MeasuredStep, history: History, limits: Limits) -> StepJudgement:
    """`judge_step` as a task."""
    return judge_step(step, history, limits)
