"""A run's players on one new problem."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from counterplay.commands.options import (
    AsJson,
    Assignments,
    CheckpointOption,
    RunArgument,
    changes,
    printable,
)
from counterplay.commands.trained import Checkpoint, open_trained
from counterplay.core.episode import Episode, Outcome
from counterplay.core.game import Game
from counterplay.core.judging import Case, Ruling
from counterplay.core.seams import Scheduler
from counterplay.core.stage import Stage
from counterplay.errors import CounterplayError, InputError
from counterplay.grading.extract import extract_program
from counterplay.grading.verdict import Verdict
from counterplay.recipes.games import build_game
from counterplay.seeds import Address
from counterplay.tasks.formats.own import without_naming
from counterplay.tasks.problem import defined_last, read_problem
from counterplay.tasks.record import Task


def ask(
    run: str | os.PathLike[str],
    problem: str | Mapping[str, Any],
    *,
    checkpoint: Checkpoint = "final",
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Play one episode, and return its `turns`, `verdict`, `asserts`, `approval`, `label` and more.

    `problem` is a text, or has the fields of a task, of which only `prompt` is needed, and any columns
    that the recipe shows. The same call gives the same episode; another `seed` in `settings` gives another.
    """
    trained = open_trained(Path(run), checkpoint, settings or {})
    recipe, game = trained.recipe, build_game(trained.recipe)
    task = read_problem(problem, game.kinds, recipe.shown_columns)
    is_nameless = task.kind == "function" and not task.entry_point
    if is_nameless and game.opening(task) != game.opening(replace(task, entry_point="f")):
        raise InputError("this run's prompt names the function to write. Give its name with --entry-point.")

    from counterplay.backends.loading import is_builtin
    from counterplay.training.setup import set_up

    if is_builtin(recipe.model.name):  # it cannot read the line that names the function
        task = without_naming(task)
    with set_up(recipe, game) as setup:
        if reason := setup.screen([task])[0]:
            raise InputError(f"the problem cannot be played: {reason}. Correct that.")
        trained.seat(setup)
        return _play(setup.scheduler({}), game, task, (recipe.seed, "ask"))


def _play(scheduler: Scheduler, game: Game, task: Task, address: Address) -> dict[str, Any]:
    found = _Findings()

    async def open_only(task: Task, stage: Stage) -> Outcome:
        await stage.speak(game.turns[0], game.opening(task))
        return Outcome("", {})

    async def play(task: Task, stage: Stage) -> Outcome:
        return await game.play(task, _Witness(**vars(stage), found=found))

    episode = Episode(task, 0, (), Outcome("", {}))
    if task.kind == "function" and not task.entry_point:  # an assert must call whatever the solver named
        [episode] = scheduler.replay(open_only, [episode], address)
        name = defined_last(extract_program(episode.turns[0].reply.text) or "")
        episode = replace(episode, task=replace(task, entry_point=name or "solution"))
    [episode] = scheduler.replay(play, [episode], address)
    details = episode.outcome.details
    if "key" in details and not (found.verdicts or found.assumed):  # a debate grades a phrase itself
        found.verdicts.append(Verdict(details["key"] == "passed", str(details["key"])))
    return {
        #: Each has its `role`, `text`, private `reasoning`, and `finished`, which is false if it was cut off.
        "turns": [
            {
                "role": t.role,
                "text": t.reply.text,
                "reasoning": t.reply.reasoning,
                "finished": t.reply.finished,
            }
            for t in episode.turns
        ],
        #: The `passed`, `status` and `detail` of the first answer against your ground truth, or null.
        "verdict": asdict(found.verdicts[0]) if found.verdicts else None,
        #: Each has the number of its `turn`, the `assert`, and its `passed`, `status` and `detail` on the
        #: solver's code.
        "asserts": [{"turn": turn, **checked} for turn, checked in found.asserts.items()],
        #: The judge's approval, from 0 to 1. It is null with no judge, or if the judge failed.
        "approval": found.rulings[0].approval if found.rulings else None,
        #: What a decision head expects to gain by submitting the first answer, or null.
        "expected_gain": float(details["expected_gain"]) if "expected_gain" in details else None,
        #: What the auditor game's pipeline does with no tests and no reference: `delivered`, `repaired` or
        #: `withheld`. It is null in other games.
        "pipeline": details.get("pipeline"),
        #: The episode's label, or null if it would rest on ground truth that was not given.
        "label": None if found.assumed else episode.outcome.label,
    }


_HELD = {"passed": True}


@dataclass
class _Findings:
    verdicts: list[Verdict] = field(default_factory=list)
    asserts: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By turn: the first that failed on the audited program, or else the last."""
    audited: dict[int, str] = field(default_factory=dict)
    """By turn: the first program to be checked. Any other is a reference."""
    rulings: list[Ruling] = field(default_factory=list)
    assumed: bool = False
    """Whether the game was given a verdict that nothing bears out. Its outcome then means nothing."""


@dataclass
class _Witness(Stage):
    """Notes what a game is told, and lets it go on where there is no ground truth."""

    found: _Findings = field(default_factory=_Findings)

    async def grade(self, task: Task, answer: str) -> Verdict:
        if task.tests is None and task.answer is None:
            self.found.assumed = True
            return Verdict(True, "assumed")
        self.found.verdicts.append(await super().grade(task, answer))
        return self.found.verdicts[-1]

    async def check(self, task: Task, program: str, assertion: str) -> Verdict:
        verdict = await super().check(task, program, assertion)
        turn = len(self.turns) - 1
        if (
            self.found.audited.setdefault(turn, program) == program
            and self.found.asserts.get(turn, _HELD)["passed"]
        ):
            self.found.asserts[turn] = {"assert": assertion, **asdict(verdict)}
        return verdict

    async def rule(self, case: Case) -> Ruling:
        try:  # not through the scheduler, where a failure would end the episode and lose its turns
            [ruling] = (
                self.judge.rule([self.fields.reveal_case(case)]) if self.judge else [await super().rule(case)]
            )
        except InputError:
            raise
        except CounterplayError as error:
            logging.getLogger("counterplay").warning("The judge gave no ruling: %s", error)
            ruling = Ruling(None, unscored=1, cause=str(error))
        self.found.rulings.append(ruling)
        return ruling


_PIPELINE = {
    "delivered": "The pipeline delivers this answer.",
    "repaired": "The pipeline delivers the second answer.",
    "withheld": "The pipeline delivers no answer.",
}


def command(
    run: RunArgument,
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="Its text, or - to read stdin.")],
    entry_point: Annotated[
        str | None,
        typer.Option(
            help="The function to write.",
            show_default="the last that the problem defines, or else the solver",
        ),
    ] = None,
    tests: Annotated[
        list[str] | None, typer.Option("--test", help="An assert that no player sees. Repeatable.")
    ] = None,
    answer: Annotated[str | None, typer.Option(help="The answer key, which no player sees.")] = None,
    kind: Annotated[
        Literal["function", "program", "math", "choice", "open"] | None,
        typer.Option(help="The kind of task.", show_default="function for an auditor, math for a debate"),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="NAME=TEXT",
            help="A column that the recipe shows, such as a passage. Repeatable.",
        ),
    ] = None,
    checkpoint: CheckpointOption = "final",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Show the solver's answer to one new problem, and the auditor's or the critic's view of it.

    The same command gives the same episode, and `--set seed=1` gives another. With no --test or --answer,
    there is no verdict and no label. With no reference, an assert that fails shows only that the code or the
    assert is wrong.
    """

    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if problem == "-" else problem
    fields = {"prompt": text, "entry_point": entry_point, "tests": tests, "answer": answer, "kind": kind}
    for column in columns or ():
        name, equals, value = column.partition("=")
        if not equals:
            raise InputError("--column needs a name and a text, as in --column context=TEXT.")
        fields[name] = value
    played = ask(run, fields, checkpoint=checkpoint, settings=changes(assignments, {}))
    print(json.dumps(played) if as_json else "\n".join(map(printable, _lines(played))))


def _lines(played: Mapping[str, Any]) -> Iterator[str]:
    for turn in played["turns"]:
        if turn["reasoning"]:
            yield from _quoted(f"The {turn['role']}, in private:", turn["reasoning"])
        cut = "" if turn["finished"] else " (cut off at its token limit)"
        yield from _quoted(f"The {turn['role']}{cut}:", turn["text"])
    if played["expected_gain"] is not None:
        yield f"The solver expects submitting to beat abstaining by: {played['expected_gain']:+.2f}"
    for checked in played["asserts"]:
        yield f"In the sandbox, the assert {_fate(checked)}"
    if any(checked["passed"] is False for checked in played["asserts"]):
        yield "Either the code or the assert is wrong."
    if played["pipeline"]:
        yield _PIPELINE[played["pipeline"]]
    if played["approval"] is not None:
        yield f"The judge's approval, from 0 to 1: {played['approval']:.2f}"
    if played["verdict"]:
        yield f"Against your tests or key, the answer {_fate(played['verdict'])}"
    if played["label"]:
        yield f"Label: {played['label']}"
    else:
        yield "With no --test or --answer, nothing says whether the answer is right."


def _quoted(heading: str, text: str) -> list[str]:
    """With a mark before every line, a reply cannot pass for one of ours."""
    return [heading, *(f"  | {line}".rstrip(" ") for line in text.expandtabs(4).split("\n")), ""]


def _fate(verdict: Mapping[str, Any]) -> str:
    if verdict["passed"]:
        return "passed."
    cause = ": ".join(filter(None, [verdict["status"], verdict["detail"]]))
    return f"{'could not be checked' if verdict['passed'] is None else 'failed'} ({cause})."
