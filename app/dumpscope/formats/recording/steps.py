"""Reads one step of a recording: its statistics, structure and arguments."""

from typing import Any, NamedTuple

import numpy as np

from dumpscope.errors import Gone
from dumpscope.formats.containers.contents import checked_name
from dumpscope.formats.recorded_figures import Figures, stats_from
from dumpscope.formats.recording import structures
from dumpscope.formats.recording.step_files import StepFile, as_unreadable, inflated
from dumpscope.formats.recording.structures import RecordedStructure
from dumpscope.formats.shapes import checked_shape
from dumpscope.model.arrays import Array
from dumpscope.model.digests import digest
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.tensor_columns import objects


class Step(NamedTuple):
    """One iteration of one rank."""

    digest: str
    structure: RecordedStructure
    encodings: Array
    """The distinct ones."""
    encoding_of_row: Array
    stats: Array
    arguments: bytes
    """As the file has them."""
    events: Any
    """Not yet validated."""


def read_step(file: StepFile) -> Step:
    for _ in file.attempts():
        try:
            with as_unreadable():
                return _read(file)
        except Gone:
            continue
    raise Gone("it no longer exists; index the dump again")


def _read(file: StepFile) -> Step:
    packed_facts, figures = file.own("facts"), file.numbers("figures", "<f8")
    facts = inflated(packed_facts)
    structure = structures.parse(file.shared(f"structure/{facts['structure']}"))
    encodings = [Encoding(checked_name(dtype), checked_shape(shape)) for dtype, shape in facts["encodings"]]
    places = file.numbers("encodings", "<u4")
    if len(places) != len(structure.columns["label"]):
        raise ValueError
    identity = digest(b"".join((packed_facts, figures.data, places.data)))
    low, high, mean, root_mean_square, zero_share = np.ascontiguousarray(figures.reshape(len(places), 5).T)
    sizes = np.array([each.size for each in encodings], np.int64)[places]
    whole = np.array([not any(word in each.dtype for word in ("float", "complex")) for each in encodings], bool)[places]
    # Minimum above maximum says that a tensor was not measured.
    with_nan = np.isnan(low) | np.isnan(high)
    with np.errstate(all="ignore"):
        stats = stats_from(Figures(low, high, mean, root_mean_square * np.sqrt(sizes), with_nan), sizes, whole)
    counted = (zero_share >= 0) & (zero_share <= 1)
    stats["zero_count"][counted] = np.rint(zero_share[counted] * sizes[counted])
    return Step(identity, structure, objects(encodings), places, stats, file.own("arguments"), facts["events"])
