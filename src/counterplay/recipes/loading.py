"""Read a recipe, then lay its arm and the command line's changes over it, in that order."""

import codecs
import tomllib
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from counterplay.errors import InputError
from counterplay.plugins import is_plugin
from counterplay.recipes.arms import Table, standard_arms
from counterplay.recipes.schema import Recipe
from counterplay.settings import suggest

SHIPPED = Path(__file__).parent / "shipped"
MAX_BYTES = 1 << 20

# The keys whose text may be a path. It is made absolute, so that a run resumes from any folder.
_PATH_KEYS = {
    "game",
    "model.name",
    "tasks.source",
    "tasks.source.source",
    "tasks.loop",
    "tasks.validation",
    "tasks.grader",
    "controller.kind",
    "warm_start.file",
}


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_recipe(name: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """`name` is a shipped recipe or a TOML file. `changes` maps dotted keys to values."""
    table, changed = _read(name, ()), nest(changes or {})
    own_arms = table.pop("arms", {})
    if not isinstance(own_arms, dict) or not all(isinstance(arm, dict) for arm in own_arms.values()):
        raise InputError(f"{name}: write each arm as a table of changes, such as [arms.my-arm.update].")
    arms = merge(standard_arms(merge(table, changed)), own_arms)
    arm = str(merge(table, changed).get("arm", next(iter(arms))))
    if arm not in arms:
        raise InputError(f"{name} has no arm '{arm}'; {suggest(arm, arms)}")
    return validate(reduce(merge, [table, arms[arm], changed, {"arm": arm}]), name)


def validate(table: Table, where: str) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        fault = max(error.errors(), key=lambda each: each["type"] == "value_error")
        key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
        if fault["type"] == "missing" and key.startswith("model"):
            raise InputError(f"{where} names no model. Pass --model, or set `name` under [model].") from None
        if fault["type"] == "value_error":
            problem = fault["msg"].removeprefix("Value error, ")
        else:
            problem = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {fault['input']!r:.80}."
        raise InputError(f"{where}: {key}: {problem}" if key else f"{where}: {problem}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is read as TOML, or else taken as text."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as key=value, such as schedule.rounds=4.")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key.strip()] = text.strip()
    return changes


def nest(changes: Mapping[str, Any]) -> Table:
    """Dotted keys as nested tables, with paths taken from the working folder."""
    tables = [reduce(lambda v, k: {k: v}, reversed(key.split(".")), value) for key, value in changes.items()]
    nested: Table = _anchor(reduce(merge, tables, {}), Path.cwd())
    return nested


def merge(below: Table, above: Table) -> Table:
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if both else value
    return merged


def _read(name: str, seen: tuple[Path, ...], folder: Path = Path()) -> Table:
    path = (
        SHIPPED / f"{name}.toml" if name in shipped_names() else (folder / Path(name).expanduser()).resolve()
    )
    if not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a shipped recipe; {suggest(name, shipped_names())}")
    if path in seen:
        raise InputError(f"{name}: `extends` goes round in a circle.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name}: a recipe is a TOML file of at most 1 MB.")
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        table = tomllib.loads(raw.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: cannot be read as TOML: {error}") from None
    table = _anchor(table, path.parent)
    if "extends" in table:
        return merge(_read(str(table.pop("extends")), (*seen, path), path.parent), table)
    return table


def _anchor(value: Any, folder: Path, key: str = "") -> Any:
    if key == "arms" and isinstance(value, dict):
        return {name: _anchor(arm, folder) for name, arm in value.items()}
    if isinstance(value, dict):
        return {name: _anchor(item, folder, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor(item, folder, key) for item in value]
    if key not in _PATH_KEYS or not isinstance(value, str) or not value:
        return value
    if is_plugin(value):
        file, _, name = value.rpartition(":")
        return f"{(folder / Path(file).expanduser()).resolve()}:{name}"
    path = folder / Path(value).expanduser()
    if key in ("game", "controller.kind") or (key == "model.name" and (path / "metrics.jsonl").exists()):
        return value  # a run folder that is named after a built-in model must not hide that model
    return str(path.resolve()) if path.exists() else value
