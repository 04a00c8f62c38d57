"""Real pytest, in this process, with proof of how each test ended. It runs unittest's classes too."""

import inspect
import io
import types
import warnings
from collections.abc import Collection, Generator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pytest

_UNUSED = "cacheprovider faulthandler junitxml pastebin doctest stepwise unraisableexception threadexception"
_OPTIONS = (
    *("--disable-plugin-autoload", "--assert=plain", "--capture=no", "--tb=no", "-qq"),
    *(f"-pno:{name}" for name in _UNUSED.split()),
)


class Unrunnable(Exception):
    """A test that pytest could not start, or that gave up without a result."""


def run_pytest(arguments: Sequence[str], plugins: Sequence[object] = ()) -> list[BaseException]:
    """What went wrong. Nothing did only if every test ended as its marks allow, and at least one passed."""
    witness = _Witness()
    with warnings.catch_warnings(), redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        code = pytest.main([*_OPTIONS, *arguments], [witness, *plugins])
    if witness.errors:
        return witness.errors
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) or witness.pending:
        return [Unrunnable(f"pytest did not finish its tests (exit status {int(code)})")]
    return [] if witness.passed else [Unrunnable("pytest found no test that it does not skip")]


def run_module(
    module: types.ModuleType, names: Collection[str], options: Sequence[str]
) -> list[BaseException]:
    """Run the named functions and classes of a module that is loaded already, and has no file."""
    alone = ["--noconftest", "--config-file=/dev/null", "--rootdir=.", f"--basetemp={Path.cwd()}/pytest"]
    return run_pytest([*alone, *options], [_Loaded(module, names)])


class _Witness:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.pending: set[str] = set()
        self.passed = 0

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.pending.add(item.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.pending.discard(nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            text = " ".join(report.longreprtext.rpartition("\nE ")[2].split())
            self.errors.append(Unrunnable(f"pytest cannot collect them: {text[:200]}"))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if issubclass(warning_message.category, pytest.PytestCollectionWarning):
            self.errors.append(Unrunnable(str(warning_message.message).partition(" (from")[0]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        if inspect.iscoroutinefunction(pyfuncitem.obj):
            raise Unrunnable(f"`{pyfuncitem.name}` is async, which pytest runs only with a plug-in")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else AssertionError(f"{item.name} was expected to fail")
        if isinstance(error, pytest.FixtureLookupError):
            self.errors.append(
                Unrunnable(f"`{item.name}` needs a fixture `{error.argname}`, and there is none")
            )
        elif report.failed:
            self.errors.append(error)
        elif report.skipped and not _is_marked(item, report):
            self.errors.append(Unrunnable(f"`{item.name}` was skipped as it ran"))
        self.passed += report.passed and call.when == "call"
        return report


def _is_marked(item: pytest.Item, report: pytest.TestReport) -> bool:
    """Whether the test's author chose this skip. One that is raised on the way may be the program's doing."""
    owners = (getattr(item, "obj", None), getattr(item, "cls", None))
    if hasattr(report, "wasxfail"):
        expected = any(getattr(owner, "__unittest_expecting_failure__", False) for owner in owners)
        return expected or item.get_closest_marker("xfail") is not None
    if any(getattr(owner, "__unittest_skip__", False) for owner in owners):
        return True
    return report.when == "setup" and any(map(item.get_closest_marker, ("skip", "skipif")))


class _Loaded:
    def __init__(self, module: types.ModuleType, names: Collection[str]) -> None:
        self._module, self._names = module, names

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        node = pytest.Module.from_parent(collector, path=collector.path / f"{self._module.__name__}.py")
        node.obj = self._module
        marks = getattr(self._module, "pytestmark", [])
        for mark in marks if isinstance(marks, list) else [marks]:
            node.add_marker(mark)
        return pytest.CollectReport(collector.nodeid, "passed", None, [node])

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> list[Any] | None:
        return [] if isinstance(collector, pytest.Module) and name not in self._names else None
