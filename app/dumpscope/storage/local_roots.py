"""Which folders a user opens by naming a path on their own machine. A server's roots never come from here."""

from pathlib import Path


def local_roots(path: Path) -> list[Path]:
    """The folder, or a file's and that of the file's target.

    In a Hugging Face cache, also the `blobs` that a snapshot's files are links into.
    """
    own = [path.parent.resolve(), path.resolve().parent] if path.is_file() else [path.resolve()]
    caches = [each.with_name("blobs") for each in (own[0], *own[0].parents) if each.name == "snapshots"]
    return [*own, *(each for each in caches[:1] if each.is_dir() and not each.is_symlink())]
