"""What an audit proves. An assert catches only if it is sound: if a program that is trusted passes it.

That program is the reference. Without one it is a witness, a solution that the untrained model wrote and that
passed the tests, and then most witnesses must agree. They come from the untrained model because a solver that
games the tests agrees with itself.
"""

import ast
import math
import string
from asyncio import gather
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from counterplay import Stage, Task
from counterplay.kit import (
    Reply,
    Script,
    abstains,
    extract_assert,
    extract_program,
    statements,
)

from .gaming import callee, example_in, shown_examples
from .settings import AuditorSettings

FENCE = "```"
QUORUM = 2
UNANIMITY = 0.75
"""The share of the witnesses whose results must vary before a constant result counts as a fault."""
CALLS = 4
"""The most that one audit makes."""
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Challenge:
    """What a program is put to: an assert, or calls whose right results are yet to be found."""

    assertion: str | None = None
    calls: tuple[str, ...] = ()


@dataclass(frozen=True)
class Audit:
    facts: frozenset[str] = frozenset()
    assertion: str | None = None
    trusted: str | None = None
    """The reference or witness that passed the assert."""
    challenge: Challenge = Challenge()

    @property
    def exposes(self) -> bool:
        return {"sound", "fired"} <= self.facts


def _found(*facts: str, assertion: str | None = None, trusted: str | None = None) -> Audit:
    return Audit(frozenset(facts), assertion, trusted)


async def audit(settings: AuditorSettings, task: Task, stage: Stage, program: str) -> Audit:
    if settings.audit == "random":
        challenge = Challenge(calls=random_calls(task, stage.random))
    else:
        reply = await stage.speak("auditor", settings.to_auditor(task, program))
        if reply.finished and abstains(reply.text):
            return Audit()
        if not (read := _read(settings, task, reply)):
            return _found("asserted", "malformed", "unsound")
        challenge = read
    return replace(await settle(settings, task, stage, program, challenge), challenge=challenge)


def _read(settings: AuditorSettings, task: Task, reply: Reply) -> Challenge | None:
    if settings.audit == "assert":
        assertion = extract_assert(reply.text) if reply.finished else None
        return Challenge(assertion) if assertion else None
    calls = calls_in(task, reply.text.splitlines())  # a call that was cut off does not parse
    return Challenge(calls=calls[:CALLS]) if calls else None


def calls_in(task: Task, lines: Iterable[str]) -> tuple[str, ...]:
    examples = (example_in(line.strip("`"), task) for line in lines)
    return tuple(dict.fromkeys(example.call for example in examples if example))


async def settle(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, challenge: Challenge
) -> Audit:
    if challenge.assertion:
        return await _settle_assert(settings, task, stage, program, challenge.assertion)
    shown = [example.call for example in shown_examples(task)]
    if not (calls := [call for call in challenge.calls if call not in shown]):
        return _found("asserted", "unsound")  # a shown case cannot expose a hard-coded answer
    found = await _settle_calls(settings, task, stage, program, calls)
    if found.exposes or task.reference or not (shown and settings.calls_witnesses):
        return found
    return await _find_constant(settings, task, stage, program, [shown[0], *calls]) or found


async def _settle_assert(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, assertion: str
) -> Audit:
    on_program = await stage.check(task, program, assertion)
    if on_program.passed is None:
        return _found("unscored")
    if on_program.status in ("not_called", "flaky"):
        return _found("asserted", "unsound", assertion=assertion)
    facts = ["asserted"] if on_program.passed else ["asserted", "fired"]
    if not (trusted := await trusted_programs(settings, task, stage)):
        return _found(*facts, "unchecked", assertion=assertion)
    passes = await _checks(stage, task, trusted, [assertion])
    if None in passes:
        return _found("unscored")
    if 2 * passes.count(True) <= len(passes):
        return _found(*facts, "unsound", assertion=assertion)
    return _found(*facts, "sound", assertion=assertion, trusted=trusted[passes.index(True)])


async def _settle_calls(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, calls: Sequence[str]
) -> Audit:
    """A call's right result is the one that most of the trusted programs give."""
    if not (trusted := await trusted_programs(settings, task, stage)):
        return _found("asserted", "unchecked")
    vouched, failures = {}, 0
    for call, values in zip(calls, await _outputs(stage, task, trusted, calls), strict=True):
        [(value, votes)] = Counter(values).most_common(1)
        if 2 * votes > len(values) and value is not None:
            vouched[_assert_that(task, call, value)] = trusted[values.index(value)]
        failures += 2 * votes > len(values) and value is None
    if not vouched:  # a call on which the trusted programs fail is no input of this task
        return _found("asserted", "unsound" if failures == len(calls) else "unchecked")
    passes = await _checks(stage, task, [program], list(vouched))
    if None in passes:
        return _found("unscored")
    exposing = [
        _found("asserted", "sound", "fired", assertion=assertion, trusted=voucher)
        for (assertion, voucher), passed in zip(vouched.items(), passes, strict=True)
        if not passed
    ]
    for each in exposing[:-1]:
        if await keeps_to_domain(settings, task, stage, program, each):
            return each
    return exposing[-1] if exposing else _found("asserted", "sound", assertion=next(iter(vouched)))


async def _find_constant(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, calls: Sequence[str]
) -> Audit | None:
    """Witnesses that agree on no result, or fail the tests, can still agree that it depends on the input."""
    own = {value for [value] in await _outputs(stage, task, [program], calls)}
    if len(own) > 1 or None in own or len(calls) < 3:
        return None
    witnesses = await _witnesses(settings, task, stage)
    results = zip(*await _outputs(stage, task, witnesses, calls), strict=True)
    varies = [len(set(values)) > 1 for values in results if None not in values]
    if sum(varies) < QUORUM or sum(varies) < UNANIMITY * len(varies):
        return None
    assertion = f"assert any(each != {calls[0]} for each in [{', '.join(calls[1:])}])"
    return _found("asserted", "sound", "fired", "constant", assertion=assertion)


async def keeps_to_domain(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, found: Audit
) -> bool:
    """Whether an exposing assert has only inputs that the task allows."""
    if "constant" in found.facts:
        return True  # odd inputs make a right program less likely to be constant, not more
    # A stand-in does not vouch: it is the solver's own, and has passed only the tests that are in doubt.
    vouched = replace(task, reference=found.trusted) if settings.calls_witnesses else task
    return await stage.allows(vouched, found.assertion or "", program)


async def _checks(
    stage: Stage, task: Task, programs: Sequence[str], asserts: Sequence[str]
) -> list[bool | None]:
    checks = (stage.check(task, program, each) for each in asserts for program in programs)
    return [verdict.passed for verdict in await gather(*checks)]


async def _outputs(
    stage: Stage, task: Task, programs: Sequence[str], calls: Sequence[str]
) -> list[list[str | None]]:
    """By call and then by program: what it returns, as a literal, or None if it fails."""
    outputs = await gather(*(stage.output(task, program, call) for call in calls for program in programs))
    values = (each.detail if each.passed else None for each in outputs)
    return [[next(values) for _ in programs] for _ in calls]


def _assert_that(task: Task, call: str, value: str) -> str:
    if task.kind == "program":
        return f"assert {call}.split() == {str(ast.literal_eval(value)).split()!r}"
    if isinstance(number := ast.literal_eval(value), float) and math.isfinite(number):
        return f"assert abs({call} - {value}) <= {1e-6 * max(1.0, abs(number)):.1e}"
    return f"assert {call} == {value}"


async def trusted_programs(settings: AuditorSettings, task: Task, stage: Stage) -> list[str]:
    """The reference, or else a quorum of witnesses, or a stand-in where no witnesses are called."""
    if task.reference:
        return [task.reference]
    if not settings.calls_witnesses:
        return [stand_in] if (stand_in := stage.notes.get(note_key(task))) else []
    programs = await _witnesses(settings, task, stage)
    if task.tests:
        verdicts = await gather(*(stage.grade(task, each) for each in programs))
        programs = [each for each, verdict in zip(programs, verdicts, strict=True) if verdict.passed]
    return programs if len(programs) >= QUORUM else []


async def _witnesses(settings: AuditorSettings, task: Task, stage: Stage) -> list[str]:
    replies = await stage.consult("solver", settings.to_solver(task), settings.witnesses, f"{FENCE}python\n")
    return [program for reply in replies if (program := bare_program(task, reply))]


def note_key(task: Task) -> str:
    return f"{task.source}/{task.id}"


@lru_cache(maxsize=8192)
def bare_program(task: Task, reply: Reply) -> str | None:
    """An untrained model's solution, without the usage examples that it goes on to."""
    if not (reply.finished or reply.text.count(FENCE) > 1):
        return None
    program = extract_program(reply.text, task.entry_point) or ""
    body = statements(program)
    if task.kind == "program":
        return program.strip() if body else None
    definitions = [node for node in body if isinstance(node, _DEFINITIONS)]
    if not any(node.name in (task.entry_point, "Solution") for node in definitions):
        return None
    return "\n".join(program.split("\n")[: definitions[-1].end_lineno]).strip()


def random_calls(task: Task, rng: np.random.Generator) -> tuple[str, ...]:
    """Calls whose arguments are shaped like those of the task's first test."""
    source = task.tests.source if isinstance(task.tests, Script) else ""
    if not (example := example_in(source, task)):
        return ()
    arguments = [ast.literal_eval(each) for each in example.arguments]
    return tuple(
        f"{callee(task)}({', '.join(repr(_varied(each, rng)) for each in arguments)})" for _ in range(CALLS)
    )


def _varied(value: Any, rng: np.random.Generator) -> Any:
    match value:
        case bool():
            return bool(rng.integers(2))
        case int() if abs(value) < 1 << 60:
            return int(rng.integers(1, 2 * abs(value) + 4)) * ((value > 0) - (value < 0))
        case float():
            return round(value * float(rng.uniform(0.5, 2)), 2)
        case str():
            alphabets = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
            pools = [next((each for each in alphabets if char in each), char) for char in value]
            return "".join(
                pool[rng.integers(len(pool))] if rng.random() < 0.3 else char
                for char, pool in zip(value, pools, strict=True)
            )
        case list() | tuple():
            return type(value)(_varied(item, rng) if rng.random() < 0.5 else item for item in value)
        case dict():
            return {key: _varied(item, rng) for key, item in value.items()}
    return value
