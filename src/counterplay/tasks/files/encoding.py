"""Text in the encodings that editors and spreadsheets write."""

import codecs
import io
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark begins it
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FALLBACK = "counterplay-windows-1252"
_WORD_OF_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")


def as_text(stream: io.BufferedReader, head: bytes) -> io.TextIOWrapper:
    """The stream decoded, with every kind of line end as a newline. `head` is its first bytes."""
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if encoding is None and re.match(rb"(?:[^\0]\0){2}", head):
        encoding = "utf-16-le"
    if encoding is None and re.match(rb"(?:\0[^\0]){2}", head):
        encoding = "utf-16-be"
    if encoding is None:
        return io.TextIOWrapper(stream, "utf-8-sig", errors=_FALLBACK)
    return io.TextIOWrapper(stream, encoding)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are Western accents and quotes, unless they come in runs.

    Runs are Cyrillic, Greek or CJK in some legacy encoding, and to guess which would misread silently.
    """
    if not isinstance(error, UnicodeDecodeError) or _WORD_OF_ANOTHER_SCRIPT.match(error.object, error.start):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_FALLBACK, _as_windows_1252)
