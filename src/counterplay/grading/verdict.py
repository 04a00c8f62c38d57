"""What grading says of one sample."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    passed: bool | None
    """None when the grader failed, not the sample."""
    status: str
    detail: str = ""
