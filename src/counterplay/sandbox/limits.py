"""What a confined process may use, and the exception that says why it ended."""

from dataclasses import dataclass

MIB = 1 << 20
FILE_BYTES = 64 * MIB
"""The size of a program's output, of any file that it writes, and of its whole folder."""
VALUE_BYTES = 128 * MIB
"""The size of one encoded value that crosses between processes."""
FILES = 1000
OPEN_FILES = 64
THREADS = 256
PROCESSES = 32
"""At once, in a child that may start any."""
PROJECT_FILES, PROJECT_OPEN_FILES = 10_000, 256
"""For such a child, which holds a whole workspace."""
RECURSION = 100_000
STACK_BYTES = 120 * MIB  # Linux leaves at least 128 MiB free below the main stack
CALLS_WORTH = 15
"""All the calls of one program together may take this many times the limit of one."""
OUT_OF_MEMORY = 113
"""The exit code of a child that has no memory left to answer with."""


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float
    memory_mb: int
    reuse: bool = False

    @property
    def total_seconds(self) -> float:
        return self.cpu_seconds * CALLS_WORTH

    @property
    def wall_seconds(self) -> float:
        """A last resort for one call, loose enough that a busy machine does not reach it."""
        return 60 + 60 * self.cpu_seconds


class Stopped(BaseException):
    """A child will give no more answers. Not an Exception, so that code which expects errors lets it by."""

    def __init__(self, status: str, detail: str, exit_code: int | None = None) -> None:
        super().__init__(status, detail)
        self.status, self.detail, self.exit_code = status, detail, exit_code
