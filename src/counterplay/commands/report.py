"""One HTML file on any number of runs, or one of its figures or tables."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer

from counterplay.commands.display import refuse_unless_page, write_file, write_page
from counterplay.commands.options import printable
from counterplay.errors import InputError
from counterplay.report.contents import Chart
from counterplay.report.export import SUFFIXES, catalogue, export, refuse_unless_exported
from counterplay.report.page import render_page
from counterplay.report.reading import Study, read_studies
from counterplay.report.verdict import sentences, verdict

_log = logging.getLogger("counterplay")
_ENDINGS = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"


def write_report(folders: Sequence[Path], out: Path) -> list[tuple[str, list[str]]]:
    """Returns each study's title, and what happened in it: first the verdict, then each arm."""
    refuse_unless_page(out)
    studies, waiting = _read(folders)
    write_page(out, render_page(studies, waiting))
    if out.suffix.lower() not in ("", ".html", ".htm"):
        _log.warning("%s holds HTML. For a figure or its numbers, end the name in %s.", out, _ENDINGS)
    return [
        (study.title, [*verdict(study).lines, *(f"- {each}" for each in sentences(study))])
        for study in studies
    ]


def write_figure(folders: Sequence[Path], out: Path, wanted: str | None) -> list[str]:
    """Returns what the user is told: what it shows, and what else there is."""
    refuse_unless_exported(out)
    found = catalogue(_read(folders)[0])
    pictures = [name for name, each in found.items() if isinstance(each, Chart)]
    names = [f"Figures: {', '.join(pictures)}."]
    if tables := [name for name in found if name not in pictures]:
        names.append(f"Tables, as CSV: {', '.join(tables)}.")
    name = pictures[0] if wanted is None else _named(wanted, found, names)
    write_file(out, export(name, found[name], out.suffix.lower()))
    told = [f"{out} holds {name}. {found[name].caption.removesuffix('.')}."]
    return [*told, "", "--figure NAME picks another.", *names] if wanted is None else told


def _named(wanted: str, known: Collection[str], listing: Sequence[str]) -> str:
    """The study's part of a name may be left off, if only one study has such a figure."""
    matches = [name for name in known if wanted in (name, name.rpartition("/")[2])]
    if len(matches) > 1:
        raise InputError(
            f"--figure {wanted}: these runs are of several studies. Pick {' or '.join(matches)}."
        )
    if not matches:
        raise InputError(
            "\n".join([f"--figure {wanted}: these runs have no such figure or table.", *listing])
        )
    return matches[0]


def _read(folders: Sequence[Path]) -> tuple[list[Study], list[str]]:
    studies, waiting = read_studies(folders)
    if waiting:
        _log.warning("left out, with no evaluation yet: %s.", ", ".join(waiting))
    return studies, waiting


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders, or folders of them.")],
    out: Annotated[
        Path,
        typer.Option(
            help="The file to write. A name that ends in .pdf, .svg or .png gets one figure, and .csv gets "
            "the numbers of a figure or a table. Any other gets the whole report, as HTML."
        ),
    ] = Path("report.html"),
    figure: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Which figure or table to export, such as outcomes, means, or a metric for its curve alone. "
            "Leave it out to see the names.",
            show_default="curves",
        ),
    ] = None,
) -> None:
    """Write one offline HTML file on these runs, finished or not, or export a figure or a table."""

    if out.suffix.lower() in SUFFIXES:
        print(*map(printable, write_figure(folders, out, figure)), sep="\n")
        return
    if figure is not None:
        raise InputError(f"--figure {figure} needs an --out that ends in {_ENDINGS}, such as figure.pdf.")
    for title, lines in write_report(folders, out):
        print("", *map(printable, [title, *lines]), sep="\n")
    print(f"\nThe report is in {out}")
