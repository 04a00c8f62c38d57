"""Controllers pick the next round's profile. Each is a function of the rounds so far, and keeps no state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from counterplay.core.episode import Dials
from counterplay.errors import InputError
from counterplay.plugins import is_plugin, load_plugin
from counterplay.settings import Settings, suggest

KINDS = ("thompson", "random", "climb")


class ControllerSettings(Settings):
    kind: str = "thompson"
    """`thompson`, `random`, `climb`, or your own `file.py:name`."""
    profiles: tuple[str, ...] = ()
    """The profiles to pick from; the game's own choice if empty. One name fixes the profile."""
    feedback: Literal["level", "gain"] = "level"
    """What `thompson` credits a profile with: the round's value, or its gain over the round before."""
    discount: float = Field(0.9, gt=0, le=1)
    """Each round, `thompson` multiplies the weight of all earlier rounds by this."""
    undo: bool = False
    """Whether a round that clearly lowered the value on the loop tasks is taken back."""

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind not in KINDS and not is_plugin(kind):
            raise ValueError(f"unknown controller '{kind}'; {suggest(kind, KINDS)}")
        return kind


@dataclass(frozen=True)
class Round:
    """A finished round, as a controller sees it."""

    profile: str
    """The name of its profile."""
    before: float
    """The objective on the loop tasks before it."""
    after: float
    """The same after it."""


Controller = Callable[[Sequence[str], Sequence[Round], np.random.Generator], str]


def _feedback(history: Sequence[Round], settings: ControllerSettings) -> list[float]:
    return [past.after - past.before if settings.feedback == "gain" else past.after for past in history]


def discounted(history: Sequence[Round], settings: ControllerSettings) -> dict[str, tuple[float, float]]:
    """The discounted count and mean feedback of each profile that has run."""
    tallies: dict[str, tuple[float, float]] = {}
    for past, feedback in zip(history, _feedback(history, settings), strict=True):
        tallies = {name: (count * settings.discount, mean) for name, (count, mean) in tallies.items()}
        count, mean = tallies.get(past.profile, (0.0, 0.0))
        tallies[past.profile] = (count + 1, (count * mean + feedback) / (count + 1))
    return tallies


def thompson(
    settings: ControllerSettings, profiles: Sequence[str], history: Sequence[Round], rng: np.random.Generator
) -> str:
    """Discounted Thompson sampling, after one shuffled pass over all profiles."""
    tallies = discounted(history, settings)
    if untried := [name for name in profiles if name not in tallies]:
        return uniform(untried, history, rng)
    # The width follows the feedback, so a value table in other units needs no retuning.
    feedback = _feedback(history, settings)
    if len(set(feedback)) == 1:  # the deviation of equal numbers is not always exactly 0
        return uniform(profiles, history, rng)
    width = np.std(feedback)
    counts, means = np.array([tallies[name] for name in profiles]).T
    return profiles[int(np.argmax(rng.normal(means, width / np.sqrt(counts + 1e-12))))]


def uniform(profiles: Sequence[str], history: Sequence[Round], rng: np.random.Generator) -> str:
    return profiles[int(rng.integers(len(profiles)))]


def build_controller(settings: ControllerSettings) -> Controller:
    if is_plugin(settings.kind):
        own: Controller = load_plugin(settings.kind)
        if not callable(own):
            raise InputError(
                f"controller.kind: {settings.kind} is not a function. "
                "A controller is called as name(profiles, history, rng), and returns a profile's name."
            )
        return own
    return uniform if settings.kind == "random" else partial(thompson, settings)


MOST_NOTCHES = 3


def climb(
    names: Sequence[str], played: Sequence[Dials], history: Sequence[Round], rng: np.random.Generator
) -> dict[str, int]:
    """The next round's dials, on a hill climb from 0. `played` has those of each round in `history`.

    Rounds alternate. One plays the best table so far, and the next a neighbour, which takes over if it gains
    more than the round before it did. Gains shrink as training goes on, so in doubt the climb stays put.
    """
    if not played:
        return dict.fromkeys(names, 0)
    if len(played) % 2 == 0:
        return dict(played[-1] if _won(history) else played[-2])
    best = played[-1]
    moves = [(name, sign) for name in names for sign in (-1, 1) if abs(best[name] + sign) <= MOST_NOTCHES]
    neighbours = [{**best, name: best[name] + sign} for name, sign in moves]
    before = played[-3] if len(played) > 1 else best
    if (onward := {name: 2 * best[name] - before[name] for name in names}) in neighbours:
        return onward  # a move that won is tried once more
    fresh = [each for each in neighbours if each not in played] or neighbours
    return fresh[int(rng.integers(len(fresh)))]


def _won(history: Sequence[Round]) -> bool:
    usual, trial = (past.after - past.before for past in history[-2:])
    return trial > max(usual, 0)
