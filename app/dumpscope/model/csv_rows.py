"""Splits CSV text into rows, whichever delimiter an editor or a spreadsheet saved it with."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

_DELIMITERS = ",;\t"
_SAMPLED_ROWS = 20


def csv_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number. Raises `csv.Error`, with the line in its message."""

    def rows_with_several_cells(delimiter: str) -> int:
        sample = islice(_split(text[:65_536], delimiter), _SAMPLED_ROWS)
        filled_cells = [len(cells) - cells.count("") for _, cells in sample]
        return sum(count > 1 for count in filled_cells)

    return _split(text, max(_DELIMITERS, key=rows_with_several_cells))


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num} is not CSV ({error})") from None
