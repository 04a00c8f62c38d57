"""Running a task's Python tests: in the checker on handles, or in a child beside the solution itself."""

import ast
import builtins
import importlib
import os
import random
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from counterplay.grading import inside
from counterplay.grading.plan import Plan
from counterplay.grading.syntax import Index, module_of
from counterplay.grading.verdict import Verdict, describe, failed, raised
from counterplay.sandbox.peer import equals_anything

_FILE = "tests"
_MODULE = "test_solution"
_ASKED = "solution_names"
"""The module that holds only what the task asks for. `from solution import *` must bring nothing else."""
_RUNNER = re.compile(r"\b(?:unittest|pytest)\.main\(|TestRunner\(")
_STAND_IN_STEPS = 10_000
_INSPECTED_VALUES = 10_000


def run_tests(
    plan: Plan, theirs: dict[str, Any], solution: types.ModuleType | None = None, keep_going: bool = False
) -> list[BaseException]:
    """What went wrong, with `theirs` for the solution's names. `solution` is its module, if that is here."""
    module = types.ModuleType("__main__")
    names = vars(module)
    given, tests, is_file = _compile(plan, solution is not None)
    asked = types.ModuleType(_ASKED)
    modules = {_ASKED: asked, _MODULE: module, "__main__": module}
    with _imported(modules | dict.fromkeys(plan.modules, solution or asked)) if is_file else nullcontext():
        try:
            names |= theirs
            exec(given, names)
            if plan.borrowed:
                exec(plan.reference, reference := inside.CUSTOMARY | {"__name__": "__main__"})
                names |= {name: reference[name] for name in plan.borrowed}
            names.update(theirs, __file__=f"{_MODULE}.py", __checked__=_checked)
            if is_file:
                vars(asked).update({name: names[name] for name in names if not name.startswith("__")})
            random.seed(0)
            exec(tests, names)
        except SystemExit as error:
            if error.code not in (None, 0) or not _ends_the_tests(error, plan):
                return [error]
        except BaseException as error:
            return [error]
        made = (name for name, value in names.items() if name not in theirs and _is_made_test(name, value))
        if not is_file or not (collected := {*plan.collected, *made}):
            return []
        from counterplay.grading.pytest_runner import run_module  # most tasks never need its 0.2 s

        module.__name__ = _MODULE
        # The logging plug-in opens a file for writing, which the weakest confinement does not allow.
        options = [] if "caplog" in plan.source else ["-pno:logging"]
        return run_module(module, collected, options if keep_going else [*options, "-x"])


def _is_made_test(name: str, value: Any) -> bool:
    """Whether this is a test that the source does not show, since it was made as the file ran."""
    if isinstance(value, type):
        bases = (base.__name__ for base in value.__mro__[1:])
        return value.__module__ == "__main__" and "TestCase" in bases
    return (
        name.startswith("test")
        and isinstance(value, partial | types.FunctionType)
        and (getattr(value, "__name__", "") != name)
    )


def _ends_the_tests(error: SystemExit, plan: Plan) -> bool:
    """Whether the tests chose to exit, with nothing left to check."""
    lines, numbers = plan.source.split("\n"), _line_numbers(error)
    is_theirs = re.search(r"exit|quit|Exit", lines[numbers[-1] - 1]) if numbers else None
    return bool(is_theirs) and not _is_programs(error) and "assert" not in "".join(lines[numbers[0] :])


@contextmanager
def _imported(modules: dict[str, types.ModuleType]) -> Iterator[None]:
    usual = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(usual)


@lru_cache(maxsize=256)
def _compile(plan: Plan, is_shared: bool) -> tuple[types.CodeType, types.CodeType, bool]:
    """The given code, the tests, and whether they need a module's surroundings, as plain asserts do not."""
    given = compile(plan.given, "given", "exec", dont_inherit=True)
    if not (is_shared or plan.collected or any(name.lstrip(".") in plan.source for name in plan.modules)):
        is_file = plan.borrowed or re.search(r"test|Test|class ", plan.source)
        return given, compile(plan.source, _FILE, "exec", dont_inherit=True), bool(is_file)
    tree = ast.parse(plan.source)
    if plan.collected:
        tree.body = list(_without_runners(tree.body, plan))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and module_of(node) in plan.modules:
            node.module, node.level = _ASKED, 0
        elif is_shared and isinstance(node, ast.Compare):
            node.left, *node.comparators = map(_with_check, (node.left, *node.comparators))
        elif is_shared and isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("assert"):
            node.args = [each if isinstance(each, ast.Starred) else _with_check(each) for each in node.args]
    return given, compile(ast.fix_missing_locations(tree), _FILE, "exec", dont_inherit=True), True


def _without_runners(body: list[ast.stmt], plan: Plan) -> Iterator[ast.stmt]:
    """A test file without the statements that start its tests, which would otherwise run twice."""
    checks = {n.name for n in body if isinstance(n, ast.FunctionDef) and Index([n])[ast.Assert]}
    starters = {*plan.collected, *re.findall(r"from unittest import .*\b(main)\b", plan.source)}

    def is_check(node: ast.stmt) -> bool:
        inner = Index([node])
        return bool(inner[ast.Assert] or inner.read & checks.difference(plan.collected))

    def starts_tests(node: ast.stmt) -> bool:
        text = ast.unparse(node) if isinstance(node, ast.Expr) else ""
        return text.removesuffix("()") in starters or bool(_RUNNER.search(text))

    for node in body:
        if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
            if any(map(is_check, node.body)):
                yield from (each for each in node.body if not starts_tests(each))
        elif not starts_tests(node):
            yield node


def blame(error: BaseException, plan: Plan) -> Verdict:
    """The verdict on an exception that the tests raised themselves."""
    numbers = _line_numbers(error)
    line = plan.source.split("\n")[numbers[-1] - 1].strip()[:160] if numbers else ""
    said = "" if line and type(error) is AssertionError else describe(error)
    return failed("wrong_answer", ": ".join(filter(None, (line, said))))


def _line_numbers(error: BaseException) -> list[int]:
    frames = traceback.walk_tb(error.__traceback__)
    return [number for frame, number in frames if frame.f_code.co_filename == _FILE]


def _is_programs(error: BaseException) -> bool:
    return any(frame.f_code.co_filename == "program" for frame, _ in traceback.walk_tb(error.__traceback__))


def run_shared(plan: Plan, solution: inside.Solution) -> tuple[str, str]:
    """Runs in a child: the status and detail. The checks here stop common tricks, and cannot stop all."""
    owners: list[Any] = [builtins, sys.modules["math"], sys.modules[__name__]]
    if plan.collected or "unittest" in plan.source:
        unittest = importlib.import_module("unittest")
        owners += [unittest.TestCase, unittest.TestResult]
    if "counterplay.grading.pytest_runner" in sys.modules:
        runner = sys.modules["counterplay.grading.pytest_runner"]
        owners += [runner, runner.pytest, runner.pytest.Function, runner.pytest.TestReport, runner._Witness]
    if re.search(r"\b(?:np|numpy)\b", plan.source):
        owners += [importlib.import_module("numpy"), importlib.import_module("numpy.testing")]
    usual = [
        (owner, name, value) for owner in owners for name, value in vars(owner).items() if callable(value)
    ]

    def replaced() -> str:
        names = (name for owner, name, value in usual if vars(owner).get(name) is not value)
        return next((f"it replaced `{name}`, which the tests rely on" for name in names), "")

    shutil = vars(importlib.import_module("shutil"))
    shutil["copymode"] = shutil["copystat"] = lambda *_, **__: None  # chmod is forbidden, and copying is not
    theirs = inside.load(*solution)
    if change := replaced():
        return "tampered", change
    errors = run_tests(plan, theirs, sys.modules["solution"])
    if any(isinstance(error, MemoryError) for error in errors):
        raise MemoryError
    if errors:
        verdict = raised(errors[0]) if _is_programs(errors[0]) else blame(errors[0], plan)
        return verdict.status, verdict.detail
    # Tests may leave a patch of their own in place, but theirs is not written in the program.
    changed = (vars(owner).get(name) for owner, name, value in usual if vars(owner).get(name) is not value)
    if any(getattr(getattr(each, "__code__", None), "co_filename", "") == "program" for each in changed):
        return "tampered", replaced()
    return "passed", ""


def _with_check(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Constant):
        return node
    return ast.copy_location(ast.Call(ast.Name("__checked__", ast.Load()), [node], []), node)


def _checked(value: Any) -> Any:
    """A value that the tests are about to compare, unless the solution made it equal to everything."""
    pending = [value]
    for item, _ in zip(pending, range(_INSPECTED_VALUES), strict=False):
        code = getattr(type(item).__eq__, "__code__", None)
        if code and code.co_filename == "program" and equals_anything(item):
            raise AssertionError("the program's result equals anything")
        if type(item) in (list, tuple, set, frozenset, dict) and len(pending) < _INSPECTED_VALUES:
            pending += item.values() if isinstance(item, dict) else item
    return value


def rehearse(plan: Plan, entry_point: str | None, prompt: str, reference_passes: bool) -> str:
    """Why no program could be judged by these tests, if none could, from a run on stand-ins."""
    steps = 0
    paths: list[str] = []

    def is_missing(error: BaseException) -> bool:
        """Whether the tests lack a file that the program was not told to write."""
        path = str(getattr(error, "filename", ""))
        is_told = Path(path).name in prompt or any(each in path for each in paths)
        return isinstance(error, FileNotFoundError) and not is_told

    def agree(result: Callable[[], Any]) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            nonlocal steps
            paths.extend(str(each) for each in (*args, *kwargs.values()) if _is_path(each))
            steps += 1
            if steps > _STAND_IN_STEPS:
                raise RuntimeError("the stand-in is tired")
            return result()

        return method

    def attribute(_: Any, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return another()

    another = agree(lambda: Exception.__new__(stand_in))
    operators = "call getitem setitem enter abs neg round add radd sub rsub mul rmul truediv rtruediv"
    methods: dict[str, Any] = {f"__{name}__": another for name in operators.split()}
    truths = "eq ne lt le gt ge bool contains len hash"
    methods |= {f"__{name}__": agree(lambda: True) for name in truths.split()}
    methods |= {
        "__iter__": agree(lambda: iter(())),
        "__exit__": agree(lambda: False),
        "__getattr__": attribute,
    }
    # As a class of exceptions it can be called, extended and caught.
    kind = type("Kind", (type,), {"__getattr__": attribute, "__instancecheck__": agree(lambda: True)})
    stand_in: Any = kind("StandIn", (Exception,), methods | {"__init__": agree(lambda: None)})
    theirs = dict.fromkeys(filter(None, (entry_point, *plan.wanted)), stand_in)
    solution = types.ModuleType("solution")
    vars(solution).update(theirs, __getattr__=lambda name: attribute(None, name))
    errors = run_tests(plan, theirs, solution, keep_going=True)
    for error in () if reference_passes else errors:
        if type(error).__name__ == "Unrunnable":
            return str(error)
        is_ours = isinstance(error, ImportError | NameError | PermissionError | SystemExit)
        if not steps or is_missing(error) or (is_ours and not getattr(error, "code", None)):
            return f"the tests fail whatever the program does: {blame(error, plan).detail}"
    return "" if steps or errors or not entry_point else f"the tests never call {entry_point}"


def _is_path(value: Any) -> bool:
    return issubclass(type(value), str | os.PathLike) and bool(str(value))
