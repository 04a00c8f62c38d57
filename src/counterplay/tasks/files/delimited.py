"""Rows from CSV and its kin, as spreadsheets save them: any separator, a title, empty rows."""

import csv
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import TextIO

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files.decimal_comma import with_decimal_points
from counterplay.tasks.files.row import Row, column_name

_SEPARATORS = ",\t;|"
_LINES_ABOVE_HEADER = 30
_HEADER_CHARS = 10_000


def delimited_rows(text: TextIO, file: str, columns: Collection[str]) -> Iterator[Row]:
    lines = _lines(text, file)
    top = list(islice(lines, _LINES_ABOVE_HEADER))
    if not any(line.strip() for line in top):
        return
    above, separator = _find_header(top, columns)
    records = _records(chain(top[above:], lines), separator, file, first_line=above + 1)
    rows = _rows(records, separator, columns)
    yield from rows if separator == "," else with_decimal_points(rows, separator, columns)


def _rows(
    records: Iterator[tuple[str, list[str]]], separator: str, columns: Collection[str]
) -> Iterator[Row]:
    header_place, header = next(records)
    names = [column_name(cell) for cell in header]
    if twice := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"{header_place}: two columns are named '{twice[0]}'. Rename one.")
    for place, cells in records:
        if cells in (header, ["```"]):  # files joined end to end, or pasted from a chat
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{place}: {len(cells)} cells, but the header has {len(names)}. "
                f"Put double quotes around a cell that holds {separator!r}."
            )
        padded = chain(cells, [""] * len(names))
        yield Row({n: c if c.strip() else None for n, c in zip(names, padded, strict=False) if n}, place)


def _lines(text: TextIO, file: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > limits.MAX_ROW_CHARS:
            size = f"{limits.MAX_ROW_CHARS:,} characters"
            raise InputError(f"{file}, line {number}: the row is longer than {size}. Split or remove it.")
        yield line.rstrip("\x1a")


def _find_header(top: list[str], columns: Collection[str]) -> tuple[int, str]:
    """The line and the separator that give the most known names; failing that, the first line's widest."""

    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = candidate
        cells = next(csv.reader([top[index][:_HEADER_CHARS]], delimiter=separator, skipinitialspace=True))
        return len({column_name(cell) for cell in cells}.intersection(columns)), -index, len(cells)

    return max(((i, s) for i, line in enumerate(top) if line.strip() for s in _SEPARATORS), key=merit)


def _records(
    lines: Iterator[str], separator: str, file: str, first_line: int
) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARS))
    # Strict, as an unclosed quote would otherwise swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    while True:
        place = f"{file}, line {first_line + reader.line_num}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{place}: a quoted cell is malformed ({error}). Close it, and double each quote inside it."
            ) from None
        if cells is None:
            return
        yield place, cells
