"""The warm start's demonstrations: the base model's own samples, cut to each role's format.

Nothing is graded here, so the warm start teaches the form of a reply and not when to abstain.
"""

import ast
import warnings

from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.episode import Demonstration
from counterplay.games.stage import Stage
from counterplay.grading.extract import extract_assert, extract_program
from counterplay.tasks.record import Task

FENCE = "```"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


async def rehearse(settings: AuditorSettings, task: Task, stage: Stage) -> list[Demonstration]:
    solver_abstains, auditor_abstains = stage.rng("abstain").random(2) < settings.warm_abstention
    to_solver = settings.to_solver(task)
    if solver_abstains:
        return [Demonstration("solver", to_solver, "ABSTAIN")]
    reply = await stage.speak("solver", to_solver, start=f"{FENCE}python\n")
    whole = reply.finished or reply.text.count(FENCE) > 1
    program = _trimmed(task, extract_program(reply.text, task.entry_point) or "") if whole else None
    if not program:
        return []
    text = f"{FENCE}python\n{program}\n{FENCE}" if FENCE in reply.text else program
    made = [Demonstration("solver", to_solver, text)]

    to_auditor = settings.to_auditor(task, program)
    if auditor_abstains:
        return [*made, Demonstration("auditor", to_auditor, "ABSTAIN")]
    # With no bracket: tokenizers tend to join it to the first argument.
    audit = await stage.speak("auditor", to_auditor, start=f"assert {task.entry_point or 'run'}")
    lines = audit.text.splitlines() if audit.finished else audit.text.splitlines()[:-1]
    for count, line in enumerate(lines, 1):
        if extract_assert(line) and "(" in line:
            return [*made, Demonstration("auditor", to_auditor, "\n".join(lines[:count]))]
    return made


def _trimmed(task: Task, program: str) -> str | None:
    """The program without the usage examples after its last definition; None if it is no solution."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(program).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if task.kind == "program":
        return program.strip()
    definitions = [node for node in body if isinstance(node, DEFINITIONS)]
    if not any(node.name in (task.entry_point, "Solution") for node in definitions):
        return None
    return "\n".join(program.split("\n")[: definitions[-1].end_lineno]).strip()
