"""Which folders a user opens by naming a path on their own machine. A server's roots never come from here."""

from pathlib import Path


def local_roots(path: Path) -> list[Path]:
    """The folder, or a file's. In a Hugging Face cache, also the `blobs` that a snapshot's files are links into."""
    folder = (path.parent if path.is_file() else path).resolve()
    caches = [each.with_name("blobs") for each in (folder, *folder.parents) if each.name == "snapshots"]
    return [folder, *(each for each in caches[:1] if each.is_dir() and not each.is_symlink())]
