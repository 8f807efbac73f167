"""The records of findings: faults with no NaN in them."""

from dumpscope.model.base import Number, Record
from dumpscope.model.nodes import LibrarySource, Source


class Finding(Record):
    """One cause, however many parameters, iterations and ranks show it."""

    kind: str
    subjects: list[str]
    """The program's own names for the parameters and modules concerned."""
    iterations: list[int]
    """The first and the last that show it."""
    ranks: list[int]
    source: Source | None
    library_source: LibrarySource = None
    evidence: dict[str, Number | str]
    explanation: str
    advice: str


class UnappliedRules(Record):
    """Kinds of finding that could not be looked for."""

    kinds: list[str]
    advice: str
    """What to record, so that they can be."""
