"""Read a recipe, then lay its arm and the command line's changes over it, in that order."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from counterplay.core.definition import GameDefinition, Table
from counterplay.errors import InputError
from counterplay.plugins import is_plugin
from counterplay.recipes.games import GAMES, find_game, schema_with
from counterplay.recipes.schema import Recipe, keys
from counterplay.settings import suggest
from counterplay.tasks.files import as_text

SHIPPED = {path.stem: path for path in GAMES.glob("*/recipes/*.toml")}
MAX_BYTES = 1 << 20

# The keys whose text may be a path. It is made absolute, so that a run resumes from any folder.
_PATH_KEYS = {
    "game",
    "model.name",
    "judge.model",
    "judge.second.model",
    "tasks.source",
    "tasks.source.source",
    "tasks.loop",
    "tasks.validation",
    "tasks.grader",
    "controller.kind",
    "warm_start.file",
    "warm_start.run",
    "compute.vllm_folder",
}
_PLUGIN = re.compile(r"[^\n{]+\.py:[^\W\d]\w*")
"""As a game's own table may name one. A prompt's template has a brace, so it is never taken for one."""


def shipped_names() -> list[str]:
    return sorted(SHIPPED)


def load_recipe(name: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """`name` is a shipped recipe or a TOML file. `changes` maps dotted keys to values."""
    table, changed = _read(name, ()), nest(changes or {})
    own = table.pop("arms", {})
    if not isinstance(own, dict) or not all(isinstance(arm, dict) for arm in own.values()):
        raise InputError(f"{name}: write each arm as a table of changes, such as [arms.my-arm.update].")
    written = merge(table, changed)
    game = _game_of(written, name)
    arms = merge(dict(game.arms_of(written)), own)
    arm = str(written.get("arm", next(iter(arms), "")))
    if arm not in arms:
        raise InputError(f"{name} has no arm '{arm}'; {suggest(arm, arms)}")
    resolved = reduce(merge, [table, arms[arm], changed, {"arm": arm}])
    if resolved.get("game") == written.get("game"):
        return validate(resolved, name, game)
    other = _game_of(resolved, name)  # the arm plays another game, which has no use for this one's table
    return validate({k: v for k, v in resolved.items() if k != game.name or k == other.name}, name, other)


def _game_of(table: Table, where: str) -> GameDefinition:
    try:
        return find_game(table.get("game", Recipe.model_fields["game"].default))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def own_arms(name: str) -> list[str]:
    """The arms that a recipe has tables for."""
    return list(_read(name, ()).get("arms", ()))


def read_table(name: str) -> Table:
    """The keys that a recipe sets, or that one which it extends does, with its arms."""
    return _read(name, ())


def validate(table: Table, where: str, game: GameDefinition | None = None) -> Recipe:
    try:
        return schema_with(game or _game_of(table, where)).model_validate(table)
    except ValidationError as error:
        raise InputError(f"{where}: {describe_invalid(error)}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is read as TOML, but text and lists of names need no quotes."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as key=value, such as schedule.rounds=4.")
        changes[key.strip()] = _value(key.strip(), text.strip())
    return changes


def _value(key: str, text: str) -> Any:
    kind = field.annotation if (field := keys(schema_with()).get(key)) else None
    kind = tuple[str, ...] if key.startswith("show.") else kind
    is_text = kind in (str, str | None) or key == "tasks.source" or key.startswith("tasks.columns.")
    if not is_text or text.startswith(("'", '"', "[")):
        with suppress(ValueError, RecursionError):
            [value] = tomllib.loads(f"value = {text}").values()
            return value
    if kind == tuple[str, ...]:  # the shell takes the quotes out of ["a","b"]
        return [name.strip() for name in text.strip("[]").split(",") if name.strip()]
    return text


def nest(changes: Mapping[str, Any]) -> Table:
    """Dotted keys as nested tables, with paths taken from the working folder."""
    tables = [reduce(lambda v, k: {k: v}, reversed(key.split(".")), value) for key, value in changes.items()]
    nested: Table = _anchor(reduce(merge, tables, Table()), Path.cwd())
    return nested


def merge(below: Table, above: Table) -> Table:
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if both else value
    return merged


def _read(name: str, seen: tuple[Path, ...], folder: Path = Path()) -> Table:
    path = SHIPPED.get(name) or _existing(folder, name)
    if path is None or not path.is_file():
        place = f"{seen[-1]}: extends: " if seen else ""
        known = [*shipped_names(), *(file.name for file in folder.glob("*.toml"))]
        raise InputError(
            f"{place}{name!r:.200} is neither a file nor a shipped recipe; {suggest(name, known)}"
        )
    if path in seen:
        raise InputError(f"{seen[-1]}: `extends` goes round in a circle, back to {name}. Remove one of them.")
    table: Table = _anchor(_parse(path, name), path.parent)
    if "extends" in table:
        return merge(_read(str(table.pop("extends")), (*seen, path), path.parent), table)
    return table


def _parse(path: Path, name: str) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is over 1 MB, so it is no recipe. Give tasks with --tasks.")
        with path.open("rb") as file:
            text = as_text(file).read()
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name}: {describe_syntax(error, text)}") from None
    except UnicodeError:
        raise InputError(f"{name}: this is not text in a known encoding. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: cannot be read ({error}). Check the path and the file.") from None


def _anchor(value: Any, folder: Path, key: str = "") -> Any:
    if key == "arms" and isinstance(value, dict):
        return {name: _anchor(arm, folder) for name, arm in value.items()}
    if isinstance(value, dict):
        return {name: _anchor(item, folder, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor(item, folder, key) for item in value]
    if not isinstance(value, str) or not value or not (key in _PATH_KEYS or _PLUGIN.fullmatch(value)):
        return value
    if is_plugin(value):
        file, _, name = value.rpartition(":")
        return f"{_existing(folder, file) or folder / file}:{name}"
    path = _existing(folder, value)
    if path is None or key in ("game", "controller.kind"):
        return value
    # A folder of runs that is named after a built-in model must not hide that model.
    if key == "model.name" and ((path / "tasks.json").exists() or not (path / "config.json").exists()):
        return value
    return str(path)


def _existing(folder: Path, name: str) -> Path | None:
    try:
        return (folder / Path(name).expanduser()).resolve(strict=True)
    except (OSError, RuntimeError, ValueError):
        return None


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
        homes = [
            f"'{key}'" for key in keys(schema_with()) if key.endswith(f".{unknown[1]}") and "NAME" not in key
        ]
        homes.sort(key=lambda key: key.count("."))
        if homes:
            return f"{unknown[0]}did you mean {' or '.join(homes)}?"
    return problem
