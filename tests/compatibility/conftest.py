import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.data.write_release import ROOT, move_root

RELEASES = sorted((Path(__file__).parents[1] / "data/released").glob("*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name.partition(".")[0])
def release(request, tmp_path):
    """A released server's dumps and state as it left them, with what it answered and the names that it offered."""
    with tarfile.open(request.param) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        packed.extractall(tmp_path)
    root, state = tmp_path / "dumps", tmp_path / "state"
    state.mkdir(0o700)
    with closing(sqlite3.connect((tmp_path / "catalog.sqlite").rename(state / "catalog.sqlite"))) as catalog, catalog:
        move_root(catalog, ROOT, root)
        restamp(catalog)
    answers = json.loads((tmp_path / "answers.json").read_text().replace(ROOT, str(root)))
    names = set(json.loads((tmp_path / "names.json").read_text()))
    return SimpleNamespace(root=root, state=state, answers=answers, names=names)


def restamp(catalog):
    """Unpacking gives each file a new inode and change time. The release kept those in a stamp's lowest 24 bits."""
    rows = catalog.execute(
        "SELECT t.id, t.stamp, d.path, f.path, coalesce(nullif(t.file, ''), t.source) FROM tensors t "
        "JOIN folders f ON f.id = t.folder JOIN dumps d ON d.id = t.dump WHERE t.start IS NOT NULL"
    )
    for tensor, stamp, *parts in rows.fetchall():
        status = Path(*parts).stat()
        low = hash((status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)) % 2**24
        catalog.execute("UPDATE tensors SET stamp = ? WHERE id = ?", [stamp - stamp % 2**24 + low, tensor])
