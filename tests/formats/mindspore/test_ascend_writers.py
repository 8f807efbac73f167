"""What msprobe and CANN write on an NPU. The files are constructed after those writers' source."""

import math
import shutil

import ml_dtypes
import numpy as np
import pytest

from dumpscope.errors import Invalid
from dumpscope.formats.detection import locate
from dumpscope.tensors.stats import TensorStats
from tests.formats.indexing import Found, index, place_of
from tests.formats.mindspore.test_damage import FOLDER, mutations, read
from tests.formats.mindspore.wire import device_file
from tests.formats.test_msprobe import tensor, write_step

TIME, MOMENT = "20241224113000", 1735011096400000
SUB = f"Sub.Default_Sub-op0.1.10.{MOMENT}"
ACL = "Op Type,Op Name,Task ID,Stream ID,Timestamp,Input/Output,Slot,Data Size,Data Type,Format,Shape,"
ACL_ROW = f"Sub,Default_Sub-op0,1,10,{MOMENT},Output,0,"
CANN = "Input/Output,Index,Data Size,Data Type,Format,Shape,"
COUNTS = f"{CANN}Max Value,Min Value,Avg Value,Count,Nan Count,Negative Inf Count,Positive Inf Count\n"
SOUND, WITH_NAN = "0,24,DT_FLOAT,ND,2x3,3,-2,0.5,6,0,0,0\n", "0,24,DT_FLOAT,ND,2x3,3,-2,nan,6,2,0,0\n"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def in_step(tmp_path):
    """Writes files into one step of a whole-graph dump, and indexes that."""

    def write(files):
        for name, content in files.items():
            put(tmp_path / f"rank_3/{TIME}/step_5" / name, content)
        assert locate(place_of(tmp_path))[1].name == "mindspore"
        return index(tmp_path, batch=1)

    return write


def test_a_whole_graph_dump_is_diagnosed_in_the_order_of_its_timestamps(tmp_path, diagnose):
    for step, result in enumerate([np.float32([1, 2]), np.float32([1, np.nan])]):
        folder, moment = tmp_path / f"rank_1/{TIME}/step_{step}", MOMENT + step * 1000
        put(folder / f"Sub.Default_Sub-op0.1.10.{moment}.input.0.ND.FLOAT.npy", np.float32([1, 2]))
        put(folder / f"Sub.Default_Sub-op0.1.10.{moment}.output.0.ND.BF16", result.astype(ml_dtypes.bfloat16).tobytes())
        for io in "input", "output":
            put(folder / f"Add.Default_Add-op0.2.10.{moment + 9}.{io}.0.ND.FLOAT.npy", result)
    put(tmp_path / "acl_dump_1.json", "{}")
    origin = diagnose(tmp_path)["origin"]
    assert [origin[key] for key in ("kind", "node", "iteration", "rank")] == ["operation", "Default_Sub-op0", 1, 1]
    assert origin["positions"][0]["index"] == [1]


@pytest.mark.parametrize("step", ["rank_0/{}/step_{}", "{}/0/model/1/{}"])
def test_of_two_runs_into_one_path_only_the_later_is_read(tmp_path, diagnose, step):
    def write(dump, time, number, value):
        put(tmp_path / dump / step.format(time, number) / f"{SUB}.output.0.ND.npy", np.float32([value]))

    for dump, later_step in ("again", 0), ("resumed", 1):
        write(dump, TIME, 0, np.nan)
        write(dump, "20241225090000", later_step, 1)
    found = diagnose(tmp_path / "again")
    assert (found["verdict"], found["origin"]) == ("incomplete", None)
    assert f"{TIME}: it is from an earlier run" in found["reasons"][0]
    assert diagnose(tmp_path / "resumed")["origin"]["iteration"] == 0


@pytest.mark.parametrize("made", [f"rank_0/{TIME}", f"rank_0/{TIME}/step_0"])
def test_it_is_recognised_before_its_first_file(tmp_path, made):
    (tmp_path / made).mkdir(parents=True)
    assert locate(place_of(tmp_path))[1].name == "mindspore"


@pytest.mark.parametrize("folder", [f"rank_0/{TIME}/step_0", f"step0/{TIME}/0"])
def test_a_programs_own_files_in_such_folders_stay_plain(tmp_path, folder):
    put(tmp_path / folder / "model.encoder.layers.0.weight.npy", np.float32([1]))
    assert locate(place_of(tmp_path))[1].name == "plain"


@pytest.mark.parametrize("below", ["", f"{TIME}/7/", f"{TIME}/7/2/0/"])
@pytest.mark.parametrize("more", ["", ".1.2.3.7"])
def test_names_and_folders(in_step, below, more):
    [found] = in_step({f"{below}{SUB}{more}.input.2.ND.INT32.npy": np.int32([4])}).tensors
    assert (found.label, found.timestamp, found.iteration, found.rank) == ("Default_Sub-op0", MOMENT, 5, 3)
    assert (found.io, found.slot, found.values().tolist()) == ("input", "2", [4])


def test_numbers_in_a_parameters_name_are_not_taken_for_fixed_fields(in_step):
    [found] = in_step({f"Parameter.block.0.1.2.3.0.0.{MOMENT}.output.0.ND.npy": np.float32([1])}).tensors
    assert (found.label, found.timestamp) == ("block.0.1.2.3", MOMENT)


def test_refdata_is_a_parameter(in_step):
    names = [f"RefData.{name}.6.10.{MOMENT}.output.0.ND.FLOAT.npy" for name in ("accum_bias1", "fc_weight")]
    found = in_step(dict.fromkeys(names, np.float32([1]))).tensors
    assert [(each.op_type, each.role) for each in found] == [("Parameter", "optimizer_state"), ("Parameter", "weight")]


@pytest.mark.parametrize(
    ("spelt", "dtype"), [("BF16", "bfloat16"), ("FLOAT", "float32"), ("DOUBLE", "float64"), ("INT64", "int64")]
)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_raw_files(in_step, spelt, dtype, is_mapped):
    values, name, short = np.array([1, -2, 64]).astype(dtype), f"{SUB}.output.0.NCHW.{spelt}", f"{'7' * 32}.{spelt}"
    files = {short: values.tobytes(), "mapping.csv": f"{short},{name}\n"} if is_mapped else {name: values.tobytes()}
    found = in_step(files)
    assert (len(found.tensors), found.problems) == (1, [])
    np.testing.assert_array_equal(found.tensors[0].values(), values, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "reasons"),
    [
        (f"{SUB}.input.1.RESERVED.UNDEFINED", b"", []),
        (f"{SUB}.input.1.ND.INT4", b"1", ["type INT4 is not supported"]),
        (f"{SUB}.input.1.ND.FLOAT", b"", ["it is empty"]),
        (f"{SUB}.input.1.ND.FLOAT", b"123456", ["end inside a float32 value"]),
        ("123.BF16", b"12", ["no usable row of mapping.csv"]),
    ],
)
def test_raw_files_without_a_tensor(in_step, name, content, reasons):
    found = in_step({f"{SUB}.output.0.ND.FLOAT": bytes(4), name: content})
    assert len(found.tensors) == 1
    assert all(reason in problem.reason for reason, problem in zip(reasons, found.problems, strict=True))


@pytest.mark.parametrize(
    ("number", "dtype", "stored", "values"),
    [
        (34, "float8_e5m2", [0x3C, 0xC0, 0x7C], [1, -2, math.inf]),
        (35, "float8_e4m3fn", [0x38, 0x7E, 0x7F], [1, 448, math.nan]),
        (36, "float8_e8m0fnu", [127, 130, 255], [1, 8, math.nan]),
    ],
)
def test_float8(in_step, number, dtype, stored, values):
    [found] = in_step({SUB: device_file(np.uint8(stored), data_type=number)}).tensors
    assert found.values().dtype == getattr(ml_dtypes, dtype)
    np.testing.assert_array_equal(found.values().astype(float), values)


@pytest.mark.parametrize(
    ("cells", "shape"),
    [
        ("24,DT_FLOAT,ND,2x3", (2, 3)),
        ("24,DT_FLOAT,ND,6", (6,)),
        ("4,DT_FLOAT,ND,-", ()),
        ("0,DT_FLOAT,ND,-", (0,)),
        ("24,FLOAT,ND,(1,2,3)", (1, 2, 3)),
        ("24,FLOAT,ND,(6)", (6,)),
        ("4,FLOAT,ND,()", ()),
    ],
)
def test_acl_shapes(in_step, cells, shape):
    found = in_step({"statistic.csv": f"{ACL}MD5 Value\n{ACL_ROW}{cells},0cc175b9c0f1b6a831c399e269772661\n"})
    assert ([each.encoding[:2] for each in found.tensors], found.problems) == ([("float32", shape)], [])
    assert found.tensors[0].stats.non_finite is (False if 0 in shape else None)


def test_an_operators_own_statistics(in_step):
    rows = f"Input,{SOUND}Input,1,0,DT_UNDEFINED,RESERVED,-,,,,,,,\nInput,2,4,-,ND,2,,,,,,,\nOutput,{WITH_NAN}"
    found = in_step({f"aclnnSub_0_L2.Sub.1.10.{MOMENT}.csv": COUNTS + rows})
    sound, unmeasured, bad = found.tensors
    assert {(each.op_type, each.label, each.timestamp) for each in found.tensors} == {("Sub", "aclnnSub_0_L2", MOMENT)}
    assert sound.stats == TensorStats(6, False, False, False, 0, 0, 0, min=-2, max=3, mean=0.5)
    assert (unmeasured.slot, unmeasured.stats) == ("2", TensorStats(2))
    assert (bad.io, bad.stats) == ("output", TensorStats(6, True, False, False, 2, 0, 0, min=-2, max=3))
    assert found.problems == []


@pytest.mark.parametrize(
    ("row", "stats"),
    [
        ("12,DT_BF16,ND,2x3,6,3,-2,4.5", TensorStats(6, False, False, False, min=-2, max=3, l2_norm=4.5)),
        ("12,DT_BF16,ND,2x3,6,NA,NA,NA", TensorStats(6)),
        ("0,DT_FLOAT,ND,0x3,0,nan,nan,0", TensorStats(0, False, False, False, 0, 0, 0)),
    ],
)
def test_chosen_columns_under_a_mapped_name(in_step, row, stats):
    text = f"{CANN}Count,Max Value,Min Value,l2norm\nOutput,0,{row}\n"
    assert [each.stats for each in in_step({"12.csv": text, "mapping.csv": f"12.csv,{SUB}.csv\n"}).tensors] == [stats]


def test_an_overflow_record_finds_an_operators_statistics(in_step):
    found = in_step({f"{SUB}.csv": f"{COUNTS}Output,{SOUND}", f"Opdebug.Node_OpDebug.1.10.{MOMENT}": bytes(16)})
    assert ([each.overflowed for each in found.tensors], found.problems) == ([True], [])


def test_a_folder_of_statistics_that_grows_and_changes(tmp_path, diagnose):
    folder = tmp_path / f"{TIME}/0/model/1/4"
    put(folder / f"{SUB}.csv", f"{COUNTS}Input,{SOUND}Output,{SOUND}")
    assert diagnose(tmp_path)["verdict"] == "clean"
    for number, (name, result) in enumerate([("Add", SOUND), ("Log", WITH_NAN)], 2):
        last = folder / f"{name}.Default_{name}-op0.{number}.10.{MOMENT + number}.csv"
        put(last, f"{COUNTS}Input,{SOUND}Output,{result}")
        found = diagnose(tmp_path)
        assert found["coverage"]["checked"] == 2 * number
    assert (found["origin"]["node"], found["origin"]["iteration"]) == ("Default_Log-op0", 4)
    put(last, f"{COUNTS}Input,{SOUND}Output,{SOUND}")
    assert diagnose(tmp_path)["verdict"] == "clean"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (f"{SUB}.csv", f"{COUNTS}Output,{WITH_NAN}"),
        ("statistic.csv", f"{ACL}Max Value,Min Value\n{ACL_ROW}24,DT_FLOAT,ND,2x3,3,-2\n"),
        ("statistic.csv", f"{ACL}MD5 Value\n{ACL_ROW}24,FLOAT,ND,(1,2,3),0cc175b9\n"),
    ],
)
def test_cut_and_mutated_statistics(tmp_path, name, text):
    content = text.encode()
    for length in range(len(content)):
        found = read(tmp_path / name, content[:length])
        is_whole_header = name == "statistic.csv" and content[:length].endswith(b"\n")
        assert (found.tensors, [each.incomplete for each in found.problems]) == ([], [] if is_whole_header else [True])
    for mutated in mutations(content, 600):
        found = read(tmp_path / name, mutated)
        assert len(found.problems) <= 1
        assert found.tensors or found.problems or (name == "statistic.csv" and mutated.count(b"\n") == 1)
        assert all(figure == figure for record in found.tensors for figure in record.stats)


def test_a_cut_raw_file_is_never_read_past_its_end(tmp_path):
    for length in range(13):
        found = read(tmp_path / f"{SUB}.output.0.ND.FLOAT", np.float32([1, 2, 3]).tobytes()[:length])
        values = [Found(FOLDER, each, None, tmp_path).values().tolist() for each in found.tensors]
        is_whole = length and not length % 4
        assert (values, len(found.problems)) == (([[1, 2, 3][: length // 4]], 0) if is_whole else ([], 1))


@pytest.fixture
def kernels(tmp_path):
    for step, last in enumerate([2, np.inf]):
        put(tmp_path / f"step{step}/kernel_config_77.json", "{}")
        name = f"step{step}/2024120110300{step}/3/aclnnSub_0_Sub.Sub.1.10.{MOMENT + step}"
        put(tmp_path / name, device_file(np.float32([1, last])))
    return tmp_path


def test_a_kernel_dump_is_one_dump(kernels, diagnose):
    origin = diagnose(kernels)["origin"]
    assert (origin["op_type"], origin["iteration"], origin["rank"]) == ("Sub", 1, 3)
    with pytest.raises(Invalid, match="only a part of the ascend dump"):
        locate(place_of(kernels / "step1", kernels))
    assert [each.iteration for each in index(kernels / "step1", "ascend").tensors] == [1]


def test_a_step_without_a_kernel_is_a_problem(kernels):
    shutil.rmtree(kernels / "step1/20241201103001")
    assert [(each.file, each.incomplete) for each in index(kernels, "ascend").problems] == [("step1", True)]


def test_kernels_inside_a_dump_of_another_level_are_not_passed_over(kernels):
    write_step(kernels / "step0/rank0", {"Torch.sub.0.forward": {"output": [tensor()]}})
    assert locate(place_of(kernels))[1].name == "msprobe"
    problems = [each.file for each in index(kernels, "msprobe").problems if "kernel dump" in each.reason]
    assert problems == ["step0/20241201103000", "step1/20241201103001"]
