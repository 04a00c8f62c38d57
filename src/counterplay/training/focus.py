"""Spend samples where they teach: a flat group costs as much as any other, and moves no weight."""

from collections.abc import Callable, Sequence

from counterplay.games.episode import Group
from counterplay.games.game import Block
from counterplay.runs.state import State
from counterplay.tasks.record import Task

LEAST_WEIGHT = 0.05
"""So that a task which was out of reach comes up again, once the model may have learned enough."""


def weigher(state: State, block: Block) -> Callable[[Task], float]:
    """A task's chance of a group that is not flat. One that is new gets the rate of all so far."""
    own = [counts for key, counts in state.taught.items() if key.startswith(f"{block.turns[0]}/")]
    usual = (sum(taught for _, taught in own) + 1) / (sum(groups for groups, _ in own) + 2)

    def weight(task: Task) -> float:
        groups, taught = state.taught.get(_key(block, task), (0, 0))
        return max((taught + usual) / (groups + 1), LEAST_WEIGHT * usual)

    return weight


def note(state: State, block: Block, groups: Sequence[Group], gains: Sequence[Sequence[float]]) -> None:
    for group, advantages in zip(groups, gains, strict=True):
        key = _key(block, group.episodes[0].task)
        count, taught = state.taught.get(key, (0, 0))
        state.taught[key] = count + 1, taught + any(advantages)


def _key(block: Block, task: Task) -> str:
    # By block, since what is flat for one role need not be for another.
    return f"{block.turns[0]}/{task.source}/{task.id}"
