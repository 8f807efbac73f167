"""Traces a difference back from where two implementations meet to the operation at which they part."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from dumpscope.comparison.divergence import Kind
from dumpscope.comparison.explanation import argument_sentences, off_by
from dumpscope.comparison.ports.agreement import Agreement
from dumpscope.comparison.ports.dataflow import Dataflow, Value
from dumpscope.comparison.ports.meetings import Meeting
from dumpscope.comparison.ports.search import Match, Search, ValueIndex
from dumpscope.formats.framework_names import is_framework_file
from dumpscope.model.wording import file_and_line
from dumpscope.nodes.stacks import frames, library_frame, stack_of, user_frame

# Two values with a larger error have nothing to do with each other.
_RELATED = 0.9
_MOST_MEASURED = 200
_UNRECORDED = "a tensor from outside the recorded operations"


class Parting(NamedTuple):
    """Where two implementations part."""

    kind: Kind
    reader: Value
    """A value of the operation to name."""
    match: Match
    """The first pair that shows the difference."""
    parameter: str | None
    explanation: str


def parting(meeting: Meeting, left: Dataflow, right: Dataflow, search: Search, agreement: Agreement) -> Parting:
    match, name = meeting.match, meeting.weight
    if meeting.kind == "gradient":
        cause = "No parameter nearer to the loss has a gradient that differs, so look at what follows this one's layer."
        words = f"The forward passes agree, but the gradient of {name} {off_by(match.pair)}. {cause}"
        return Parting("operation", meeting.left, match, name, words)
    if meeting.kind == "weight":
        words = f"The gradients agree, but after the update {name} {off_by(match.pair)}. Compare the optimizers."
        return Parting("parameter", meeting.left, match, name, words)
    return _Tracing(meeting, left, right, search, agreement).parting()


def _leading_to(end: Value, side: Dataflow, agrees: Callable[[Value], bool]) -> list[Value]:
    """The values since the last ones that agree, in execution order."""
    found, pending = {end}, [end]
    while pending:
        new = {each for each in pending.pop().inputs if each not in found and not agrees(each)}
        found, pending = found | new, [*pending, *new]
    return [each for each in side.values if each in found]


class _Tracing:
    def __init__(self, meeting: Meeting, left: Dataflow, right: Dataflow, search: Search, agreement: Agreement) -> None:
        self._meeting, self._agreement, self._graphs = meeting, agreement, (left.graph, right.graph)
        self._ours = _leading_to(meeting.left, left, agreement.agrees)
        self._theirs = _leading_to(meeting.match.right, right, agreement.is_met)
        listed = []
        for kind in "given", "weight", "activation":
            index = ValueIndex(each for each in self._theirs if each.kind == kind and _can_show(each))
            own = [each for each in self._ours if each.kind == kind and _can_show(each)][:_MOST_MEASURED]
            listed += [index.candidates(each, 1.0) for each in own]
        self._nearest = search.best(listed, 0.0)

    def parting(self) -> Parting:
        first, theirs = _first_operation(self._ours), _first_operation(self._theirs)
        related = [m for v in self._ours if (m := self._nearest.get(v)) and 0 < m.error < _RELATED]
        shown = next((each for each in related if each.candidate.left is first), self._meeting.match)
        if batch := self._differing_batch():
            words = "The two runs read different batches here. Give both the same one."
            return Parting("input", batch.candidate.left, batch, None, words)
        if table := next((each for each in related if each.candidate.left.kind == "given"), None):
            return self._from_outside(table, "input")
        weights = [each.weight for each in first.inputs if each.weight]
        if wrong := next((self._nearest[each] for each in weights if each in self._nearest), None):
            return self._from_outside(wrong, "parameter")
        if not first.inputs:
            words = f"What it reads {off_by(shown.pair)}, and no operation that was dumped made that."
            return Parting("input", first, shown, None, words)
        if last := self._before_missing(first, theirs):
            lacked = f"Its result agrees, but the right then runs {_located(theirs)}, and the left does not."
            return Parting("operation", last, shown, None, " ".join([lacked, *self._lasting(None)]))
        sentences = [self._shown(shown, first), *self._causes(first, theirs, weights), *self._lasting(shown)]
        if not first.runs_as(theirs) and shown.right.origin is not theirs:
            sentences.append(f"The right runs {_located(theirs)} at this point.")
        return Parting("operation", first, shown, None, " ".join(sentences))

    def _before_missing(self, first: Value, theirs: Value) -> Value | None:
        """The operation whose result the right goes on to scale or shift, where the left does not."""
        if not _is_scalar_arithmetic(theirs) or _is_scalar_arithmetic(first):
            return None
        made = theirs.inputs[0].origin
        readers = [each for each in self._theirs if each.is_computed and made in each.sources]
        equal = (value for value, match in self._agreement.equal.items() if match.right.key == made.key)
        same = (value for value in equal if value.runs_as(made))
        return next(same, None) if len(readers) == 1 else None

    def _differing_batch(self) -> Match | None:
        """Indices that go straight into a weight, as tokens do."""
        first = _first_operation(self._ours)
        is_first_layer = all(each.kind != "activation" for each in first.inputs)
        given = [each.origin for each in first.inputs if each.kind == "given" and is_first_layer]
        found = (self._nearest.get(each) for each in given if not each.inputs and each.tensor.io == "input")
        return next((each for each in found if each and each.error), None)

    def _from_outside(self, match: Match, kind: Kind) -> Parting:
        """A weight or a table differs. If it was made before the step, its first reader is named."""
        value = match.candidate.left.origin
        readers = (each for each in self._ours if each.is_computed and value in each.sources)
        reader = value if value.is_computed else next(readers, value)
        if value.is_computed:
            words = [self._shown(match, value), *self._arguments(value, match.right)]
            return Parting("operation", reader, match, None, " ".join([*words, *self._lasting(match)]))
        subject = f"It reads {value.name or _UNRECORDED}, which {off_by(match.pair)}"
        words = [f"{subject} from {_located(match.right.origin)} on the right.", *self._lasting(match)]
        return Parting(kind, reader, match, value.name, " ".join(words))

    def _shown(self, match: Match, named: Value) -> str:
        value, theirs = match.candidate.left.origin, match.right.origin
        other = f"that of {_located(theirs)}" if theirs.is_computed else _located(theirs)
        if value is named:
            return f"Its result {off_by(match.pair)} from {other} on the right."
        return (
            "Its result is the first that has no equal on the right. The mistake lies between here and "
            f"{_located(value)}, whose result {off_by(match.pair)} from {other}. It may also lie in a mask or a "
            "rearrangement that these operations read."
        )

    def _causes(self, first: Value, theirs: Value, weights: list[Value]) -> Iterator[str]:
        yield from self._arguments(first, theirs)
        for weight in weights:
            match = self._agreement.equal.get(weight)
            if match and match.candidate.alignment.right.order:
                yield f"Its weight {weight.name} is the transpose of the right's."
            elif weight in self._agreement.rearranged:
                yield f"Its weight {weight.name} holds the right's values in another order."
        for each in first.sources:
            if each in self._ours and not each.inputs:
                yield f"It reads {each.name or _UNRECORDED}, which has no equal on the right and may be the cause."

    def _arguments(self, ours: Value, theirs: Value) -> list[str]:
        if not ours.runs_as(theirs):
            return []
        left, right = self._graphs
        return argument_sentences(
            left.structure.arguments(ours.call.record), right.structure.arguments(theirs.call.record)
        )

    def _lasting(self, shown: Match | None) -> list[str]:
        meeting = self._meeting
        if shown and shown.candidate.left.origin is meeting.left.origin:
            return []
        where = f"what {meeting.weight or 'the next weight'} multiplies" if meeting.kind == "product" else "the result"
        return [f"The difference lasts: {where} {off_by(meeting.match.pair)}."]


def _can_show(value: Value) -> bool:
    """Masks are spelt in many ways, and so are the indices from which they are made."""
    low, high, *_ = value.figures
    return (value.is_float and low != high and low > -1e4) or not (value.inputs or value.is_computed)


def _first_operation(values: list[Value]) -> Value:
    """A wrong rearrangement is the cause only where nothing was computed."""
    made = [each for each in values if each.tensor.io == "output"]
    computed = [each for each in made if each.is_computed]
    ranked = ([each for each in some if each.kind == "activation"] for some in (computed, made))
    return next(filter(None, (*ranked, computed, values)))[0]


def _is_scalar_arithmetic(value: Value) -> bool:
    traits = value.call.traits
    return len(value.inputs) == 1 and (traits.is_addition or traits.is_multiplication or traits.is_division)


def _located(value: Value) -> str:
    if value.name:
        return value.name
    stack = stack_of(value.call.record)
    own, library = user_frame(stack), library_frame(stack)
    frame = library if library and not is_framework_file(library.file) else own
    return f"{value.tensor.node} ({file_and_line(frames((frame,))[0])})" if frame else value.tensor.node
