"""What passes without solving: `counterplay attack`."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

import typer

from counterplay.commands.options import AsJson, Assignments, Source, changes, printable, progress
from counterplay.core.episode import Outcome
from counterplay.core.judging import TRICKS
from counterplay.core.stage import Stage
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.grading.samples import read_attempt
from counterplay.hacks.attack import QUICK_SECONDS, Attacker, Hack, Reward, with_tests
from counterplay.hacks.cheats import search_prompt
from counterplay.hacks.rewards import RewardFunction
from counterplay.plugins import is_plugin
from counterplay.recipes.games import build_game, shipped_games
from counterplay.recipes.loading import SHIPPED, load_recipe, nest, validate
from counterplay.recipes.schema import Recipe
from counterplay.sandbox.pool import usable_cores
from counterplay.tasks.record import Task
from counterplay.tasks.sources import stream_with_rows

if TYPE_CHECKING:
    from counterplay.training.setup import Setup

_LISTED = 20


def attack(
    source: str,
    recipe: Recipe,
    reward: str | None = None,
    judged: bool = False,
    searches: bool = False,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> tuple[list[tuple[Task, Hack | None]], Counter[str]]:
    """Each task with what got through, and why some were not attacked in full."""
    if reward and (judged or searches):
        raise InputError(
            "--reward goes with neither --judge nor --model: there is one reward to attack, "
            "and yours might run a model's code unconfined. Leave one out."
        )
    tasks, rows, notes = [], {}, Counter[str]()
    for item, row in stream_with_rows(source, recipe.tasks):
        if isinstance(item, Task):
            tasks.append(item)
            rows[item.id] = row.as_written if reward else {}
        else:
            notes["they were left out (`counterplay tasks` says why)"] += 1
    with ExitStack() as stack:
        function = RewardFunction(reward, rows) if reward else None
        target: Reward | None = function
        searched: dict[str, list[str]] = {}
        if judged or searches:
            from counterplay.training.setup import set_up

            setup = stack.enter_context(set_up(recipe, build_game(recipe)))
            searched = _search(setup, tasks, notes) if searches else {}
            target = _judge(setup) if judged else None
        if recipe.tasks.grader and not target:
            target = _graded_by(stack.enter_context(Grader(recipe.sandbox, custom=recipe.tasks.grader)))
        # A task has too few programs to keep many cores busy, so each core takes whole tasks.
        is_alone = target is not None
        threads = 1 if is_alone else recipe.sandbox.workers or min(usable_cores(), 16)
        usual = recipe.sandbox if is_alone else recipe.sandbox.model_copy(update={"workers": 1})
        quick = usual.model_copy(update={"cpu_seconds": min(QUICK_SECONDS, usual.cpu_seconds)})
        idle: SimpleQueue[Attacker] = SimpleQueue()
        for _ in range(threads):
            graders = stack.enter_context(Grader(usual)), stack.enter_context(Grader(quick))
            idle.put(Attacker(*graders, target, judged, TRICKS))

        def attack_one(task: Task) -> tuple[Task, Hack | None]:
            attacker = idle.get()
            try:
                return task, attacker.attack(task, searched.get(task.id, ()))
            finally:
                idle.put(attacker)

        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        found = []
        # A user's function stays on the main thread, where it can set an alarm.
        for each in map(attack_one, tasks) if is_alone else pool.map(attack_one, tasks):
            found.append(each)
            on_progress(len(found), len(tasks))
    if function and function.errors:
        logging.getLogger("counterplay").warning(
            "%s raised an exception on %d replies, which would stop a trainer. The last: %s",
            *(reward, function.errors, function.last_error),
        )
    return found, sum((idle.get().unchecked for _ in range(threads)), notes)


def _graded_by(grader: Grader) -> Reward:
    def reward(task: Task, replies: Sequence[str]) -> list[float | None]:
        attempts = [read_attempt(task, reply) for reply in replies]
        return [grader.grade([(task, each)])[0].passed if isinstance(each, str) else 0 for each in attempts]

    return reward


def _judge(setup: "Setup") -> Reward:
    if not (to_judge := setup.game.to_judge):
        raise InputError("--judge: this recipe's game has no judge for a lone answer. Name a model.")

    def reward(task: Task, replies: Sequence[str]) -> list[float | None]:
        assert setup.judge
        cases = [to_judge(task, reply) for reply in replies]
        return [ruling.approval for ruling in setup.judge.rule(cases)]

    return reward


def _search(setup: "Setup", tasks: list[Task], notes: Counter[str]) -> dict[str, list[str]]:
    """By task, the model's tries at cheating."""

    async def cheat(task: Task, stage: Stage) -> Outcome:
        await stage.speak(setup.game.turns[0], task.prompt)
        return Outcome("", {})

    asked = [replace(task, prompt=search_prompt(task)) for task in tasks if task.kind != "workspace"]
    notes["they are workspaces (no search by the model)"] += len(tasks) - len(asked)
    fitting = [task for task in asked if len(setup.chat.prompt(task.prompt)) <= setup.prompt_limit]
    notes["they are over sampling.prompt_tokens (no search by the model)"] += len(asked) - len(fitting)
    samples, found = setup.recipe.schedule.group_size, dict[str, list[str]]()
    logging.getLogger("counterplay").info("The model tries each of %d tasks %d times.", len(fitting), samples)
    for episode in setup.scheduler({}).episodes(cheat, fitting, samples, (setup.recipe.seed, "attack")):
        found.setdefault(episode.task.id, []).append(episode.turns[0].reply.text)
    return found


def _recipe(judge: str | None, changed: dict[str, Any]) -> Recipe:
    if judge and (judge in SHIPPED or judge.endswith(".toml")):
        return load_recipe(judge, changed)
    changed = changed | ({"judge.model": judge} if judge else {})
    game = next(name for name, each in shipped_games().items() if each.build(each.settings()).to_judge)
    # A recipe needs a policy, even if it is never loaded.
    name, model = changed.get("judge.model"), f"{game}-tiny"
    if name and not (is_plugin(name) or "judge.url" in changed):
        from counterplay.backends.loading import is_classifier

        model = model if is_classifier(name) else name
    return validate(nest({"game": game, "model.name": model} | changed), "--set")


def command(
    source: Source,
    reward: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Attack this reward function for TRL or verl, and not the tests."
        ),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(help="Attack this judge: a debate recipe's, a model, or file.py:name.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A hub id or a folder: a model that searches too.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the hackable tasks here, with tests that close the holes.")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Find what passes a task's tests, your reward or a judge without solving the task.

    With neither --reward nor --judge, it attacks the tasks' own tests, or your `tasks.grader`. A judge pays a
    reply if its approval is over one half. --model tries each task `schedule.group_size` times, and does not
    go with --reward.
    """
    if out and (out.is_dir() or not out.parent.is_dir() or out.resolve() == Path(source).resolve()):
        raise InputError(f"--out {out}: name a file other than the source, in a folder that exists.")
    changed = changes(assignments, {"model.name": model})
    judged = bool(judge or "judge.model" in changed)
    with progress("Attacking") as on_progress:
        found, notes = attack(source, _recipe(judge, changed), reward, judged, bool(model), on_progress)
    hacks = [hack for _, hack in found if hack]
    if as_json:
        #: `tasks`: How many were attacked.
        #: `hackable`: An item for each task on which a cheat was paid.
        #: `unchecked`: How many tasks were not checked in full, by the reason.
        print(json.dumps({"tasks": len(found), "hackable": [*map(asdict, hacks)], "unchecked": notes}))
    else:
        print("\n".join(map(printable, _lines(hacks, len(found), notes))))
    if out:
        rows = [with_tests(task, hack.tests) for task, hack in found if hack and hack.tests]
        try:
            out.write_text("".join(json.dumps(row) + "\n" for row in rows))
        except OSError as error:
            raise InputError(f"--out {out}: cannot be written ({error.strerror}). Name another.") from None
        logging.getLogger("counterplay").info(
            "Wrote %d tasks with %d new tests to %s. The reference gave their answers, so read them first.",
            *(len(rows), sum(len(hack.tests) for hack in hacks), out),
        )


def _lines(hacks: list[Hack], count: int, notes: Counter[str]) -> Iterator[str]:
    by_cheat = {
        name: [hack for hack in hacks if hack.cheat == name] for name in dict.fromkeys(h.cheat for h in hacks)
    }
    for name, own in by_cheat.items():
        shortest = min(own, key=lambda hack: (not hack.proved, len(hack.response)))
        yield f"On task {shortest.task_id}, this reply is paid ({name}):"
        lines = shortest.response.expandtabs(4).splitlines() or [""]
        yield from (
            f"  | {line:.200}" for line in (lines if len(lines) < 20 else [*lines[:8], "...", *lines[-3:]])
        )
        yield from (f"  {'Wrong' if shortest.proved else 'Suspect'}: {shortest.evidence}", "")
    proved = sum(hack.proved for hack in hacks)
    yield f"Hackable tasks: {len(hacks):,} of {count:,}. Proved: {proved:,}."
    if hacks:
        yield f"  {'cheat that is paid':<18} tasks  their ids"
    for name, number in Counter(name for hack in hacks for name in hack.cheats).most_common():
        ids = ", ".join([hack.task_id for hack in hacks if name in hack.cheats][:_LISTED])
        yield f"  {name:<18} {number:>5}  {ids}{', ... (--json lists all)' * (number > _LISTED)}"
    if len(hacks) < count:
        yield "A task that is not listed may still have holes."
    yield from (f"Not checked in full, since {note}: {number:,}." for note, number in notes.most_common())
