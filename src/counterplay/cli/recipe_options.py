"""The options that name a recipe or a run, and that change its settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from counterplay.errors import InputError

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped recipe's name, or a TOML file.")]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Checkpoint = Annotated[Literal["initial", "peak", "final"], typer.Option(help="Which of the run's weights.")]
Model = Annotated[str | None, typer.Option(help="A hub id or a folder, in place of the recipe's model.")]
Tasks = Annotated[str | None, typer.Option(help="A file, a folder, a short name or a hub id.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any key of the recipe, as in schedule.rounds=4."),
]


def changes(assignments: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    """`flags` maps the key that each flag stands for to its value, or to None if it was not given."""
    from counterplay.recipes.loading import parse_assignments

    return parse_assignments(assignments or ()) | {
        k: value for k, value in flags.items() if value is not None
    }


def whole_numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.strip(", ").split(",")]
    except ValueError:
        raise InputError(f"{flag} {text}: write whole numbers with commas, such as 0,1,2.") from None
