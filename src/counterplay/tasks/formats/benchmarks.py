"""HumanEval and MBPP, and EvalPlus's editions of both."""

import ast
import builtins
import json
import re
import textwrap
from collections import defaultdict
from dataclasses import replace
from typing import Any

from counterplay.tasks.files import Fields
from counterplay.tasks.formats import own
from counterplay.tasks.formats.fields import Unusable, list_of, parse_python, required_text, text
from counterplay.tasks.record import Message, Split, Task
from counterplay.tasks.suites import ANY_DEPTH, Comparison, Differential, Script

_MBPP_SPLITS: dict[Split, range] = {"validation": range(11, 511), "loop": range(511, 601)}
_MBPP_SLOW = {"123": 5}  # its reference needs about the default limit, and would pass or fail by chance
# EvalPlus's rows do not say how results are compared. These are its exceptions to equality.
_AS_SETS = (2, 7, 111, 140, 232, 249, 579, 769)
_COMPARISONS: dict[str, Comparison] = {
    "HumanEval/32": "root",
    **{f"Mbpp/{number}": "as_sets" for number in _AS_SETS},
    **{f"Mbpp/{number}": "not_none" for number in (737, 787, 794)},
}
_SLOW = {"Mbpp/599": 10}  # its reference adds up 1.6 billion numbers
_OTHER_READINGS = {
    # Proper divisors, as in the original asserts. The references depart from those on some numbers.
    "Mbpp/164": (
        "def are_equivalent(a, b):\n"
        "    return sum(d for d in range(1, a) if a % d == 0) == sum(d for d in range(1, b) if b % d == 0)\n"
    ),
    "Mbpp/295": "def sum_div(n):\n    return sum(d for d in range(1, n) if n % d == 0)\n",
    # The shorter number is padded with zeros.
    "Mbpp/558": (
        "def digit_distance_nums(a, b):\n"
        "    width = max(len(str(a)), len(str(b)))\n"
        "    return sum(abs(int(x) - int(y)) for x, y in zip(str(a).zfill(width), str(b).zfill(width)))\n"
    ),
    # The height is the pyramid's, not that of a face.
    "Mbpp/581": "def surface_Area(b, h):\n    return round(b * b + 2 * b * (b * b / 4 + h * h) ** 0.5)\n",
}
# Faults in the ready scripts, each with what it should have been.
_REPAIRS = {
    # HumanEval/32 has its arguments the wrong way round, so that no solution passes.
    "assert _poly(*candidate(*inp), inp) <=": "assert abs(_poly(inp[0], candidate(*inp))) <=",
    # Three MBPP+ scripts work out whether the result is right, and then assert nothing.
    "_match = exp == (out is not None)\n": "_match = exp == (out is not None)\n    assert exact_match\n",
    # One call of Mbpp/255 returns a gigabyte. `_is_oversized` leaves it out of the releases.
    "assertion(combinations_colors(": "if (len(inp[0]), inp[1]) != (5, 77): assertion(combinations_colors(",
    # Broadcasting makes an empty list close to any number.
    "assert np.allclose(out, exp,": "assert np.shape(out) == np.shape(exp) and np.allclose(out, exp,",
}


def read_humaneval(fields: Fields) -> Task:
    """HumanEval: a function's head and docstring, and a test script that defines `check`."""
    stub, test = required_text(fields, "prompt"), required_text(fields, "test")
    entry_point = required_text(fields, "entry_point").strip()
    if not own.is_stub(stub, entry_point):  # a user's own task, with `test` for `tests`
        return own.read({**fields, "tests": test})
    body = text(fields, "canonical_solution")
    statements = ast.iter_child_nodes(parse_python(test, "test"))
    if any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in statements):
        test += f"\n\ncheck({entry_point})\n"
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", stub),),
        entry_point=entry_point,
        stub=stub,
        tests=Script(test),
        reference=stub + body if body else None,
    )


def read_mbpp(fields: Fields) -> Task:
    """MBPP, full or sanitized. The prompt shows the first assert, as only that names the function. Ids 11 to
    510 are validation tasks, 511 to 600 loop tasks, and the rest training tasks."""
    sentence = text(fields, "text") or required_text(fields, "prompt")
    asserts = [line.strip() for line in list_of(fields, "test_list", str)]
    if not asserts:
        raise Unusable("it has no tests")
    reference, setup = text(fields, "code"), text(fields, "test_setup_code")
    source = "\n".join([*list_of(fields, "test_imports", str), *asserts]) + "\n"
    # The sentence names neither the function nor its arguments, so the first assert is shown with it.
    example = "\n".join(filter(None, [setup.strip(), asserts[0]]))
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", f"{sentence.strip()}\n{example}"),),
        entry_point=called_function(source, reference),
        tests=Script(source, setup, time_factor=_MBPP_SLOW.get(text(fields, "task_id"), 1)),
        reference=reference or None,
        split=_published_split(text(fields, "task_id")),
    )


def called_function(tests: str, reference: str) -> str:
    """The outermost function that the tests call and the reference defines: not the `set` of `set(f(x))`."""
    calls = (node.func for node in ast.walk(parse_python(tests, "test_list")) if isinstance(node, ast.Call))
    called = [function.id for function in calls if isinstance(function, ast.Name)]
    defined = set(re.findall(r"^def\s+(\w+)", reference, re.MULTILINE))
    names = [name for name in called if name in defined] or [n for n in called if not hasattr(builtins, n)]
    if not names:
        raise Unusable("its tests call no function of the solution")
    return names[0]


def _published_split(task_id: str) -> Split | None:
    if not re.fullmatch(r"\d{1,3}", task_id):
        return None
    return next((split for split, ids in _MBPP_SPLITS.items() if int(task_id) in ids), "train")


def is_evalplus(fields: Fields) -> bool:
    """Ask this before HumanEval's and MBPP's own columns, which these rows have too."""
    if {"base_input", "plus_input"} <= fields.keys() or {"test_list", "test"} <= fields.keys():
        return True
    script = fields.get("test")
    is_theirs = isinstance(script, str) and ("def assertion(" in script or "def _poly(" in script)
    return is_theirs and {"prompt", "entry_point"} <= fields.keys()


def read_evalplus(fields: Fields) -> Task:
    """HumanEval+ and MBPP+, as EvalPlus released them (inputs, but no outputs) or as on the hub (ready test
    scripts). The full suites are used, unless `tasks.base_tests` is set."""
    if "base_input" in fields:
        return _read_release(fields)
    task = read_mbpp(fields) if "test_list" in fields else read_humaneval(fields)
    if not isinstance(task.tests, Script):
        return task
    source, base = task.tests.source, None
    if "test_list" in fields and (full_suite := text(fields, "test")):
        source, base = full_suite, task.tests
    for fault, repair in _REPAIRS.items():
        source = source.replace(fault, repair)
    time_factor = _SLOW.get(f"Mbpp/{text(fields, 'task_id')}", 1)
    return replace(task, tests=replace(task.tests, source=source, time_factor=time_factor), base_tests=base)


def _read_release(fields: Fields) -> Task:
    name, entry_point = text(fields, "task_id"), required_text(fields, "entry_point").strip()
    prompt, solution = required_text(fields, "prompt"), required_text(fields, "canonical_solution")
    base = _calls(fields, "base_input")
    inputs = [call for call in base + _calls(fields, "plus_input") if not _is_oversized(name, call)]
    if not inputs:
        raise Unusable("it has no tests")
    try:
        tolerance = float(fields.get("atol") or 0)
    except (TypeError, ValueError):
        raise Unusable("'atol' is not a number") from None
    suite = Differential(
        inputs=json.dumps(inputs, separators=(",", ":")),
        casts=_lost_types(text(fields, "assertion"), entry_point, inputs),
        tolerance=tolerance,
        comparison=_COMPARISONS.get(name, "equal"),
        alternative=_OTHER_READINGS.get(name),
        time_factor=_SLOW.get(name, 1),
    )
    # MBPP+'s prompt is a docstring by itself; HumanEval+'s is the head of the function.
    has_head = re.search(rf"^def\s+{re.escape(entry_point)}\b", prompt, re.MULTILINE)
    shown = prompt if has_head else prompt.strip().removeprefix('"""').removesuffix('"""').strip()
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", shown),),
        entry_point=entry_point,
        stub=prompt if has_head else "",
        tests=suite,
        reference=prompt + solution if has_head else solution,
        base_tests=replace(suite, inputs=json.dumps(base, separators=(",", ":"))) if base else None,
        contract=textwrap.dedent(text(fields, "contract")).strip() or None,
    )


def _is_oversized(name: str, call: list[Any]) -> bool:
    return name == "Mbpp/255" and (len(call[0]), call[1]) == (5, 77)


def _calls(fields: Fields, column: str) -> list[list[Any]]:
    try:
        calls = fields.get(column) or []  # one row has {} for no calls
        calls = (json.loads(calls) or []) if isinstance(calls, str) else calls
    except ValueError:
        raise Unusable(f"'{column}' is not JSON") from None
    if not isinstance(calls, list) or not all(isinstance(call, list) for call in calls):
        raise Unusable(f"'{column}' must be a list, with a list of arguments for each call")
    return calls


def _lost_types(asserts: str, entry_point: str, inputs: list[list[Any]]) -> tuple[tuple[int, int, str], ...]:
    """Where JSON has lost a type, learned from the arguments in the task's original asserts."""
    seen: dict[tuple[int, int], set[type]] = defaultdict(set)

    def note(value: Any, argument: int, depth: int) -> None:
        seen[argument, depth].add(type(value))
        if isinstance(value, list | tuple | set | dict):
            for item in value.values() if isinstance(value, dict) else value:
                note(item, argument, depth + 1)

    for node in ast.walk(parse_python(asserts, "assertion")) if asserts else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == entry_point:
            for argument, written in enumerate(node.args):
                try:
                    note(ast.literal_eval(written), argument, 0)
                except (ValueError, TypeError):
                    continue
    casts = []
    for (argument, depth), kinds in sorted(seen.items()):
        if list not in kinds and kinds & {tuple, set}:
            casts.append((argument, depth, "tuple" if tuple in kinds else "set"))
        elif depth == 0 and kinds <= {int, float, complex} and any(map(_has_complex_text, inputs)):
            casts.append((argument, depth, "number"))
    for argument in sorted({argument for argument, depth, name in casts if depth and name == "tuple"}):
        if not any(list in kinds for (index, _), kinds in seen.items() if index == argument):
            casts.append((argument, ANY_DEPTH, "tuple"))  # the inputs nest deeper than the asserts do
    return tuple(casts)


def _has_complex_text(call: list[Any]) -> bool:
    return any(isinstance(value, str) and re.fullmatch(r"\(?[-+\d.e]*\dj\)?", value) for value in call)
