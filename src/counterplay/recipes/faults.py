"""One message for what is wrong with a recipe: the place, the fault and the cure."""

import re
import tomllib

from pydantic import ValidationError

from counterplay.recipes.keys import keys

_SHAPES = {
    "model_type": "a table of keys",
    "dict_type": "a table of keys",
    "tuple_type": 'a list, as in ["a", "b"]',
    "string_type": "text, in quotes",
}


def describe_invalid(error: ValidationError) -> str:
    fault = max(error.errors(), key=lambda each: each["type"] == "value_error")
    # Pydantic's path also names the member of a union that it tried.
    key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part) and part != "str")
    if fault["type"] == "missing":
        no_model = key in ("model", "model.name")
        problem = "no model is named. Pass --model, or set `name` under [model]." if no_model else "set it."
    elif fault["type"] == "value_error":
        problem = _with_its_table(fault["msg"].removeprefix("Value error, "))
    else:
        shape = _SHAPES.get(fault["type"])
        rule = f"it must be {shape}" if shape else fault["msg"].replace("Input should", "it must")
        problem = f"{rule[0].lower()}{rule[1:]}, not {fault['input']!r:.80}."
    return f"{key}: {problem}" if key else problem


def describe_syntax(error: tomllib.TOMLDecodeError, text: str) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        cure = "Use straight quotes."
    elif re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        cure = "Replace its no-break or invisible characters with plain spaces."
    elif "\\" in line:
        cure = "Put text that has backslashes in 'single quotes'."
    elif "overwrite" in str(error) or "twice" in str(error):
        cure = "Give each key and table once."
    else:
        cure = 'Write [table] or key = value, with text in "quotes", true or false, and numbers as in 0.5.'
    return f"not valid TOML: {error}, in {line.strip()!r:.100}. {cure}"


def _with_its_table(problem: str) -> str:
    """A key that is spelt right but stands in the wrong table is shown in the right one."""
    if unknown := re.match(r"unknown key '(\w+)'; ", problem):
        homes = [f"'{key}'" for key in keys() if key.endswith(f".{unknown[1]}") and "NAME" not in key]
        if homes:
            return f"{unknown[0]}did you mean {' or '.join(homes)}?"
    return problem
