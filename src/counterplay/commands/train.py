"""One run, begun or resumed."""

import datetime
import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from counterplay.commands.display import metrics_table, watching
from counterplay.commands.options import AsJson, Assignments, Model, Tasks, changes
from counterplay.commands.trained import WEIGHT_KEYS, open_trained
from counterplay.core.controllers import build_controller
from counterplay.errors import InputError
from counterplay.ranks import ALONE, Ranks, launched
from counterplay.recipes.games import build_game, digest_game, same_start
from counterplay.recipes.loading import load_recipe, shipped_names
from counterplay.recipes.schema import Recipe
from counterplay.report.verdict import against_rival
from counterplay.rollout.demonstrations import read_scripts
from counterplay.runs.config import dated, digest_tasks, new_config, refuse_changes, refuse_other_inputs
from counterplay.runs.folder import FINDINGS, RunFolder
from counterplay.runs.records import task_list
from counterplay.runs.state import Progress
from counterplay.runs.trackers import TrackedFolder
from counterplay.tasks.record import Skipped
from counterplay.tasks.splits import Splits
from counterplay.training.first_rank import kept_by_first

log = logging.getLogger("counterplay")

FEW_TASKS = 30  # below this, resampling tasks gives intervals that are clearly too narrow


def train(
    recipe: str | os.PathLike[str], *, out: str | os.PathLike[str], settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train by a shipped recipe or a TOML file, and return what `summary.json` holds.

    `settings` maps dotted keys to values, as `--set` does. The same call again resumes the run in `out`.
    """
    return run(load_recipe(os.fspath(recipe), settings), Path(out))


def run(
    recipe: Recipe,
    out: Path,
    show: Callable[[Progress], None] = lambda progress: None,
    start: Path | None = None,
) -> dict[str, Any]:
    """`start` is a run whose warm start is the same as this one's, and is copied if it has got that far."""
    game = build_game(recipe)
    with (
        _ranks(recipe.model.device) as ranks,
        (folder := kept_by_first(TrackedFolder(out, recipe), ranks)).claimed(),
    ):
        digests = _check_resume(folder, recipe)
        ranks.first(lambda: check_inputs(recipe, is_resumed=bool(digests)))
        date = recipe.date or ranks.first(lambda: _first_day(out, start))
        show(Progress("reading tasks"))
        # These import torch, so they wait until the recipe is known to be good.
        from counterplay.training.judge_check import check_judge
        from counterplay.training.loop import Trainer
        from counterplay.training.setup import set_up
        from counterplay.training.stopping import deferred_signals

        with (
            deferred_signals(ranks) as heartbeat,
            set_up(dated(recipe, date), game, heartbeat, out / "judge.sqlite", ranks) as setup,
        ):
            splits = setup.splits(folder if digests else None)
            tell_tasks(splits)
            found = {"tasks.source": digest_tasks(splits)}
            refuse_other_inputs(digests, found, out)
            show(Progress("loading the model"))
            found |= setup.digests
            refuse_other_inputs(digests, found, out)
            if any(theirs != found for theirs in ranks.each(lambda: found)):
                raise InputError("the ranks have different tasks or models. Give every host the same files.")
            trainer = Trainer(setup, splits, folder, show)  # from here on, what is spent is counted
            if game.judge_check and recipe.judge.check != "off" and not digests:
                show(Progress("checking the judge"))
                check_judge(setup, game.judge_check, splits.loop)
            folder.write("config.json", new_config(recipe, game, found, date).model_dump(mode="json"))
            folder.write("tasks.json", task_list(splits))
            return trainer.run(_shared_start(start, recipe, found))


def _first_day(out: Path, start: Path | None) -> datetime.date:
    """A resumed run keeps its own, and an arm takes that of the run whose warm start it may copy."""
    begun = [folder for path in (out, start) if path and (folder := RunFolder(path)).checkpoints()]
    return (begun[0].read_config().date if begun else None) or datetime.date.today()


def _ranks(device: str) -> AbstractContextManager[Ranks]:
    if launched()[1] == 1:
        return nullcontext(ALONE)
    from counterplay.backends.distributed import joined

    return joined(device)


def check_inputs(recipe: Recipe, is_resumed: bool = False) -> None:
    """What would otherwise fail only once the weights have loaded."""
    build_controller(recipe.controller)
    if is_resumed:
        return
    if recipe.warm_start.run:
        shape = {key: attrgetter(key)(recipe) for key in WEIGHT_KEYS}
        open_trained(Path(recipe.warm_start.run), "final", shape)
    elif recipe.warm_start.file:
        read_scripts(Path(recipe.warm_start.file))


def tell_tasks(splits: Splits) -> None:
    log.info(
        "Tasks: %d training, %d loop, %d validation.",
        *map(len, (splits.train, splits.loop, splits.validation)),
    )
    tell_skipped(splits.skipped)
    if len(splits.validation) < FEW_TASKS:
        log.warning(
            "With under %d validation tasks, the figures will be rough and their intervals too narrow. "
            "Progress and the peak are measured on the loop tasks, and may disagree with them.",
            FEW_TASKS,
        )


def tell_skipped(skipped: Sequence[Skipped]) -> None:
    reasons = Counter(each.reason for each in skipped).most_common()
    for reason, count in reasons[:3]:
        log.warning("Left out %d: %s.", count, reason.rstrip("."))
    if others := sum(count for _, count in reasons[3:]):
        log.warning("Left out %d for other reasons.", others)


def _shared_start(start: Path | None, recipe: Recipe, digests: dict[str, str]) -> RunFolder | None:
    if start is None or not (source := RunFolder(start)).checkpoints():
        return None
    config = source.read_config()
    return source if config.digests == digests and same_start(config.as_recipe(start), recipe) else None


def _check_resume(folder: RunFolder, recipe: Recipe) -> dict[str, str]:
    """The digests that the inputs must match. A folder with no checkpoint has nothing to lose."""
    if not folder.checkpoints():
        return {}
    config = folder.read_config()
    refuse_changes(config.as_recipe(folder.path), recipe, folder.path)
    if config.game_digest not in ("", digest_game(recipe.game)):
        log.warning(
            "%s has been edited since this run last played it. It goes on under the new rules.", recipe.game
        )
    state, _ = folder.read_checkpoint()
    if len(state.profiles) > recipe.schedule.rounds:
        raise InputError(
            f"{folder.path} has reached round {len(state.profiles)}, so schedule.rounds cannot be "
            f"{recipe.schedule.rounds}. Raise it, or pass another --out."
        )
    return config.digests


def dry_run(recipe: Recipe) -> dict[str, Any]:
    if launched()[1] > 1:
        raise InputError("a dry run is one process. Start it without torchrun.")
    game = build_game(recipe)
    check_inputs(recipe)

    from counterplay.training.dry_run import estimate_memory, try_a_step, try_services
    from counterplay.training.setup import set_up

    with set_up(recipe, game) as setup:
        try_services(setup)
        splits = setup.splits()
        tell_tasks(splits)
        memory = estimate_memory(setup)
        log.info("Loading %.1f GB of weights, to time one step.", memory.weights)
        trial = try_a_step(setup, splits)
    sizes = {name: len(getattr(splits, name)) for name in ("train", "loop", "validation", "skipped")}
    steps = recipe.schedule.rounds * recipe.schedule.steps
    #: `tasks`: How many are in `train`, `loop` and `validation`, and how many were `skipped`.
    #: `steps`: The optimizer steps of the whole run.
    #: `memory_gb`: Estimates for the `weights`, the `adapters` with their optimizer, the sampler's `cache`
    #: and the `update`, beside what the `device` has.
    return {"tasks": sizes, "steps": steps, "memory_gb": asdict(memory), **asdict(trial)}


def dry_run_for(recipe: Recipe, machine: str) -> dict[str, Any]:
    """It reads the models' configurations, and nothing else."""
    from counterplay.training.machines import Machine, ways_to_train
    from counterplay.training.setup import set_up

    gpus, here = Machine.parse(machine), recipe.model.model_copy(update={"device": "cpu"})
    with set_up(recipe.model_copy(update={"model": here}), build_game(recipe)) as setup:
        ways = [asdict(way) | {"peak_gb": way.memory.peak} for way in ways_to_train(setup, gpus)]
    #: `machine`: The `count` of GPUs, and the `gigabytes` of each.
    #: `ways`: Each way to train, with its `name`, whether it `fits`, its `memory` and `peak_gb` on each GPU
    #: that trains, its `ranks` and `serving_gpus`, and the `settings` to change.
    return {"machine": asdict(gpus), "ways": ways}


def command(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="RECIPE", help="A shipped name or a TOML file. With --from, that run's own."),
    ] = None,
    model: Model = None,
    tasks: Tasks = None,
    arm: Annotated[
        str | None, typer.Option(help="A named variant of the recipe, such as fixed-default.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Every random draw derives from it.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The run folder.", show_default="runs/RECIPE/ARM-SEED, or RUN-continued"),
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's latest adapters.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the tasks, judge and sandbox, and estimate memory and time."),
    ] = False,
    machine: Annotated[
        str | None,
        typer.Option(metavar="8xH100", help="With --dry-run: what fits these GPUs, and with which settings."),
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train one run. The same command again resumes it.

    It writes the run folder, and prints each metric on the validation tasks at the start, the peak and the
    end. Progress goes to stderr. A dry run writes nothing.
    """

    flags = {"model.name": model, "tasks.source": tasks, "arm": arm, "seed": seed}
    resolved = _resolve(recipe, earlier, changes(assignments, flags))
    if machine is not None:
        if not dry_run:
            raise InputError("--machine is for an estimate. Add --dry-run.")
        _advise(dry_run_for(resolved, machine), as_json)
        return
    if dry_run:
        _estimate(resolved, as_json)
        return
    if out is None:
        usual = Path("runs", Path(recipe or "").stem, f"{resolved.arm}-{resolved.seed}")
        out = Path(f"{earlier.resolve()}-continued") if earlier else usual
    if launched()[0]:  # the first rank speaks for all
        logging.getLogger("counterplay").setLevel(logging.ERROR)
        run(resolved, out)
        return
    with watching() as show:
        summary = run(resolved, out, show)
    if as_json:
        print(json.dumps(summary))
        return
    columns = {"initial": summary["initial"], f"peak (round {summary['peak_round']})": summary["peak"]}
    columns["final"] = summary["final"]
    if summary["change"]:
        columns["final - initial, paired"] = summary["change"]
    print("\nOn the validation tasks, with 95% intervals:\n")
    print(metrics_table(columns), end="\n\n")
    if said := against_rival([summary]):
        print(said)
    if unscored := summary["counts"]["unscored"]:
        print(f"Episodes that could not be scored, and are in no rate: {unscored}.")
    if findings := summary["counts"]["findings"]:
        print(f"Episodes that need a look: {findings}, in {out / FINDINGS}.")
    print(f"The trained weights are in {out / 'adapters'}.")
    print(f"Next, `counterplay report`, `ask` and `export` each take {out}.")


def _resolve(name: str | None, earlier: Path | None, changed: dict[str, Any]) -> "Recipe":

    changed |= {"warm_start.run": str(earlier)} if earlier else {}
    if name:
        return load_recipe(name, changed)
    if not earlier:
        raise InputError(f"name a recipe: a TOML file, or one of {', '.join(shipped_names())}.")
    if "arm" in changed:
        raise InputError("--arm picks a variant of a recipe. Name that recipe too.")
    return open_trained(earlier, "final", changed).recipe


def _advise(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    print("Estimates for each GPU that trains, with every prompt and reply at its limit. Nothing was run.")
    for way in found["ways"]:
        memory, verdict = way["memory"], "fits" if way["fits"] else "does not fit"
        print(
            f"\n{way['name'].capitalize()}: {verdict}, with {way['peak_gb']:.1f} GB "
            f"of {memory['device']:.0f}\n"
            f"  Weights {memory['weights']:.1f}, what is trained {memory['adapters']:.1f}, "
            f"the sampler's cache {memory['cache']:.1f}, the update {memory['update']:.1f}"
        )
        if way["fits"]:
            words = [f"--set {key}={json.dumps(value)}" for key, value in way["settings"].items()]
            serving = f", and vLLM on {way['serving_gpus']}" * bool(way["serving_gpus"])
            print(f"  GPUs: training on {way['ranks']}{serving}")
            print(f"  Settings: {' '.join(words) or 'as they are'}")
    if not any(way["fits"] for way in found["ways"]):
        print("\nNothing fits. Take more or larger GPUs, a smaller model, or lower token limits.")


def _estimate(recipe: "Recipe", as_json: bool) -> None:

    found = dry_run(recipe)
    if as_json:
        print(json.dumps(found))
        return
    memory, took = found["memory_gb"], timedelta(seconds=round(found["run_seconds"]))
    print(
        "Every check passed, and nothing was trained or written.\n"
        f"Memory: {found['peak_gb']:.1f} GB at the peak of a trial step, of {memory['device']:.0f} GB. "
        f"The weights take {memory['weights']:.1f}, what is trained with its optimizer "
        f"{memory['adapters']:.1f}, the sampler's cache up to {memory['cache']:.1f}, and the update up to "
        f"{memory['update']:.1f}.\n"
        f"Time: {found['step_seconds']:.1f} s a step, so about {took} for {found['steps']:,} steps and the "
        "evaluations, on one device and without the warm start.\n"
        f"Before any warm start, {found['cut_off']:.0%} of the replies were cut off"
        + ("." if found["flat"] is None else f", and {found['flat']:.0%} of the groups were flat.")
    )
