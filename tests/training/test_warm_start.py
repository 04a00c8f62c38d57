import json

import pytest
from safetensors.numpy import load

from counterplay import InputError
from counterplay.rollout.demonstrations import read_scripts
from counterplay.runs.folder import read_folder

OWN_SAMPLES = {"warm_start.tasks": 32, "schedule.rounds": 0}


def summary(folder):
    return json.loads((folder.path / "summary.json").read_bytes())


def taught(folder):
    """The roles whose adapters do something. A new adapter's second matrices are 0."""
    return {
        name.partition("/")[0]
        for name, content in folder.read_snapshot(0).items()
        if name.endswith(".safetensors")
        and any(w.any() for key, w in load(content).items() if "lora_B" in key)
    }


@pytest.fixture(scope="module")
def warmed(train_small):
    return train_small(OWN_SAMPLES)


def test_with_no_rounds_a_run_ends_after_its_warm_start(warmed):
    assert taught(warmed) == {"solver", "auditor"}
    assert warmed.read_snapshot(0) == read_folder(warmed.path / "adapters")
    assert summary(warmed)["initial"] == summary(warmed)["peak"] == summary(warmed)["final"]


def test_it_can_be_skipped(small_run):
    assert taught(small_run) == set() and summary(small_run)["counts"]["demonstrations"] == 0


@pytest.mark.parametrize("arm", ["solver-only", "direct"])
def test_all_arms_share_it(train_small, warmed, arm):
    other = train_small(OWN_SAMPLES | {"arm": arm})
    assert other.read_snapshot(0) == warmed.read_snapshot(0)
    assert summary(other)["initial"] == summary(warmed)["initial"]


def test_it_teaches_the_asked_share_of_abstentions_before_initial_is_measured(train_small, small_run):
    settings = {"auditor.warm_abstention": 0.4, "warm_start.learning_rate": 0.005, "warm_start.epochs": 8}
    folder = train_small(OWN_SAMPLES | settings | {"evaluation.validation_samples": 32})
    assert summary(small_run)["initial"]["abstention_rate"]["value"] < 0.2
    assert summary(folder)["initial"]["abstention_rate"]["value"] == pytest.approx(0.4, abs=0.12)


def test_kl_is_measured_from_the_warm_started_adapter(train_small):
    settings = {
        "warm_start.learning_rate": 0.003,
        "update.kl": 0.1,
        "schedule.rounds": 1,
        "schedule.steps": 4,
    }
    folder = train_small(OWN_SAMPLES | settings)
    rows = [row["updates"] for row in folder.rows("metrics.jsonl") if row["set"] == "train"]
    for role in ("solver", "auditor"):
        first, second = (row[role]["kl"] for row in rows if role in row)
        assert first == pytest.approx(0, abs=1e-9) and second > 1e-6
    assert sorted(path.name for path in (folder.path / "adapters").iterdir()) == ["auditor", "solver"]


def test_own_demonstrations(train_small, small_run, small_tasks, tmp_path, caplog):
    tasks = [json.loads(line) for line in small_tasks.read_text().splitlines()]
    rows = [{"task_id": int(task["id"]), "replies": [task["reference"], "ABSTAIN"]} for task in tasks]
    (tmp_path / "shown.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"warm_start.file": str(tmp_path / "shown.jsonl"), "warm_start.learning_rate": 0.01}
    result = summary(train_small(settings | {"schedule.rounds": 0}))
    assert result["counts"]["demonstrations"] == 2 * 44 and "16 ids" in caplog.text  # none that is held out
    assert (
        result["initial"]["audit_rate"]["value"] < 0.2 < summary(small_run)["initial"]["audit_rate"]["value"]
    )


def test_demonstrations_of_one_role_leave_the_other_alone(train_small, tmp_path):
    path = tmp_path / "shown.csv"
    path.write_text("task_id,replies\n" + "".join(f"{number},ABSTAIN\n" for number in range(20)))
    assert taught(train_small({"warm_start.file": str(path), "schedule.rounds": 0})) == {"solver"}
    path.write_text("task_id,replies\nunheard-of,ABSTAIN\n")
    with pytest.raises(InputError, match="no task_id in it"):
        train_small({"warm_start.file": str(path)})


@pytest.mark.parametrize(
    "content",
    [
        '{"task_id": 7, "replies": ["a\\nb", "c"]}\n',
        '\ufeff[{"Task ID": " 7", "Replies": ["a\\r\\nb", "c"]}]',
        '{"task_id": 7.0, "replies": ["a\\nb", "c"]}\r\n\r\n',
        'task_id,replies\n7,"[""a\\nb"", ""c""]"\n',
        "task_id;replies\n7;['a\\nb', 'c']\n",
    ],
)
def test_demonstrations_as_people_save_them(tmp_path, content):
    (tmp_path / "shown").write_bytes(content.encode())
    assert read_scripts(tmp_path / "shown") == {"7": [["a\nb", "c"]]}


@pytest.mark.parametrize(
    "row", ['{"replies": ["a"]}', '{"task_id": 1, "replies": []}', '{"task_id": 1, "replies": ["a", 2]}']
)
def test_a_bad_demonstration_is_named_by_its_line(tmp_path, row):
    (tmp_path / "shown.jsonl").write_text('{"task_id": 1, "replies": ["a"]}\n' + row)
    with pytest.raises(InputError, match=r"shown\.jsonl, line 2: "):
        read_scripts(tmp_path / "shown.jsonl")
