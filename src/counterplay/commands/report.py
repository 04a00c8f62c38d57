"""One HTML file on any number of runs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from counterplay.commands.display import refuse_unless_page, write_page
from counterplay.commands.options import printable
from counterplay.report.page import render_page
from counterplay.report.reading import read_studies
from counterplay.report.verdict import sentences, verdict


def write_report(folders: Sequence[Path], out: Path) -> list[tuple[str, list[str]]]:
    """Returns each study's title, and what happened in it: first the verdict, then each arm."""
    refuse_unless_page(out)
    studies, waiting = read_studies(folders)
    if waiting:
        logging.getLogger("counterplay").warning("left out, with no evaluation yet: %s.", ", ".join(waiting))
    write_page(out, render_page(studies, waiting))
    return [(study.title, [verdict(study), *sentences(study)]) for study in studies]


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one offline HTML file on these runs, finished or not."""

    for title, (opening, *arms) in write_report(folders, out):
        print("", *map(printable, [title, opening, *(f"- {arm}" for arm in arms)]), sep="\n")
    print(f"\nThe report is in {out}")
