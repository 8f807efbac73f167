import os

import psutil
import pytest

from dumpscope.errors import Gone, Unreadable
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.storage.stamps import written_part

READS = {
    "open": lambda files, path: os.close(files.open(path)[0]),
    "read": lambda files, path: files.read(path, 100),
    "entry": lambda files, path: files.entry(path),
}


@pytest.fixture
def top(tmp_path):
    top = tmp_path.resolve()
    for name in "root/dump/sub/own", "root/beside", "second/shared.npy", "root-private/secret":
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(name)
    links = {
        "to-own": "sub/own",
        "to-second": top / "second/shared.npy",
        "to-secret": "../../root-private/secret",
        "to-private": top / "root-private",
        "to-nothing": "missing",
        "loop": "loop",
    }
    for name, target in links.items():
        (top / "root/dump" / name).symlink_to(target)
    os.mkfifo(top / "root/dump/pipe")
    return top


@pytest.fixture
def files(top):
    with Files(Place((str(top / "root"), str(top / "second")), str(top / "root/dump"))) as files:
        yield files


@pytest.mark.parametrize(
    ("path", "content"),
    [("to-own", b"root/dump/sub/own"), ("to-second", b"second/shared.npy"), ("../beside", b"root/beside")],
)
def test_links_and_parents_within_the_roots_are_followed(files, path, content):
    assert files.read(path, 100) == content


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    "path", ["to-secret", "to-private/secret", "../../root-private/secret", "{}/root-private/secret"]
)
def test_nothing_outside_the_roots_is_read(files, top, read, path):
    with pytest.raises(Unreadable, match="outside the roots"):
        READS[read](files, path.format(top))


@pytest.mark.parametrize("folder", ["to-private", "../.."])
def test_nothing_outside_the_roots_is_listed(files, folder):
    for call in files.names, files.listing:
        with pytest.raises(Unreadable, match="outside the roots"):
            call(folder)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    "path", ["pipe", "sub", "..", "../..", "", "loop", "a\0b", "a\0b/c", "x" * 300, "\ud800"], ids=ascii
)
def test_what_is_no_regular_file_is_refused(files, read, path):
    with pytest.raises(Unreadable):
        READS[read](files, path)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("path", ["missing", "to-nothing", "sub/own/below"])
def test_a_missing_file_is_gone(files, read, path):
    with pytest.raises(Gone):
        READS[read](files, path)


def test_a_listing_gives_the_reason_for_each_refusal(files):
    listing = files.listing("")
    assert sorted(entry.name for entry in listing.files) == ["to-own", "to-second"]
    assert listing.refused.keys() == {"to-secret", "to-nothing", "loop", "pipe"}
    assert "outside the roots" in listing.refused["to-secret"]


def test_reads_are_bounded(files):
    assert files.read_at("sub/own", 14, 100) == b"own"
    assert files.read_at("sub/own", 2**70, 1) == b""
    with pytest.raises(Unreadable, match="limit"):
        files.read("sub/own", 5)


def test_a_replacement_changes_the_stamp_even_with_the_time_restored(files, top):
    path, other = top / "root/dump/sub/own", top / "root/dump/sub/other"
    before, status = files.entry("sub/own").stamp, path.stat()
    other.write_bytes(bytes(status.st_size))
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    other.replace(path)
    after = files.entry("sub/own").stamp
    assert after != before
    assert written_part(after) == written_part(before)


def test_no_descriptor_is_left_open(files, top):
    before = psutil.Process().num_fds()
    with files:
        for number in range(40):
            (top / f"root/dump/{number}").mkdir()
            (top / f"root/dump/{number}/file").write_bytes(b"x")
            assert files.read_at(f"{number}/file", 0, 1) == b"x"
            with pytest.raises(Unreadable):
                files.open("pipe")
    assert psutil.Process().num_fds() <= before
