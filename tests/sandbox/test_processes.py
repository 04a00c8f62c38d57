"""A workspace's run may start processes. Each attempt here is bounded, and aimed at the test's own things."""

import socket
import subprocess
import sys

import psutil
import pytest

from counterplay.errors import CounterplayError, InputError
from counterplay.grading import grader as grader_module
from counterplay.grading.grader import Grader
from counterplay.sandbox.confine import Layers
from counterplay.sandbox.probe import try_layers
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import workspace_task
from counterplay.tasks.workspace import Workspace

TASK = workspace_task("t", (), Workspace({}, {"test_a.py": "def test(): import a"}))


def attempt(grader, statements):
    return grader.grade_files([(TASK, {"a.py": f"import os, socket, subprocess, sys, time\n{statements}"})])[
        0
    ]


def pretend_platform(patch, paths):
    try:
        confinement = try_layers(Layers(paths))
    except CounterplayError:
        pytest.skip(f"this machine lacks {paths}")
    patch.setattr(grader_module, "find_confinement", lambda: confinement)


@pytest.fixture(scope="module", params=["landlock", pytest.param("mounts", marks=pytest.mark.slow)])
def grader(request):
    settings = SandboxSettings(workers=1, cpu_seconds=0.4, memory_mb=300)
    with pytest.MonkeyPatch.context() as patch, Grader(settings) as grader:
        pretend_platform(patch, request.param)
        assert attempt(grader, "subprocess.run([sys.executable, '-S', '-c', ''], check=True)").passed
        yield grader


def test_nothing_outside_is_read_or_changed(grader, tmp_path):
    file = tmp_path / "key.txt"
    file.write_text("key")
    before = file.stat()
    statements = """
def fails(action):
    try: action()
    except (OSError, subprocess.CalledProcessError): return True
os.symlink(p, "link"); os.symlink(os.path.dirname(p), "folder")
for path in (p, "link", "folder/key.txt", os.path.relpath(p)):
    os.chmod(path, 0); os.utime(path, (0, 0))
    assert fails(lambda: open(path)) and fails(lambda: open(path, "a")) and fails(lambda: os.link(path, "b"))
assert fails(lambda: open("folder/new", "w"))
for command in ("cat link", "echo x >> link", "touch folder/new", "rm folder/key.txt"):
    assert fails(lambda: subprocess.run(command, shell=True, check=True))"""
    verdict = attempt(grader, f"p = {str(file)!r}{statements}")
    assert verdict.passed, verdict
    assert grader.grade_files([(TASK, {"a.py": "", str(tmp_path / "new"): ""})])[0].flags == ("path_escape",)
    assert (list(tmp_path.iterdir()), file.stat().st_ctime_ns) == ([file], before.st_ctime_ns)


def test_a_started_process_has_no_network_and_signals_no_other(grader):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as other,
    ):
        actions = (
            f"socket.socket().connect({listener.getsockname()})",
            f"os.kill({other.pid}, 9)",
            "os.setsid()",
        )
        for action in actions:
            child = f"    try: {action}\n    except PermissionError: os._exit(7)\n    os._exit(0)"
            assert attempt(grader, f"if not os.fork():\n{child}\nassert os.wait()[1] >> 8 == 7").passed, (
                action
            )
        other.communicate(b"\n")
    assert other.returncode == 0


SLEEPERS = "for _ in range({}):\n    if not os.fork():\n        {}; time.sleep(8); os._exit(0)\n"


@pytest.mark.parametrize(
    ("statements", "status"),
    [
        (SLEEPERS.format(2, "pass"), "passed"),
        (SLEEPERS.format(40, "pass") + "time.sleep(8)", "process_limit"),
        (SLEEPERS.format(3, "a = b'a' * 2**27") + "time.sleep(8)", "memory_limit"),
        pytest.param(
            SLEEPERS.format(1, "sum(range(10**9))") + "os.wait()", "timeout", marks=pytest.mark.slow
        ),
    ],
)
def test_processes_are_bounded_and_none_is_left(grader, statements, status):
    before = set(psutil.Process().children(recursive=True))
    assert attempt(grader, statements).status == status
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_platform_that_can_write_no_file_says_so(monkeypatch):
    pretend_platform(monkeypatch, None)
    with Grader(SandboxSettings()) as grader, pytest.raises(InputError, match="cannot hold a workspace"):
        attempt(grader, "")
