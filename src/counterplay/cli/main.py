"""The `counterplay` command. Commands import what they need late, so that `--help` is quick."""

import inspect
import logging
import sys

import typer

from counterplay.cli.ask import ask
from counterplay.cli.compare import compare
from counterplay.cli.crossplay import crossplay
from counterplay.cli.evaluate import evaluate
from counterplay.cli.export import export
from counterplay.cli.grade import grade
from counterplay.cli.holes import holes
from counterplay.cli.incentives import incentives
from counterplay.cli.judge import judge
from counterplay.cli.recipes import recipes
from counterplay.cli.report import report
from counterplay.cli.source_options import printable
from counterplay.cli.tasks import tasks
from counterplay.cli.train import train
from counterplay.errors import CounterplayError, InputError

app = typer.Typer(
    help="Train a language model against a counter-player, so that it is paid for being right.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that `--help` takes
    pretty_exceptions_enable=False,
)
app.command()(train)
app.command()(compare)
app.command()(report)
app.command("eval")(evaluate)
app.command()(ask)
app.command()(export)
app.command()(recipes)
app.command()(incentives)
app.command()(judge)
app.command()(crossplay)
app.command()(holes)
app.command()(grade)
app.command()(tasks)
for command in app.registered_commands:  # or the list of commands would cut each one's line short
    command.short_help = inspect.getdoc(command.callback)


class _ToStderr(logging.Handler):
    """Looks stderr up for each line, since a live display stands in for it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def main() -> None:
    log = logging.getLogger("counterplay")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        app()
    except CounterplayError as error:
        _say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
