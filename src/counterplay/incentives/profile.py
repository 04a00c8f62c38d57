"""A profile prices the facts of an outcome, for each role. It knows no game."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

Facts = Mapping[str, float]
"""What happened in an episode, as counts and shares. A fact that is left out is 0."""

Prices = Mapping[str, float]
"""What one unit of each fact is worth. A fact that is left out is free."""

Profile = Mapping[str, Prices]
"""Each role's prices."""

Dials = Mapping[str, int]
"""How many notches each dial is turned. A dial that is left out is at 0."""


@dataclass(frozen=True)
class Space:
    """Profiles with no names: one for each setting of some dials."""

    dials: tuple[str, ...]
    profile: Callable[[Dials], Profile]


def price(prices: Prices, facts: Facts) -> float:
    # Rounded, so that rewards which are equal on paper are equal here, and their group is flat.
    return round(sum(prices.get(name, 0.0) * amount for name, amount in facts.items()), 12)
