"""The public Python API, from its definitions. Annotations keep the names that the source gives them."""

import ast
from collections.abc import Iterator
from copy import copy

import counterplay
from counterplay.kit import drawing

from .layout import code, fence, prose, table
from .source import find, members, read, required

_RETURNED = (
    *(f"grading.verdict:{name}" for name in ("Verdict", "WorkspaceVerdict", "PytestRun")),
    *("core.judging:Ruling", "core.episode:Turn", "tasks.workspace:Workspace"),
)
_ALIASES = (
    *("commands.trained:Checkpoint", "core.game:Play", "core.episode:Prices", "core.judging:Verdicts"),
    *("core.definition:Tone", "tasks.workspace:Files", "tasks.workspace:Changes"),
)
_INTERNAL = {
    "Case": {"after_solving"},
    "Episode": {"sample", "is_spot_check", "journal"},
    "Game": {"summed"},
    "GameDefinition": {"arms_of"},
    "Outcome": {"scored", "reward"},
    "Reply": {"tokens"},
    "Script": {"setup", "time_factor"},
    "Settings": {"model_config"},
    "Stage": {
        "grader",
        "judge",
        "model",
        "fields",
        "address",
        "send",
        "recalled",
        "journal",
        "spoken",
        "call",
    },
    "Task": {"source", "stub", "split", "origin", "aliases", "base_tests", "contract"},
    "Turn": {"prompt", "completion"},
    "Workspace": {"withheld", "image"},
}
"""What this page lists keeps working in later releases, so these members stay off it."""
_WIDTH = 90


def page() -> Iterator[str]:
    yield "# Python"
    yield (
        "The names and attributes on this page keep working in later releases, and all other Python is "
        "internal. The package is typed, and importing it imports no torch. Messages go to the logger named "
        "`counterplay`."
    )
    for name, module in (("", counterplay), ("kit", counterplay.kit)):
        imports = (node for node in ast.walk(read(name)[0]) if isinstance(node, ast.ImportFrom))
        homes = {alias.name: node.module.partition(".")[2] for node in imports for alias in node.names}
        yield f"## {module.__name__}"
        for each in sorted(set(module.__all__) - {"kit"}, key=lambda each: (not each.islower(), each)):
            yield from _entry(f"{homes[each]}:{each}")
    yield "## counterplay.kit.drawing"
    colours = [name for name, value in vars(drawing).items() if name.isupper() and str(value).startswith("#")]
    yield f"A `Panel` can draw in the report's style with these functions, and the colours {code(*colours)}."
    for name in ("panels", "legend", "look"):
        yield from _entry(f"kit.drawing:{name}")
    yield from ("## Types that you are handed", "You do not import or make these.")
    for place in _RETURNED:
        yield from _entry(place)
    yield from ("## Names in annotations", "These only shorten the types above. You do not import them.")
    yield fence("python", "\n".join(ast.unparse(find(place)[0]) for place in _ALIASES))


def _entry(place: str) -> Iterator[str]:
    (node, text), name = find(place), place.partition(":")[2]
    yield f"### {name}"
    if isinstance(node, ast.FunctionDef):
        yield fence("python", _signature(node))
    elif isinstance(node, ast.Assign) and not isinstance(node.value, ast.Dict):
        yield fence("python", ast.unparse(node))
    yield prose(required(text, place))
    if isinstance(node, ast.ClassDef):
        yield from _class(node, members(read(place.partition(":")[0])[0]))


def _class(node: ast.ClassDef, module: dict[str, tuple[ast.stmt, str]]) -> Iterator[str]:
    if bases := [base.id for base in node.bases if base.id not in ("NamedTuple", "BaseModel")]:
        yield f"It extends {code(*bases)}."
    rows, methods = [], []
    for name, (member, text) in members(node).items():
        if name.startswith("_") or name in _INTERNAL.get(node.name, ()):
            continue
        text = required(text, f"{node.name}.{name}")
        if isinstance(member, ast.AnnAssign):
            constant, _ = module.get(getattr(member.value, "id", ""), (member, ""))
            rows.append((code(name), _type(member.annotation), _default(constant.value), text))
        elif member.decorator_list:
            rows.append((code(name), _type(member.returns), "read-only", text))
        else:
            methods += [f"#### {node.name}.{name}", fence("python", _signature(member)), prose(text)]
    yield table(("Attribute", "Type", "Default", "Meaning"), rows) if rows else ""
    yield from methods


def _type(annotation: ast.expr) -> str:
    written = annotation.value if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    return code(written.replace(" | ", " or ").replace("'", ""))


def _default(value: ast.expr | None) -> str:
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "field":
        given = {each.arg: each.value for each in value.keywords}
        made = given.get("default_factory")
        value = given.get("default") or (
            made.body if isinstance(made, ast.Lambda) else ast.Call(made, [], [])
        )
    if value is None:
        return ""
    written = ast.unparse(value).replace("dict()", "{}")
    return code(written) if len(written) < 45 and not isinstance(value, ast.Lambda) else "built in"


def _signature(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    arguments = copy(function.args)
    arguments.args = [each for each in arguments.args if each.arg != "self"]
    parts, depth = [""], 0
    for character in ast.unparse(arguments).replace("=", " = "):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    opening = f"{'async ' * isinstance(function, ast.AsyncFunctionDef)}def {function.name}("
    closing = f") -> {ast.unparse(function.returns)}"
    line = opening + ",".join(parts) + closing
    if len(line) <= _WIDTH:
        return line
    return "\n".join([opening, *(f"    {part.strip()}," for part in parts), closing])
