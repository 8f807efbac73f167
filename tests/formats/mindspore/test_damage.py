"""Cut and mutated files give problems, or records that lie inside their file; never an exception."""

import random

import pytest

from dumpscope.formats.mindspore import MindSpore
from dumpscope.formats.records import Folder
from tests.formats.indexing import Found, files_at, with_side_names
from tests.formats.mindspore.test_statistics import OLDER, ROW

ASYNC = "ascend-async-constructed"
FOLDER = Folder("", 1, 0)


def mutations(content, count, span=None):
    chance = random.Random(7)
    for _ in range(count):
        mutated = bytearray(content)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(span or len(content))
            mutated[at] = chance.choice([chance.randrange(256), chance.choice(content[:span]), mutated[at] ^ 1])
        yield bytes(mutated)


def replace(path, content):
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def read(path, content):
    replace(path, content)
    with files_at(path.parent) as files:
        entries = files.listing("").files
        return MindSpore().read(files, with_side_names(MindSpore(), FOLDER, entries), entries, None)


def structure(path, content):
    replace(path, content)
    with files_at(path.parent) as files:
        return MindSpore().structure(files, (path.name,))


@pytest.mark.parametrize("op_type", ["Conv2D", "MatMul"])
def test_device_file(samples, tmp_path, op_type):
    [sample] = (samples / ASYNC).glob(f"rank_0/Net/0/1/{op_type}*")
    content, path = sample.read_bytes(), tmp_path / sample.name
    header = 8 + int.from_bytes(content[:8], "little")
    for length in [*range(header + 1), len(content) - 1]:
        contents = read(path, content[:length])
        assert (contents.tensors, [problem.incomplete for problem in contents.problems]) == ([], [True])
    for mutated in mutations(content, 300, header):
        contents = read(path, mutated)
        assert len(contents.problems) == 1 or (contents.tensors and not contents.problems)
        for record in contents.tensors:
            assert Found(FOLDER, record, None, tmp_path).values().shape == record.encoding.shape


@pytest.mark.parametrize("pattern", ["rank_0/debug_files/1/*", "opdebug_magic_variant/*", "expected/*/*451*.json"])
def test_an_overflow_is_never_lost_however_damaged_its_record(samples, tmp_path, pattern):
    [sample], [operator] = (samples / ASYNC).glob(pattern), (samples / ASYNC).glob("rank_0/Net/0/1/Exp*")
    (tmp_path / operator.name).write_bytes(operator.read_bytes())
    content = sample.read_bytes()
    for damaged in [*(content[:length] for length in range(100)), *mutations(content, 100, 400)]:
        assert [record.overflowed for record in read(tmp_path / sample.name, damaged).tensors] == [True, True]


def test_statistics(tmp_path):
    for mutated in mutations(f"{OLDER}{ROW}2,-1,0.25,6,1,2,1,1,0,1\n".encode(), 500):
        contents = read(tmp_path / "statistic.csv", mutated)
        assert contents.tensors or len(contents.problems) == 1 or mutated.count(b"\n") == 1
        assert all(figure == figure for record in contents.tensors for figure in record.stats)


def test_mapping(samples, tmp_path):
    step = samples / ASYNC / "rank_0/Net/0/1"
    (tmp_path / "8312750465519283").write_bytes((step / "8312750465519283").read_bytes())
    content = (step / "mapping.csv").read_bytes()
    for damaged in [*(content[:length] for length in range(len(content))), *mutations(content, 200)]:
        contents = read(tmp_path / "mapping.csv", damaged)
        assert len(contents.tensors) == 2 or "8312750465519283" in {problem.file for problem in contents.problems}


@pytest.mark.parametrize("suffix", ["pb", "ir"])
def test_graph(samples, tmp_path, suffix):
    content = (samples / f"ms20-flow-fault/rank_0/graphs/ms_output_trace_code_graph_12.{suffix}").read_bytes()
    path = tmp_path / f"graph.{suffix}"
    whole = structure(path, content)
    assert whole.nodes
    for length in [*range(200), *range(200, len(content), 37)]:
        cut = structure(path, content[:length])
        assert (cut.nodes, len(cut.problems)) in (([], 1), (whole.nodes, 0))
    for mutated in mutations(content, 500):
        found = structure(path, mutated)
        assert len(found.problems) <= 1
        assert all(node.name.encode() or node.op_type == "Parameter" for node in found.nodes)
