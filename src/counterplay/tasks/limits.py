"""The stated limits on input. Each is well above real use, and is checked before the costly work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_ROW_CHARS = 256 * 2**20
"""One row of a file, and what it unpacks to. LiveCodeBench's private tests make rows this large."""
MAX_NESTING = 100
"""Lists and objects inside one another."""
MAX_DIGITS = 100_000
"""One integer. Reading it takes quadratic time."""
MAX_TEXT_CHARS = 1_000_000
"""A prompt or a reply."""
MAX_ANSWER_CHARS = 10_000
"""A final math answer, or an answer key."""


@contextmanager
def long_integers() -> Iterator[None]:
    """Lift Python's limit of 4,300 digits to ours, for as long as a row is being read."""
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(MAX_DIGITS)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(before)
