"""Rows from a file of any type. The type is told from the content, and rows are streamed."""

import csv
import gzip
import io
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.tasks.files.columnar import arrow_rows, parquet_rows
from counterplay.tasks.files.delimited import delimited_rows
from counterplay.tasks.files.encoding import as_text
from counterplay.tasks.files.json_text import json_rows
from counterplay.tasks.files.row import Row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_HEAD_BYTES = 4096
_RESAVE = "Save it as JSON lines, JSON, CSV, TSV, Parquet or Arrow, gzipped or not."
_OTHER_TYPES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
}


def read_rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    """The rows that hold anything. `columns` are the names by which a header or a row is recognised."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader[Any] = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(stack.enter_context(gzip.GzipFile(fileobj=stream)), _HEAD_BYTES)
            for row in _rows_of(stream, path, columns):
                if any(value is not None for value in row.fields.values()):
                    yield row
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short. Fetch it again.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: this is not text in a known encoding. Save it as UTF-8.") from error
    except (OSError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path and the file.") from error


def bare_name(path: Path) -> str:
    """The name without its folder and type: `test` for `data/test.jsonl.gz`."""
    name = path.stem if path.suffix.lower() == ".gz" else path.name
    return Path(name).stem if name.lower().endswith(SUFFIXES) else name


def _rows_of(stream: io.BufferedReader, path: Path, columns: Collection[str]) -> Iterator[Row]:
    head = stream.peek(_HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return parquet_rows(stream, str(path))
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return arrow_rows(stream, str(path))
    for magic, description in _OTHER_TYPES.items():
        if head.startswith(magic):
            raise InputError(f"{path}: this is {description}. {_RESAVE}")
    text = as_text(stream, head)
    start = head.decode(text.encoding, "ignore")
    if "\x00" in start.partition("\n")[0]:
        raise InputError(f"{path}: this is binary data of an unknown type. {_RESAVE}")
    reader = json_rows if _is_json(start, path) else delimited_rows
    return reader(text, str(path), columns)


def _is_json(start: str, path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    lines = [line.strip() for line in start.lstrip("\ufeff").splitlines()]
    first = next((line for line in lines if line and not line.startswith(("#", "//", "```"))), "")
    if suffixes & {".csv", ".tsv"}:  # a title may well begin with a bracket
        return first.startswith(('{"', "[{"))
    return first.startswith(("{", "[")) or bool(suffixes & {".json", ".jsonl", ".ndjson"})
