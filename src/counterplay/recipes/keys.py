"""Every key of a recipe by its dotted name, read off the schema."""

from typing import get_args, get_origin

from pydantic.fields import FieldInfo

from counterplay.recipes.schema import Recipe
from counterplay.settings import Settings


def keys(table: type[Settings] = Recipe, prefix: str = "") -> dict[str, FieldInfo]:
    """Tables are listed before their keys. `NAME` stands where the user chooses a table's name."""
    found = {}
    for name, field in table.model_fields.items():
        found[prefix + name] = field
        infix = ".NAME." if get_origin(field.annotation) is dict else "."
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                found |= keys(kind, prefix + name + infix)
    return found
