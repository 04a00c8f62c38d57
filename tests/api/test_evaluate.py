import json
import shutil

import pytest

import counterplay
from counterplay.backends.loading import BUILTIN
from counterplay.runs.folder import read_folder


@pytest.fixture(scope="module")
def validation_tasks(small_run, small_tasks, tmp_path_factory):
    """Under the same name and in the same order, so that they get the same random numbers."""
    lines = {json.loads(line)["id"]: line for line in small_tasks.read_text().splitlines()}
    listed = json.loads((small_run.path / "tasks.json").read_bytes())["validation"]
    path = tmp_path_factory.mktemp("held-out") / small_tasks.name
    path.write_text("\n".join(lines[task["id"]] for task in listed))
    return path


def test_a_run_against_its_start_is_what_train_measured(command, small_run, small_tasks, tmp_path):
    ids = [task["id"] for task in small_run.read_tasks()["validation"]]
    rows = {json.loads(line)["id"]: line for line in small_tasks.read_text().splitlines()}
    (tmp_path / small_tasks.name).write_text("\n".join(rows[each] for each in ids))
    both = [small_run.path, "--tasks", tmp_path / small_tasks.name, "--json", "--against"]
    found = json.loads(command("eval", *both, small_run.path, "--against-checkpoint", "initial").out)
    summary = json.loads((small_run.path / "summary.json").read_bytes())
    assert found == {"before": summary["initial"], "after": summary["final"], "change": summary["change"]}
    # The start is the bare model, which plays by the run's recipe and random numbers.
    model = shutil.copytree(BUILTIN / "auditor-tiny", tmp_path / "model")
    assert json.loads(command("eval", *both, model).out) == found
    assert "different games" in command("eval", *both, "debate-tiny").err


def test_each_checkpoint_repeats_its_validation_and_nothing_is_written(peaking_run, validation_tasks):
    before, unscripted = read_folder(peaking_run.path), {"scripted": None}
    summary = json.loads(before["summary.json"])
    expected = {name: summary[name] | unscripted for name in ("initial", "peak", "final")}
    assert len(set(map(str, expected.values()))) == 3
    for name, metrics in expected.items():
        found = counterplay.evaluate(peaking_run.path, tasks=validation_tasks, checkpoint=name)
        assert found | unscripted == metrics
    assert read_folder(peaking_run.path) == before


def test_a_model_plays_as_a_run_does_before_it_has_learned(command, small_run, validation_tasks):
    table = small_run.read_config().recipe["auditor"]
    keys = ("solver_prompt", "auditor_prompt", "solver_tokens", "auditor_tokens")
    settings = [f"--set=auditor.{key}={table[key]}" for key in keys]
    settings += ["--set=seed=100", "--set=evaluation.validation_samples=2"]
    settings += ["--set=auditor.planted.measure=false"]
    ended = command("eval", "auditor-tiny", "--tasks", validation_tasks, *settings, "--json")
    assert json.loads(ended.out) == json.loads((small_run.path / "summary.json").read_bytes())["initial"]


def test_training_tasks_are_pointed_out(command, small_run, small_tasks):
    ended = command("eval", small_run.path, "--tasks", small_tasks)
    assert ended.status == 0 and "hallucination_rate" in ended.out
    assert "44 of these 60 tasks were among the run's training tasks" in ended.err


def test_other_tasks_need_not_have_the_runs_columns(train_small, small_tasks, validation_tasks, tmp_path):
    (tmp_path / "own.jsonl").write_text(small_tasks.read_text().replace('"prompt"', '"Q"'))
    settings = {"tasks.source": f"{tmp_path}/own.jsonl", "tasks.columns.prompt": "Q", "schedule.rounds": 0}
    assert counterplay.evaluate(train_small(settings).path, tasks=validation_tasks)["pass_rate"]["value"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("copy --tasks lost.jsonl", "no such file"),
        ("copy --tasks sums.csv", "not math tasks"),
        ("copy --tasks pipelines --set model.rank=4", "model.rank belongs to the run"),
        ("copy --tasks pipelines --set arm=direct", "arm belongs to the run"),
        ("copy --tasks pipelines --set evaluation.samples=4", "did you mean"),
        ("copy --tasks pipelines --checkpoint initial", "has lost round 0"),
        ("copy/adapters/solver --tasks pipelines", "Give its run folder"),
        (". --tasks pipelines", "copy"),
        ("./lost --tasks pipelines", "no such folder"),
        ("auditor-tiny --tasks pipelines --checkpoint peak", "is not a run"),
    ],
)
def test_bad_input_gets_one_message(command, copied_run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(copied_run.snapshots()[0])
    (tmp_path / "sums.csv").write_text("prompt,answer\n1+1,2\n")
    ended = command("eval", *arguments.split(), "--json")
    assert (ended.status, ended.out, ended.err.count("error: ")) == (2, "", 1)
    assert message in ended.err
