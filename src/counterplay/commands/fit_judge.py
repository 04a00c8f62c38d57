"""Fit a recipe's judge on labelled transcripts, and freeze it in a folder that `judge.model` can name."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from counterplay.commands.display import watching
from counterplay.commands.export import new_folder
from counterplay.commands.judge import assess_judge, print_assessment
from counterplay.commands.options import AsJson, Assignments, Model, RecipeName, Tasks, changes, printable
from counterplay.commands.train import check_inputs, tell_skipped
from counterplay.errors import InputError
from counterplay.judges.fitted import read_fitted
from counterplay.plugins import is_plugin
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.runs.state import Progress


def fit_judge(recipe: Recipe, out: Path, show: Callable[[Progress], None]) -> None:
    game, judge = build_game(recipe), recipe.judge
    if not game.teach_judge:
        raise InputError("this recipe's game has no judge that can be fitted. See docs/judges.md.")
    if judge.solve_first:
        raise InputError("a judge is fitted to give its verdict at once. Unset judge.solve_first.")
    if not judge.url and (fitted := read_fitted(judge.model)):
        raise InputError(f"{judge.model} is fitted already. Start from its base: judge.model={fitted.base}.")
    check_inputs(recipe)

    from counterplay.backends.loading import is_classifier
    from counterplay.training.judge_fitting import fit
    from counterplay.training.setup import set_up

    if judge.url or (judge.model and (is_plugin(judge.model) or is_classifier(judge.model))):
        raise InputError("only a local language model can be fitted. Name one in judge.model, with no url.")
    with new_folder(out) as draft, set_up(recipe, game) as setup:
        splits = setup.splits()
        tell_skipped(splits.skipped)
        for name, content in fit(setup, game.teach_judge, splits, show).items():
            (draft / name).write_bytes(content)


def command(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    model: Model = None,
    tasks: Tasks = None,
    arm: Annotated[
        str | None, typer.Option(help="The variant whose transcripts the judge will read.")
    ] = None,
    earlier: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="This run's latest players write the transcripts."),
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Fit a recipe's judge on labelled transcripts from tasks of its own, freeze it, and try it.

    It writes a PEFT adapter and `judge.json`, which holds hashes of the tasks that it used. Any run that
    names this judge leaves those tasks out. It then prints what `counterplay judge` does.
    """

    flags = {
        "model.name": model,
        "tasks.source": tasks,
        "arm": arm,
        "warm_start.run": earlier and str(earlier),
    }
    changed = changes(assignments, flags)
    with watching() as show:
        fit_judge(load_recipe(recipe, changed), out, show)
        show(Progress(f"the judge is in {printable(str(out))}; trying it"))
        found = assess_judge(load_recipe(recipe, changed | {"judge.model": str(out.resolve())}))
    if as_json:
        print(json.dumps(found))
        return
    print_assessment(found)
    print(printable(f"To train before this judge, give `train` or `compare` --set judge.model={out}"))
