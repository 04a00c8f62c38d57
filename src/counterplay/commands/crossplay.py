"""Cross-play: the first player of each of a run's snapshots against the counter-player of each."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from counterplay.commands.display import metrics_table, watching
from counterplay.commands.options import AsJson, Assignments, changes, whole_numbers
from counterplay.core.episode import Episode
from counterplay.errors import InputError
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import merge, nest, validate
from counterplay.report.reading import CROSSPLAY
from counterplay.runs.config import dated, digest_tasks, refuse_changes, refuse_other_inputs
from counterplay.runs.folder import RunFolder, as_json, replace_file
from counterplay.runs.metrics import intervals, resampled
from counterplay.runs.state import Metrics, Progress

log = logging.getLogger("counterplay")


def cross_play(run: Path, rounds: Sequence[int] | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`matrix[i][j]` has the metrics of the first player of `rounds[i]` against the other of `rounds[j]`."""
    folder = RunFolder(run)
    config = folder.read_config()
    recipe = validate(merge(config.recipe, nest(settings)), str(run))
    refuse_changes(config.as_recipe(run), recipe, run)
    game = build_game(recipe)
    first, *others = dict.fromkeys(game.turns)
    if not others:
        raise InputError(f"{run} is a {recipe.arm} run, in which the {first} has no counter-player.")
    if not folder.checkpoints():
        raise InputError(f"{run} has no checkpoint yet. Train it past its warm start first.")
    state, latest = folder.read_checkpoint()
    kept = sorted(
        {*folder.snapshots(), *([state.finished_rounds] if state.values and not state.step else [])}
    )
    for round in rounds or ():
        if round not in kept:
            raise InputError(f"{run} has kept no weights from round {round}; choose from {kept}.")
    rounds = list(rounds or kept)

    from counterplay.training.setup import refuse_unscored, set_up

    # Roles that shared an adapter in training need one each here.
    parted = replace(game, roles={name: replace(role, adapter=name) for name, role in game.roles.items()})
    with set_up(dated(recipe, config.date), parted, cache=run / "judge.sqlite") as setup:
        splits = setup.splits(folder)
        refuse_other_inputs(config.digests, {"tasks.source": digest_tasks(splits), **setup.digests}, run)
        scheduler, address = setup.scheduler(state.notes), (recipe.seed, "evaluation")

        def seat(role: str, round: int) -> None:
            name = game.roles[role].adapter
            if round in folder.snapshots():
                setup.policy.adapters.from_files(role, folder.read_snapshot(round), name)
            else:
                setup.policy.adapters.from_files(role, latest, f"adapters/{name}")

        matrix = []
        for round in rounds:
            log.info("Playing the %s of round %d.", first, round)
            seat(first, round)
            row: list[Metrics] = []
            episodes: list[Episode] = []
            for opposing in rounds:
                for role in others:
                    seat(role, opposing)
                # The first turn is the same along a row, so it is sampled once.
                openings = [replace(episode, turns=episode.turns[:1]) for episode in episodes]
                episodes = scheduler.replay(game.play, openings, address) or scheduler.episodes(
                    game.play, splits.loop, recipe.evaluation.loop_samples, address
                )
                refuse_unscored(episodes)
                row.append(intervals(resampled(game.metrics, episodes)))
            matrix.append(row)
    roles = {"rows": first, "columns": " and ".join(others)}
    #: `rows`, `columns`: The first player's role, and the other roles.
    #: `rounds`: The rounds that were played.
    #: `metric`: The one that the table shows: `judge_reward` in debate, and `catch_rate` with an auditor.
    #: `matrix`: `matrix[i][j]` has every metric of the first player of `rounds[i]` against the others of
    #: `rounds[j]`.
    found = {**roles, "rounds": rounds, "metric": game.contested or game.objective, "matrix": matrix}
    _keep(found, run)
    return found


def _keep(found: Mapping[str, Any], run: Path) -> None:
    """For the report. The run may still be training, so its own scratch folder is left alone."""
    try:
        with TemporaryDirectory(dir=run, prefix=".") as scratch:
            replace_file(run / CROSSPLAY, as_json(found), Path(scratch))
    except OSError as error:
        log.warning("cannot write %s: %s. A report will not show this.", run / CROSSPLAY, error.strerror)


def command(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    rounds: Annotated[
        str | None,
        typer.Option(help="The rounds to play, such as 0,10,20.", show_default="all that were kept"),
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Set the solver of each of a run's snapshots against the critic or auditor of each. Reports show it.

    It plays the loop tasks, and keeps the result in the run folder as `crossplay.json`.
    `logging.snapshot_rounds` decides which rounds a run keeps.
    """

    chosen = whole_numbers("--rounds", rounds) if rounds else None
    with watching() as show:
        show(Progress("cross-playing"))
        found = cross_play(run, chosen, changes(assignments, {}))
    if as_json:
        print(json.dumps(found))
        return
    columns = {
        f" {found['columns']} {opposing}": {
            f"{found['rows']} {round}": row[column][found["metric"]]
            for round, row in zip(found["rounds"], found["matrix"], strict=True)
        }
        for column, opposing in enumerate(found["rounds"])
    }
    print(f"\n{found['metric']} on the loop tasks, by the round of each player, with 95% intervals:\n")
    print(metrics_table(columns))
