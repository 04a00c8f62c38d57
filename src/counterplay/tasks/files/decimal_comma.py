"""Numbers as a spreadsheet writes them where the decimal mark is a comma."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice

from counterplay.errors import InputError
from counterplay.tasks.files.row import Row

_ROWS_OF_EVIDENCE = 1000
_WITH_COMMA = re.compile(r"[-+\u2212]?(?:\d{1,3}(?:[.\s']\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+|\s?%)?")
_WITH_POINT = re.compile(r"[-+\u2212]?(?:\d{1,3}(?:[,\s']\d{3})+|\d+)(?:\.\d+)?(?:[eE][-+]?\d+|\s?%)?")


def with_decimal_points(rows: Iterator[Row], separator: str, columns: Collection[str]) -> Iterator[Row]:
    """Rewrite a column whose numbers can only have a decimal comma, and refuse one that may have.

    Semicolons are a sign of that convention. Tabs are not, so there `2,5` may as well be a list.
    """
    top = list(islice(rows, _ROWS_OF_EVIDENCE))
    marks = {name: {_mark(row.fields.get(name)) for row in top} & {",", "."} for name in columns}
    for row in chain(top, rows):
        fields = dict(row.fields)
        for name in fields.keys() & marks:
            mark = _mark(cell := (fields[name] or "").strip())
            if mark in ("", ".") or "." in marks[name]:
                continue
            if separator == ";" and marks[name]:
                fields[name] = re.sub(r"[.\s']", "", cell).replace(",", ".")
            elif separator == ";" or mark == ",":
                raise InputError(
                    f"{row.place}: {cell[:40]!r} can be read in two ways. Write a decimal as 12.5, "
                    "thousands as 12500, and a list as 12, 5."
                )
        yield Row(fields, row.place)


def _mark(cell: str | None) -> str:
    """The number's decimal mark; `?` if it could be either, and empty if it has none or is no number."""
    cell = (cell or "").strip()
    comma, point = _WITH_COMMA.fullmatch(cell), _WITH_POINT.fullmatch(cell)
    if not (comma or point) or not re.search("[.,]", cell):
        return ""
    if comma and point:
        leading_zero = re.match(r"\D?0([.,])", cell)
        return leading_zero[1] if leading_zero else "?"
    return "," if comma else "."
