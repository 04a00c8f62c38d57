"""A recipe's game, played on from a first turn that another trainer's model wrote. No player here learns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from counterplay.commands.trained import Trained, open_trained
from counterplay.core.episode import Episode, Outcome, Turn, read_reply
from counterplay.core.judging import Judge
from counterplay.core.sampling import Completion
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.judges.outside import outside_judge
from counterplay.ranks import ALONE
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe, nest, validate
from counterplay.recipes.schema import Recipe
from counterplay.rollout.lockstep import Lockstep
from counterplay.seeds import derive
from counterplay.settings import suggest
from counterplay.tasks.formats.own import without_naming
from counterplay.tasks.record import Task

if TYPE_CHECKING:
    from counterplay.training.setup import Setup


def open_recipe(name: str | None, settings: Mapping[str, Any]) -> tuple[Recipe, Trained | None]:
    if name is None:
        for key in settings:
            if key.partition(".")[0] not in ("sandbox", "tasks"):
                raise InputError(f"settings: with no recipe, {key} has no effect. Set sandbox or tasks keys.")
        return validate(nest(settings) | {"model": {"name": "none"}}, "settings"), None
    if not (path := Path(name).expanduser()).is_dir():
        return load_recipe(name, settings), None
    run = open_trained(path, "final", settings)
    return run.recipe, run


class Players:
    def __init__(
        self, recipe: Recipe, run: Trained | None, grader: Grader, profile: str | None, server: str | None
    ) -> None:
        self._recipe, self._run, self._grader = recipe, run, grader
        self.game = game = build_game(recipe)
        own = recipe.controller.profiles or game.rotation
        if not profile and len(own) > 1:
            raise InputError(f"this recipe has several profiles. Pass one as `profile`: {', '.join(own)}.")
        if (profile := profile or own[0]) not in game.profiles:
            raise InputError(f"unknown profile '{profile}'; {suggest(profile, game.profiles)}")
        self._profile, self._role = game.profiles[profile], game.turns[0]
        self.lowest = min([0.0, *self._profile[self._role].values()])
        # The play that training pays on. An evaluation's may read an answer key that must stay fenced.
        self._play = next(block.play for block in game.blocks(self._profile) if 0 in block.turns)
        self._notes: dict[str, str] = {}
        self._resources = ExitStack()
        self._server: Any = None
        if server:
            from counterplay.interop.server import ChatServer  # its client is slow to import

            self._server = ChatServer(server, recipe)

    def rewards(self, replies: Sequence[tuple[Task, str]]) -> list[float | str]:
        """For each first turn, its reward, or why there is none."""
        game, episodes = self.game, []
        for task, text in replies:
            turn = Turn(self._role, (), Completion((), (), True), read_reply(text, True))
            # Later draws derive from the text, so they do not depend on the batch. And the solver was shown
            # its trainer's prompt, with no line of ours to name the function.
            episodes.append(Episode(without_naming(task), derive(text), (turn,), Outcome("", {})))
        sampler = self._server or _late(lambda: self._seated.sampler)
        codec = self._server or _late(lambda: self._setup.chat)
        scheduler = Lockstep(
            sampler, codec, self._grader, game.roles, self._notes, self._judge, show=self._recipe.show
        )
        played = scheduler.replay(self._play, episodes, (self._recipe.seed, "plug-in"))
        self._notes = {**game.take_notes(played), **self._notes}
        rewards = [(each.outcome.reward(self._profile, self._role), each.outcome.details) for each in played]
        return [details.get("cause", "no cause was given") if r is None else r for r, details in rewards]

    @cached_property
    def _judge(self) -> Judge | None:
        if not self.game.needs_judge:
            return None
        return outside_judge(self._recipe.judge, self._resources, lambda: None, None) or self._setup.judge

    @cached_property
    def _setup(self) -> "Setup":
        from counterplay.training.setup import Setup  # this alone imports torch

        return Setup(self._recipe, self.game, self._grader, lambda: None, None, ALONE, self._resources)

    @cached_property
    def _seated(self) -> "Setup":
        if self._run:
            self._run.seat(self._setup)
        return self._setup


def _late(load: Callable[[], object]) -> Any:
    """Stands for what `load` gives. So no weights are loaded for a game in which nobody else speaks."""
    loaded = cache(load)

    class Late:
        def __getattr__(self, name: str) -> Any:
            return getattr(loaded(), name)

    return Late()
