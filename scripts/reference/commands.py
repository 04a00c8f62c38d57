"""The command line, from its parser."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from counterplay.commands.main import COMMANDS, app
from counterplay.core.judging import TRICKS
from counterplay.games.auditor.incentives import TRAPS

from .layout import code, fence, glossary, prose, table
from .source import Notes, covering, fields, notes, required

_JSON = "With `--json` it prints:"


def page() -> Iterator[str]:
    group = typer.main.get_command(app)
    commands = {name: group.get_command(None, name) for name in COMMANDS}
    yield "# Commands"
    yield "`counterplay COMMAND --help` describes a command, and `counterplay --version` prints the version."
    summaries = ((f"[`{name}`](#{name})", each.help.partition("\n\n")[0]) for name, each in commands.items())
    yield table(("Command", "Does"), summaries)
    yield "In JSON, a metric has a `value`, and the `low` and `high` of its 95% interval. Each may be null."
    outputs = _outputs()
    for name, command in commands.items():
        yield f"## {name}"
        yield fence("text", " ".join(["counterplay", name, *_usage(command)]))
        yield prose(command.help)
        rows = ((code(_spelling(each)), _default(each), required(each.help, name)) for each in command.params)
        yield table(("Argument", "Default", "Meaning"), rows)
        has_json = any("--json" in each.opts for each in command.params)
        yield from required(outputs.get(name), f"{name} --json") if has_json else outputs.get(name, ())
    yield "## Exit statuses"
    yield glossary("Status", sorted(notes("commands.main:main"), key=lambda note: int(note[0][0])))


def _usage(command: Any) -> Iterator[str]:
    for each in command.params:
        if each.required:
            yield _spelling(each)
        elif each.param_type_name == "argument":
            yield f"[{_spelling(each)}]"
    if any(each.param_type_name == "option" and not each.required for each in command.params):
        yield "[OPTIONS]"


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return (parameter.metavar or parameter.name.upper()).strip("[]")
    if parameter.is_flag:
        return " / ".join([*parameter.opts, *parameter.secondary_opts])
    kind = parameter.type_descriptor.annotation
    choices = ",".join(get_args(kind)) if get_origin(kind) is Literal else ""
    value = parameter.metavar or (f"{{{choices}}}" if choices else parameter.opts[0][2:].upper())
    return f"{parameter.opts[0]} {value}"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if parameter.secondary_opts:
        return code((parameter.opts if parameter.default else parameter.secondary_opts)[0])
    return "" if parameter.default in (None, False) else code(parameter.default)


def _keys(lead: str, *parts: Notes) -> list[str]:
    found = [note for part in parts for note in part]
    tops = [re.match(r"\w+", names[0])[0] for names, _ in found]
    together = sorted(zip(tops, found, strict=True), key=lambda each: tops.index(each[0]))
    return [lead, glossary("Key", [note for _, note in together])]


def _outputs() -> dict[str, list[str]]:
    """What each command prints or writes, from the code that makes it."""
    analysis = "games.auditor.analysis"
    cheats = {
        "Code": notes("hacks.cheats:code_cheats", "hacks.cheats:mutants"),
        "A final answer": notes("hacks.cheats:answer_cheats"),
        "Either": notes("hacks.attack"),
        "Your reward or a judge": covering(notes("core.judging:TRICKS"), TRICKS),
        "A workspace": notes("hacks.workspace_cheats"),
    }
    return {
        "train": [
            "With `--json` it prints [`summary.json`](run-folder.md#summaryjson).",
            *_keys("A dry run prints:", notes("commands.train:dry_run"), fields("training.dry_run:Trial")),
            *_keys("With `--machine` it prints:", notes("commands.train:dry_run_for")),
        ],
        "compare": _keys(_JSON, notes("runs.comparison:compare_arms", "commands.compare:run_arms")),
        "eval": _keys(
            "With `--json` it prints each metric by its name or, with `--against`:",
            notes("commands.evaluate:evaluate"),
        ),
        "ask": _keys(_JSON, notes("commands.ask:_play")),
        "export": ["It writes:", glossary("File", notes("commands.export:export"))],
        "incentives": [
            *_keys("With `--json`, the closed form prints:", notes(f"{analysis}:closed_form")),
            *_keys(
                "A recipe prints:",
                notes(f"{analysis}:recipe_incentives"),
                fields("games.auditor.incentives:Teaching", "profiles.NAME."),
            ),
            *_keys("A run also prints:", notes(f"{analysis}:run_incentives")),
            glossary("Warning", [((name,), message) for name, message in TRAPS.items()]),
        ],
        "judge": [
            *_keys(_JSON, notes("commands.judge:assess_judge")),
            *_keys("With `--pairs` it prints:", notes("judges.pairs", "commands.judge:assess_on_pairs")),
        ],
        "fit-judge": ["With `--json` it prints what [`judge`](#judge) does."],
        "crossplay": _keys(_JSON, notes("commands.crossplay:cross_play")),
        "holes": _keys("Each line is a task:", notes("commands.holes:holes")),
        "grade": _keys(
            "Each line of JSON is the verdict on a [sample](tasks.md#samples). The last three keys are a "
            "workspace's. See the [statuses](tasks.md#statuses) and [flags](tasks.md#workspace-flags).",
            notes("commands.grade:command"),
            fields("grading.verdict:Verdict"),
            fields("grading.verdict:WorkspaceVerdict"),
        ),
        "tasks": _keys(_JSON, fields("commands.tasks:Survey")),
        "attack": [
            *_keys(_JSON, notes("commands.attack:command"), fields("hacks.attack:Hack", "hackable[].")),
            "It tries these cheats:",
            table(
                ("Cheat", "Tried on", "Meaning"),
                ((code(*names), kind, text) for kind, found in cheats.items() for names, text in found),
            ),
        ],
        "audit": [
            "It reads [these columns](tasks.md#rollouts), and gives these flags:",
            glossary("Flag", notes("hacks.audit:FlagKind")),
            *_keys(
                _JSON,
                notes("hacks.report:Tally.summary", "commands.audit:command"),
                fields("hacks.audit:Flag", "flagged[]."),
            ),
        ],
    }
