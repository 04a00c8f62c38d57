"""The manual's reference pages. Each module here lays out one, from what the package declares."""

from pathlib import Path

from . import commands, games, python, recipes, run_folder, settings, tasks

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
_MARK = "<!-- `make reference` writes this page from the code. Edit the code, and not this page. -->"
_PAGES = {
    "commands.md": commands,
    "settings.md": settings,
    "recipes.md": recipes,
    "games.md": games,
    "python.md": python,
    "tasks.md": tasks,
    "run-folder.md": run_folder,
}


def pages() -> dict[str, str]:
    return {name: "\n\n".join([_MARK, *filter(None, each.page())]) + "\n" for name, each in _PAGES.items()}
