"""The base of every section of a recipe."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, model_validator


def suggest(name: str, known: Iterable[str]) -> str:
    """The cure for a misspelt name: the nearest known one, or else all of them."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}."


def for_role(template: Mapping[str, Any], role: str | None) -> dict[str, Any]:
    """A chat template's arguments. Plain keys are for every role, and a table is for the role of its name."""
    shared = {name: value for name, value in template.items() if not isinstance(value, dict)}
    own = template.get(role or "")
    return shared | own if isinstance(own, dict) else shared


def _check_switch(template: dict[str, Any]) -> dict[str, Any]:
    for role in template:
        if not isinstance(for_role(template, role).get("enable_thinking", False), bool):
            raise ValueError("write enable_thinking as true or false, in lower case and without quotes.")
    return template


TemplateArguments = Annotated[dict[str, JsonValue], AfterValidator(_check_switch)]


class Settings(BaseModel):
    """The base of a table of settings: a frozen pydantic model, with a docstring on each field. An unknown
    key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggest(str(key), cls.model_fields)}")
        return given
