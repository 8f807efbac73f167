"""Detects a directory's dump format, and discovers the dumps below a directory."""

from pathlib import PurePath

from dumpscope.errors import Forbidden, Invalid, Unreadable
from dumpscope.formats.mindspore import Ascend, MindSpore, MindSporeBin
from dumpscope.formats.msprobe import Msprobe
from dumpscope.formats.plain import Plain
from dumpscope.formats.plain.dump_search import plain_tops
from dumpscope.formats.plain.file_kinds import is_shard_index, marks_dump, may_be_tensor_file
from dumpscope.formats.plain.folder_walk import WalkedFolder, walk
from dumpscope.formats.plain.unread_formats import unread_files
from dumpscope.formats.recording import Recording
from dumpscope.formats.records import Format, Structured
from dumpscope.storage.confinement import Place, root_of
from dumpscope.storage.files import Files, Listing, printable

#: How many folders below a root the search for dumps goes.
DISCOVERY_DEPTH = 8
_DEEPEST_LAYOUT = 7
_MOST_NAMED_DUMPS = 20

_STRUCTURED: tuple[Structured, ...] = (Recording(), MindSpore(), Msprobe(), Ascend(), MindSporeBin())
_PLAIN: Format = Plain()
FORMATS: dict[str, Format] = {format.name: format for format in (*_STRUCTURED, _PLAIN)}


class NoFormat(Invalid):
    """A directory holds no dump, or none yet."""


def locate(place: Place) -> tuple[str, Format]:
    """The resolved path of the dump that a user meant by `place.path`, and its format."""
    if "\0" in place.path:
        raise Invalid("The path holds a NUL character; give the dump's directory.")
    given = Files(place)
    # A file keeps its own name, which a link's target in a model cache lacks.
    place = place._replace(path=str(PurePath(given.real_path(""), given.only_file or "")))
    shown = printable(place.path)
    if root_of(place.roots, place.path) is None:
        roots = ", ".join(map(printable, place.roots))
        raise Forbidden(f"{shown} is outside the roots ({roots}); give a path below one, or serve it as a root too.")
    if place.private and root_of((place.private,), place.path):
        raise Forbidden(f"{shown} is in the server's state directory, which is never read as data; give a dump's path.")
    with Files(place) as files:
        if files.only_file:
            return _of_file(place, files.only_file)
        if not files.exists(""):
            raise Invalid(f"{shown} does not exist on the server, or cannot be reached; check the path.")
        try:
            names = files.names("")[1]
        except Unreadable as error:
            raise Invalid(f"{shown} cannot be listed: {error}.") from None
        if found := _structured_format(files, ""):
            return place.path, found
        _refuse_part_of_dump(place)
        dumps = _dumps_below(files)
    loose = [] if place.path in dumps else _one_tensor_file(names)
    if len(dumps) == 1 and not loose:
        return dumps.popitem()
    if dumps:
        more = f" and {len(dumps) - _MOST_NAMED_DUMPS:,} more" if len(dumps) > _MOST_NAMED_DUMPS else ""
        named = ", ".join(map(printable, sorted(dumps)[:_MOST_NAMED_DUMPS]))
        held = "a dump; give its path" if len(dumps) == 1 else f"{len(dumps):,} dumps; give one of them"
        message = f"{shown} holds {held}: {named}{more}."
        if loose:
            message += (
                f" Its own tensor files, such as {printable(loose[0])}, are in no dump; "
                "to read them, move them to a folder of their own."
            )
        raise Invalid(message)
    wanted = "; ".join(f"{format.name}: {format.looks_for}" for format in FORMATS.values())
    raise NoFormat(f"{shown} holds no dump of a known format, down to {DISCOVERY_DEPTH} folders. Looked for {wanted}.")


def _of_file(place: Place, name: str) -> tuple[str, Format]:
    """An index or a part of a distributed checkpoint stands for its folder."""
    if is_shard_index(name) or _PLAIN.is_side_file(name):
        return locate(place._replace(path=str(PurePath(place.path).parent)))
    if may_be_tensor_file(name):
        return place.path, _PLAIN
    reason = next(
        (reason for _, reason in unread_files([name])), "it is no tensor file; give the directory of its dump"
    )
    raise Invalid(f"{printable(place.path)} cannot be read as a dump: {reason}.")


def discover(place: Place) -> list[str]:
    """The resolved paths of the dumps at or below a place. A folder inside a larger dump does not count."""
    with Files(place) as files:
        if not _structured_format(files, "") and _enclosing_dump(place):
            return []
        return sorted(_dumps_below(files))


def _structured_format(files: Files, path: str) -> Format | None:
    for format in _STRUCTURED:
        try:
            if format.recognises(files, path):
                return format
        except Unreadable:
            continue
    return None


class _AncestorView(Files):
    """Lists a directory as if from one of its ancestors.

    The folders in between are never read: each appears to hold only the next folder on the path.
    """

    def __init__(self, place: Place, top: PurePath) -> None:
        super().__init__(place._replace(path=str(top)))
        parts = PurePath(place.path).relative_to(top).parts
        self._child_of = {"/".join(parts[:depth]): part for depth, part in enumerate(parts)}

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        return ([self._child_of[folder]], []) if folder in self._child_of else super().names(folder)

    def listing(self, folder: str) -> Listing:
        return Listing() if folder in self._child_of else super().listing(folder)


def _enclosing_dump(place: Place) -> tuple[str, Format] | None:
    """The dump that contains a place, if any. Some layouts are recognised at several levels; the highest counts."""
    enclosing = None
    for top in PurePath(place.path).parents[:_DEEPEST_LAYOUT]:
        # Within the roots, the folder's real contents decide whether to go higher, since it may hold several dumps.
        real = enclosing is not None and root_of(place.roots, str(top)) is not None
        with Files(place._replace(path=str(top))) if real else _AncestorView(place, top) as files:
            found = _structured_format(files, "")
        if enclosing and found is not enclosing[1]:
            break
        if found:
            enclosing = str(top), found
    return enclosing


def _refuse_part_of_dump(place: Place) -> None:
    if enclosing := _enclosing_dump(place):
        top, format = enclosing
        advice = "give that path"
        if not root_of(place.roots, top):
            advice += " (a server needs it under one of its roots)"
        raise Invalid(
            f"{printable(place.path)} is only a part of the {format.name} dump at {printable(top)}; "
            f"{advice}, and narrow it by selecting iterations or ranks."
        )


def _dumps_below(files: Files) -> dict[str, Format]:
    found: dict[str, Format] = {}
    plain_folders: dict[str, WalkedFolder] = {}
    for walked in walk(files, "", []):
        if format := _structured_format(files, walked.path):
            found[walked.path] = format
        else:
            plain_folders[walked.path] = walked._replace(names=_one_tensor_file(walked.names))
        if format or walked.depth == DISCOVERY_DEPTH:
            walked.subfolders.clear()
    above_structured = {str(parent).removeprefix(".") for path in found for parent in PurePath(path).parents}
    found |= dict.fromkeys(plain_tops(plain_folders, above_structured), _PLAIN)
    return {files.real_path(path): format for path, format in found.items()}


def _one_tensor_file(names: list[str]) -> list[str]:
    """At most one tensor file's name. The search needs no more, and a folder can hold millions."""
    return next(([name] for name in names if marks_dump(name)), [])
