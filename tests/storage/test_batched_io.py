"""Many files, and long ones, are read by compiled loops, which must give what the plain way would."""

import os

import numpy as np
import pytest

from dumpscope.errors import Changed, Gone, Incomplete, Unreadable
from dumpscope.storage import system_calls
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.storage.stamps import stamp_of
from dumpscope.tensors import file_kernel
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding, TensorLocation
from dumpscope.tensors.summaries import summarise

COUNT = 300


@pytest.fixture
def files(tmp_path):
    (tmp_path / "root/step").mkdir(parents=True)
    for number in range(COUNT):
        (tmp_path / f"root/step/é{number}" if number == 9 else tmp_path / f"root/step/{number}").write_bytes(
            b"head" + np.full(number % 5 + 1, number, np.float32).tobytes()
        )
    (tmp_path / "secret").write_bytes(b"head" + bytes(20))
    with Files(Place((str(tmp_path / "root"),), str(tmp_path / "root"))) as opened:
        yield opened


@pytest.fixture(autouse=True)
def compiled_calls(monkeypatch):
    """The names of the compiled loops that ran. Each test here must have used one."""
    calls = []

    def spy(module, name):
        loop = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: (calls.append(name), loop(*arguments)))

    spy(system_calls, "stat_all")
    spy(system_calls, "read_all")
    spy(file_kernel, "accumulate_file")
    yield calls
    assert calls


def test_a_task_of_many_small_folders_uses_them_too(files, tmp_path, compiled_calls):
    for name in "abcde":
        (tmp_path / "root" / name).write_text(name)
    plain = sorted(files.listing("").files)
    assert compiled_calls == []
    files.expected_files = 1000
    assert (sorted(files.listing("").files), compiled_calls) == (plain, ["stat_all"])


def test_a_listing_agrees_with_stat_and_refuses_the_same(files, tmp_path):
    folder = tmp_path / "root/step"
    (folder / "inside").symlink_to(folder / "1")
    (folder / "outside").symlink_to(tmp_path / "secret")
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")
    listing = files.listing("step")
    assert listing.refused.keys() == {"outside", "pipe"}
    assert len(listing.files) == COUNT + 1
    for name, size, stamp in listing.files:
        assert (size, stamp) == ((folder / name).stat().st_size, stamp_of((folder / name).stat()))


def test_reading_falls_back_for_each_file_that_is_not_as_indexed(files, tmp_path):
    folder = tmp_path / "root/step"
    entries = sorted(files.listing("step").files, key=lambda entry: int(entry.name.lstrip("é")))
    locations = [
        TensorLocation(f"step/{name}", 4, stamp, Encoding("float32", (size // 4 - 1,))) for name, size, stamp in entries
    ]
    (folder / "0").write_bytes(b"head" + bytes(8))
    for name in "123":
        (folder / name).unlink()
    (folder / "2").symlink_to(tmp_path / "secret")
    os.mkfifo(folder / "3")
    found = summarise(files, locations)
    assert [type(each) for each in found[:4]] == [Changed, Gone, Unreadable, Unreadable]
    assert [(each.size, each.max) for each in found[4:]] == [(number % 5 + 1, number) for number in range(4, COUNT)]

    heads = files.heads("step", [entry.name for entry in entries], 10)
    assert heads[1:4] == [None] * 3
    assert heads[4:] == [(folder / name).read_bytes()[:10] for name, _, _ in entries[4:]]
    with pytest.raises(Unreadable, match="outside the roots"):
        files.read_at("step/2", 0, 10)


def test_small_tensors_of_many_folders_are_each_read_from_their_own(files, tmp_path):
    locations = []
    for number in range(COUNT):
        file = tmp_path / f"root/{number % 3}/{number // 2}/values"
        file.parent.mkdir(parents=True)
        file.write_bytes(np.full(3, number, np.float32).tobytes())
        path = str(file.relative_to(tmp_path / "root"))
        locations.append(TensorLocation(path, 0, stamp_of(file.stat()), Encoding("float32", (3,))))
    (tmp_path / "root/0/0").rename(tmp_path / "moved")
    (tmp_path / "root/0/0").symlink_to(tmp_path / "moved")
    escaped, *found = summarise(files, locations)
    assert "outside the roots" in escaped.detail
    assert [each.max for each in found] == list(range(1, COUNT))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_long_tensor_is_read_by_the_kernel_and_a_short_file_is_refused(files, tmp_path, dtype):
    values = np.random.default_rng(0).normal(3, 1, 300_001).astype(DTYPES[dtype])
    values[[5, 200_000, -1]] = np.nan, np.inf, -7
    file = tmp_path / "root/long"
    file.write_bytes(b"odd" + values.tobytes())
    whole, cut = summarise(
        files,
        [TensorLocation("long", 3, stamp_of(file.stat()), Encoding(dtype, (size,))) for size in (300_001, 300_002)],
    )
    finite = np.delete(values, [5, 200_000]).astype(float)
    assert (whole.size, whole.nan_count, whole.pos_inf_count, whole.min) == (300_001, 1, 1, -7)
    assert (whole.mean, whole.sd) == pytest.approx((finite.mean(), finite.std(ddof=1)), rel=1e-12)
    assert isinstance(cut, Incomplete)
