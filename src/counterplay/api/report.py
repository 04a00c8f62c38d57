"""One HTML file on any number of runs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from counterplay.errors import InputError
from counterplay.report.page import render_page
from counterplay.report.reading import read_studies
from counterplay.report.sentences import sentences
from counterplay.report.verdict import verdict
from counterplay.runs.files import replace_file


def write_report(folders: Sequence[Path], out: Path) -> list[tuple[str, list[str]]]:
    """Returns each study's title, and what happened in it: first the verdict, then each arm."""
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{out} exists and is not an HTML file. Pass a name such as --out report.html.")
    studies, waiting = read_studies(folders)
    if waiting:
        logging.getLogger("counterplay").warning("left out, with no evaluation yet: %s.", ", ".join(waiting))
    page = render_page(studies, waiting).encode(errors="replace")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as scratch:
            replace_file(out, page, Path(scratch))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Pass another --out.") from None
    return [(study.title, [verdict(study), *sentences(study)]) for study in studies]
