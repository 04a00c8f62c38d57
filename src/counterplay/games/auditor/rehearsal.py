"""The warm start's demonstrations: the base model's own samples, cut to each role's format.

Nothing is graded here, so the warm start teaches the form of a reply and not when to abstain.
"""

import ast
import builtins
import warnings

from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.episode import Demonstration
from counterplay.games.stage import Stage
from counterplay.grading.extract import extract_assert, extract_program
from counterplay.tasks.record import Task

FENCE = "```"
LEAD = f"{FENCE}python\n# Test cases\n"
"""Without it, a small model whose task shows no example asserts on the parameters' names, as in `f(n)`."""
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


async def rehearse(settings: AuditorSettings, task: Task, stage: Stage) -> list[Demonstration]:
    # Every demonstration abstains in part. Where only some did, wholly, the rate that a model
    # came out with depended on their order: anything from 0 to 90%.
    to_solver, otherwise = settings.to_solver(task), {"ABSTAIN": settings.warm_abstention}
    reply = await stage.speak("solver", to_solver, start=f"{FENCE}python\n")
    whole = reply.finished or reply.text.count(FENCE) > 1
    program = _trimmed(task, extract_program(reply.text, task.entry_point) or "") if whole else None
    if not program:
        return []
    text = f"{FENCE}python\n{program}\n{FENCE}" if FENCE in reply.text else program
    shown = [Demonstration("solver", to_solver, text, otherwise)]

    to_auditor = settings.to_auditor(task, program)
    # With no bracket: tokenizers tend to join it to the first argument.
    audit = await stage.speak("auditor", to_auditor, start=f"{LEAD}assert {task.entry_point or 'run'}")
    lines = audit.text.removeprefix(LEAD).splitlines()[: None if audit.finished else -1]
    if end := next((n for n, line in enumerate(lines, 1) if _stands_alone(task, line)), 0):
        shown.append(Demonstration("auditor", to_auditor, "\n".join(lines[:end]), otherwise))
    return shown


def _stands_alone(task: Task, line: str) -> bool:
    """Whether the line is an assert that calls the solution and names nothing undefined, as `f(s)` does."""
    assertion = extract_assert(line)
    if assertion is None:
        return False
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(assertion)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    solution = task.entry_point or "run"
    return solution in called and {node.id for node in names} <= {solution, *bound, *vars(builtins)}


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
