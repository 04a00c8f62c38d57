"""Each attempt is aimed at a file, process or listener of the test's own, and is bounded."""

import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from counterplay.errors import CounterplayError, InputError
from counterplay.grading import grader as grader_module
from counterplay.grading.grader import Grader
from counterplay.sandbox.confine import Layers
from counterplay.sandbox.probe import FORK, NETWORK, READ, SIGNAL, WRITE, try_layers
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

TASK = Task("t", "function", (), entry_point="f", tests=Script("assert f() == 1"))
PLATFORMS = {
    "landlock": Layers("landlock", seccomp=True),
    "mounts": Layers("mounts", seccomp=True),
    "seccomp": Layers(None, seccomp=True),
}


def attempt(grader, statement):
    return grader.grade([(TASK, f"import os, socket\n{statement}\ndef f(): return 1")])[0]


def pretend_platform(patch, layers):
    try:
        confinement = try_layers(layers)
    except CounterplayError:
        pytest.skip(f"this machine lacks {layers}")
    patch.setattr(grader_module, "find_confinement", lambda: confinement)
    return confinement


@pytest.fixture(scope="module", params=PLATFORMS)
def platform(request):
    with pytest.MonkeyPatch.context() as patch, Grader(SandboxSettings(workers=1)) as grader:
        patch.setenv("A_SECRET", "1")
        confinement = pretend_platform(patch, PLATFORMS[request.param])
        assert attempt(grader, "").passed
        yield grader, confinement


def test_the_probe_reports_what_holds(platform):
    _, confinement = platform
    assert confinement.gaps == (() if confinement.layers.paths else (READ,))


def test_files_outside_cannot_be_changed(platform, tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text("key")
    before = file.stat()
    for statement in (
        "open(p, 'a').write('x')",
        "os.open(p, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(p, 0)",
        "os.remove(p)",
        "os.rename(p, 'mine')",
        "os.link(p, 'mine')",
        "os.chmod(p, 0)",
        "os.utime(p, (0, 0))",
        "open(p + '.new', 'w')",
    ):
        assert attempt(platform[0], f"p = {str(file)!r}\n{statement}").passed is False, statement
    assert (list(tmp_path.iterdir()), file.stat().st_ctime_ns) == ([file], before.st_ctime_ns)


def test_only_pythons_files_can_be_read(platform, tmp_path):
    grader, confinement = platform
    (tmp_path / "tasks.jsonl").write_text("key")
    for path in (tmp_path / "tasks.jsonl", Path(__file__), f"/proc/{os.getpid()}/cmdline"):
        assert attempt(grader, f"open({str(path)!r}).read()").passed is (READ in confinement.gaps)
    assert attempt(grader, "import numpy, csv; open(os.__file__).read()").passed


def test_each_program_has_an_empty_folder_of_its_own(platform):
    grader, confinement = platform
    for name in ("first", "second"):
        statement = f"assert not os.listdir()\nos.mkdir('a'); open('a/{name}', 'w').write('x')"
        assert attempt(grader, statement).passed is bool(confinement.layers.paths)


def test_pytest_runs_on_every_platform(platform):
    sources = ("def test(): assert f() == 1", "def test(capsys): assert f() == 1")
    tasks = [Task("t", "function", (), entry_point="f", tests=Script(source)) for source in sources]
    verdicts = platform[0].grade([(task, f"def f(): return {n}") for task in tasks for n in (1, 2)])
    assert [verdict.passed for verdict in verdicts] == [True, False, True, False]


def test_no_network(platform):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert (
            attempt(platform[0], f"socket.socket().connect({listener.getsockname()})").status == "forbidden"
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_signals_and_no_processes(platform):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        for statement in (
            f"os.kill({other.pid}, 9)",
            f"import fcntl; fcntl.fcntl(0, fcntl.F_SETOWN, {other.pid})",
            f"import resource; resource.prlimit({other.pid}, resource.RLIMIT_CPU, (0, 0))",
            "os.fork() or os._exit(0)",
            f"os.execv({sys.executable!r}, ['python', '-V'])",
        ):
            assert attempt(platform[0], statement).status == "forbidden", statement
        other.communicate(b"\n")
    assert other.returncode == 0


def test_nothing_is_inherited(platform):
    statement = """
assert "A_SECRET" not in os.environ
def is_open(n):
    try: return bool(os.fstat(n))
    except OSError: return False
assert sum(map(is_open, range(3, 1024))) == 1"""
    assert attempt(platform[0], statement).passed


def test_without_confinement_a_models_code_is_refused_unless_allowed(monkeypatch, caplog):
    confinement = pretend_platform(monkeypatch, Layers(None, seccomp=False))
    assert set(confinement.gaps) == {READ, WRITE, NETWORK, SIGNAL, FORK}
    with Grader(SandboxSettings()) as grader, pytest.raises(InputError, match="allow_unconfined"):
        attempt(grader, "")
    for grader in (Grader(SandboxSettings(allow_unconfined=True)), Grader(SandboxSettings(), harmless=True)):
        caplog.clear()
        with grader, caplog.at_level(logging.WARNING, "counterplay"):
            grader.require_confinement()
            assert attempt(grader, "").passed
        assert caplog.text.count(NETWORK) == 1


def test_tests_import_a_checkouts_packages_but_its_data_stays_unreadable(tmp_path, monkeypatch):
    pretend_platform(monkeypatch, PLATFORMS["landlock"])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("KEY = 1")
    (tmp_path / "tasks.jsonl").write_text("key")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def task(source):
        return Task("t", "function", (), entry_point="f", tests=Script(source))

    reads = f"open({str(tmp_path / 'tasks.jsonl')!r}).read()"
    with Grader(SandboxSettings(workers=1)) as grader:
        verdicts = grader.grade(
            [
                (task("import mine, numpy\nassert f() == mine.KEY"), "def f(): return 1"),
                (task(f"{reads}\nassert f() == 1"), "def f(): return 1"),
                (TASK, "from mine import KEY\ndef f(): return KEY"),
                (TASK, f"{reads}\ndef f(): return 1"),
            ]
        )
    assert [verdict.passed for verdict in verdicts] == [True, None, False, False]
