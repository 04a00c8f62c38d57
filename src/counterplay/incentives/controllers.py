"""Controllers pick the next round's profile. Each is a function of the rounds so far, and keeps no state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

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
    """A finished round: its profile, and the value on the loop tasks before and after it."""

    profile: str
    before: float
    after: float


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
