"""Teach each role its format by imitation. A small model hardly ever abstains, so reward alone cannot."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from counterplay.core.episode import Demonstration
from counterplay.core.sampling import Tokens
from counterplay.core.seams import Lesson
from counterplay.errors import InputError
from counterplay.rollout.demonstrations import follow, read_scripts
from counterplay.runs.config import Config
from counterplay.runs.folder import Files, RunFolder
from counterplay.seeds import generator
from counterplay.tasks.splits import Splits, fingerprint
from counterplay.training.setup import Setup

log = logging.getLogger("counterplay")


def has_warm_start(setup: Setup) -> bool:
    settings = setup.recipe.warm_start
    return bool(settings.run or settings.file or (settings.tasks and setup.game.rehearse))


def warm_start(setup: Setup, splits: Splits) -> int:
    """Returns the number of demonstrations."""
    game, settings, address = setup.game, setup.recipe.warm_start, (setup.recipe.seed, "warm start")
    if settings.run:
        return carry_on(setup, splits, Path(settings.run))
    if settings.file:
        scripts = read_scripts(Path(settings.file))
        tasks = [task for task in splits.train if task.id in scripts]
        if not tasks:
            raise InputError(f"{settings.file}: no task_id in it is the id of a training task.")
        if unused := len(scripts.keys() - {task.id for task in tasks}):
            log.warning(
                "%s: %d ids are not those of training tasks, and are left out.", settings.file, unused
            )
        demonstrations = setup.scheduler({}).demonstrations(
            partial(follow, game.play, scripts), tasks, address
        )
    elif settings.tasks and game.rehearse:
        tasks = splits.draw(generator(*address), settings.tasks)
        demonstrations = setup.scheduler({}).demonstrations(game.rehearse, tasks, address)
    else:
        return 0
    for name, role in game.roles.items():
        if count := sum(shown.role == name for shown in demonstrations):
            log.info("Warm start: %d demonstrations for the %s.", count, name)
        elif not settings.file:
            log.warning(
                "No %s reply was fit for the warm start. Raise warm_start.tasks or %s.", name, role.limit_key
            )
    imitate(setup, demonstrations)
    return len(demonstrations)


def copy_start(setup: Setup, source: RunFolder) -> int:
    """As `warm_start`, from a run that has done it."""
    files, (state, _) = source.read_snapshot(0), source.read_checkpoint()
    setup.learner.load(_from_first(files, setup.adapters) if setup.game.one_start else files)
    return state.counts["demonstrations"]


def carry_on(setup: Setup, splits: Splits, run: Path) -> int:
    """In place of a warm start, take another run's latest adapters."""

    def read() -> tuple[Config, Files, set[str]]:
        folder = RunFolder(run)
        trained = {each["fingerprint"] for each in folder.read_tasks()["train"]}
        return folder.read_config(), folder.read_checkpoint()[1], trained

    config, files, trained = setup.ranks.first(read)
    if config.digests["model.name"] != setup.policy.digest:
        raise InputError(
            f"{run} was trained on another base model. Use --model {config.recipe['model']['name']}."
        )
    for adapter in setup.adapters:
        if not any(name.startswith(f"adapters/{adapter}/") for name in files):
            raise InputError(
                f"{run} has no adapter for the {adapter}. Continue it under its own game and arm."
            )
    setup.learner.load({name.removeprefix("adapters/"): content for name, content in files.items()})
    if seen := sum(fingerprint(task).hex() in trained for task in (*splits.loop, *splits.validation)):
        log.warning(
            "%d held-out tasks were among the training tasks of %s, and will flatter the metrics.", seen, run
        )
    return 0


def _taught(prompt: Tokens, lead: Tokens, reply: Tokens, share: float) -> Lesson:
    """The tokens that skip the reasoning are given and not taught, or the model would learn not to reason."""
    given = len(lead) if reply[: len(lead)] == lead else 0
    return Lesson(prompt + reply[:given], reply[given:], share)


def imitate(setup: Setup, demonstrations: Sequence[Demonstration]) -> None:
    recipe, policy, settings = setup.recipe, setup.policy, setup.recipe.warm_start
    game, learner, first = setup.game, setup.learner, setup.adapters[0]
    by_adapter: dict[str, list[list[Lesson]]] = {}
    for shown in demonstrations:
        chat = setup.chat.of(shown.role)
        prompt, lead = chat.prompt(shown.prompt), chat.layout.lead
        shares = [(shown.text, 1 - sum(shown.otherwise.values())), *shown.otherwise.items()]
        replies = [_taught(prompt, lead, chat.reply(text), share) for text, share in shares if share]
        if all(
            len(each.prompt) + len(each.reply) <= (policy.network.context or math.inf) for each in replies
        ):
            adapter = first if game.one_start else game.roles[shown.role].adapter
            by_adapter.setdefault(adapter, []).append(replies)

    def batches(adapter: str) -> Iterator[tuple[list[Lesson], float]]:
        shown, rng = by_adapter[adapter], generator(recipe.seed, "warm start", adapter)
        order = [index for _ in range(settings.epochs) for index in rng.permutation(len(shown))]
        for start in range(0, len(order), settings.batch_size):
            setup.heartbeat()
            batch = [each for index in order[start : start + settings.batch_size] for each in shown[index]]
            yield batch, settings.learning_rate * (1 - start / len(order))

    for adapter in by_adapter:
        learner.imitate(adapter, batches(adapter))
    if game.one_start and len(setup.adapters) > 1:
        learner.load(_from_first(learner.save(), setup.adapters))


def _from_first(snapshot: Files, adapters: Sequence[str]) -> Files:
    """A snapshot in which every adapter is a copy of the first."""
    prefix = f"{adapters[0]}/"
    own = {
        name.removeprefix(prefix): content for name, content in snapshot.items() if name.startswith(prefix)
    }
    return {f"{adapter}/{name}": content for adapter in adapters for name, content in own.items()}
