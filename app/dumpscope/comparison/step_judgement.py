"""Gives each pair of one step its status. It takes and gives NumPy columns, so a worker process can run it."""

import math
import re
from itertools import compress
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
from dumpscope.formats.records import UNORDERED
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_structure import StepStructure
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.model.tuples import from_columns
from dumpscope.storage.files import Files
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.tensor_columns import TensorColumns, codes

_NUMBERS = re.compile(r"\d+")
_NEXT_TO_ZERO = 0.5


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
    scaled: set[int]
    """The left rows of the pairs that were dequantised."""
    excused: set[int]
    """The places of the pairs that may differ by any amount, since the runs' inputs differ in shape."""

    def pairs(self, graph: StepGraph) -> list[MeasuredPair]:
        """Takes the left step."""
        rows, places = self.left_rows.tolist(), self.places.tolist()
        ours = list(map(graph.tensors.__getitem__, rows))
        found = list(map(self.of_values.get, places, differences.as_tuples(self.differences)))
        precisions = [
            precision_of(a.encoding.dtype, b.dtype, row in self.scaled)
            for a, b, row in zip(ours, self.right_encodings, rows, strict=True)
        ]
        errors = self.differences["error"].tolist()
        return from_columns(MeasuredPair, places, ours, self.right_nodes, found, self.roles, errors, precisions)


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

    @classmethod
    def of(cls, judged: list[PairJudgement], first: tuple[int, PairJudgement] | None) -> "StepJudgement":
        return cls(
            places=np.array([each.pair.place for each in judged], np.int64),
            statuses=codes([each.status for each in judged], STATUSES)[1],
            carried_errors=np.array([each.carried for each in judged]),
            tolerances=np.array([each.tolerance for each in judged]),
            notes={each.pair.place: each.note for each in judged if each.note},
            excess=max((each.excess for each in judged), default=0.0),
            first_divergence=first,
        )


def judge_step(step: MeasuredStep, history: History, limits: Limits) -> StepJudgement:
    graph = StepGraph(step.left, step.left_structure)
    graph.calls()
    pairs, rows, aside = step.pairs(graph), step.left_rows, []
    if step.excused:  # a weight's error still explains that of the results
        walked = [pair.place not in step.excused or pair.role == "weight" for pair in pairs]
        aside = [pair for pair, is_walked in zip(pairs, walked, strict=True) if not is_walked]
        pairs, rows = list(compress(pairs, walked)), rows[np.array(walked, bool)]
    judged = divergence.judge(
        operations(graph, pairs, rows), step.left_structure, step.right_structure, history, limits
    )
    if step.excused:
        judged = [_excused(each.pair) if each.pair.place in step.excused else each for each in judged]
        judged += map(_excused, aside)
    diverged = [(number, each) for number, each in enumerate(judged) if each.status == "diverged"]
    return StepJudgement.of(judged, (diverged[0][0], _cause([each for _, each in diverged])) if diverged else None)


def _excused(pair: MeasuredPair) -> PairJudgement:
    tolerance = pair.precision.tolerances.error
    status = divergence.status_of(pair, 0.0, tolerance)
    note = "The runs' inputs differ in shape, so this may differ too." if status == "inherited" else None
    return PairJudgement(pair, status, pair.error, tolerance, 0.0, "operation", pair.left, note)


def _cause(diverged: list[PairJudgement]) -> PairJudgement:
    """The first, if the dump has an order. Otherwise the largest, or the first that differs from it only in numbers."""
    first = diverged[0].pair.left
    if not is_ranked(first):
        return diverged[0]
    roles = ("weight",) if first.role == "optimizer_state" else ()
    ranked = [each for each in diverged if is_ranked(each.pair.left)]
    rivals = next(filter(None, ([e for e in ranked if e.pair.left.role == role] for role in (*roles, first.role))))
    worst = _largest(rivals)
    if first.role != "activation":
        return worst
    return next(e for e in rivals if _NUMBERS.sub("", e.pair.left.node) == _NUMBERS.sub("", worst.pair.left.node))


def _largest(rivals: list[PairJudgement]) -> PairJudgement:
    """By error. A weight that is next to zero, as a young bias is, counts for less: any change to it is large."""
    sizes = np.array([e.pair.difference.norm / math.sqrt(e.pair.left.encoding.size or 1) for e in rivals])
    errors = np.array([each.pair.error for each in rivals])
    matrices = sizes[[each.pair.left.role == "weight" and len(each.pair.left.encoding.shape) > 1 for each in rivals]]
    if len(matrices) and (floor := _NEXT_TO_ZERO * np.median(matrices)):
        errors *= np.where((sizes > 0) & (sizes < floor), sizes / floor, 1)
    return rivals[int(errors.argmax())]


def is_ranked(tensor: IndexedTensor) -> bool:
    """Whether nothing says when it was computed."""
    is_saved = tensor.role in ("weight", "optimizer_state")
    return tensor.op_type == NO_OPERATION and (is_saved or tensor.position >= UNORDERED)


def on_worker(_: Files, step: MeasuredStep, history: History, limits: Limits) -> StepJudgement:
    """`judge_step` as a task."""
    return judge_step(step, history, limits)
