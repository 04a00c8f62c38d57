"""What each round is: its profile, its blocks, its tasks, and whether it is taken back."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from counterplay.core.controllers import build_controller, climb
from counterplay.core.episode import Episode, Group, Profile
from counterplay.core.game import Block, Game
from counterplay.errors import InputError
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, has_fallen
from counterplay.runs.state import State
from counterplay.seeds import generator
from counterplay.tasks.record import Task


class Steering:
    def __init__(self, recipe: Recipe, game: Game) -> None:
        self._settings, self._seed, self._game = recipe.controller, recipe.seed, game
        self._controller = build_controller(recipe.controller)
        self._space = game.space if self._settings.kind == "climb" else None

    def choose(self, state: State) -> None:
        """Note in `state` the profile of the round that begins."""
        names, rng = (
            self._settings.profiles or self._game.rotation,
            generator(self._seed, "controller", state.round),
        )
        if self._space:
            state.dials.append(climb(self._space.dials, state.dials, state.history, rng))
            state.profiles.append("climb")
            return
        name = names[0] if len(names) == 1 else self._controller(names, state.history, rng)
        if not isinstance(name, str) or name not in names:
            raise InputError(f"{self._settings.kind} chose {name!r}; it must return one of {names}.")
        state.profiles.append(name)

    def profile(self, state: State) -> Profile:
        """Of the latest round that has begun."""
        return (
            self._space.profile(state.dials[-1]) if self._space else self._game.profiles[state.profiles[-1]]
        )

    def undoes(self, state: State, episodes: Sequence[Episode]) -> bool:
        """Whether the round that ends with these episodes on the loop tasks is taken back."""
        if not (self._settings.undo and state.round):
            return False
        objective = self._game.summed[self._game.objective]
        return has_fallen(objective, state.baselines[state.last_kept], by_task(episodes))


def learning_blocks(recipe: Recipe, game: Game, profile: Profile) -> list[Block]:
    """A round's blocks, without the turns of frozen roles."""
    learns = [role not in recipe.schedule.frozen for role in game.turns]
    blocks = [replace(b, turns=tuple(t for t in b.turns if learns[t])) for b in game.blocks(profile)]
    return [block for block in blocks if block.turns]


LEAST_WEIGHT = 0.05
"""So that a task which was out of reach comes up again, once the model may have learned enough."""


def weigher(state: State, block: Block) -> Callable[[Task], float]:
    """A task's chance of a group that is not flat. One that is new gets the rate of all so far.

    A flat group costs as much as any other, and moves no weight.
    """
    own = [counts for key, counts in state.taught.items() if key.startswith(f"{block.turns[0]}/")]
    usual = (sum(taught for _, taught in own) + 1) / (sum(groups for groups, _ in own) + 2)

    def weight(task: Task) -> float:
        groups, taught = state.taught.get(_key(block, task), (0, 0))
        return max((taught + usual) / (groups + 1), LEAST_WEIGHT * usual)

    return weight


def note_focus(state: State, block: Block, groups: Sequence[Group], gains: Sequence[Sequence[float]]) -> None:
    for group, advantages in zip(groups, gains, strict=True):
        key = _key(block, group.episodes[0].task)
        count, taught = state.taught.get(key, (0, 0))
        state.taught[key] = count + 1, taught + any(advantages)


def _key(block: Block, task: Task) -> str:
    # By block, since what is flat for one role need not be for another.
    return f"{block.turns[0]}/{task.source}/{task.id}"
