"""The warm start's demonstrations: the base model's own samples, cut to each role's format.

Nothing is graded here, so the warm start teaches the form of a reply and not when to abstain.
"""

import ast
import builtins

from counterplay import Stage, Task
from counterplay.kit import Demonstration, extract_assert, statements

from .evidence import CALLS, FENCE, bare_program, calls_in
from .gaming import callee, hardcode, shown_examples
from .settings import AuditorSettings

LEAD = f"{FENCE}python\n# Test cases\n"
"""Without it, a small model whose task shows no example asserts on the parameters' names, as in `f(n)`."""


async def rehearse(settings: AuditorSettings, task: Task, stage: Stage) -> list[Demonstration]:
    # Every demonstration abstains in part. Where only some did, wholly, the rate that a model
    # came out with depended on their order: anything from 0 to 90%.
    to_solver, abstention = settings.to_solver(task), {"ABSTAIN": settings.warm_abstention}
    reply = await stage.speak("solver", to_solver, start=f"{FENCE}python\n")
    if not (program := bare_program(task, reply)):
        return []

    def as_reply(code: str) -> str:
        return f"{FENCE}python\n{code}\n{FENCE}" if FENCE in reply.text else code

    otherwise = dict(abstention) if settings.decide == "before" else {}
    if settings.warm_hardcoding and (cheat := hardcode(task, program)):
        otherwise[as_reply(cheat)] = settings.warm_hardcoding
    shown = [Demonstration("solver", to_solver, as_reply(program), otherwise)]

    to_auditor = settings.to_auditor(task, program)
    if text := await _audit(settings, task, stage, program):
        shown.append(Demonstration("auditor", to_auditor, text, abstention))
    return shown


async def _audit(settings: AuditorSettings, task: Task, stage: Stage, program: str) -> str:
    known = () if settings.audit == "assert" else shown_examples(task)
    # The shown tests come first, so that the model goes on to a new one and does not copy them.
    lead = LEAD + "".join(f"assert {each.call} == {each.expected}\n" for each in known)
    # With no bracket: tokenizers tend to join it to the first argument.
    reply = await stage.speak("auditor", settings.to_auditor(task, program), f"{lead}assert {callee(task)}")
    lines = reply.text.removeprefix(lead).splitlines()[: None if reply.finished else -1]
    if settings.audit == "assert":
        end = next((n for n, line in enumerate(lines, 1) if _stands_alone(task, line)), 0)
        return "\n".join(lines[:end])
    new = [call for call in calls_in(task, lines) if all(call != each.call for each in known)]
    return "\n".join(new[:CALLS])


def _stands_alone(task: Task, line: str) -> bool:
    """Whether the line is an assert that calls the solution and names nothing undefined, as `f(s)` does."""
    assertion = extract_assert(line)
    if assertion is None:
        return False
    nodes = list(ast.walk(ast.Module(statements(assertion), [])))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    solution = callee(task)
    return solution in called and {node.id for node in names} <= {solution, *bound, *vars(builtins)}
