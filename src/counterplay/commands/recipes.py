"""`counterplay recipes`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from counterplay.commands.options import printable
from counterplay.errors import InputError
from counterplay.recipes.loading import shipped_names
from counterplay.recipes.writing import about, commented


def command(
    recipe: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="A shipped recipe's name, or a TOML file.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new file to write.", show_default="stdout")] = None,
) -> None:
    """List the shipped recipes, or write one out, commented, to edit.

    The copy has every key that its game reads. It extends nothing, and loads back to the same recipe. An
    existing file is never overwritten.
    """

    if recipe is None and out:
        raise InputError(f"name the recipe to write out; choose from {', '.join(shipped_names())}.")
    if recipe is None:
        for name in shipped_names():
            print(name, textwrap.indent(textwrap.fill(about(name), 76), "    "), sep="\n")
        print("\nTo edit one: counterplay recipes NAME --out mine.toml")
    elif out is None:
        print(commented(recipe), end="")
    else:
        _create(out, commented(recipe))
        print(printable(f"Wrote {out}. Once you have edited it: counterplay train {out}"))


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Pass another --out.") from None
