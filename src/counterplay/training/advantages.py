"""How much better each episode did than its group."""

from collections.abc import Sequence
from statistics import fmean, stdev


def advantages(rewards: Sequence[float | None], scale: bool = False) -> list[float]:
    """The reward minus the group's mean. An unscored episode gets 0 and does not move the mean."""
    scored = [reward for reward in rewards if reward is not None]
    if len(set(scored)) < 2:  # the mean of equal numbers is not always exactly that number
        return [0.0] * len(rewards)
    mean, spread = fmean(scored), (stdev(scored) + 1e-4 if scale else 1.0)
    return [0.0 if reward is None else (reward - mean) / spread for reward in rewards]
