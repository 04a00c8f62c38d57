"""`counterplay ask`."""

import json
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import typer

from counterplay.cli.recipe_options import Assignments, Checkpoint, Run, changes
from counterplay.cli.source_options import AsJson, printable

_PIPELINE = {
    "delivered": "The pipeline delivers this answer.",
    "repaired": "The pipeline delivers the second answer.",
    "withheld": "The pipeline delivers no answer.",
}


def ask(
    run: Run,
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="Its text, or - to read stdin.")],
    entry_point: Annotated[str | None, typer.Option(help="The name of the function to write.")] = None,
    tests: Annotated[
        list[str] | None, typer.Option("--test", help="An assert that no player sees. Repeatable.")
    ] = None,
    answer: Annotated[str | None, typer.Option(help="The answer key, which no player sees.")] = None,
    kind: Annotated[
        Literal["function", "program", "math", "choice", "open"] | None,
        typer.Option(help="The kind of task.", show_default="function for an auditor, math for a debate"),
    ] = None,
    checkpoint: Checkpoint = "final",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Show the solver's answer to one new problem, and the auditor's or the critic's view of it."""
    from counterplay.api import ask as api

    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if problem == "-" else problem
    fields = {"prompt": text, "entry_point": entry_point, "tests": tests, "answer": answer, "kind": kind}
    played = api.ask(run, fields, checkpoint=checkpoint, settings=changes(assignments, {}))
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
