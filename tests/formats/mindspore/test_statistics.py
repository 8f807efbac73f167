import numpy as np
import pytest

from dumpscope.tensors.stats import TensorStats
from tests.formats.indexing import index

START = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,"
OLDER = (
    f"{START}Max Value,Min Value,Avg Value,Count,Negative Zero Count,Positive Zero Count,NaN Count,"
    "Negative Inf Count,Positive Inf Count,Zero Count\n"
)
NEWER = f"{START}Max Value,Min Value,L2Norm Value\n"
ROW = 'Log,Default/Log-op1,4,7,1700000000000400,output,0,24,float32,"(2,3)",'
NONE_BELOW = {"zero_count": 0, "negative_count": 0}
CLEAN = f"{NEWER}{ROW}2.5,-1,3,\n"


@pytest.fixture
def step(tmp_path):
    (tmp_path / "rank_0/Net/0/1").mkdir(parents=True)
    return tmp_path / "rank_0/Net/0/1"


@pytest.fixture
def read(step, tmp_path):
    def read(text):
        (step / "statistic.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return index(tmp_path, batch=1)

    return read


def test_older_columns(read):
    some, none = read(f"{OLDER}{ROW}2,-1,0.25,6,1,2,1,1,0,1\n{ROW}null,null,null,6,0,0,6,0,0,0\n").tensors
    counts = {"nan_count": 1, "pos_inf_count": 0, "neg_inf_count": 1, "zero_count": 1}
    signs = {"negative_count": 1, "positive_count": 2}
    assert some.stats == TensorStats(6, True, False, True, **counts, **signs, min=-1, max=2, mean=0.25)
    assert none.stats == TensorStats(6, True, False, False, 6, 0, 0, 0, 0, 0)
    assert (some.offset, some.encoding.shape, some.position) == (None, (2, 3), 1700000000000400)
    assert some.part != none.part
    assert some.stamp != none.stamp


@pytest.mark.parametrize(
    ("cells", "stats"),
    [
        ("2.5,-1,3", TensorStats(6, False, False, False, min=-1, max=2.5, l2_norm=3)),
        ("nan,-nan,nan", TensorStats(6, True)),
        ("2,-inf,inf", TensorStats(6, False, False, True, max=2)),
        ("inf,1,nan", TensorStats(6, None, True, False, **NONE_BELOW, min=1)),
        ("2,1,nan", TensorStats(6, True, False, False, **NONE_BELOW, min=1, max=2)),
        ("3e38,1,inf", TensorStats(6, False, False, False, **NONE_BELOW, positive_count=6, min=1, max=3e38)),
        ("2,1,null", TensorStats(6, None, False, False, **NONE_BELOW, min=1, max=2)),
        ("null,null,null", TensorStats(6)),
    ],
)
def test_newer_columns_give_only_what_they_prove(read, cells, stats):
    assert [tensor.stats for tensor in read(f"{NEWER}{ROW}{cells},\n").tensors] == [stats]


@pytest.mark.parametrize(
    ("cells", "counts"),
    [
        ("0,0,0", (6, 0, 0)),
        ("0.0,-0.0,0.0", (6, 0, 0)),
        ("0.00000e+00,0.00000e+00,0", (6, 0, 0)),
        ("0.000000,0.000000,0.000000", (None, None, None)),
        ("0,0,null", (None, 0, 0)),
        ("0,0,nan", (None, 0, 0)),
        ("2,1e-30,3", (0, 0, 6)),
        ("-1,-2,3", (0, 6, 0)),
        ("2,0,3", (None, 0, None)),
        ("2,-0.000000,3", (None, None, None)),
    ],
)
def test_counts_that_the_extremes_prove(read, cells, counts):
    [stats] = [tensor.stats for tensor in read(f"{NEWER}{ROW}{cells},\n").tensors]
    assert (stats.zero_count, stats.negative_count, stats.positive_count) == counts


def test_acl_columns(read):
    header = NEWER.replace("IO", "Input/Output").replace("Shape", "Format,Shape")
    [tensor] = read(f'{header}Add,add,1,2,3,Input,1,8,DT_INT32,NC1HWC0,"[2]",4,3,N/A\n').tensors
    assert (tensor.io, tensor.slot, tensor.encoding[:3]) == ("input", "1", ("int32", (2,), "NC1HWC0"))
    assert tensor.stats.non_finite is False


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("(2;3)", "(2,3)"),
        f"Step 1\n\n{CLEAN},,,\n",
        CLEAN.replace("400,", "400\t,") + NEWER,
    ],
)
def test_resaved_file_reads_the_same(read, text):
    found = read(text)
    assert found.problems == []
    assert [tensor.record for tensor in found.tensors] == [read(CLEAN).tensors[0].record]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CLEAN.replace("1700000000000400", "1.7E+15"), "line 2: `timestamp` is '1.7E+15'"),
        (CLEAN.replace('"(2,3)"', "-6"), "spreadsheet"),
        (CLEAN.replace("2.5", '"2,5"'), "`max value` is '2,5'"),
        (CLEAN.replace("Slot", "Other"), "lacks the column `slot`"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (f"{ROW}1,1,1\n", "header"),
    ],
)
def test_an_ambiguous_file_says_why(read, text, reason):
    found = read(text)
    assert found.tensors == []
    assert [reason in problem.reason for problem in found.problems] == [True]


def test_a_half_written_row_waits(read):
    second = f"{ROW}2.5,-1,3e-5"
    for length in range(1, len(second) + 1):
        found = read(CLEAN + second[:length])
        assert (len(found.tensors), [problem.incomplete for problem in found.problems]) == (1, [True])


@pytest.mark.parametrize(
    ("label", "delay", "rows"), [("Log-op1", 0, 0), ("Default_Log-op1", 90, 0), ("Log-op1", 10**8, 1)]
)
def test_values_win_over_the_row_of_the_same_tensor(read, step, label, delay, rows):
    np.save(step / f"Log.{label}.4.7.{1700000000000400 + delay}.output.0.ND.npy", np.ones((2, 3), "f4"))
    assert [tensor.offset is None for tensor in read(CLEAN).tensors] == [False] + [True] * rows


def test_a_row_can_be_blamed_for_an_overflow(read, step):
    (step / "Opdebug.Node_OpDebug.4.7.1700000000000450").write_bytes(bytes(16))
    found = read(CLEAN)
    assert ([tensor.overflowed for tensor in found.tensors], found.problems) == ([True], [])
