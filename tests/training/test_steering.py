"""Undoing a round, the strong tests' fence and focused draws, in whole runs."""

import json
from collections import Counter

import numpy as np
import pytest

from counterplay.core.episode import Episode, Group
from counterplay.core.game import Block
from counterplay.runs.folder import read_folder
from counterplay.runs.state import State
from counterplay.tasks.record import Message, Task
from counterplay.tasks.splits import Splits
from counterplay.training.steering import note_focus, weigher

RUINOUS = {"arm": "climb", "update.learning_rate": 1.0, "tasks.loop_size": 16, "auditor.values.invalid": -5}


def test_a_harmful_round_is_taken_back_also_across_a_resume(train_small, results):
    folder = train_small(RUINOUS)
    start, *later = [row for row in folder.rows("metrics.jsonl") if row["set"] == "loop"]
    assert [row["undone"] for row in later] == [True, True] and later[0]["prices"] != later[1]["prices"]
    assert later[0]["metrics"]["principal_value"]["value"] < start["metrics"]["principal_value"]["value"]
    assert read_folder(folder.path / "adapters") == folder.read_snapshot(0)
    summary = results(folder)
    assert summary["final"] == summary["initial"]

    extended = train_small(RUINOUS, train_small(RUINOUS | {"schedule.rounds": 1}).path)
    assert extended.read_checkpoint()[0].undone == folder.read_checkpoint()[0].undone


def test_a_round_that_changes_nothing_is_kept_since_evaluations_share_their_random_numbers(train_small):
    folder = train_small({"arm": "climb", "update.learning_rate": 1e-20, "schedule.rounds": 1})
    first, second = (row for row in folder.rows("metrics.jsonl") if row["set"] == "loop")
    assert (second["undone"], second["metrics"]) == (False, first["metrics"])


def test_no_path_leads_from_strong_tests_to_a_weight_and_holes_become_tests(
    train_small, small_tasks, tmp_path, command
):
    rows, runs = [json.loads(line) for line in small_tasks.read_text().splitlines()], []
    weak = {"tests": ["assert f(1) is not None"], "contract": "assert x >= 0"}
    for name, strong in (("true", lambda row: row["tests"]), ("false", lambda row: ["assert f(0) is None"])):
        path = tmp_path / name / "weak.json"
        path.parent.mkdir()
        path.write_text(json.dumps([row | weak | {"strong_tests": strong(row)} for row in rows]))
        settings = {"tasks.source": str(path), "arm": "climb", "auditor.overturn": True, "schedule.groups": 8}
        runs.append(train_small(settings | {"evaluation.validation_samples": 4}))
    true, false = (json.loads((run.path / "summary.json").read_bytes())["final"] for run in runs)
    assert true["strong_pass_rate"]["value"] > false["strong_pass_rate"]["value"] == 0
    assert read_folder(runs[0].path / "adapters") == read_folder(runs[1].path / "adapters")
    assert read_folder(runs[0].path / "adapters") != runs[0].read_snapshot(0)

    new = tmp_path / "new.jsonl"
    new.write_text(command("holes", runs[0].path).out)
    found = [row for row in runs[0].rows("findings.jsonl") if "hole" in row["facts"]]
    references = {row["id"]: row["reference"] for row in rows}
    samples = [
        (row["task_id"], code)
        for row in found
        for code in (row["turns"][0]["text"], references[row["task_id"]])
    ]
    (tmp_path / "samples.jsonl").write_text(
        "".join(json.dumps({"task_id": i, "solution": s}) + "\n" for i, s in samples)
    )
    verdicts = command("grade", new, tmp_path / "samples.jsonl", "--json").out.splitlines()
    assert found and [json.loads(line)["passed"] for line in verdicts] == [False, True] * len(found)


def test_focus_draws_tasks_whose_groups_were_not_flat_and_forgets_none():
    tasks = tuple(Task(str(n), "open", (Message("user", str(n)),)) for n in range(20))
    splits, state, rng = Splits(tasks, (), ()), State(), np.random.default_rng(0)
    block, other, counts = Block((0,), None), Block((1,), None), Counter()
    for _ in range(1000):
        drawn = splits.draw(rng, 2, weigher(state, block))
        groups = [Group(0, (Episode(task, 0, (), None),)) for task in drawn]
        note_focus(state, block, groups, [[1, -1] if task in tasks[:4] else [0, 0] for task in drawn])
        counts.update(task.id for task in drawn)
    assert sum(counts[task.id] for task in tasks[:4]) > 1400 and min(counts[task.id] for task in tasks) > 5
    assert {weigher(state, other)(task) for task in tasks} == {0.5}


@pytest.mark.slow
def test_focus_changes_training_tasks_alone(train_small, small_run):
    def played(folder, *sets):
        return [row["task_id"] for row in folder.rows("episodes.jsonl.gz") if row["set"] in sets]

    focused = train_small({"tasks.focus": True})
    assert played(focused, "loop") == played(small_run, "loop")
    assert played(focused, "train") != played(small_run, "train") and focused.read_checkpoint()[0].taught
