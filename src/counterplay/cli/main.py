"""The `counterplay` command. Commands import what they need late, so that `--help` is quick."""

import sys

import typer

from counterplay.cli.grade import grade
from counterplay.cli.tasks import tasks
from counterplay.errors import CounterplayError, InputError

app = typer.Typer(
    help="Train a language model against a counter-player, so that it is paid for being right.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(grade)
app.command()(tasks)


def main() -> None:
    try:
        app()
    except CounterplayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
