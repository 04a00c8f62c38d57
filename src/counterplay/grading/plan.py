"""What a task's tests need, read from their source: whose each name is, and whether they can run apart.

A solution supplies only the names that its task asks for. If it could supply `abs`, `isclose` or a helper,
it would be handed the expected values, and would decide its own verdict.
"""

import ast
import builtins
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from counterplay.grading.syntax import Definition, Function, Index, bound_by, module_of, root_name, statements
from counterplay.grading.verdict import BadTask, describe
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_ALIASES = {"np": "numpy", "pd": "pandas", "numpy": "numpy", "pytest": "pytest"}
_USUAL_MODULES = """
    math collections itertools functools typing heapq bisect copy fractions decimal statistics random
    datetime string dataclasses pathlib io contextlib unittest.mock unittest
"""
"""Where a name that tests use without importing it is looked for. The first that has it wins."""
_PURE_MODULES = """
    __future__ abc array base64 bisect calendar cmath collections copy dataclasses datetime decimal enum
    fractions functools hashlib heapq hypothesis itertools json math numbers numpy operator pprint pytest
    random re scipy statistics string struct sys textwrap time timeit typing unicodedata unittest
"""
"""Tests that use no other module of Python's, or installed package, may work on copies and handles."""
_SHARING_WORDS = """
    mock monkeypatch MonkeyPatch capsys capsysbinary capfd capfdbinary caplog recwarn warns deprecated_call
    assertWarns assertWarnsRegex assertLogs assertNoLogs tmp_path tmp_path_factory tmpdir tmpdir_factory
    IsolatedAsyncioTestCase stdin stdout stderr argv modules getcontext localcontext open id vars dir
    issubclass callable SystemExit KeyboardInterrupt StopIteration Generator Iterator Iterable Callable
    __doc__ __dict__ __class__ __annotations__ __code__ __wrapped__ __cause__ __context__ __name__
"""
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "add", "update"}
_CALLED_BY_PYTEST = re.compile(r"set_?up|tear_?down|pytest_generate_tests", re.IGNORECASE)


class Plan(NamedTuple):
    source: str
    given: str
    """Trusted code that binds names which the tests use without defining them."""
    wanted: tuple[str, ...]
    """The names, besides the entry point, that are taken from the solution."""
    borrowed: tuple[str, ...]
    """The names that are taken from `reference`. An exception may be in both, and is then the solution's."""
    reference: str
    modules: tuple[str, ...]
    """The names under which the tests import the solution."""
    collected: tuple[str, ...]
    """The functions and classes that pytest is to run. A script has none."""
    shares: str
    """Why the tests must share a process with the solution, if their source shows that they must."""


@dataclass(frozen=True)
class Stub:
    for_solution: str
    """The stub, without what the solution is to write."""
    for_tests: str
    """Of that, all but the classes: their instances have to live with the solution."""
    asked: frozenset[str]
    """The names of the rest."""


@lru_cache(maxsize=1024)
def read_stub(stub: str, entry_point: str | None) -> Stub:
    body = statements(stub) or statements(stub.rstrip() + " pass")  # it may end at a signature's colon
    kept = [node for node in body if not _is_to_write(node, entry_point)]
    helpers = [node for node in kept if not isinstance(node, ast.ClassDef)]
    asked = {node.name for node in body if isinstance(node, Definition) and node not in helpers}
    return Stub("\n".join(map(ast.unparse, kept)), "\n".join(map(ast.unparse, helpers)), frozenset(asked))


def _is_to_write(node: ast.stmt, entry_point: str | None) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name in (entry_point, "Solution")
    if isinstance(node, Function):
        is_empty = all(
            isinstance(line, ast.Pass)
            or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            for line in node.body
        )
        return is_empty or node.name == entry_point
    return not isinstance(node, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign)


@lru_cache(maxsize=256)
def plan_tests(task: Task) -> Plan:
    """Runs in the checker, since it tries the tests' imports. Raises BadTask if they cannot run."""
    assert isinstance(task.tests, Script)
    entry_point = task.entry_point or ""
    try:
        body = ast.parse(task.tests.source).body
    except (SyntaxError, ValueError) as error:
        raise BadTask(f"the tests are not valid Python: {error}") from None
    tests, stub = Index(body), read_stub(task.stub, task.entry_point)
    modules = _solution_modules(tests, entry_point)
    starred = _try_imports(tests, modules)
    helpers = Index(statements(stub.for_tests))
    free = (tests.read | helpers.read) - tests.bound - helpers.bound - starred - {"__file__"}
    imports, wanted, borrowed = _divide(task, free, _imported_names(tests, modules))
    theirs = {entry_point, *wanted}
    collected = _collected(body, tests, theirs)
    return Plan(
        source=task.tests.source,
        given="\n".join([stub.for_tests, *imports]).strip(),
        wanted=tuple(sorted(wanted)),
        borrowed=tuple(sorted(borrowed)),
        reference=(task.reference or "") if borrowed else "",
        modules=tuple(sorted(modules)),
        collected=collected,
        shares=next(_reasons_to_share(tests, Index(statements("\n".join(imports))), modules, theirs), ""),
    )


def _solution_modules(tests: Index, entry_point: str) -> set[str]:
    """`solution`, and any module that does not exist and from which the entry point is taken."""
    sources = {module_of(n) for n in tests[ast.ImportFrom] if {entry_point, "*"} & {a.name for a in n.names}}
    owners = {root_name(node.value) for node in tests[ast.Attribute] if node.attr == entry_point}
    sources |= {alias.name for node in tests[ast.Import] for alias in node.names if bound_by(alias) in owners}
    missing = {name for name in sources if name[0] == "." or not importlib.util.find_spec(name.split(".")[0])}
    return missing | {"solution"}


def _try_imports(tests: Index, modules: set[str]) -> set[str]:
    """Returns the names that their stars bind."""
    optional = Index(tests[ast.Try]).imports
    starred: dict[str, Any] = {}
    for node in tests.imports:
        names = [module_of(node)] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
        if node in optional or modules.intersection(names):
            continue
        try:
            if node.names[0].name == "*":
                exec(ast.unparse(node), starred)
            elif not all(importlib.util.find_spec(name.partition(".")[0]) for name in names):
                raise ImportError("it is not installed")
        except Exception as error:
            raise BadTask(f"the tests cannot `{ast.unparse(node)}` ({describe(error)})") from None
    return set(starred)


def _imported_names(tests: Index, modules: set[str]) -> set[str]:
    """What the tests take from the solution's module in so many words."""
    aliases = {bound_by(each) for node in tests[ast.Import] for each in node.names if each.name in modules}
    names = {each.name for node in tests[ast.ImportFrom] if module_of(node) in modules for each in node.names}
    names |= {n.attr for n in tests[ast.Attribute] if isinstance(n.value, ast.Name) and n.value.id in aliases}
    return {name for name in names if name != "*" and not name.startswith("__")}


def _divide(task: Task, free: set[str], imported: set[str]) -> tuple[list[str], set[str], set[str]]:
    """Imports for the names that a library supplies; the names left to the solution; and to the reference."""
    assert isinstance(task.tests, Script)
    entry_point, known = task.entry_point or "", f"{task.reference}\n{task.tests.setup}"
    names = {
        name
        for name in (free | imported) - {entry_point}
        if not hasattr(builtins, name) or re.search(rf"(?:def|class) +{name}\b", known) or name in imported
    }
    imports: list[str] = []
    wanted: set[str] = set()
    borrowed: set[str] = set()
    if not names:
        return imports, wanted, borrowed
    reference, setup = statements(task.reference or ""), statements(task.tests.setup)
    defined, stub = _definitions(reference), read_stub(task.stub, task.entry_point)
    asked = {"Solution", *stub.asked, *_definitions(setup)}
    prompt = "\n".join(message.content for message in task.prompt)
    for name in sorted(names):
        node = defined.get(name)
        if name in asked:
            wanted.add(name)
        elif node is None and (line := _import_in([*reference, *setup], name)):
            imports.append(line)
        elif name in imported or _asks_for(prompt, name, entry_point):
            wanted.add(name)
        elif node is not None:
            # An example of a test shows the helpers that judge the entry point, and does not ask for them.
            text = (
                re.sub(rf"assert.*\b{entry_point}\(.*", "", prompt) if isinstance(node, Function) else prompt
            )
            is_named = isinstance(node, Definition) and _names(text, name)
            (wanted if is_named else borrowed).add(name)
            if isinstance(node, ast.ClassDef) and re.search(
                r"Error|Exception", str(list(map(root_name, node.bases)))
            ):
                wanted.add(name)  # the solution can raise only its own
        elif line := _usual_import(name):
            imports.append(line)
        elif _names(prompt, name):
            wanted.add(name)
        elif not hasattr(builtins, name):
            raise BadTask(f"the tests use `{name}`, which nothing defines and the prompt does not ask for")
    return imports, wanted, borrowed


def _definitions(body: list[ast.stmt]) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in body:
        if isinstance(node, Definition):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found |= {each.id: node for each in Index([node])[ast.Name] if type(each.ctx) is ast.Store}
    return found


def _import_in(body: list[ast.stmt], name: str) -> str | None:
    for node in Index(body).imports:
        for alias in node.names:
            if isinstance(node, ast.Import):
                if bound_by(alias) == name:
                    return f"import {ast.unparse(alias)}"
            elif bound_by(alias) == name:
                return f"from {module_of(node)} import {ast.unparse(alias)}"
            elif alias.name == "*" and name in _exports(module_of(node)):
                return f"from {module_of(node)} import {name}"
    return None


def _usual_import(name: str) -> str | None:
    if name in _ALIASES or name in sys.stdlib_module_names:
        return f"import {_ALIASES.get(name, name)} as {name}"
    if name in ("mock", "approx", "raises"):
        return f"from {'unittest' if name == 'mock' else 'pytest'} import {name}"
    module = next((module for module in _USUAL_MODULES.split() if name in _exports(module)), None)
    return module and f"from {module} import {name}"


@cache
def _exports(name: str) -> frozenset[str]:
    try:
        module = importlib.import_module(name)
    except (ImportError, TypeError):
        return frozenset()
    return frozenset(getattr(module, "__all__", vars(module)))


def _asks_for(prompt: str, name: str, entry_point: str) -> bool:
    """Whether the prompt tells the solver to define the name. "Use a Counter" does not."""
    kind = r"(?:class|function|exception|constant|helper)"
    before = (
        rf"(?:def|class|defines?|implements?|write|named|called|(?:write|define|and) (?:an? |the )?{kind})"
    )
    listed = rf"{entry_point}(?:\([^)]*\))?`?(?:,? and|,(?= [`*]*\w+(?:[`*(,.]| and|$)))"
    made = rf"(?:write|define|implement|create) (?:an? |the |your own )`?{name}`? {kind}"
    return bool(re.search(rf"\b(?:(?i:{before})|{listed}) [`*'\"]*{name}\b|(?i:{made})", prompt))


def _names(prompt: str, name: str) -> bool:
    """Whether the prompt has the name as code. A plain word, such as `valid`, may be there as prose."""
    is_word = name.isalpha() and name.islower()
    return bool(re.search(rf"`{name}\b|\b{name}\(|function {name}\b" if is_word else rf"\b{name}\b", prompt))


def _collected(body: list[ast.stmt], tests: Index, theirs: set[str]) -> tuple[str, ...]:
    """What pytest is to run. Raises BadTask for a test that neither it nor the script would."""
    classes, read = tests[ast.ClassDef], tests.read
    functions: list[Function] = [*tests[ast.FunctionDef], *tests[ast.AsyncFunctionDef]]
    aliases = {each.asname for each in tests[ast.alias] if "TestCase" in each.name}
    found: list[Definition] = []
    for owner in classes:
        methods = [each.name for each in owner.body if isinstance(each, Definition)]
        has_tests = any(name.startswith(("test", "Test")) for name in methods)
        bases = set(map(ast.unparse, owner.bases))
        if (
            any("TestCase" in base or base in aliases for base in bases)
            or bases & {each.name for each in found}
            or (owner.name.startswith("Test") and (has_tests or bases & {each.name for each in classes}))
        ):
            found.append(owner)
            if not bases and "__init__" in methods:
                raise BadTask(f"pytest does not run the tests in `{owner.name}`, since it has an __init__")
        elif has_tests and owner.name not in read:
            raise BadTask(f"nothing runs the tests in `{owner.name}`, whose name does not begin with Test")
    for node in functions:
        if any(node in owner.body for owner in classes):
            continue
        is_used = node.name in read
        if node.name.startswith("test"):
            is_helper = is_used and (node not in body or (node.args.args and not node.decorator_list))
            found += [] if is_helper else [node]  # the script calls a helper with arguments of its own
        elif not (is_used or node.decorator_list or _CALLED_BY_PYTEST.match(node.name)):
            inner = Index(node.body)
            if inner[ast.Assert] and (inner.read & theirs or node.name.startswith("check")):
                raise BadTask(f"the tests define `{node.name}` and never call it")
    for scope in (body, *(each.body for each in found if isinstance(each, ast.ClassDef))):
        named = [each for each in scope if isinstance(each, Definition) and each.name[:4].lower() == "test"]
        last = {each.name: each for each in named}
        for each in named:
            if each is not last[each.name] and ast.dump(each) != ast.dump(last[each.name]):
                raise BadTask(f"two tests are named `{each.name}`, so the first never runs")
    for each in found:
        if any(outer.lineno < each.lineno <= (outer.end_lineno or 0) for outer in functions):
            raise BadTask(f"`{each.name}` is inside a function, where pytest does not find it")
    return tuple(each.name for each in found)


def _reasons_to_share(tests: Index, given: Index, modules: set[str], theirs: set[str]) -> Iterator[str]:
    """What the tests do that copies and handles cannot carry from one process to another."""
    read = tests.read
    attributes = {node.attr for node in tests[ast.Attribute]} - {"id", "dir"}
    words = {*(read - tests.bound - theirs - {"__name__"}), *attributes}
    fixtures = (n.args.args for n in tests[ast.FunctionDef] if n.decorator_list or n.name.startswith("test"))
    words |= {each.arg for arguments in fixtures for each in arguments if each.arg not in dir(builtins)}
    for node in (*tests.imports, *given.imports):
        for alias in node.names:
            module = module_of(node) if isinstance(node, ast.ImportFrom) else alias.name
            if module not in modules and (alias.name == "*" or bound_by(alias) in read):
                words.update(module.split("."), [alias.name])
                if _is_impure(module.partition(".")[0]):
                    yield f"they use {module}"
    yield from (f"they use {word}" for word in sorted(words.intersection(_SHARING_WORDS.split())))
    if tests[ast.AsyncFunctionDef]:
        yield "they await it"
    seeds = sum(
        root_name(n.func) in ("random", "np", "seed") and "seed" in ast.unparse(n.func)
        for n in tests[ast.Call]
    )
    draws = sum(root_name(node.func) in ("random", "np") for node in tests[ast.Call]) - seeds if seeds else 0
    if seeds > 1 or (seeds and not draws):
        yield "they seed its random numbers"
    yield from _uses_of_objects(tests, theirs | modules)


def _is_impure(package: str) -> bool:
    """A user's own helpers are not: only the checker may import them."""
    if package in _PURE_MODULES.split() or not (spec := importlib.util.find_spec(package)):
        return False
    return package in sys.stdlib_module_names or "-packages" in str(spec.origin)


def _uses_of_objects(tests: Index, theirs: set[str]) -> Iterator[str]:
    classes = {name for name in theirs if name[:1].isupper() and not name.isupper()}
    objects = set(classes)
    crossed: dict[str, int] = {}  # the first line on which a variable came from the solution or went to it
    for node in reversed(tests[ast.Assign]):
        if (source := root_name(node.value)) in theirs or source in objects:
            is_object = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in classes
            objects.update(map(root_name, node.targets) if is_object else ())
            crossed |= dict.fromkeys(map(root_name, node.targets), node.lineno)
    calls = [call for call in tests[ast.Call] if root_name(call) in theirs]
    for call in calls:
        for name in (each.id for each in call.args if isinstance(each, ast.Name)):
            crossed[name] = min(crossed.get(name, call.lineno), call.lineno)
    changed = [node.value for node in tests[ast.Subscript] if type(node.ctx) is not ast.Load]
    changed += [node.value for node in tests[ast.Attribute] if node.attr in _MUTATORS]
    for value in changed:
        is_method = isinstance(value, ast.Name) and value.id in objects
        if not is_method and value.lineno > crossed.get(root_name(value) or "?", value.lineno):
            yield "they change a value that it holds too"
    passed = {each.id for call in calls for each in call.args if isinstance(each, ast.Name)}
    for node in tests[ast.Assign]:
        is_part = isinstance(node.value, ast.Subscript) and not isinstance(node.value.slice, ast.Slice)
        if is_part and root_name(node.value) in passed and node.lineno < crossed[root_name(node.value)]:
            yield "they keep a part of its argument"
    for owner in tests[ast.ClassDef]:
        if any(getattr(each, "name", "") == "__init__" for each in owner.body):
            inner = Index([owner])
            if len(inner[ast.List]) + len(inner[ast.Dict]) or inner.read & {"list", "dict", "set", "deque"}:
                yield "their own objects hold containers"
    pairs = [(n.left, n.comparators[0]) for n in tests[ast.Compare] if type(n.ops[0]) in (ast.Is, ast.IsNot)]
    pairs += [
        (call.args[0], call.args[1])
        for call in tests[ast.Call]
        if getattr(call.func, "attr", "") in ("assertIs", "assertIsNot") and len(call.args) > 1
    ]
    if any(all(root_name(side) in theirs | crossed.keys() for side in pair) for pair in pairs):
        yield "they compare identities"
    operands = [side for node in tests[ast.BinOp] for side in (node.left, node.right)]
    operands += [node.target for node in tests[ast.AugAssign]]
    made = (each.func if isinstance(each, ast.Call) else each for each in operands)
    if any(isinstance(each, ast.Name) and each.id in objects for each in made):
        yield "they do arithmetic on its objects"
    if any(root_name(base) in theirs for node in tests[ast.ClassDef] for base in node.bases):
        yield "they extend its classes"
    if any(root_name(item.context_expr) in theirs | crossed.keys() for item in tests[ast.withitem]):
        yield "they enter its context managers"
