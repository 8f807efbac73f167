"""Reads the rows of a dump's CSV files, even after an editor or a spreadsheet has saved them."""

import csv
from collections.abc import Iterator

from dumpscope.errors import Unreadable
from dumpscope.model.csv_rows import csv_rows
from dumpscope.storage.files import Files, join

MAPPING = "mapping.csv"

_MOST_BYTES = 256 << 20


def read_text(files: Files, path: str) -> str:
    try:
        text = files.read(path, _MOST_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8 text; restore the original, or save it as CSV in UTF-8") from None
    if "\0" in text:
        raise Unreadable("it holds NUL characters; restore the original, or save it as CSV in UTF-8")
    return text


def rows_of(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    try:
        yield from csv_rows(text)
    except csv.Error as error:
        raise Unreadable(f"{error}; restore the original") from None


def read_mapping(files: Files, folder: str) -> dict[str, str]:
    """The real names of the files that were given a number because theirs was too long."""
    mapping = {}
    for line, (short, *rest) in rows_of(read_text(files, join(folder, MAPPING))):
        real = ",".join(rest).rstrip(",")
        if not real or "/" in short or not short.partition(".")[0].isdigit():
            raise Unreadable(f"line {line} is not NUMBERED FILE,REAL NAME; restore the original")
        mapping[short] = real
    return mapping
