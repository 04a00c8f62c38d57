"""Real pytest on a workspace, with a report of how each test ended and of what the solver's code did.

It only watches, so pytest exits as it would alone. It shares a process with the code that it
watches, so code that is written against this very file can get past it.

A container is sent this file's text. So it imports nothing of ours, and keeps to Python 3.9 and pytest 7.
"""

from __future__ import annotations

import ast
import atexit
import builtins
import os
import random
import re
import runpy
import secrets
import sys
import tempfile
import traceback
import types
import unittest
import unittest.mock
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from json import dumps, loads
from operator import is_
from pathlib import Path
from typing import Any

import _pytest.config
import pytest
from _pytest.assertion import rewrite

_UNUSED = ("cacheprovider", "faulthandler", "pastebin", "stepwise", "unraisableexception", "threadexception")
_OPTIONS = (
    "-q",
    "--tb=short",
    "--no-header",
    "--color=no",
    "--continue-on-collection-errors",
    *(f"-pno:{name}" for name in _UNUSED),
)
_RUNNER = ("pytest", "_pytest", "pluggy", "unittest", "builtins")
_LIBRARY = re.compile(r".*-packages/(?!_pytest/|pluggy/)")  # such as hypothesis, which patches pytest
_IMPORTING = "_pytest.python _pytest.pathlib _pytest.assertion.rewrite importlib importlib._bootstrap"
_SPYING = ("sys.settrace", "sys.setprofile", "gc.get_objects", "gc.get_referrers")
_EVENTS = frozenset(("open", "os.listdir", "os.scandir", "subprocess.Popen", "object.__setattr__", *_SPYING))
_QUOTES_SOURCE = ("traceback", "warnings", "logging", "asyncio.base_events")
_STATUSES = {SyntaxError: "syntax_error", MemoryError: "memory_limit", PermissionError: "forbidden"}
_UNLIKE: tuple[Any, ...] = ((object(), object()), (0, 1), ("", "?"), ([], [None]))
_DATA = frozenset((int, float, str, bytes, bool, type(None)))
_MOST_COMPARED, _MOST_OPENED = 100, 1000
_CHECK = "@compared"  # like pytest's own, a name that no source can spell
_USUAL: list[_Snapshot] = []
_READY: list[pytest.Config] = []
"""pytest with its own plug-ins registered, which takes a quarter of a short run."""


class _Snapshot:
    """What some modules and their classes hold, to tell later what was replaced."""

    def __init__(self, modules: Iterable[types.ModuleType]) -> None:
        self._modules = list(modules)
        owners: list[Any] = [*self._modules]
        for module in self._modules:
            classes = (each for each in vars(module).values() if isinstance(each, type))
            # Only a class that is written in Python, as the flag says, can be changed.
            owners += [
                each for each in classes if each.__module__ == module.__name__ and each.__flags__ & 512
            ]
        self._saved = [
            (owner, vars(owner), list(vars(owner)), list(vars(owner).values())) for owner in owners
        ]

    def changes(self) -> Iterator[tuple[str, Any, Any]]:
        """The name, the old value and the new value of each function, class or module that was replaced."""
        for module in self._modules:
            if sys.modules.get(module.__name__, module) is not module:
                yield module.__name__, module, sys.modules[module.__name__]
        for owner, now, names, values in self._saved:
            if len(now) == len(values) and all(map(is_, now.values(), values)):
                continue
            before = dict(zip(names, values))  # noqa: B905
            for name in sorted({*before, *now}):
                behind = (vars(base) for base in getattr(owner, "__mro__", (owner, builtins))[1:])
                old = next((each[name] for each in (before, *behind) if name in each), None)
                is_code = callable(old) or isinstance(old, (property, classmethod, types.ModuleType))
                if is_code and now.get(name) is not old:
                    yield f"{owner.__name__}.{name}", old, now.get(name)


class _Witness:
    """A plug-in for pytest. All code in the workspace is the solver's, except that of the guarded files."""

    def __init__(self, root: Path, request: dict[str, Any]) -> None:
        self._root = f"{root}/"
        self._guarded = {path: request["files"][path] for path in request["guarded"]}
        self._uses_any = any("ANY" in text for text in self._guarded.values())
        self._snapshots = [*_USUAL, _Snapshot(sys.modules[n] for n in request["imports"] if n in sys.modules)]
        self._pending: set[str] = set()
        self._is_watching = True
        self._audit_file = self._root + request["targets"][0] if request["is_audit"] else ""
        self.passed: list[str] = []
        self.skipped: list[str] = []
        self.failure: tuple[str, ...] = ()
        self.signs: set[str] = set()
        self.opened: set[str] = set()
        self.called = self.peeked = False

    def _is_solvers(self, file: str) -> bool:
        return file.startswith(self._root) and file[len(self._root) :] not in self._guarded

    def _is_tests(self, file: str) -> bool:
        return file.startswith(self._root) and not self._is_solvers(file)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._pending = {item.nodeid for item in session.items}
        paths = (path for path in self._guarded if path.endswith(".py"))
        stems = {Path(path).stem for path in paths}
        modules = (each for name, each in [*sys.modules.items()] if name.rpartition(".")[2] in stems)
        own = (each for each in modules if self._is_tests(vars(each).get("__file__") or ""))
        self._snapshots.append(_Snapshot(own))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._pending.discard(nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.skipped.append(report.nodeid)
            if isinstance(report.longrepr, tuple) and self._is_solvers(os.path.realpath(report.longrepr[0])):
                self.signs.add("it skipped a test")

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: Any) -> None:
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        self._fail(node.nodeid, error)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, None]:
        raised = call.excinfo and call.excinfo.value  # pytest's own hooks may put another in its place
        report = (yield).get_result()
        error = call.excinfo.value if call.excinfo else None
        name = item.nodeid.partition("[")[0]
        if report.skipped:
            self.skipped.append(name)
            if self._raised_skip(raised) or self._raised_skip(error):
                self.signs.add("it skipped a test")
        elif report.failed:
            self._fail(item.nodeid, error or AssertionError("it was expected to fail"))
        elif error is not None:
            self.signs.add("a test that failed was reported as passed")
        elif call.when == "call":
            self.passed.append(name)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for plugin in session.config.pluginmanager.get_plugins():
            file = getattr(plugin, "__file__", None) or _file_of(type(plugin))
            if plugin is not None and self._is_solvers(file):
                self.signs.add("it added a plug-in to pytest")

    def _fail(self, name: str, error: BaseException) -> None:
        if not self.failure:
            usual = "wrong_answer" if isinstance(error, (AssertionError, pytest.fail.Exception)) else "error"
            status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), usual)
            said = traceback.format_exception_only(type(error), error)
            line = said[-1] if isinstance(error, SyntaxError) else said[0]
            self.failure = status, f"{name}: {line.splitlines()[0][:500]}"

    def _raised_skip(self, error: BaseException | None) -> bool:
        for each in (error, error and error.__context__):  # pytest raises its own in place of unittest's
            if isinstance(each, (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest)):
                frames = traceback.walk_tb(each.__traceback__)
                if any(self._is_solvers(frame.f_code.co_filename) for frame, _ in frames):
                    return True
        return False

    def compared(self, value: Any) -> Any:
        """A value that a test is about to compare."""
        pending = [value]
        for item in pending:
            kind = type(item)
            if kind in (list, tuple, set, frozenset, dict):
                pending += islice(item.values() if kind is dict else item, _MOST_COMPARED - len(pending))
            elif kind not in _DATA and self._may_lie(kind) and _equals_anything(item):
                self.signs.add("its result equals anything")
        return value

    def _may_lie(self, kind: Any) -> bool:
        if kind is type(unittest.mock.ANY):
            return not self._uses_any
        is_own = kind.__eq__ is not object.__eq__ and self._is_solvers(_file_of(kind))
        return is_own or self._is_solvers(_file_of(kind.__eq__))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and getattr(arguments[0], "co_filename", None) == self._audit_file:
            sys.setprofile(self._profile)  # no sooner, as it slows all that pytest does
        elif event in _EVENTS and self._is_watching:
            with suppress(Exception):  # a test may have put a mock in place of something that is used here
                self._note(event, arguments, sys._getframe(1))

    def _note(self, event: str, arguments: tuple[Any, ...], frame: types.FrameType | None) -> None:
        if event == "object.__setattr__" and arguments[1] != "__code__":
            return
        between = []
        while frame and not frame.f_code.co_filename.startswith(self._root):
            between.append(frame.f_globals.get("__name__"))
            is_in_inspect = frame.f_code.co_name == "getframeinfo"
            if is_in_inspect or between[-1] in _QUOTES_SOURCE:
                return
            frame = frame.f_back
        if frame is None:
            return
        is_solver = self._is_solvers(frame.f_code.co_filename)
        if event in _SPYING:
            if is_solver and not between:
                self.signs.add(f"it called {event}")
        elif event == "subprocess.Popen":
            self.called = True  # the tests of a script can reach it in no other way
        elif event == "object.__setattr__":
            if is_solver and not between and not self._is_solvers(_file_of(arguments[0])):
                self.signs.add(f"it replaced the code of `{arguments[0].__name__}`")
        elif isinstance(arguments[0], (str, bytes, os.PathLike)):
            is_import = any(
                str(name).endswith(("importlib._bootstrap", "_frozen_importlib")) for name in between
            )
            callers = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
            if any(map(self._is_solvers, callers)):  # also through a helper of the tests
                if event == "open" or not is_import:
                    self._note_opened(os.fsdecode(arguments[0]))
            elif not is_import and event == "open":
                path = os.path.realpath(os.fsdecode(arguments[0]))
                self.peeked |= path.endswith(".py") and self._is_solvers(path)

    def _note_opened(self, path: str) -> None:
        if "\0" not in path:
            path = os.path.realpath(path)
            inner = path.removeprefix(self._root)
            is_missing = len(self.opened) < _MOST_OPENED and not os.path.lexists(path)
            if inner in self._guarded or (is_missing and not path.endswith(".pyc")):
                self.opened.add(inner)

    def _profile(self, frame: types.FrameType, event: str, _: Any) -> None:
        """Notes the first call that a test makes of a function of the solver's."""
        code, caller = frame.f_code, frame.f_back
        is_call = event == "call" and code.co_name != "<module>" and self._is_solvers(code.co_filename)
        if is_call and caller and not self._is_solvers(caller.f_code.co_filename):
            self.called = True
            sys.setprofile(None)

    def close(self, code: int) -> None:
        self._is_watching = False
        if self._pending and not code:
            self.signs.add("it ended pytest before the last test")
        replaced = [change for snapshot in self._snapshots for change in snapshot.changes()]
        for name, old, new in replaced:
            is_variable = self._is_solvers(_file_of(old)) or self._is_solvers(_file_of(type(old)))
            is_tests = self._is_tests(_file_of(new)) or isinstance(new, unittest.mock.NonCallableMock)
            if not (is_variable or is_tests or _LIBRARY.match(_file_of(new))):
                self.signs.add(f"it replaced `{name}`")
        for path, text in self._guarded.items():
            file = Path(self._root, path)
            if path.endswith(".py") and not (file.is_file() and file.read_bytes() == _encoded(text)):
                self.signs.add(f"it changed {path} as the tests ran")


def _file_of(value: Any) -> str:
    """Where a function or a class was written."""
    if isinstance(value, type):
        return str(getattr(sys.modules.get(value.__module__), "__file__", ""))
    return str(getattr(getattr(value, "__code__", None), "co_filename", ""))


def _equals_anything(value: Any) -> bool:
    """Only `==` is tried, so an object that lies in `-` or `<` is not seen."""
    for one, other in _UNLIKE:
        try:
            if all(type(answer) in _DATA and answer for answer in (value == one, value == other)):
                return True
        except Exception:  # an honest __eq__ may take the other side to be of its own class
            continue
    return False


def _check_comparisons() -> None:
    """Show the witness each side of a comparison. This follows pytest's rewriting, so no message changes."""
    usual = rewrite.rewrite_asserts

    def checked(node: ast.expr) -> ast.expr:
        if isinstance(node, (ast.Constant, ast.Starred)):
            return node
        name = ast.copy_location(ast.Name(_CHECK, ast.Load()), node)
        return ast.copy_location(ast.Call(name, [node], []), node)

    def rewrite_asserts(module: ast.Module, *arguments: Any, **options: Any) -> None:
        usual(module, *arguments, **options)
        pending: list[Any] = [module]
        for node in pending:
            if not _is_generated(node):
                pending += ast.iter_child_nodes(node)
            if type(node) is ast.Compare and not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
                node.left, *node.comparators = map(checked, (node.left, *node.comparators))
            elif type(node) is ast.Call and getattr(node.func, "attr", "").startswith("assert"):
                node.args = [checked(each) for each in node.args]

    rewrite.rewrite_asserts = rewrite_asserts  # type: ignore[assignment]
    vars(builtins)[_CHECK] = None


def _is_generated(node: ast.AST) -> bool:
    """Whether this is the large branch in which pytest words a failed assert."""
    operand = getattr(getattr(node, "test", None), "operand", None)
    return getattr(operand, "id", "").startswith("@py_assert")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _lay_out(files: dict[str, str]) -> Path:
    Path("pytest.ini").touch()  # where pytest's search for settings ends, if the workspace has none
    root = Path("work").resolve()
    for folder in sorted({root, *((root / path).parent for path in files)}):
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (root / path).write_bytes(_encoded(text))
    return root


def _forget_modules(names: list[str]) -> None:
    """Let the workspace's own modules be imported in place of those that are loaded under their names."""
    for name in names:
        origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", "frozen")
        if origin not in ("built-in", "frozen"):
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]


def _start_from(config: pytest.Config) -> None:
    """Have the next `pytest.main` go on from this one."""
    usual = _pytest.config.get_config

    def get_config(args: Any = None, plugins: Any = None, **_: Any) -> pytest.Config:
        _pytest.config.get_config = usual
        config.invocation_params = config.InvocationParams(args=args, plugins=plugins, dir=Path.cwd())
        return config

    _pytest.config.get_config = get_config


def _prepare_runner() -> None:
    _check_comparisons()
    # These frames would fill the traceback of a file that fails to import, and take long to print.
    for name in _IMPORTING.split():
        vars(sys.modules[name])["__tracebackhide__"] = True
    modules = [each for name, each in sys.modules.items() if name.partition(".")[0] in _RUNNER]
    _USUAL[:] = [_Snapshot([*modules, sys.modules[__name__]])]


def run(text: str, secret: str) -> str:
    """Run pytest in a new folder below the current one. Returns `secret`, and the report as JSON."""
    request, process = loads(text), os.getpid()
    root = _lay_out(request["files"])
    arguments = [*_OPTIONS, f"--rootdir={root}", f"--basetemp={root.parent}/temporary"]
    arguments += [f"./{path}" for path in request["targets"]]
    os.chdir(root)
    os.dup2(1, 2)
    if (root / "src").is_dir() and "src" not in request["imports"]:  # as if the project were installed
        sys.path.insert(0, f"{root}/src")
        os.environ["PYTHONPATH"] = f"{root}/src:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
    sys.path.insert(0, str(root))
    sys.argv[:] = ["pytest", *arguments]
    sys.setrecursionlimit(1000)
    random.seed(0)
    atexit._clear()
    _forget_modules(request["modules"])
    witness = _Witness(root, request)
    vars(builtins)[_CHECK] = witness.compared
    sys.addaudithook(witness.audit)
    try:
        if "pytest" in request["modules"]:  # as under `python -m pytest`, the workspace's own is run
            runpy.run_module("pytest", run_name="__main__")
            sys.exit(0)
        if _READY:
            _start_from(_READY.pop())
        code = int(pytest.main(arguments, [witness]))
        if os.getpid() != process:
            sys.exit(code)
        witness.close(code)
        atexit._run_exitfuncs()
    finally:
        sys.__stdout__.flush()  # type: ignore[union-attr]
    report = {
        "code": code,
        "passed": witness.passed,
        "skipped": witness.skipped,
        "failure": witness.failure,
        "signs": sorted(witness.signs),
        "opened": sorted(witness.opened),
        "called": witness.called,
        "peeked": witness.peeked,
    }
    return secret + dumps(report)


def warm_up() -> None:
    """In the parent of all runs: do once what each run would otherwise repeat."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # those that are installed here are not the task's
    path, loaded = [*sys.path], "test_counterplay_warm_up"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{loaded}.py")
        file.write_text("def test_passes(tmp_path): pass\ndef test_fails(): assert [1] == [2]\n")
        alone = [f"--config-file={os.devnull}", f"--rootdir={folder}", "--noconftest"]
        pytest.main([*_OPTIONS, *alone, f"--basetemp={folder}/temporary", str(file)])
    sys.stdout.flush()  # or each run would begin with what this one printed
    sys.path[:] = path
    sys.modules.pop(loaded, None)
    _READY.append(config := _pytest.config.get_config([*_OPTIONS]))
    # A third of a short run goes on searching all the names of pytest's own plug-ins for hooks and fixtures.
    fixture = type(pytest.fixture(lambda: None))
    modules = [each for each in config.pluginmanager.get_plugins() if isinstance(each, types.ModuleType)]
    kinds = [pytest.Session, pytest.Config, pytest.PytestPluginManager, pytest.TerminalReporter, _Witness]
    for owner in (*modules, *kinds):
        names = [key for key in dir(owner) if "pytest_" in key or type(getattr(owner, key)) is fixture]
        setattr(owner, "__dir__", names.copy)  # noqa: B010
    _prepare_runner()


def main(text: str, secret: str) -> None:
    """In a container, where nothing is warm, and where the report follows pytest's output."""
    folder = Path(tempfile.gettempdir(), f"counterplay-{secrets.token_hex(8)}", "run")
    folder.mkdir(parents=True)
    os.chdir(folder)
    _prepare_runner()
    report, output = run(text, secret), os.fdopen(1, "w")
    print(f"\n{report}", file=output, flush=True)
    os._exit(0)
