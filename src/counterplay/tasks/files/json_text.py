"""Rows from JSON lines or from a JSON document, read one value at a time."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, TextIO

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files.row import Row, column_name, make_row

_CHUNK_CHARS = 2**20
_LONGEST_TOKEN = len("-Infinity") + 3  # an error this near the end may only be the chunk's edge
_GAP = re.compile(r"(?:[\s,\ufeff\x1a\x1e]+|(?:#|//|```)[^\n]*\n)*+")
_DECODER = json.JSONDecoder()


def json_rows(text: TextIO, file: str, columns: Collection[str]) -> Iterator[Row]:
    scanner = _Scanner(text)
    in_list = False
    count = 0
    while char := scanner.next_char():
        if char == ("]" if in_list else "["):
            in_list = not in_list
            scanner.skip_char()
            continue
        count += 1
        place = f"{file}, line {scanner.line}" + (f", item {count}" if in_list else "")
        value = scanner.next_value(place)
        if not isinstance(value, dict):
            raise InputError(f'{place}: a row must be an object, as in {{"id": ...}}. Correct or remove it.')
        if count == 1 and not in_list and not scanner.next_char() and (held := _held_rows(value, columns)):
            yield from (make_row(row, f"{file}, item {number}") for number, row in enumerate(held, 1))
        else:
            yield make_row(value, place)
    if in_list:
        raise InputError(f"{file}, line {scanner.line}: the list is never closed. Is the file cut short?")


def nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(limits.MAX_NESTING + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [item for holder in level for item in (holder.values() if type(holder) is dict else holder)]
    return True


def _held_rows(document: dict[str, Any], columns: Collection[str]) -> list[dict[str, Any]]:
    """The rows of a file that is one object: under a key, by id, or column by column as pandas saves them."""

    def known(value: Any) -> int:
        return sum(column_name(name) in columns for name in value) if isinstance(value, dict) else 0

    values = list(document.values())
    if known(document) and all(isinstance(value, dict) for value in values):
        return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
    lists = [
        value for value in values if isinstance(value, list) and value and known(value[0]) > known(document)
    ]
    if len(lists) == 1 and all(isinstance(row, dict) for row in lists[0]):
        return lists[0]
    if not known(document) and all(map(known, values)):
        return [{"id": key, **row} for key, row in document.items()]
    return []


class _Scanner:
    """A window on the text that grows only to hold one value."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._window = ""
        self._at = 0
        self.line = 1

    def next_char(self) -> str:
        """The first character after blanks, commas, comments and fences; empty at the end of the file."""
        while True:
            gap = _GAP.match(self._window, self._at)
            assert gap is not None
            self._move_to(gap.end())
            char = self._window[self._at : self._at + 1]
            if char not in ("", "#", "/", "`") or "\n" in self._window[self._at :]:
                return char
            if not self._grow():
                return char.strip("#/`")

    def skip_char(self) -> None:
        self._move_to(self._at + 1)

    def next_value(self, place: str) -> Any:
        too_deep = f"{place}: nested more than {limits.MAX_NESTING} levels deep. Flatten or remove the row."
        try:
            value, end = self._decode(place)
        except RecursionError:
            raise InputError(too_deep) from None
        except json.JSONDecodeError as error:
            line = self.line + self._window.count("\n", self._at, error.pos)
            fault = f"{error.msg.removesuffix(' at')}" + (f" on line {line}" if line > self.line else "")
            raise InputError(f"{place}: not valid JSON ({fault}). Correct or remove the row.") from None
        except ValueError:
            message = f"{place}: a number has more than {limits.MAX_DIGITS:,} digits. Remove the row."
            raise InputError(message) from None
        brackets = self._window.count("[", self._at, end) + self._window.count("{", self._at, end)
        if brackets > limits.MAX_NESTING and nests_too_deeply(value):
            raise InputError(too_deep)
        self._move_to(end)
        return value

    def _decode(self, place: str) -> tuple[Any, int]:
        while True:
            try:
                with limits.long_integers():
                    return _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                if len(self._window) - error.pos > _LONGEST_TOKEN and "Unterminated" not in error.msg:
                    raise
                if len(self._window) - self._at >= limits.MAX_ROW_CHARS:
                    size = f"{limits.MAX_ROW_CHARS:,} characters"
                    raise InputError(f"{place}: the row is longer than {size}. Split or remove it.") from None
                if not self._grow():
                    raise

    def _move_to(self, position: int) -> None:
        self.line += self._window.count("\n", self._at, position)
        self._at = position

    def _grow(self) -> bool:
        """Double what is unread, so that a long value is decoded a logarithmic number of times."""
        unread = len(self._window) - self._at
        more = self._text.read(min(max(_CHUNK_CHARS, unread), limits.MAX_ROW_CHARS - unread))
        if more:
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)
