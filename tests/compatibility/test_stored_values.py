"""Values that a catalog keeps. A change in any of them has every file read again, or every hit stored twice."""

from types import SimpleNamespace

from dumpscope.catalog import schema
from dumpscope.formats.mindspore.statistic_csv import read_statistics
from dumpscope.formats.records import Folder
from dumpscope.indexing.scan_tasks import survey
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Entry, Files, Listing
from dumpscope.storage.stamps import stamp_of
from tests.data.write_release import STATISTICS


def test_the_stamp_of_a_file():
    status = SimpleNamespace(st_size=640, st_mtime_ns=1_700_000_000_123_456_789, st_ino=4242, st_ctime_ns=17 * 10**17)
    assert stamp_of(status) == 8727802879819034483


def test_the_stamp_of_a_row_of_statistics(tmp_path):
    (tmp_path / "statistic.csv").write_text(STATISTICS.format("0.9,-1,2,"))
    with Files(Place((str(tmp_path),), str(tmp_path))) as files:
        rows, _ = read_statistics(files, "statistic.csv")
    assert [row.checksum for row in rows] == [2537888613, 527120413]


def test_the_codes_of_roles_sides_and_states():
    assert schema.IOS == ("input", "output", "parameter")
    assert schema.ROLES == ("weight", "optimizer_state", "input", "constant", "gradient", "activation")
    assert (schema.WITH_VALUES, schema.STATISTICS_ONLY, schema.GONE) == (0, 1, 2)


def test_the_digest_of_a_folder():
    entries = [Entry("statistic.csv", 3, 5), Entry("Add.Add-op1.0.0.1.output.0.DefaultFormat.npy", 7, 11)]
    files = SimpleNamespace(listing=lambda path: Listing(entries), entry=lambda path: Entry(path, 1, 13))
    folder = Folder("rank_0/Né/0/1", 1, 0, "Né", 0, ("rank_0/graphs/a.pb",), ("rank_0/debug_files/1",))
    assert survey(files, "mindspore", [(folder, None)])[0].digest == "4ee1bb1bd701c6f95af6e1d1"
