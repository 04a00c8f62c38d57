"""What each round is: its profile, its blocks, and whether it is taken back."""

from collections.abc import Sequence
from dataclasses import replace

from counterplay.errors import InputError
from counterplay.games.episode import Episode
from counterplay.games.game import Block, Game
from counterplay.incentives.climbing import climb
from counterplay.incentives.controllers import build_controller
from counterplay.incentives.profile import Profile
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, has_fallen
from counterplay.runs.state import State
from counterplay.seeds import generator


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
        objective = self._game.metrics[self._game.objective]
        return has_fallen(objective, state.baselines[state.last_kept], by_task(episodes))


def learning_blocks(recipe: Recipe, game: Game, profile: Profile) -> list[Block]:
    """A round's blocks, without the turns of frozen roles."""
    learns = [role not in recipe.schedule.frozen for role in game.turns]
    blocks = [replace(b, turns=tuple(t for t in b.turns if learns[t])) for b in game.blocks(profile)]
    return [block for block in blocks if block.turns]
