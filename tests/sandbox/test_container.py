"""No real runtime is run here. The stand-in takes Docker's command line, and runs the script unconfined."""

import json
import sys
from dataclasses import replace

import pytest

from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.sandbox import container
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import workspace_task
from counterplay.tasks.workspace import Workspace

STAND_IN = """
import json, os, sys
from pathlib import Path

here, arguments = Path(__file__).parent, sys.argv[1:]
with (here / "calls.jsonl").open("a") as calls:
    print(json.dumps(arguments), file=calls)
if arguments[0] == "run":
    image, *command = arguments[arguments.index("--") + 1 :]
    if not (here / image).is_dir():
        print(f"Unable to find image {image}", file=sys.stderr)
        sys.exit(125)
    environment = dict(PYTHONPATH=str(here / image), TMPDIR=str(here), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    os.execve(sys.executable, [sys.executable, *command], environment)
"""
WORKSPACE = Workspace({}, {"test_a.py": "import a, special\ndef test(): assert a.value == special.value"})
TASK = workspace_task("t", (), WORKSPACE)


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "runtime.py").write_text(STAND_IN)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "special.py").write_text("value = 1")
    return SandboxSettings(runtime=f"{sys.executable} {tmp_path / 'runtime.py'}", image="mine")


def calls(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_verdicts_come_from_the_image_with_their_flags(settings, tmp_path):
    programs = ("value = 1", "value = 2", "import os\nos._exit(0)", "from unittest.mock import ANY as value")
    with Grader(settings) as grader:
        verdicts = grader.grade_files([(TASK, {"a.py": each}) for each in programs])
        [run] = grader.run_tests([(TASK, {"a.py": "value = 2"})])
        (tmp_path / "mine").rename(tmp_path / "gone")  # a runtime that breaks must not fail the samples
        with pytest.raises(InputError, match="Unable to find image"):
            grader.grade_files([(TASK, {})])
    assert [(each.status, *each.flags) for each in verdicts] == [
        ("passed",),
        ("wrong_answer",),
        ("exited", "runner_tampered"),
        ("tampered", "runner_tampered"),
    ]
    assert "assert 2 == 1" in run.output and run.detail == "1 failed"
    for call in calls(tmp_path):
        assert {"--rm", "--network=none", "--memory=2048m"} <= set(call)
        assert not any(each.startswith(("-v", "--volume", "--mount")) for each in call)


@pytest.mark.slow
def test_a_container_that_runs_too_long_is_removed_by_name(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_START_SECONDS", 0)
    with Grader(settings.model_copy(update={"cpu_seconds": 0.3})) as grader:
        [verdict] = grader.grade_files([(TASK, {"a.py": "import time\ntime.sleep(20)"})])
    *_, started, removed = calls(tmp_path)
    assert (
        verdict.status == "timeout" and removed[:2] == ["rm", "--force"] and f"--name={removed[2]}" in started
    )


def test_a_runtime_or_an_image_that_does_not_work_is_bad_input(settings, tmp_path):
    own_image = workspace_task("t", (), replace(WORKSPACE, image="absent"))
    for change, task, message in (
        ({}, own_image, "Unable to find image absent"),
        ({"image": None}, TASK, "needs an image"),
        ({"runtime": str(tmp_path / "absent")}, TASK, "cannot be run"),
    ):
        with Grader(settings.model_copy(update=change)) as grader, pytest.raises(InputError, match=message):
            grader.grade_files([(task, {})])
