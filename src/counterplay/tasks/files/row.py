"""A row of any file, before it is known what the row holds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from counterplay.errors import InputError

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    fields: Fields
    """By `column_name`. An empty cell is None."""
    place: str
    """The file and the line, as a message names them."""


@lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    """`Entry Point`, `entry-point` and `entryPoint` are all `entry_point`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written.replace("\ufeff", "").strip())
    return re.sub(r"[\s_-]+", "_", words).casefold()


def list_columns(names: Iterable[str]) -> str:
    """For a message: quoted, which also keeps control characters off the terminal."""
    return ", ".join(repr(name[:40]) for name in islice(names, 20))


def make_row(written: Mapping[str, Any], place: str) -> Row:
    fields = {column_name(name): value for name, value in written.items()}
    if len(fields) < len(written):
        for name, value in written.items():
            if fields[column_name(name)] != value:
                raise InputError(f"{place}: two columns are named {column_name(name)!r}. Rename one.")
    return Row(fields, place)
