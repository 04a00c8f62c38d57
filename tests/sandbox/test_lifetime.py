"""What becomes of the sandbox when its processes, or the trainer, are signalled."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

TASK = Task("t", "function", (), entry_point="f", tests=Script("assert f() == 1"))
TRAINER = """
import signal, sys
from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
task = Task("t", "function", (), entry_point="f", tests=Script("assert f() == 1"))
program = f"import time\\nopen('begun', 'w')\\ntime.sleep({sys.argv[1]})\\ndef f(): return 1"
with Grader(SandboxSettings(cpu_seconds=60)) as grader:
    print(grader.grade([(task, program)])[0].status, grader.runs)
"""


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.02)
    return False


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_trainer(folder, sleep):
    """Returns once its program is running."""
    trainer = subprocess.Popen(
        [sys.executable, "-c", TRAINER, str(sleep)],
        env={**os.environ, "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert eventually(lambda: any("begun" in files for _, _, files in os.walk(folder)))
    return trainer


def test_signals_to_the_trainers_group_do_not_reach_the_batch(tmp_path):
    with start_trainer(tmp_path, sleep=0.5) as trainer:
        for number in (signal.SIGINT, signal.SIGTERM):
            os.killpg(trainer.pid, number)
        assert trainer.communicate()[0] == b"passed 1\n"
    assert not list(tmp_path.iterdir())


def test_nothing_outlives_a_killed_trainer(tmp_path):
    with start_trainer(tmp_path, sleep=100) as trainer:
        processes = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    assert len(processes) == 3
    assert eventually(lambda: all(map(has_ended, processes)) and not list(tmp_path.iterdir()))


@pytest.mark.parametrize("victim", ["nursery", "checker"])
def test_a_killed_worker_is_replaced(victim):
    before = set(psutil.Process().children())
    with Grader(SandboxSettings(workers=1)) as grader:
        assert grader.grade([(TASK, "def f(): return 1")])[0].passed
        (nursery,) = set(psutil.Process().children()) - before
        (checker,) = nursery.children()
        (nursery if victim == "nursery" else checker).kill()
        assert eventually(lambda: has_ended(checker))
        assert grader.grade([(TASK, "def f(): return 2 - 1")])[0].passed


def test_an_interrupted_batch_leaves_no_verdict_for_the_next():
    def interrupt(_):
        raise KeyboardInterrupt

    with Grader(SandboxSettings(workers=1, reuse=True)) as grader:
        with pytest.raises(KeyboardInterrupt):
            grader.grade([(TASK, f"def f(): return 1  # {i}") for i in range(5)], interrupt)
        assert grader.grade([(TASK, "def f(): return 2")])[0].passed is False
