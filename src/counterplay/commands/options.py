"""What the commands share: their options, a progress bar, and text that is safe to show."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from counterplay.errors import InputError

if TYPE_CHECKING:
    from counterplay.sandbox.settings import SandboxSettings
    from counterplay.tasks.settings import TaskSettings

Source = Annotated[str, typer.Argument(help="A file, a folder, a short name such as mbpp+, or a hub id.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A recipe's key under tasks or sandbox, as in tasks.columns.prompt=Q.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]

_SECONDS_BETWEEN_LINES = 10


def read_overrides(overrides: list[str] | None) -> "tuple[TaskSettings, SandboxSettings]":
    from counterplay.recipes.loading import nest, parse_assignments, validate

    changes = parse_assignments(overrides or ())
    for key in changes:
        if key.partition(".")[0] not in ("tasks", "sandbox"):
            raise InputError(f"--set {key}: this command takes only the keys under tasks and sandbox.")
    recipe = validate({**nest(changes), "model": {"name": "unused"}}, "--set")
    return recipe.tasks, recipe.sandbox


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log, a plain line now and then."""
    if not sys.stderr.isatty():
        last_line = time.monotonic()

        def log(done: int, total: int) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                print(f"{label}: {done} of {total}", file=sys.stderr, flush=True)

        yield log
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task("Reading", total=None)
        yield lambda done, total: bar.update(row, description=label, completed=done, total=total)


def printable(text: str) -> str:
    """One line, with escape codes and other control characters spelt out."""
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped recipe's name, or a TOML file.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
CheckpointOption = Annotated[
    Literal["initial", "peak", "final"],
    typer.Option(help="Which weights of the run. The peak did best on the loop tasks."),
]
Model = Annotated[str | None, typer.Option(help="A hub id or a folder, in place of the recipe's model.")]
Tasks = Annotated[str | None, typer.Option(help="The tasks: a file, a folder, a short name or a hub id.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Any key of the recipe, as in schedule.rounds=4. Repeatable."
    ),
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
