import numpy as np
import pytest
from hypothesis import given

from dumpscope.errors import Invalid
from dumpscope.tensors.encoding import Encoding, TensorLocation
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.slices import select
from dumpscope.tensors.text import render
from tests.tensors.stored import sliced, ways

IDS = np.arange(10, 16)


def test_a_matrix_is_aligned_and_marks_what_is_not_finite(disk):
    assert disk.view(render, np.float32([[1, np.nan, -0.25], [-np.inf, 0.1, np.inf]])).splitlines() == [
        "float32 [2, 3]",
        "[0]       1  *NaN*   -0.25",
        "[1]  *-Inf*    0.1  *+Inf*",
    ]


def test_long_axes_are_elided(disk):
    assert disk.view(render, np.arange(100).reshape(10, 10), text="::-1", edge_items=1).splitlines() == [
        "int64 [10, 10]",
        "[0]  90  ...  99",
        "... 8 more rows",
        "[9]   0  ...   9",
    ]


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.uint64([2**64 - 1, 3]), "uint64 [2]\n18446744073709551615 3\n"),
        (np.int32([[4], [5]]), "int32 [2, 1]\n4 5\n"),
        (np.array(1 - 2j), "complex128 []\n1-2j\n"),
        (np.empty((10**12, 0)), "float64 [1000000000000, 0]\n(empty)\n"),
    ],
)
def test_vectors_scalars_and_empty_tensors(disk, values, text):
    assert disk.view(render, values) == text


@given(case=sliced(), way=ways)
def test_a_slice_prints_as_the_array_that_numpy_selects(disk, case, way):
    values, text, expected = case
    assert disk.view(render, values, text=text, way=way) == disk.view(render, expected)


@pytest.mark.parametrize("shape", [(2,) * 28, (1 << 14, 1 << 14), (1 << 28,)])
def test_text_is_short_whatever_the_shape(disk, shape):
    with open(disk.folder / "sparse", "wb") as file:
        file.truncate(1 << 28)
    with Reader(
        disk.files, TensorLocation("sparse", 0, disk.files.entry("sparse").stamp, Encoding("int8", shape))
    ) as reader:
        assert len(render(reader, select(None, shape))) < 2000


@pytest.mark.parametrize("starts", [[0, 1, 1], [0, 1, 1, 3]])
def test_rows_are_grouped_by_sequence(disk, starts):
    assert disk.view(render, np.arange(6.0).reshape(3, 2), np.array(starts)).splitlines()[1:] == [
        "sequence 0: rows 0:1",
        "  [0]  0  1",
        "sequence 1: rows 1:1",
        "  (empty)",
        "sequence 2: rows 1:3",
        "  [1]  2  3",
        "  [2]  4  5",
    ]


@pytest.mark.parametrize("sequences", [[0, 5], [0, 5, 6], [0, 2, 3]], ids=["rows", "closed rows", "sub-sequences"])
@pytest.mark.parametrize("subsequences", [[0, 2, 5], [0, 2, 5, 6]])
def test_sub_sequences_nest(disk, sequences, subsequences):
    assert disk.view(render, IDS, np.array(sequences), np.array(subsequences)).splitlines()[1:] == [
        "sequence 0: rows 0:5",
        "  sub-sequence 0: rows 0:2",
        "    10 11",
        "  sub-sequence 1: rows 2:5",
        "    12 13 14",
        "sequence 1: rows 5:6",
        "  sub-sequence 0: rows 5:6",
        "    15",
    ]


def test_many_sequences_are_elided(disk):
    lines = disk.view(render, np.arange(1000), np.arange(1000), edge_items=1).splitlines()
    assert lines[3:] == ["... 998 more sequences", "sequence 999: rows 999:1000", "  999"]


@pytest.mark.parametrize(
    ("sequences", "subsequences", "cause"),
    [
        ([0.0, 2.0], None, "are float64"),
        ([[0, 1], [2, 3]], None, r"shape \[2, 2\]"),
        ([2, 4], None, "begin with 2"),
        ([0, 4, 3], None, "fall from 4 to 3"),
        ([0, 7], None, "reach 7, but there are 6 rows"),
        ([0, 4], [0, 2, 5], "starts at row 4, where no sub-sequence does"),
        (None, [0, 2], "need the sequence offsets"),
    ],
)
def test_offsets_that_do_not_fit_say_why(disk, sequences, subsequences, cause):
    with pytest.raises(Invalid, match=cause):
        disk.view(render, IDS, *(starts and np.array(starts) for starts in (sequences, subsequences)))
