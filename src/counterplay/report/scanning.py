"""A pass over a run's episodes that parses none of them: a comparison has millions, and few are shown."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator

from counterplay.errors import InputError
from counterplay.report.reading import Run
from counterplay.runs.folder import EPISODES

Stratum = tuple[str, int, str]
"""An episode's set, round and label."""

# A quote inside a JSON string has a backslash before it, so no reply can pose as one of these keys.
_PLACE = re.compile(rb'"set": "(\w+)", "round": (\d+)')
_TASK = re.compile(rb'"task_id": "([^"\\]*)"')
_LABEL = re.compile(rb'\], "label": "(\w+)"')


def scan(run: Run) -> Iterator[tuple[Stratum, bytes, bytes]]:
    """Each episode's stratum, its task's id, and its line of JSON."""
    path = run.folder.path / EPISODES
    if not path.exists():
        return
    try:
        with gzip.open(path) as file:
            rest = b""
            while chunk := file.read1(1 << 18):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(_skim, lines)
    except EOFError:  # the last rows are still being written
        return
    except (OSError, KeyError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or leave this run out.") from None


def _skim(line: bytes) -> tuple[Stratum, bytes, bytes]:
    if (place := _PLACE.search(line)) and (task := _TASK.search(line)) and (label := _LABEL.search(line)):
        return (place[1].decode(), int(place[2]), label[1].decode()), task[1], line
    row = json.loads(line)
    return (row["set"], row["round"], row["label"]), ascii(row["task_id"]).encode(), line
