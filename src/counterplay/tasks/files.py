"""Rows from a file of any type, before it is known what they hold. The type is told from the content."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from counterplay.errors import InputError
from counterplay.tasks import limits

Fields = Mapping[str, Any]

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_RESAVE = "Save the rows as JSON lines, JSON, CSV, TSV, Parquet or Arrow, gzipped or not."
_OTHER_TYPES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the data",
}
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a\x1e]+|(?:#|//|```)[^\n]*)*+")
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")
_LINES_ABOVE_HEADER = 30
_WITH_COMMA = re.compile(r"[-+\u2212]?(?:\d{1,3}(?:[.\s']\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+|\s?%)?")
_WITH_POINT = re.compile(r"[-+\u2212]?(?:\d{1,3}(?:[,\s']\d{3})+|\d+)(?:\.\d+)?(?:[eE][-+]?\d+|\s?%)?")


@dataclass(frozen=True)
class Row:
    fields: Fields
    """By `column_name`. An empty cell is None."""
    place: str
    """The file and the line, as a message names them."""
    names: tuple[str, ...] = ()
    """The columns as the file spells them."""

    @property
    def as_written(self) -> dict[str, Any]:
        spellings = {column_name(name): name for name in self.names}
        return {spellings.get(name, name): value for name, value in self.fields.items()}


@lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    """`Entry Point`, `entry-point` and `entryPoint` are all `entry_point`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written.replace("\ufeff", "").strip())
    return re.sub(r"[\s_-]+", "_", words).casefold()


def list_columns(names: Iterable[str]) -> str:
    """For a message: quoted, which also keeps control characters off the terminal."""
    return ", ".join(repr(name[:40]) for name in islice(names, 20))


def bare_name(path: Path) -> str:
    """The name without its folder and type: `test` for `data/test.jsonl.gz`."""
    name = path.stem if path.suffix.lower() == ".gz" else path.name
    return Path(name).stem if name.lower().endswith(SUFFIXES) else name


def nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [item for holder in level for item in (holder.values() if type(holder) is dict else holder)]
    return True


def as_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Unicode as JSON allows it, or Windows-1252, which is what Excel's plain CSV is in the West."""
    encoding = json.detect_encoding(stream.peek(4))
    errors = "counterplay-1252" if encoding.startswith("utf-8") else "strict"
    return io.TextIOWrapper(stream, encoding, errors)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that come in runs are Cyrillic, Greek or CJK in some old encoding, and would be misread."""
    if not isinstance(error, UnicodeDecodeError) or _OTHER_SCRIPT.match(error.object, error.start):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("counterplay-1252", _as_windows_1252)


def read_rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    """The rows that hold anything. `columns` are the names by which a header or a row is recognised."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader[Any] = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(stack.enter_context(gzip.GzipFile(fileobj=stream)))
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


def _rows_of(stream: io.BufferedReader, path: Path, columns: Collection[str]) -> Iterator[Row]:
    head = stream.peek(4096)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        return _arrow_rows(stream, head, path)
    for magic, description in _OTHER_TYPES.items():
        if head.startswith(magic):
            raise InputError(f"{path}: this is {description}. {_RESAVE}")
    if suffix in (".py", ".ipynb"):
        raise InputError(
            f"{path}: this is Python code, not a file of rows. Put the code in a row of a JSON lines file: "
            "tests go under 'tests', beside a 'prompt' and an 'entry_point'."
        )
    text = as_text(stream)
    lines = [line.strip() for line in head.decode(text.encoding, "ignore").splitlines()]
    first = next((line for line in lines if line and not line.startswith(("#", "//", "```"))), "")
    if "\x00" in first and not first.startswith("{"):
        raise InputError(f"{path}: this is binary data of an unknown type. {_RESAVE}")
    # A table's title may well begin with a bracket.
    if first.startswith(('{"', "[{") if suffix in (".csv", ".tsv") else ("{", "[")) or "json" in suffix:
        return _json_rows(text, path, columns)
    return _table_rows(list(_lines(text, path)), path, columns)


def _row(written: Mapping[str, Any], place: str) -> Row:
    if nests_too_deeply(written):
        raise InputError(f"{place}: nested more than {limits.MAX_NESTING} levels deep. Flatten or remove it.")
    fields = {column_name(name): value for name, value in written.items()}
    for name, value in written.items() if len(fields) < len(written) else ():
        if fields[column_name(name)] != value:
            raise InputError(f"{place}: two columns are named {column_name(name)!r}. Rename one.")
    return Row(fields, place, tuple(written))


def _too_long(place: str) -> InputError:
    return InputError(f"{place}: longer than {limits.MAX_ROW_CHARS:,} characters. Split or remove it.")


def _lines(text: TextIO, path: Path) -> Iterator[str]:
    for line in iter(lambda: text.readline(limits.MAX_ROW_CHARS + 1), ""):
        if len(line) > limits.MAX_ROW_CHARS:
            raise _too_long(f"{path}, a line")
        yield line.rstrip("\x1a")


def _arrow_rows(stream: io.BufferedReader, head: bytes, path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import ipc, parquet

    count = 0
    try:
        if head.startswith(b"PAR1"):
            batches = parquet.ParquetFile(stream).iter_batches(64, use_threads=False)
        elif head.startswith(b"ARROW1"):
            batches = ipc.open_file(stream).read_all().to_batches()
        else:
            batches = ipc.open_stream(stream)
        for part in (batch.slice(start, 64) for batch in batches for start in range(0, len(batch), 64)):
            for index in range(len(part)) if part.nbytes > limits.MAX_ROW_CHARS else ():
                if part.slice(index, 1).nbytes > limits.MAX_ROW_CHARS:
                    raise _too_long(f"{path}, row {count + index + 1}")
            for fields in part.to_pylist():
                count += 1
                yield _row(fields, f"{path}, row {count}")
    except (pyarrow.ArrowException, OSError) as error:
        fault = str(error).partition("\n")[0]
        raise InputError(f"{path}, row {count + 1}: damaged or cut short ({fault}). Save it again.") from None


def _json_rows(text: TextIO, path: Path, columns: Collection[str]) -> Iterator[Row]:
    values = _json_values(text, path)
    top = list(islice(values, 2))
    if len(top) == 1 and (held := _held_rows(top[0][0], columns)):
        top = [(row, f"{path}, item {number}") for number, row in enumerate(held, 1)]
    yield from (_row(value, place) for part in (top, values) for value, place in part)


def _json_values(text: TextIO, path: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Objects that follow one another, bare or in a list. A value of several lines reads the rest."""
    line, in_list, decoder = 1, False, json.JSONDecoder()
    for block in (lines := _lines(text, path)):
        at = counted = 0
        while (gap := _BETWEEN_VALUES.match(block, at)) and (at := gap.end()) < len(block):
            if block[at] == ("]" if in_list else "["):
                in_list, at = not in_list, at + 1
                continue
            line, counted = line + block.count("\n", counted, at), at
            place = f"{path}, line {line}"
            try:
                with limits.long_integers():
                    value, at = decoder.raw_decode(block, at)
            except json.JSONDecodeError as error:
                if not block[error.pos :].strip() and (rest := "".join(lines)):
                    block += rest
                    continue
                below = block.count("\n", at, error.pos)
                fault = error.msg.removesuffix(" at") + (f" on line {line + below}" if below else "")
                cure = "Double each backslash" if "escape" in fault else "Correct or remove the row"
                raise InputError(f"{place}: not valid JSON ({fault}). {cure}.") from None
            except RecursionError:
                raise InputError(f"{place}: nested more than {limits.MAX_NESTING} levels deep.") from None
            except ValueError:
                raise InputError(f"{place}: a number has more than {limits.MAX_DIGITS:,} digits.") from None
            if not isinstance(value, dict):
                raise InputError(
                    f'{place}: a row must be an object, as in {{"id": ...}}. Correct or remove it.'
                )
            yield value, place
        line += block.count("\n", counted)
    if in_list:
        raise InputError(f"{path}, line {line}: the list is never closed. Is the file cut short?")


def _held_rows(document: dict[str, Any], columns: Collection[str]) -> list[dict[str, Any]]:
    """The rows of a file that is one object: under a key, by id, or column by column as pandas saves them."""

    def known(value: Any) -> int:
        return sum(column_name(name) in columns for name in value) if isinstance(value, dict) else 0

    values = list(document.values())
    if known(document) and all(isinstance(each, dict) and each.keys() == values[0].keys() for each in values):
        return [{name: column[key] for name, column in document.items()} for key in values[0]]
    lists = [each for each in values if isinstance(each, list) and each and known(each[0]) > known(document)]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    if not known(document) and all(map(known, values)):
        return [{"id": key, **row} for key, row in document.items()]
    return []


def _table_rows(lines: list[str], path: Path, columns: Collection[str]) -> Iterator[Row]:
    """CSV and its kin, as spreadsheets save them: any separator, a title, empty rows."""

    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = candidate
        cells = next(csv.reader([lines[index][:10_000]], delimiter=separator, skipinitialspace=True))
        return len({column_name(cell) for cell in cells}.intersection(columns)), -index, len(cells)

    headers = [(i, s) for i, line in enumerate(lines[:_LINES_ABOVE_HEADER]) if line.strip() for s in ",\t;|"]
    if not headers:
        return
    start, separator = max(headers, key=merit)
    if not merit((start, separator))[0] and path.suffix.lower() not in ("", ".gz", *SUFFIXES):
        raise InputError(f"{path}: this is text, but no line of it is the header of a table. {_RESAVE}")
    (header_place, header), *records = _records(lines, start, separator, path)
    names = [column_name(cell) for cell in header]
    if twice := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"{header_place}: two columns are named '{twice[0]}'. Rename one.")
    rows, spellings = [], tuple(cell.strip("\ufeff ") for cell in header)
    for place, cells in records:
        if cells in (header, ["```"]):  # files joined end to end, or pasted from a chat
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{place}: {len(cells)} cells, but the header has {len(names)}. "
                f"Put double quotes around a cell that holds {separator!r}."
            )
        named = zip_longest(names, cells, fillvalue="")
        fields = {name: cell if cell.strip() else None for name, cell in named if name}
        rows.append(Row(fields, place, spellings))
    yield from rows if separator == "," else _with_decimal_points(rows, separator, columns)


def _records(lines: list[str], at: int, separator: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARS))
    tabs = lines[at].count("\t") if separator == "\t" else 0
    # Spaces after a separator are padding, but the ones that open a completion are its indent.
    is_padded = f"{separator} " in lines[at] or "completion" not in lines[at].lower()

    def are_bare_rows(span: list[str]) -> bool:
        """Many programs write TSV with no quoting, and there a quote is only text."""
        return tabs > 0 and all(line.count("\t") == tabs for line in span if line.strip())

    while at < len(lines):
        place = f"{path}, line {at + 1}"
        # Strict, as an unclosed quote would otherwise swallow the rows below it.
        below = map(lines.__getitem__, range(at, len(lines)))
        reader = csv.reader(below, delimiter=separator, strict=True, skipinitialspace=is_padded)
        try:
            cells, fault = next(reader), None
        except csv.Error as error:
            cells, fault = [], error
        span = lines[at : at + reader.line_num]
        # A cell of code may have a tab on each line too, but as its indent.
        swallows = len(span) > 1 and not any(line.startswith("\t") for line in span[1:])
        if (fault and are_bare_rows(span[:1])) or (swallows and are_bare_rows(span)):
            cells, span = span[0].rstrip("\n").split("\t"), span[:1]
        elif fault:
            cure = "Close it, and double each quote inside it."
            raise InputError(f"{place}: a quoted cell is malformed ({fault}). {cure}")
        yield place, cells
        at += len(span)


def _with_decimal_points(rows: list[Row], separator: str, columns: Collection[str]) -> Iterator[Row]:
    """Rewrite a column whose numbers can only have a decimal comma, and refuse one that may have.

    Semicolons are a sign of that convention. Tabs are not, so there `2,5` may as well be a list.
    """
    marks = {name: {_decimal_mark(row.fields.get(name)) for row in rows} & {",", "."} for name in columns}
    for row in rows:
        fields = dict(row.fields)
        for name in fields.keys() & marks:
            mark = _decimal_mark(cell := (fields[name] or "").strip())
            if mark in ("", ".") or "." in marks[name]:
                continue
            if separator == ";" and marks[name]:
                fields[name] = re.sub(r"[.\s']", "", cell).replace(",", ".")
            elif separator == ";" or mark == ",":
                raise InputError(
                    f"{row.place}: {cell[:40]!r} can be read in two ways. Write a decimal as 12.5, "
                    "thousands as 12500, and a list as 12, 5."
                )
        yield Row(fields, row.place, row.names)


def _decimal_mark(cell: str | None) -> str:
    """`?` if it could be either, and empty if the number has none or the cell is no number."""
    if not cell or not re.search("[.,]", cell := cell.strip()):
        return ""
    comma, point = _WITH_COMMA.fullmatch(cell), _WITH_POINT.fullmatch(cell)
    if comma and point:
        leading_zero = re.match(r"\D?0([.,])", cell)
        return leading_zero[1] if leading_zero else "?"
    return "," if comma else "." if point else ""
