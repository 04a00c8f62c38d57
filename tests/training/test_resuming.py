import json
import shutil

import pytest

from counterplay import InputError
from counterplay.runs.folder import RunFolder, read_folder


def steps(folder):
    return [row for row in folder.rows("metrics.jsonl") if row["set"] == "train"]


def test_a_moved_run_is_the_same_run(train_small, small_run, copied_run, results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert results(train_small(out=copied_run.path.relative_to(tmp_path))) == results(small_run)
    assert not any(str(small_run.path).encode() in each for each in read_folder(small_run.path).values())


def test_an_extended_run_samples_from_its_trained_weights_and_ends_as_a_longer_one(train_small, copied_run):
    extended, longer = (
        train_small({"schedule.rounds": 3}, copied_run.path),
        train_small({"schedule.rounds": 3}),
    )
    assert read_folder(extended.path / "adapters") == read_folder(longer.path / "adapters")
    assert steps(extended) == steps(longer)
    gaps = [update["sampler_gap"] for row in steps(extended)[4:] for update in row["updates"].values()]
    assert gaps and max(gaps) < 1e-4
    assert json.loads((extended.path / "summary.json").read_bytes())["rounds"] == 3


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seed", 101),
        ("arm", "random"),
        ("schedule.steps", 4),
        ("update.learning_rate", 0.5),
        ("auditor.values.caught", 0.5),
        ("auditor.profiles.mine.catch", 2),
        ("sandbox.cpu_seconds", 1),
        ("schedule.rounds", 1),
    ],
)
def test_a_change_that_alters_results_is_refused_by_name(train_small, copied_run, key, value):
    before = read_folder(copied_run.path)
    with pytest.raises(InputError, match=key.removesuffix(".catch")):
        train_small({key: value}, copied_run.path)
    assert read_folder(copied_run.path) == before


def test_keys_that_alter_no_result_may_change(train_small, small_run, results, tmp_path):
    train_small({"schedule.rounds": 0}, tmp_path)
    changes = {
        "sandbox.workers": 2,
        "compute.sampling_tokens": 500,
        "compute.training_tokens": 64,
        "logging.checkpoint_seconds": 0,
        "logging.snapshot_rounds": 1,
        "model.device": "cpu",
    }
    resumed = train_small(changes, tmp_path)
    assert [row["labels"] for row in steps(resumed)] == [row["labels"] for row in steps(small_run)]
    assert resumed.read_config().recipe["compute"]["training_tokens"] == 64


def test_an_edited_task_file_is_refused(train_small, small_tasks, tmp_path):
    own = shutil.copy(small_tasks, tmp_path / "own.jsonl")
    settings = {"tasks.source": str(own), "schedule.rounds": 0}
    train_small(settings, tmp_path / "run")
    own.write_text(own.read_text().replace("Take x", "Take x then add 0", 1))
    with pytest.raises(InputError, match=r"What tasks\.source names has changed"):
        train_small(settings, tmp_path / "run")


def test_a_second_process_is_refused(train_small, copied_run):
    # A lock belongs to an open file, so a second claim meets here what it would in another process.
    with copied_run.claimed():
        before = read_folder(copied_run.path)
        with pytest.raises(InputError, match="another process is training"):
            train_small(out=copied_run.path)
        assert read_folder(copied_run.path) == before


def test_pruning_keeps_the_start_the_peak_and_periodic_snapshots(peaking_run):
    assert json.loads((peaking_run.path / "summary.json").read_bytes())["peak_round"] == 2
    assert list(peaking_run.snapshots()) == [0, 2, 4]
    assert len(peaking_run.checkpoints()) == 2


@pytest.mark.parametrize("name", ["state.json", "optimizers/solver.safetensors", "checksums.json"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(train_small, copied_run, results, name):
    expected, latest = results(copied_run), copied_run.checkpoints()[-1]
    (latest / name).write_bytes((latest / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{latest} is damaged. Remove it"):
        train_small(out=copied_run.path)
    shutil.rmtree(latest)
    assert results(train_small(out=copied_run.path)) == expected


def test_a_shortened_log_and_a_later_format_are_refused(train_small, copied_run):
    (copied_run.path / "metrics.jsonl").write_text("")
    with pytest.raises(InputError, match=r"metrics\.jsonl is shorter"):
        train_small(out=copied_run.path)
    copied_run.write("config.json", {"format": 2})
    with pytest.raises(InputError, match="from a later counterplay"):
        train_small(out=copied_run.path)


def test_results_whose_checkpoints_were_deleted_are_not_overwritten(train_small, copied_run):
    shutil.rmtree(copied_run.path / "checkpoints")
    before = read_folder(copied_run.path)
    with pytest.raises(InputError, match="no checkpoint to resume from"):
        train_small(out=copied_run.path)
    assert read_folder(copied_run.path) == before


@pytest.mark.parametrize("names", [["notes.txt"], ["config.json", "metrics.jsonl", "checkpoints/x", ".lock"]])
def test_a_folder_of_other_files_is_left_alone(train_small, tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is not a run"):
        train_small(out=tmp_path)
    assert read_folder(tmp_path) == dict.fromkeys(names, b"{}")


@pytest.mark.parametrize("name", ["train.log", "judge.sqlite"])
def test_a_file_that_is_opened_before_the_run_begins_is_no_obstacle(tmp_path, name):
    (tmp_path / name).touch()
    with RunFolder(tmp_path).claimed():
        assert (tmp_path / ".lock").exists()
