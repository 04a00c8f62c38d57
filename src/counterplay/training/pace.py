"""How long a run has left, from how long its steps and evaluations have taken."""

from collections import deque
from statistics import fmean

from counterplay.recipes.schema import Recipe
from counterplay.runs.state import State
from counterplay.tasks.splits import Splits

VALIDATIONS = 1.5
"""The last round is validated, and so is the peak if that is another round."""


class Pace:
    def __init__(self, recipe: Recipe, splits: Splits) -> None:
        self._schedule = recipe.schedule
        self._loop = len(splits.loop) * recipe.evaluation.loop_samples
        self._validation = len(splits.validation) * recipe.evaluation.validation_samples
        # One round's, so that each block counts by its share, and caches that have filled up show soon.
        self._steps: deque[float] = deque(maxlen=recipe.schedule.steps)
        self._evaluations: dict[int, float] = {}

    def stepped(self, seconds: float) -> None:
        self._steps.append(seconds)

    def evaluated(self, episodes: int, seconds: float) -> None:
        self._evaluations[episodes] = seconds

    def seconds_left(self, state: State, is_evaluated: bool) -> float | None:
        """`is_evaluated` says whether the present round's evaluation is over."""
        if not self._steps:
            return None
        rounds = self._schedule.rounds - state.round + 1
        steps = (rounds * self._schedule.steps - state.step) * fmean(self._steps)
        loops = (rounds - is_evaluated) * self._evaluation(self._loop)
        # The first validation also started the sandbox and filled caches, and a larger batch is no slower.
        by_loop = self._evaluation(self._loop) * max(1, self._validation / max(1, self._loop))
        return steps + loops + VALIDATIONS * min(self._evaluation(self._validation), by_loop)

    def _evaluation(self, episodes: int) -> float:
        """A large batch costs less for each episode, so a size that has been timed is not scaled."""
        nearest = min(self._evaluations, key=lambda size: abs(size - episodes), default=0)
        return self._evaluations[nearest] * episodes / nearest if nearest else 0.0
