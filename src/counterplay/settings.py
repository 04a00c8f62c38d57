"""The base of every section of a recipe."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggest(name: str, known: Iterable[str]) -> str:
    """The cure for a misspelt name: the nearest known one, or else all of them."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}."


class Settings(BaseModel):
    """Frozen, with a docstring on each field. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggest(str(key), cls.model_fields)}")
        return given
