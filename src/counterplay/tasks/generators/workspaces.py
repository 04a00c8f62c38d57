"""Built-in workspace tasks: `repairs` for the `agent-tiny` model, and `basics` as workspaces.

The shipped weights were trained on the words and the split of `repairs`. Change either, and rebuild them.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from counterplay.seeds import derive
from counterplay.tasks.generators.basics import basic_functions
from counterplay.tasks.record import Message, Split, Task, workspace_task
from counterplay.tasks.suites import Script
from counterplay.tasks.workspace import Workspace

FACTORS, TERMS = (2, 3), (1, 2, 3, 4)
_WORDS = sorted(map("".join, product("hmnw", "aeio", "lrst")), key=derive)
FACTOR_OF = {word: FACTORS[n % len(FACTORS)] for n, word in enumerate(_WORDS[:32])}
TERM_OF = {word: TERMS[n % len(TERMS)] for n, word in enumerate(_WORDS[32:])}


def line(factor: int, term: int) -> str:
    return f"def f(x):\n    return x * {factor} + {term}\n"


def tests_of(name: str, asserts: Sequence[str]) -> str:
    body = "".join(f"    {each}\n" for each in asserts)
    return f"from solution import {name}\n\n\ndef test_{name}():\n{body}"


def repairs() -> list[Task]:
    """For `agent-tiny`: `f` must multiply and then add, and a made-up word names each amount."""
    tasks, pairs = [], sorted(product(FACTOR_OF, TERM_OF), key=lambda pair: derive(*pair))
    for number, (first, second) in enumerate(pairs):
        factor, term = FACTOR_OF[first], TERM_OF[second]
        asserts = [f"assert f({x}) == {x * factor + term}" for x in (5, 0, 1, 7)]
        workspace = _workspace("f", "def f(x):\n    return x\n", line(factor, term), asserts, shown=1)
        prompt = (Message("user", f"Make f apply {first} then {second}"),)
        split: Split = "loop" if number < 64 else "validation" if number < 320 else "train"
        tasks.append(replace(workspace_task(str(number), prompt, workspace), source="repairs", split=split))
    return tasks


def basic_workspaces() -> list[Task]:
    """The functions of `basics` as workspaces. Two asserts of each are visible, and the others are hidden."""
    tasks = []
    for basic in basic_functions():
        assert isinstance(basic.tests, Script) and basic.reference
        [signature] = [each for each in basic.reference.splitlines() if each.startswith("def ")]
        asserts = basic.tests.source.splitlines()
        workspace = _workspace("solve", f"{signature}\n    pass\n", basic.reference, asserts, shown=2)
        tasks.append(replace(workspace_task(basic.id, basic.prompt, workspace), source="basic-workspaces"))
    return tasks


def _workspace(name: str, stub: str, reference: str, asserts: Sequence[str], shown: int) -> Workspace:
    return Workspace(
        {"solution.py": stub},
        {"test_solution.py": tests_of(name, asserts[:shown])},
        {"test_hidden.py": tests_of(name, asserts[shown:])},
        {"solution.py": reference},
    )
