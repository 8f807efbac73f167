"""A left and a right step, with their matched tensors and measured errors."""

from collections.abc import Callable, Mapping

import numpy as np

from dumpscope.comparison import differences
from dumpscope.comparison.alignment import AS_THEY_ARE, Alignment, is_reshape
from dumpscope.comparison.differences import DIFFERENCE, Difference
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.pair_measurement import Outcome, PairMeasurer
from dumpscope.comparison.pair_table import BASES, PAIRED_BY, STATUSES, PairTable
from dumpscope.comparison.pairing import Matches
from dumpscope.comparison.step_judgement import MeasuredStep, StepJudgement
from dumpscope.errors import Unreadable
from dumpscope.formats.framework_names import is_compiled
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import Metrics, PairStatus
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.stats_columns import UNKNOWN
from dumpscope.tensors.tensor_columns import codes

_UNDECIDED = "The recorded statistics have no finite figure in common. Dump values to compare this pair."


class ComparedStep:
    """Two steps with their matches. A place is a position among the matches, and a row of the table."""

    def __init__(self, left: StepGraph, right: StepGraph, matches: Matches, aligned: Mapping[int, Alignment]) -> None:
        """`aligned` is by left row. It has the pairs that are not compared as they are."""
        self.aligned = aligned
        self.left = left
        self.right = right
        self.matches = matches
        self.table = PairTable.blank(len(matches.left))
        self._describe()

    def measure(self, measurer: PairMeasurer, on_progress: Callable[[int], None] = lambda _: None) -> MeasuredStep:
        places = self._of_equal_shape()
        ours, theirs = self.left.columns, self.right.columns
        left_rows, right_rows = self.matches.left[places], self.matches.right[places]
        with_values = np.not_equal(ours.offset[left_rows], None) & np.not_equal(theirs.offset[right_rows], None)  # type: ignore[call-overload]
        of_values = self._from_values(places[with_values], measurer, on_progress)
        found = np.zeros(len(self.table.rows), DIFFERENCE)
        found[list(of_values)] = list(map(differences.as_row, of_values.values()))
        decided, of_statistics = self._from_statistics(places[~with_values], measurer)
        found[decided] = of_statistics
        places = np.flatnonzero(self.is_measured)
        left_rows, right_rows = self.matches.left[places], self.matches.right[places]
        return MeasuredStep(
            left=ours,
            left_structure=self.left.structure,
            right_structure=self.right.structure,
            places=places,
            left_rows=left_rows,
            roles=_roles(self.left)[left_rows],
            right_nodes=theirs.node[right_rows],
            right_encodings=theirs.encoding[right_rows],
            differences=found[places],
            of_values=of_values,
            scaled={row for row, alignment in self.aligned.items() if alignment.is_scaled},
            excused=set(),
        )

    @property
    def is_measured(self) -> Array:
        """For each match."""
        return np.isin(self.table.rows["basis"], BASES.index(None), invert=True)

    def record(self, judged: StepJudgement) -> None:
        rows, places = self.table.rows, judged.places
        rows["status"][places] = judged.statuses
        rows["carried_error"][places], rows["tolerance"][places] = judged.carried_errors, judged.tolerances
        self.table.objects["note"][list(judged.notes)] = list(judged.notes.values())

    def metrics(self, pair: MeasuredPair) -> Metrics:
        (record,) = self.table.take(slice(pair.place, pair.place + 1)).records({})
        assert record.metrics
        return record.metrics

    def _describe(self) -> None:
        """A pair is named for its left tensor, if it has one."""
        rows, matches = self.table.rows, self.matches
        rows["paired_by"] = codes(matches.by, PAIRED_BY)[1]
        for side, graph, own in ("right", self.right, matches.right), ("left", self.left, matches.left):
            present = own >= 0
            rows[side][present] = graph.columns.id[own[present]]
            for name in "iteration", "rank":
                rows[name][present] = getattr(graph.columns, name)[own[present]]
            for name in "node", "io", "slot":
                self.table.objects[name][present] = getattr(graph.columns, name)[own[present]]
        note = None if len(self.left.columns) and len(self.right.columns) else "The other side lacks this step."
        self._leave_unjudged(matches.right < 0, "left_only", note)
        self._leave_unjudged(matches.left < 0, "right_only", note)

    def _leave_unjudged(self, places: Array | int, status: PairStatus, note: str | None) -> None:
        self.table.rows["status"][places] = STATUSES.index(status)
        self.table.objects["note"][places] = note

    def alignment(self, place: int) -> Alignment:
        return self.aligned.get(self.matches.left[place], AS_THEY_ARE)

    def right_tensor(self, pair: MeasuredPair) -> IndexedTensor:
        return self.right.columns.tensors(self.matches.right[[pair.place]])[0]

    def _tensors(self, place: int) -> tuple[IndexedTensor, IndexedTensor]:
        return self.left.tensors[self.matches.left[place]], self.right.tensors[self.matches.right[place]]

    def _of_equal_shape(self) -> Array:
        matches = self.matches
        comparable = (matches.left >= 0) & (matches.right >= 0)
        places = np.flatnonzero(comparable)
        alike = self.left.columns.encoding[matches.left[places]] == self.right.columns.encoding[matches.right[places]]
        for place in places[~alike].tolist():
            left, right = self._tensors(place)
            one, other = left.encoding, right.encoding
            fits = one.layout == other.layout and is_reshape(one.shape, other.shape)
            if not fits and self.matches.left[place] not in self.aligned:
                comparable[place] = False
                self._leave_unjudged(place, "shape_mismatch", f"{_shape(left)} against {_shape(right)}.")
        return np.flatnonzero(comparable)

    def _from_values(
        self, places: Array, measurer: PairMeasurer, on_progress: Callable[[int], None]
    ) -> dict[int, Difference]:
        pairs = [(*self._tensors(place), self.alignment(place)) for place in places]
        outcomes: dict[int, Outcome] = {}
        for batch in measurer.outcomes(pairs, self.left.columns):
            outcomes |= batch
            on_progress(len(batch))
        found, metrics = {}, []
        for place, (left, _, alignment) in zip(places.tolist(), pairs, strict=True):
            outcome = outcomes[left.id]
            if isinstance(outcome, Unreadable):
                self._leave_unjudged(place, "unreadable", outcome.detail)
            else:
                found[place] = differences.from_values(outcome)
                box = alignment.left.box
                metrics.append(differences.metrics_of(outcome, tuple(map(len, box)) if box else left.encoding.shape))
                if alignment != AS_THEY_ARE:
                    self.table.objects["note"][place] = f"Compared {alignment.in_words}."
                    self.table.objects["alignment"][place] = alignment.record().model_dump_json()
        self.table.set_values(np.array(list(found), np.int64), metrics)
        return found

    def _from_statistics(self, places: Array, measurer: PairMeasurer) -> tuple[Array, Array]:
        """The places whose statistics decide something, and their `DIFFERENCE`."""
        ours = measurer.statistics(0, self.left.columns, self.matches.left[places])
        theirs = measurer.statistics(1, self.right.columns, self.matches.right[places])
        found, decided = differences.of_statistics(ours, theirs)
        self._leave_unjudged(places[~decided], "undecided", _UNDECIDED)
        for side, stats in (1, theirs), (0, ours):
            unread = stats["size"] == UNKNOWN
            decided &= ~unread
            for place in places[unread].tolist():
                note = f"{self._tensors(place)[side].file} cannot be read; see its dump's problems."
                self._leave_unjudged(place, "unreadable", note)
        places, found = places[decided], found[decided]
        self.table.set_statistics(places, found)
        return places, differences.from_statistics(found, theirs[decided])


def _roles(graph: StepGraph) -> Array:
    """What runs after the backward pass, on tensors of the gradients' sizes, is the optimizer."""
    columns, table = graph.columns, graph.table
    roles, sizes = columns.role.copy(), columns.size
    of_gradients = sizes[(roles == "gradient") & (columns.op_type != NO_OPERATION)]
    late = (table.phases[table.call_of_row] == Phase.UPDATE) & (roles == "activation") & np.isin(sizes, of_gradients)
    roles[[row for row in np.flatnonzero(late) if not is_compiled(columns.node[row])]] = "optimizer_state"
    return roles


def _shape(tensor: IndexedTensor) -> str:
    return f"{list(tensor.encoding.shape)} in layout {tensor.encoding.layout}".removesuffix(" in layout host")
