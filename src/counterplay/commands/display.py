"""Progress on stderr: a live bar on a terminal, plain lines in a log. And tables and pages."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

from counterplay.errors import InputError
from counterplay.runs.comparison import cell
from counterplay.runs.folder import replace_file
from counterplay.runs.state import Interval, Metrics, Progress

SECONDS_BETWEEN_LINES = 30
_SHORTER = {"hallucination": "halluc", "abstention": "abstain", "planted_catch": "planted"}


@contextmanager
def watching() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = SpinnerColumn(), BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    live = sys.stderr.isatty()
    with Bar(*columns, console=console, transient=True, disable=not live) as bar:
        row = bar.add_task("starting", total=None)
        last_line, last_activity, last_header = time.monotonic(), "", ""

        def show(now: Progress) -> None:
            nonlocal last_line, last_activity, last_header
            done = max(now.round - 1, 0) * now.steps + now.step
            bar.update(row, description=_status(now), completed=done, total=now.rounds * now.steps + 1)
            routine = now.activity in ("training", "evaluating")
            due = time.monotonic() - last_line > SECONDS_BETWEEN_LINES
            if live and now.measured:  # as a table, since a line with every name would wrap
                header, values = _round_row(now, console.width)
                print(values if header == last_header else f"{header}\n{values}", file=sys.stderr)
                last_header = header
            elif not live and (now.measured or (due if routine else now.activity != last_activity)):
                print(_round_line(now) if now.measured else _status(now), file=sys.stderr, flush=True)
                last_line = time.monotonic()
            last_activity = now.activity

        yield show


def watching_many() -> Callable[[str, Progress], None]:
    """For runs side by side: a line for the first and last round of each, and one now and then between."""
    last_lines: dict[str, float] = {}

    def show(run: str, now: Progress) -> None:
        silence = time.monotonic() - last_lines.get(run, -math.inf)
        patience = SECONDS_BETWEEN_LINES * (1 if now.measured else 2)  # a round's line says more
        if silence > patience or (now.measured and now.round in (0, now.rounds)):
            print(f"{run}: {_round_line(now) if now.measured else _status(now)}", file=sys.stderr, flush=True)
            last_lines[run] = time.monotonic()

    return show


def _status(now: Progress) -> str:
    if not now.round:
        return now.activity
    place = f"round {now.round}/{now.rounds}, step {now.step}/{now.steps}, {now.profile}"
    return f"{place}: {now.activity}{_time_left(now)}"


def _rates(now: Progress) -> dict[str, str]:
    return {
        name.removesuffix("_rate").removeprefix("principal_"): (
            "  n/a" if metric["value"] is None else f"{metric['value']:5.2f}"
        )
        for name, metric in (now.measured or {}).items()
    }


def _round_line(now: Progress) -> str:
    rates = "  ".join(f"{name} {value}" for name, value in _rates(now).items())
    return f"round {f'{now.round}/{now.rounds}':>5} {now.profile or 'start':<9} {rates}{_time_left(now)}"


def _round_row(now: Progress, width: int) -> tuple[str, str]:
    """With as many metrics as fit."""
    header, values = f"round  {'profile':<14}", f"{now.round:>5}  {now.profile or 'start':<14}"
    for full, value in _rates(now).items():
        name = _SHORTER.get(full, full)
        if len(header) + 2 + max(len(name), len(value)) > width:
            break
        header, values = f"{header}  {name:>{len(value)}}", f"{values}  {value:>{len(name)}}"
    return header, values


def _time_left(now: Progress) -> str:
    return "" if now.seconds_left is None else f"  ({timedelta(seconds=round(now.seconds_left))} left)"


def metrics_table(columns: Mapping[str, Metrics]) -> str:
    """A row for each metric that is defined in some column, with its 95% interval in brackets."""
    names = [
        name
        for name in next(iter(columns.values()))
        if any(column[name]["value"] is not None for column in columns.values())
    ]
    rows = [
        ["", *(f" {title}" for title in columns)],
        *([name, *(_cell(column[name]) for column in columns.values())] for name in names),
    ]
    return aligned(rows)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(metric: Interval) -> str:
    """With room for a sign, so that the points line up."""
    text = cell(metric)
    return text if text.startswith("-") else f" {text}".rjust(6)


def refuse_unless_page(out: Path) -> None:
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{out} exists and is not an HTML file. Pass a name such as --out report.html.")


def write_page(out: Path, page: str) -> None:
    write_file(out, page.encode(errors="replace"))


def write_file(out: Path, content: bytes) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as scratch:
            replace_file(out, content, Path(scratch))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Pass another --out.") from None
