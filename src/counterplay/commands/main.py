"""The `counterplay` command. A command's file is imported only when it runs, so that `--help` is quick."""

import ast
import atexit
import gc
import logging
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from counterplay.commands.options import printable
from counterplay.errors import CounterplayError, InputError

COMMANDS = (
    *("train", "compare", "report", "eval", "ask", "export", "recipes"),
    *("incentives", "judge", "fit-judge", "crossplay", "holes", "grade", "tasks", "attack", "audit"),
)
"""Each is the function `command` of the file with its name."""
_FILES = {"eval": "evaluate", "fit-judge": "fit_judge"}
_STYLE: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,  # importing rich would double the time that `--help` takes
    "pretty_exceptions_enable": False,
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            from counterplay.settings import suggest

            ctx.fail(f"there is no command '{cmd_name}'; {suggest(cmd_name, COMMANDS)}")
        single = typer.Typer(**_STYLE)
        single.command(cmd_name)(import_module(f"{__package__}.{_FILES.get(cmd_name, cmd_name)}").command)
        return typer.main.get_command(single)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in COMMANDS])


def _summary(name: str) -> str:
    body = ast.parse(Path(__file__).with_stem(_FILES.get(name, name)).read_bytes()).body
    [command] = (node for node in body if isinstance(node, ast.FunctionDef) and node.name == "command")
    return (ast.get_docstring(command) or "").partition("\n\n")[0]


app = typer.Typer(cls=_Commands, no_args_is_help=True, **_STYLE)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"counterplay {version('counterplay')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Train a language model against a counter-player, so that it is paid for being right."""


class _ToStderr(logging.Handler):
    """Looks stderr up for each line, since a live display stands in for it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        _say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def main() -> None:
    # Collecting among torch's million objects would take seconds as it is imported, and again at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("counterplay")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        #: `0`: The command did its work. Failed samples, hacks that were found and warnings do not change
        #: this.
        #: `130`: Ctrl-C ended it without waiting for a save.
        app()
    except CounterplayError as error:
        _say(f"error: {error}")
        #: `2`: The input is bad. One message names the place and the cure.
        #: `1`: Anything else went wrong. That includes a run that was stopped and saved, and a full disk.
        sys.exit(2 if isinstance(error, InputError) else 1)
