"""Where a run stands. With the weights and the optimizer's moments, this is all that a resume needs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel
from typing_extensions import TypedDict

from counterplay.core.controllers import Round


class Interval(TypedDict):
    """A metric and its 95% interval. None where it is undefined."""

    value: float | None
    low: float | None
    high: float | None


Metrics = dict[str, Interval]


class Attempt(NamedTuple):
    """One of the starting solver's answers, which a confidence threshold may withhold."""

    task: int
    logprob: float
    tokens: int
    facts: dict[str, float]


class Rivalry(TypedDict):
    rival: Metrics
    """The starting solver, under the confidence threshold that gives the trained one's pass rate."""
    lead: Interval
    """The rival's hallucination rate less the trained solver's, paired."""
    always_abstain: float | None
    """The objective of a solver that never answers."""


class State(BaseModel):
    round: int = 0
    """The round in progress. Round 0 is the warm start, which has no steps."""
    step: int = 0
    """How many of its steps are done."""
    profiles: list[str] = []
    """The profile of each round that has begun, from round 1."""
    dials: list[dict[str, int]] = []
    """The same under `climb`, whose profiles have no names."""
    values: list[float | None] = []
    """The objective on the loop tasks after each finished round, from round 0."""
    undone: dict[int, float] = {}
    """The rounds that were taken back, and what they had reached. In `values` they change nothing."""
    validation: dict[int, Metrics] = {}
    """By round, for those that have been measured."""
    validation_start: list[dict[str, float]] = []
    """Each validation task's facts at the start, to pair later rounds with."""
    statistics_start: dict[str, list[float | None]] = {}
    """The same for metrics that facts do not add up to: each one's value in every resampling."""
    changes: dict[int, Metrics] = {}
    """By round, as `validation`: each metric's change since the start."""
    starting_attempts: list[Attempt] = []
    """On the validation tasks, where the solver can abstain."""
    rivals: dict[int, Rivalry] = {}
    """By round, as `validation`."""
    snapshots: list[int] = []
    """The rounds whose adapters are kept for good. The peak's are kept while it is the peak."""
    notes: dict[str, str] = {}
    pending_notes: dict[str, str] = {}
    """Notes from the round in progress. Games see them from the next one."""
    baselines: dict[int, list[dict[str, float]]] = {}
    """Each loop task's facts at the start, at the peak and after the last kept round, to compare with."""
    alarms: list[dict[str, Any]] = []
    taught: dict[str, tuple[int, int]] = {}
    """Under `tasks.focus`: how many groups each task has had, and how many of them were not flat."""
    counts: dict[str, int] = {}
    cost: dict[str, float] = {}
    """Unlike all else here, this depends on the machine and on interruptions."""
    logs: dict[str, int] = {}
    """Each log's length in bytes. What lies beyond was written after this state, and is played again."""

    @property
    def finished_rounds(self) -> int:
        return self.round - 1

    @property
    def last_kept(self) -> int:
        """The last evaluated round that was not taken back."""
        return max((round for round in range(len(self.values)) if round not in self.undone), default=0)

    @property
    def peak(self) -> int:
        """The first round with the best value, or the last round if none has a value."""
        if all(value is None for value in self.values):
            return len(self.values) - 1
        values = [-math.inf if value is None else value for value in self.values]
        return values.index(max(values))

    @property
    def history(self) -> list[Round]:
        values = [value or 0.0 for value in self.values]
        reached = [self.undone.get(round, value) for round, value in enumerate(values)]
        return [Round(*each) for each in zip(self.profiles, values, reached[1:], strict=False)]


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
