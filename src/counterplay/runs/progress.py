"""What a run tells whoever is watching it."""

from dataclasses import dataclass

from counterplay.runs.state import Metrics


@dataclass(frozen=True)
class Progress:
    activity: str
    round: int = 0
    rounds: int = 0
    step: int = 0
    steps: int = 0
    profile: str | None = None
    seconds_left: float | None = None
    measured: Metrics | None = None
    """The headline metrics on the loop tasks, once, as their round ends."""
