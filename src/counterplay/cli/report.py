"""`counterplay report`."""

from pathlib import Path
from typing import Annotated

import typer

from counterplay.cli.source_options import printable


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one offline HTML file on these runs, finished or not."""
    from counterplay.api.report import write_report

    for title, (verdict, *sentences) in write_report(folders, out):
        print("", *map(printable, [title, verdict, *(f"- {sentence}" for sentence in sentences)]), sep="\n")
    print(f"\nThe report is in {out}")
