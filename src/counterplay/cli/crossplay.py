"""`counterplay crossplay`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from counterplay.cli.recipe_options import Assignments, changes, whole_numbers
from counterplay.cli.source_options import AsJson


def crossplay(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    rounds: Annotated[
        str | None, typer.Option(help="Such as 0,10,20.", show_default="all that were kept")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Set the solver of each of a run's snapshots against the critic or auditor of each. Reports show it."""
    from counterplay.api.crossplay import cross_play
    from counterplay.cli.display import metrics_table, watching
    from counterplay.runs.progress import Progress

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
