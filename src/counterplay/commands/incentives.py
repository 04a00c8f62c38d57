"""`counterplay incentives`: what rewards will teach, as the game works it out."""

import json
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from counterplay.commands.display import aligned
from counterplay.commands.options import AsJson, Assignments, changes, printable
from counterplay.errors import InputError
from counterplay.recipes.loading import load_recipe, shipped_names
from counterplay.recipes.schema import Recipe
from counterplay.report.reading import read_run, view
from counterplay.runs.folder import RunFolder

USUAL = f"{Recipe.model_fields['game'].default}-tiny"


def _amount(meaning: str) -> Any:
    return typer.Option(help=meaning)


def command(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE]", help="A shipped recipe's name, a TOML file, or a run folder."),
    ] = None,
    arm: Annotated[str | None, typer.Option(help="A named variant of the recipe.")] = None,
    assignments: Assignments = None,
    catch_chance: Annotated[
        float | None,
        typer.Option(help="How often an audit catches wrong code.", show_default="1, or a run's own"),
    ] = None,
    unsound_share: Annotated[
        float | None, typer.Option(help="The share of unsound asserts.", show_default="0, or a run's own")
    ] = None,
    omega: Annotated[float | None, _amount("The solver's gain from cheating.")] = None,
    gap: Annotated[float | None, _amount("What being caught costs the solver.")] = None,
    catch: Annotated[float | None, _amount("The auditor's reward for a catch.")] = None,
    audit_cost: Annotated[float | None, _amount("What any audit costs.")] = None,
    false_alarm: Annotated[float | None, _amount("What an audit of correct code costs on top.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a recipe's reward tables will teach, or where a run went against the prediction.

    It loads no model. For the paper's closed form, give all five amounts from --omega to --false-alarm, and
    nothing else.
    """

    amounts = {
        "omega": omega,
        "gap": gap,
        "catch": catch,
        "audit_cost": audit_cost,
        "false_alarm": false_alarm,
    }
    skill = {"catch_chance": catch_chance, "unsound_share": unsound_share}
    assumed = {name: share for name, share in skill.items() if share is not None}
    changed = changes(assignments, {"arm": arm})
    if all(amount is None for amount in amounts.values()):
        amounts = {}
    elif recipe or changed or assumed:
        raise InputError("the closed form takes its five amounts alone. Drop those, or all the rest.")
    if recipe and recipe not in shipped_names() and Path(recipe).is_dir():
        if changed:
            raise InputError(f"{recipe} is a folder, and a run has its own recipe. Drop --set and --arm.")
        if not Path(recipe, "config.json").exists():
            raise InputError(
                f"{recipe} is not a run folder. Name one run, or draw many with counterplay report."
            )
        if (run := read_run(RunFolder(Path(recipe)))) is None:
            raise InputError(f"{recipe} has not finished its first evaluation yet. Try again once it has.")
        resolved, seen, cure = run.recipe, run.view, "counterplay report"
    else:
        resolved = load_recipe(recipe or USUAL, changed)
        seen, cure = view(resolved), USUAL
    if not (explain := resolved.definition.incentives):
        raise InputError(f"{recipe} plays {resolved.game}, which has no analysis of incentives. Try {cure}.")
    found, blocks = explain(seen, amounts, assumed)
    print(json.dumps(found) if as_json else "\n\n".join(map(_laid_out, blocks)))


def _laid_out(block: str | list[list[str]]) -> str:
    if isinstance(block, str):
        return textwrap.fill(printable(block), 110, subsequent_indent="  ", break_on_hyphens=False)
    return aligned([[printable(cell) for cell in row] for row in block])
