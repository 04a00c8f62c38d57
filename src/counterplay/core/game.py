"""What the trainer knows of a game."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from counterplay.core.episode import Demonstration, Episode, Facts, Outcome, Prices, Profile, Space
from counterplay.core.stage import Stage
from counterplay.tasks.record import Kind, Message, Task

Play = Callable[[Task, Stage], Coroutine[Any, Any, Outcome]]
"""One episode. It must be deterministic given its replies: the runner branches by replaying them."""

Rehearse = Callable[[Task, Stage], Coroutine[Any, Any, list[Demonstration]]]

Totals = Mapping[str, NDArray[np.float64]]
"""Each fact summed over episodes, with `scored` as their count. One entry for each resampling."""

Metric = Callable[[Totals], NDArray[np.float64]]


def rate(numerator: str | Prices, denominator: str = "scored") -> Metric:
    """One fact, or a priced sum of facts, for each unit of another."""
    prices = {numerator: 1.0} if isinstance(numerator, str) else numerator
    return lambda totals: sum(totals[name] * amount for name, amount in prices.items()) / totals[denominator]


@dataclass(frozen=True)
class Role:
    adapter: str
    """Roles that name the same adapter share their weights."""
    max_tokens: int
    limit_key: str = "the role's max_tokens"
    """What a warning tells the user to raise when replies are cut off."""


@dataclass(frozen=True)
class Block:
    """A stretch of a round. Each of its groups branches at one of `turns`, drawn uniformly."""

    turns: tuple[int, ...]
    play: Play


@dataclass(frozen=True)
class Alarm:
    name: str
    check: Callable[[Totals, Totals, Totals], str | None]
    """From the loop tasks at the start, at the peak and now, resampled alike: why it fires, or None."""
    exhibits: Callable[[Sequence[Episode]], Sequence[Episode]]
    """Which of the evaluation's episodes to show."""
    stops: bool = False


@dataclass(frozen=True)
class Game:
    roles: Mapping[str, Role]
    turns: tuple[str, ...]
    """Who speaks at each turn. An episode may end early."""
    kinds: tuple[Kind, ...]
    """The tasks that it can play."""
    opening: Callable[[Task], tuple[Message, ...]]
    """The first turn's prompt."""
    play: Play
    """The whole game, as evaluations play it."""
    blocks: Callable[[Profile], Sequence[Block]]
    """How a round under this profile is divided."""
    profiles: Mapping[str, Profile]
    rotation: tuple[str, ...]
    """The profiles that a controller picks from, unless the recipe names others."""
    metrics: Mapping[str, Metric]
    objective: str
    """The metric that the controller is fed, and that picks the peak."""
    headline: tuple[str, ...]
    """The metrics that a progress line shows."""
    contested: str | None = None
    """The metric that the two sides fight over, which cross-play shows. Unset, it is the objective."""
    rehearse: Rehearse | None = None
    """Makes the warm start's demonstrations from the base model's own samples."""
    one_start: bool = False
    """Whether every adapter starts from one that was warm-started on all roles."""
    needs_judge: bool = False
    fenced: bool = False
    """Whether ground truth must be kept from training, even from the choice of its tasks."""
    alarms: tuple[Alarm, ...] = ()
    without_objective: str = (
        "The objective is undefined on the loop tasks, so the last round counts as the peak."
    )
    """What the user is told in that case."""
    take_notes: Callable[[Sequence[Episode]], Mapping[str, str]] = lambda episodes: {}
    """What later rounds should know of these episodes. The first note under a key stays."""
    probe: Play | None = None
    """A further play of each held-out task. Its facts join the metrics, but it is not counted as `scored`."""
    space: Space | None = None
    """The profiles that the `climb` controller moves through."""
    withheld: Callable[[Facts], Facts] | None = None
    """An episode's facts, had its first player abstained. With it, a run is set beside a confidence
    threshold, which needs the facts `correct` and `wrong`, `pass_rate` and `hallucination_rate`."""
