"""The files that make up a source, and the split that each one's name gives it."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePath

from counterplay.errors import InputError
from counterplay.tasks.files import SUFFIXES
from counterplay.tasks.formats.apps import QUESTION_FILE

_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|loop)(?![a-z])")
_NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "metadata.json"}


@dataclass(frozen=True)
class Part:
    path: Path
    """A file, or the folder of one APPS problem."""
    split: str = ""
    """As its publisher names it."""


def is_data_file(name: PurePath) -> bool:
    hidden = any(part.startswith((".", "__")) for part in name.parts)
    return (
        name.name.lower().removesuffix(".gz").endswith(SUFFIXES) and name.name not in _NOT_DATA and not hidden
    )


def split_in_name(name: PurePath) -> str:
    words = _SPLIT_IN_NAME.findall(name.as_posix().lower())
    return words[-1] if words else ""


def folder_parts(folder: Path) -> list[Part]:
    """Its APPS problems, if it has any; otherwise its data files."""
    paths = sorted(file.parent for file in folder.rglob(QUESTION_FILE)) or sorted(
        path for path in folder.rglob("*") if is_data_file(path.relative_to(folder)) and path.is_file()
    )
    if not paths:
        raise InputError(
            f"{folder}: the folder holds no task file. Its files must end in {', '.join(SUFFIXES)}."
        )
    return [Part(path, split_in_name(path.relative_to(folder))) for path in paths]
