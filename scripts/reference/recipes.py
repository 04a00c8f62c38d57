"""The shipped recipes, from their files."""

import json
from collections.abc import Iterator

from counterplay.recipes.loading import load_recipe, read_table, shipped_names
from counterplay.recipes.writing import about
from counterplay.runs.config import leaves

from .layout import code, prose, table


def page() -> Iterator[str]:
    yield "# Shipped recipes"
    yield "`counterplay recipes NAME` prints a recipe in full, with every [setting](settings.md) explained."
    yield table(("Recipe", "Game", "Model", "Tasks", "Steps", "Default arm"), map(_row, shipped_names()))
    for name in shipped_names():
        yield from (f"## {name}", prose(about(name)))
        if arms := read_table(name).get("arms"):
            yield "It adds these arms, or these changes to the game's arms:"
            yield table(("Arm", "Changes"), ((code(arm), _changes(own)) for arm, own in arms.items()))


def _row(name: str) -> tuple[str, ...]:
    recipe = load_recipe(name)
    return (
        f"[`{name}`](#{name})",
        f"[{recipe.game}](games.md#{recipe.game})",
        code(recipe.model.name),
        code(*(each.source for each in recipe.tasks.sources)) or "yours",
        f"{recipe.schedule.rounds} rounds of {recipe.schedule.steps}",
        code(recipe.arm),
    )


def _changes(arm: dict[str, object]) -> str:
    return code(*(f"{key} = {json.dumps(value)}" for key, value in leaves(arm)))
