"""The stated limits on input. Each is well above real use, and is checked before the costly work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_ROW_CHARS = 256 * 2**20
"""The characters in one row of a file, and in what it unpacks to. A file with more is refused.
LiveCodeBench's private tests make rows this large."""
MAX_NESTING = 100
"""The levels of lists and objects inside one another. A file with more is refused."""
MAX_DIGITS = 100_000
"""The digits of one integer, which takes quadratic time to read. A file with more is refused."""
MAX_TEXT_CHARS = 1_000_000
"""The characters of a prompt or a reply. A longer task is left out, and a longer reply is `too_long`."""
MAX_ANSWER_CHARS = 10_000
"""The characters of an answer key or a final answer, with the same results."""


@contextmanager
def long_integers() -> Iterator[None]:
    """Lift Python's limit of 4,300 digits to ours, for as long as a row is being read."""
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(MAX_DIGITS)
    try:
        yield
    finally:
        sys.set_int_max_str_digits(before)
