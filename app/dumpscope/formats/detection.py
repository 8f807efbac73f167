"""Which format a directory has, and which dumps lie below it."""

from pathlib import PurePath

from dumpscope.errors import Forbidden, Invalid, Unreadable
from dumpscope.formats.mindspore import Ascend, MindSpore, MindSporeBin
from dumpscope.formats.msprobe import Msprobe
from dumpscope.formats.plain import Plain
from dumpscope.formats.plain.dump_search import plain_tops
from dumpscope.formats.plain.file_kinds import marks_dump
from dumpscope.formats.plain.folder_walk import Visit, walk
from dumpscope.formats.records import Format, Structured
from dumpscope.storage.confinement import Place, root_of
from dumpscope.storage.files import Files, Listing, printable

#: How many folders below a root the search for dumps goes.
DISCOVERY_DEPTH = 8
_DEEPEST_LAYOUT = 7
_MOST_NAMED_DUMPS = 20

_STRUCTURED: tuple[Structured, ...] = (MindSpore(), Ascend(), MindSporeBin(), Msprobe())
_PLAIN: Format = Plain()
FORMATS: dict[str, Format] = {format.name: format for format in (*_STRUCTURED, _PLAIN)}


class NoFormat(Invalid):
    """A directory holds no dump, or none yet."""


def locate(place: Place) -> tuple[str, Format]:
    """The resolved path of the dump that a user meant by `place.path`, and its format."""
    if "\0" in place.path:
        raise Invalid("The path holds a NUL character; give the dump's directory.")
    place = place._replace(path=Files(place).real_path(""))
    shown = printable(place.path)
    if root_of(place.roots, place.path) is None:
        raise Forbidden(f"{shown} is outside the roots; give a path below one, or serve it as a root too.")
    if place.private and root_of((place.private,), place.path):
        raise Forbidden(f"{shown} is in the server's state directory, which is never read as data; give a dump's path.")
    with Files(place) as files:
        if files.is_file(""):
            raise Invalid(f"{shown} is a file; give the directory of the dump that it belongs to.")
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


def discover(place: Place) -> list[str]:
    """The resolved paths of the dumps at or below a place. A part of a larger dump is none."""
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


class _FromAbove(Files):
    """A directory as seen from an ancestor. The folders between hold only the way down, and are never read."""

    def __init__(self, place: Place, top: PurePath) -> None:
        super().__init__(place._replace(path=str(top)))
        parts = PurePath(place.path).relative_to(top).parts
        self._way_down = {"/".join(parts[:depth]): part for depth, part in enumerate(parts)}

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        return ([self._way_down[folder]], []) if folder in self._way_down else super().names(folder)

    def listing(self, folder: str) -> Listing:
        return Listing() if folder in self._way_down else super().listing(folder)


def _enclosing_dump(place: Place) -> tuple[str, Format] | None:
    """Some layouts can be entered at several levels; the highest is the whole dump."""
    enclosing = None
    for top in PurePath(place.path).parents[:_DEEPEST_LAYOUT]:
        # Within the roots the real folder decides on going higher, since it may be a shelf of several dumps.
        real = enclosing is not None and root_of(place.roots, str(top)) is not None
        with Files(place._replace(path=str(top))) if real else _FromAbove(place, top) as files:
            found = _structured_format(files, "")
        if enclosing and found is not enclosing[1]:
            break
        if found:
            enclosing = str(top), found
    return enclosing


def _refuse_part_of_dump(place: Place) -> None:
    if enclosing := _enclosing_dump(place):
        top, format = enclosing
        advice = "give that path" + ("" if root_of(place.roots, top) else " (a server needs it under one of its roots)")
        raise Invalid(
            f"{printable(place.path)} is only a part of the {format.name} dump at {printable(top)}; "
            f"{advice}, and narrow it by selecting iterations or ranks."
        )


def _dumps_below(files: Files) -> dict[str, Format]:
    found: dict[str, Format] = {}
    visits: dict[str, Visit] = {}
    for visit in walk(files, "", []):
        if format := _structured_format(files, visit.path):
            found[visit.path] = format
        else:
            visits[visit.path] = visit._replace(names=_one_tensor_file(visit.names))
        if format or visit.depth == DISCOVERY_DEPTH:
            visit.subfolders.clear()
    above_structured = {str(parent).removeprefix(".") for path in found for parent in PurePath(path).parents}
    found |= dict.fromkeys(plain_tops(visits, above_structured), _PLAIN)
    return {files.real_path(path): format for path, format in found.items()}


def _one_tensor_file(names: list[str]) -> list[str]:
    """All that the search needs of a folder's files, of which there can be millions."""
    return next(([name] for name in names if marks_dump(name)), [])
