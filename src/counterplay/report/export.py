"""One figure as PDF, SVG or PNG, sized for a paper. Or the numbers of a figure or a table, as CSV."""

import csv
import io
import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib

from counterplay.errors import InputError
from counterplay.kit.drawing import STYLE
from counterplay.report.contents import Chart, charts, prefixes, tables
from counterplay.report.figures import bare, curves, draw_curves, grouped, measured, plotted
from counterplay.report.reading import Row, Study
from counterplay.runs.comparison import Table

_MAKER = "counterplay report"
# With no date in them, the same runs give the same bytes.
_METADATA: dict[str, dict[str, str | None]] = {
    ".pdf": {"Creator": _MAKER, "CreationDate": None},
    ".svg": {"Creator": _MAKER, "Date": None},
    ".png": {"Software": _MAKER},
}
SUFFIXES = (*_METADATA, ".csv")
_PRINTED: Any = STYLE | {
    "figure.figsize": (6.5, 4),  # the width of a page's text, so that no shrinking makes the letters small
    "font.size": 8,
    "axes.titlesize": 9,
    "pdf.fonttype": 42,  # many publishers refuse Type 3 fonts
    "svg.hashsalt": _MAKER,
}
MOST_ARMS_WITH_BANDS = 4


def catalogue(studies: Sequence[Study]) -> dict[str, Chart | Table]:
    """What the page shows, and each metric's curve by itself."""
    found: dict[str, Chart | Table] = {}
    for study, prefix in zip(studies, prefixes(studies), strict=True):
        shown, every = charts(study), curves(study, measured(study))
        if len(study.arms) > MOST_ARMS_WITH_BANDS:  # they hide each other, and on paper no arm can be picked
            caption = "Measured on the loop tasks, after each round. A line is an arm's mean over its seeds."
            shown["curves"] = _curves(replace(shown["curves"], caption=caption), bare(curves(study), study))
            every = bare(every, study)
        own: dict[str, Chart | Table] = {**shown, **tables(study)}
        for metric, rows in grouped(every, "metric").items():
            own.setdefault(metric, _curves(shown["curves"], rows))
        found |= {prefix + name: each for name, each in own.items()}
    return found


def _curves(like: Chart, rows: list[Row]) -> Chart:
    return replace(like, draw=partial(draw_curves, rows), rows=rows)


def refuse_unless_exported(out: Path) -> None:
    """A paper is a PDF too, and a file of tasks a CSV. Only what this command wrote is replaced."""
    if not out.exists():
        return
    try:
        content = out.read_bytes() if out.is_file() else None
    except OSError as error:
        raise InputError(f"cannot read {out}: {error.strerror}. Pass another --out.") from None
    if content is None or (content and not _is_exported(content, out.suffix.lower())):
        raise InputError(f"{out} exists, and report did not write it. Remove it, or pass another --out.")


def _is_exported(content: bytes, suffix: str) -> bool:
    if suffix == ".csv":
        return content.startswith(b"report_figure,")
    # A paper that includes one of our figures has its metadata too, but not as the last of its kind.
    return _MAKER.encode() in (
        content.rpartition(b"/Creator")[2][:40] if suffix == ".pdf" else content[:1000]
    )


def export(name: str, chosen: Chart | Table, suffix: str) -> bytes:
    if isinstance(chosen, Table):
        if suffix != ".csv":
            raise InputError(f"{name} is a table, and has no picture. Pass an --out that ends in .csv.")
        return _as_csv(name, _table_rows(chosen))
    with matplotlib.rc_context(_PRINTED), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        if suffix == ".csv":
            return _as_csv(name, chosen.rows or plotted(chosen.draw()))
        file = io.BytesIO()
        figure = chosen.draw()
        for artist in figure.findobj(lambda each: (each.get_gid() or "").startswith("arm-")):
            artist.set_gid(None)  # the page's classes would be ids here, and an id may not repeat
        figure.savefig(file, format=suffix[1:], dpi=300, metadata=_METADATA[suffix])
    if suffix != ".svg" and any("Glyph" in str(warning.message) for warning in caught):
        logging.getLogger("counterplay").warning("the font lacks some of these letters. An SVG keeps them.")
    return file.getvalue()


def _table_rows(table: Table) -> list[Row]:
    """An interval takes three columns."""
    rows: list[Row] = [{} for _ in table.rows]
    for row, cells in zip(rows, table.rows, strict=True):
        for column, cell in zip(table.columns, cells, strict=True):
            if isinstance(cell, dict):
                row |= {column: cell["value"], f"{column}_low": cell["low"], f"{column}_high": cell["high"]}
            else:
                row[column] = cell
    return rows


def _as_csv(name: str, rows: Sequence[Row]) -> bytes:
    if not rows:
        raise InputError(f"{name} has no lines, points or bars to read numbers from. Export it as a picture.")
    columns, file = list(dict.fromkeys(column for row in rows for column in row)), io.StringIO()
    lines: list[list[object]] = [
        ["report_figure", *columns],
        *([name, *map(row.get, columns)] for row in rows),
    ]
    csv.writer(file).writerows(map(_inert, line) for line in lines)
    return file.getvalue().encode(errors="replace")


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe stands before it."""
    if isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
