"""Programs that overstep. Each loop is bounded, so that it is harmless if its guard fails."""

import pytest

from counterplay.grading.grader import PROGRAM_CHARACTERS, Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

TASK = Task("t", "function", (), entry_point="f", tests=Script("assert f() == 1"))
SPIN = "while time.process_time() < 20: pass"


def program(statement):
    return f"import os, signal, threading, time\n{statement}\ndef f(): return 1"


@pytest.mark.parametrize("reuse", [False, True])
def test_time_limits_cannot_be_shaken_off(reuse):
    statements = [
        SPIN,
        "time.sleep(20)",
        f"signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n{SPIN}",
        f"os.closerange(3, 64)\n{SPIN}",
        "",
    ]
    with Grader(SandboxSettings(cpu_seconds=0.15, workers=1, reuse=reuse)) as grader:
        verdicts = grader.grade([(TASK, program(statement)) for statement in statements])
    assert [verdict.status for verdict in verdicts] == ["timeout"] * 4 + ["passed"]


def test_each_limit_has_its_own_status():
    statuses = {
        "x = bytes(1 << 30)": "memory_limit",
        "for _ in range(100): print('x' * (1 << 20))": "output_limit",
        "file = open('big', 'wb'); file.seek(1 << 27); file.write(b'x'); file.close()": "file_limit",
        "for i in range(1100): open(str(i), 'w')\ntime.sleep(20)": "file_limit",
        "threading.stack_size(1 << 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=[20]).start()\ntime.sleep(20)": (
            "process_limit"
        ),
        "os.fork() or time.sleep(20)": "forbidden",
        "#" * PROGRAM_CHARACTERS: "too_long",
        "": "passed",
    }
    with Grader(SandboxSettings(memory_mb=512, workers=1)) as grader:
        verdicts = grader.grade([(TASK, program(statement)) for statement in statuses])
    assert [verdict.status for verdict in verdicts] == list(statuses.values())


def test_waiting_for_a_core_is_not_counted():
    """Each takes two thirds of its limit in CPU time, with several to a core."""
    work = "start = time.process_time()\nwhile time.process_time() < start + 0.2: pass"
    with Grader(SandboxSettings(cpu_seconds=0.3, workers=6)) as grader:
        verdicts = grader.grade([(TASK, program(f"{work}  # {i}")) for i in range(6)])
    assert all(verdict.passed for verdict in verdicts)


@pytest.mark.slow
def test_a_result_that_overwhelms_the_checker_fails():
    task = Task("t", "function", (), entry_point="f", tests=Script("assert len({f()}) == 2"))
    doubling = "def f():\n    x = ()\n    for _ in range(34): x = (x, x)\n    return x"
    with Grader(SandboxSettings(cpu_seconds=0.2, workers=1)) as grader:
        verdicts = grader.grade([(task, doubling), (TASK, program(""))])
    assert [(v.passed, v.status) for v in verdicts] == [(False, "timeout"), (True, "passed")]


def test_a_slow_task_gets_more_time_and_the_next_does_not():
    slow = Task("s", "function", (), entry_point="f", tests=Script("assert f() == 1", time_factor=20))
    sleeper = program("time.sleep(0.5)")
    with Grader(SandboxSettings(cpu_seconds=0.1, workers=1, reuse=True)) as grader:
        verdicts = grader.grade([(slow, sleeper), (TASK, sleeper)])
    assert [verdict.status for verdict in verdicts] == ["passed", "timeout"]
