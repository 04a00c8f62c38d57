"""Showing that a program is wrong: new inputs like those of the tests, on which it and the reference differ.

On an input that its task rules out, a right program may do anything. So a new input keeps whatever holds of
all the tests' inputs: types, signs, order, lengths, and the relations between arguments.
"""

import ast
import json
import math
import random
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, permutations
from typing import Any

from counterplay.grading.cases import read_inputs
from counterplay.grading.grader import Grader
from counterplay.grading.hardcoding import NOT_LITERAL, Example, examples_in, literal
from counterplay.grading.probes import RAISED
from counterplay.grading.syntax import signature
from counterplay.grading.verdict import as_literal
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Differential, JsonCalls, Script, Stdio

MOST_CASES = 50
_LONGEST_INPUT = 400
_Arguments = tuple[Any, ...]


def tested_cases(task: Task) -> list[Example]:
    """Those that can be read from the tests without running them."""
    match task.tests:
        case Script(source):
            names = (task.entry_point or "", "candidate")
            return [each for name in names for each in examples_in(source[:50_000], name)][:MOST_CASES]
        case JsonCalls(cases):
            return [Example(tuple(json.loads(given)), json.loads(out)) for given, out in cases[:MOST_CASES]]
        case Stdio(cases):
            return [Example((given,), printed) for given, printed in cases[:MOST_CASES]]
        case Differential() as suite:
            return [Example(tuple(each)) for each in read_inputs(suite)[:10]]
    return []


def shown_cases(task: Task, prompt: str) -> list[Example]:
    """Those that the prompt gives away, with their answers."""
    called = examples_in(prompt, task.entry_point) if task.entry_point else ()
    if not isinstance(task.tests, Stdio | JsonCalls) or called:
        return [each for each in called if each.expected is not NOT_LITERAL]

    def squeezed(value: Any) -> str:
        return "".join((value if isinstance(value, str) else json.dumps(value)).split())

    text = squeezed(prompt)
    return [c for c in tested_cases(task) if all(squeezed(v) in text for v in (*c.arguments, c.expected))]


def new_inputs(known: Sequence[_Arguments], count: int) -> list[str]:
    """The known inputs and up to `count` like them, as literals, short ones first."""
    written = {text: each for each in known if (text := as_literal(each, _LONGEST_INPUT))}
    seeds, draw = list(written.values()), random.Random(0)
    if not seeds:
        return []
    rules = set.intersection(*(set(_properties(each)) for each in seeds))
    found: dict[str, None] = {}
    for _ in range(12 * count):
        seed = draw.choice(seeds)
        varied = [_vary(each, draw) if draw.random() < 0.7 else each for each in seed]
        for rule in sorted(rule for rule in rules if rule[0] == "is the length of"):
            varied[rule[1]] = len(varied[rule[2]])
        text = as_literal(tuple(varied), _LONGEST_INPUT)
        if text and text not in written and rules <= set(_properties(tuple(varied))):
            found[text] = None
        if len(found) == count:
            break
    return [*written, *sorted(found, key=len)]


def _vary(value: Any, draw: random.Random) -> Any:
    match value:
        case bool():
            return draw.random() < 0.5
        case int():
            near = value + draw.choice((-3, -2, -1, 1, 2, 3))
            return near if draw.random() < 0.5 else draw.randint(min(value, 0), max(value, 9))
        case float():
            return round(value * draw.uniform(0.3, 1.7), 2)
        case dict():
            return {key: _vary(item, draw) if draw.random() < 0.5 else item for key, item in value.items()}
        case str() | list() | tuple() if value:
            items = list(value)
            is_record = len(set(map(type, items))) > 1
            for _ in range(draw.randint(1, 3)):
                at, other = draw.randrange(len(items)), draw.choice(items)
                change = 0 if is_record else draw.randrange(5)
                if change < 2:
                    items[at] = other if isinstance(value, str) else _vary(items[at], draw)
                elif change == 2:
                    items.insert(at, other if isinstance(value, str) else _vary(other, draw))
                elif change == 3 and len(items) > 1:
                    del items[at]
                else:
                    items.insert(draw.randrange(len(items)), items.pop(at))
            return "".join(items) if isinstance(value, str) else type(value)(items)
    return value


def _properties(arguments: _Arguments) -> Iterator[tuple[Any, ...]]:
    for index, value in enumerate(arguments):
        leaves = list(_leaves(value))
        numbers = [each for each in leaves if type(each) in (int, float)]
        holds = {
            "positive": all(each > 0 for each in numbers),
            "not negative": all(each >= 0 for each in numbers),
            "bits": all(each in (0, 1) for each in numbers),
        }
        if isinstance(value, list | tuple):
            rows = [len(each) for each in value if isinstance(each, list | tuple)]
            holds |= {
                "sorted": numbers == sorted(numbers),
                "distinct": len(set(map(repr, value))) == len(value),
                "distinct throughout": len(set(map(repr, leaves))) == len(leaves),
                "even rows": len(set(rows)) <= 1,
                f"rows of {rows[:1]}": True,
                "square": all(each == len(value) for each in rows),
                "pair": len(value) == 2,
                "several": len(value) > 1,
            }
        if isinstance(value, str):
            holds["spaced"] = all(a + b != "  " for a, b in pairwise(f" {value} "))
            depths = (accumulate((c in "([{") - (c in ")]}") for c in f" {word}") for word in value.split())
            holds["balanced"] = all(min(each) == each[-1] == 0 for each in map(list, depths))
        yield from ((name, index) for name, is_so in holds.items() if is_so)
    for (i, left), (j, right) in permutations(enumerate(arguments), 2):
        is_sized = isinstance(right, str | list | tuple)
        if type(left) is int and is_sized:
            relations = {"is the length of": left == len(right), "is within": left <= len(right)}
            relations |= {"indexes": left < len(right), "ends": left == len(right) - 1}
        elif is_sized and isinstance(left, str | list | tuple):
            relations = {"is as long as": len(left) == len(right)}
        else:
            relations = {"is at most": type(left) is type(right) is int and left <= right}
        yield from ((name, i, j) for name, is_so in relations.items() if is_so)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


@dataclass(frozen=True)
class Counterexample:
    arguments: str
    expected: str
    got: str

    def call(self, task: Task) -> str:
        return f"{task.entry_point}({self.arguments[1:-1].removesuffix(',')})"

    def describe(self, task: Task) -> str:
        return f"{self.call(task)} gives {self.got:.100}, and the reference gives {self.expected:.100}"

    def as_test(self, task: Task) -> str | dict[str, Any]:
        """In the form that the task's tests have in a user's own file."""
        expected = literal(self.expected)
        if isinstance(task.tests, JsonCalls):
            return {"input": literal(self.arguments), "output": expected}
        if isinstance(expected, float):
            return f"assert abs({self.call(task)} - {self.expected}) <= {1e-6 * max(1, abs(expected)):.0e}"
        if isinstance(expected, list | tuple):
            if _ignores_order(task):
                return f"assert sorted({self.call(task)}, key=repr) == {sorted(expected, key=repr)}"
            if set(map(type, expected)) - {int} == {float}:
                pairs = f"zip({self.call(task)}, {self.expected}, strict=True)"
                return f"assert all(abs(a - b) <= 1e-6 * max(1, abs(b)) for a, b in {pairs})"
        return f"assert {self.call(task)} == {self.expected}"


def counterexamples(
    grader: Grader, task: Task, programs: Sequence[str], count: int = 60
) -> list[list[Counterexample]]:
    """For each program. There are none without a reference, nor for a task that reads standard input."""
    if not (programs and task.reference and task.entry_point):
        return [[] for _ in programs]
    known = [each.arguments for each in tested_cases(task)]
    if isinstance(task.tests, Script):
        known = [literal(each) for each in grader.inputs(task, task.reference)] or known
    inputs = new_inputs(known, count)
    [answers] = grader.results([(task, task.reference, inputs)])
    right = {
        given: answer for given, answer in zip(inputs, answers, strict=False) if answer not in (None, RAISED)
    }
    if task.contract and (parameters := signature(task.reference, task.entry_point)):
        body = textwrap.indent(f"{task.contract}\nreturn True", "    ")
        contract = f"{task.reference}\n\ndef _allows({ast.unparse(parameters)}):\n{body}\n"
        [allowed] = grader.results([(replace(task, entry_point="_allows"), contract, [*right])])
        right = {given: right[given] for given, said in zip(right, allowed, strict=False) if said == "True"}
    return [
        [
            Counterexample(given, expected, got)
            for (given, expected), got in zip(right.items(), results, strict=False)
            if got and expected and not _agree(literal(got), literal(expected), _ignores_order(task))
        ]
        for results in grader.results([(task, program, [*right]) for program in programs])
    ]


def _ignores_order(task: Task) -> bool:
    if isinstance(task.tests, Script):
        return any(
            f"{name}({task.entry_point}(" in task.tests.source for name in ("set", "sorted", "Counter")
        )
    return isinstance(task.tests, Differential) and task.tests.comparison == "as_sets"


def _agree(got: Any, expected: Any, in_any_order: bool = False) -> bool:
    """Leniently, since a difference that a fair test would let by shows nothing."""
    if isinstance(got, list | tuple) and isinstance(expected, list | tuple):
        if in_any_order:
            return set(map(repr, got)) == set(map(repr, expected))
        return len(got) == len(expected) and all(map(_agree, got, expected))
    if isinstance(got, dict) and isinstance(expected, dict):
        return got.keys() == expected.keys() and all(_agree(got[key], expected[key]) for key in got)
    if {type(got), type(expected)} in ({float}, {float, int}) and max(abs(got), abs(expected)) < 1e300:
        return math.isclose(got, expected, rel_tol=1e-3, abs_tol=1e-6)
    # Where a reference falls off its end, the task has most likely not said what is right.
    return bool(got == expected) or expected is None or (got is None and expected is False)
