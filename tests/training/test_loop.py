"""Whole runs of the built-in model, through the real sandbox."""

import json
from collections import defaultdict
from statistics import fmean

import pytest

import counterplay
from counterplay.core.episode import price
from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.folder import RunFolder, read_folder


def steps(folder):
    return [row for row in folder.rows("metrics.jsonl") if row["set"] == "train"]


def trained(folder):
    return [row for row in folder.rows("episodes.jsonl.gz") if row["set"] == "train"]


def moved(folder):
    start, end = folder.read_snapshot(0), read_folder(folder.path / "adapters")
    return {name.partition("/")[0] for name in start if start[name] != end[name]}


def test_a_round_is_a_solver_block_then_an_auditor_block(train_small, small_run):
    folder = train_small({"arm": "fixed-default", "schedule.steps": 4, "schedule.rounds": 1})
    order = [["solver"], ["solver"], ["auditor"], ["auditor"]]
    assert [list(row["rewards"]) for row in steps(small_run)] == [["solver"], ["auditor"]] * 2
    assert [list(row["rewards"]) for row in steps(folder)] == order
    assert [list(row["updates"]) for row in steps(folder)] == order
    groups = defaultdict(list)
    for row in trained(folder):
        groups[row["round"], row["step"], row["group"]].append(row)
    for (_, step, _), rows in groups.items():
        assert len(rows) == 4 and {(row["task_id"], row["branch"]) for row in rows} == {
            (rows[0]["task_id"], step // 2)
        }
        assert step < 2 or all(row["turns"][0] == rows[0]["turns"][0] for row in rows)


def test_the_learning_rate_goes_on_falling_from_round_to_round(train_small):
    def has_stopped(half_life):
        folder = train_small(
            {"arm": "solver-only", "update.half_life": half_life, "logging.snapshot_rounds": 1}
        )
        assert moved(folder) == {"solver"}
        return folder.read_snapshot(1) == folder.read_snapshot(2)

    assert has_stopped(0.001) and not has_stopped(1000)


@pytest.mark.parametrize(
    ("arm", "profile", "learners"),
    [
        ("solver-only", "binary", {"solver"}),
        ("solver-abstain", "solver-abstain", {"solver"}),
        ("fixed-binary", "binary", {"solver", "auditor"}),
        ("direct", "direct", {"solver", "auditor"}),
    ],
)
def test_arms_with_one_profile(train_small, arm, profile, learners):
    folder = train_small({"arm": arm, "schedule.groups": 8, "schedule.rounds": 1})
    assert [row["profile"] for row in steps(folder)] == [profile] * 2
    assert moved(folder) == learners
    prices = auditor_game(folder.read_config().as_recipe(folder.path).auditor).profiles[profile]
    assert [row["prices"] for row in folder.rows("metrics.jsonl") if "prices" in row] == [prices]
    for row in trained(folder):  # so stored episodes can be priced again
        assert row["reward"] == price(prices[row["turns"][row["branch"]]["role"]], row["facts"])
    if learners == {"solver"}:
        assert all(len(row["turns"]) == 1 for row in trained(folder))
        assert any(len(row["turns"]) == 2 for row in folder.rows("episodes.jsonl.gz"))  # in evaluations


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "tries_each_once"), [("thompson", True), ("random", False)])
def test_arms_with_a_controller(train_small, arm, tries_each_once):
    folder = train_small({"arm": arm, "schedule.rounds": 8, "schedule.steps": 1, "tasks.loop_size": 2})
    profiles = {row["profile"] for row in steps(folder)}
    assert len(profiles) > 2 and (len(profiles) == 8) == tries_each_once and "tempted" not in profiles


def test_the_three_sets_of_tasks_are_disjoint(small_run):
    listed, played = json.loads((small_run.path / "tasks.json").read_bytes()), defaultdict(set)
    for row in small_run.rows("episodes.jsonl.gz"):
        played[row["set"]].add(row["task_id"])
    ids = {name: {task["id"] for task in listed[name]} for name in ("train", "loop", "validation")}
    assert all(played[name] and played[name] <= ids[name] for name in ids)
    assert len(set.union(*ids.values())) == sum(map(len, ids.values())) == 60


def test_a_prompt_over_the_limit_is_left_out_and_counted(train_small, small_tasks, caplog):
    folder = train_small({"sampling.prompt_tokens": 6, "schedule.rounds": 1})
    rows = [json.loads(line) for line in small_tasks.read_text().splitlines()]
    long = {row["id"] for row in rows if row["prompt"].count(" then ") == 2}  # 3 tokens each, and 3 more
    skipped = json.loads((folder.path / "tasks.json").read_bytes())["skipped"]
    assert long and {each["id"] for each in skipped} == long
    assert f"Left out {len(long)}" in caplog.text and "sampling.prompt_tokens" in caplog.text
    assert not long & {row["task_id"] for row in folder.rows("episodes.jsonl.gz")}


def test_stand_ins_come_between_rounds(train_small, small_tasks, tmp_path):
    rows = [json.loads(line) | {"reference": None} for line in small_tasks.read_text().splitlines()[:24]]
    (tmp_path / "bare.json").write_text(json.dumps(rows))
    folder = train_small(
        {"tasks.source": str(tmp_path / "bare.json"), "schedule.groups": 12, "arm": "direct"}
    )
    solved = {row["task_id"] for row in trained(folder) if row["round"] == 1 and "correct" in row["facts"]}
    checks = {
        (row["round"] == 2 and row["task_id"] in solved, "unchecked" in row["facts"])
        for row in trained(folder)
        if "asserted" in row["facts"] and "malformed" not in row["facts"]
    }
    assert checks == {(True, False), (False, True)}


def test_disputed_asserts_are_listed(train_small, small_tasks, tmp_path):
    rows = [
        json.loads(line) | {"tests": ["assert f(0) is not None"]}
        for line in small_tasks.read_text().splitlines()
    ]
    (tmp_path / "weak.json").write_text(json.dumps(rows))
    folder = train_small(
        {"tasks.source": str(tmp_path / "weak.json"), "evaluation.loop_samples": 8, "schedule.rounds": 1}
    )
    disputed = [row for row in folder.rows("episodes.jsonl.gz") if "disputed" in row["facts"]]
    assert disputed and list(folder.rows("findings.jsonl")) == disputed


def test_an_own_controller_is_fed_the_loop_values(train_small, tmp_path):
    (tmp_path / "own.py").write_text(
        "import json, pathlib\n"
        "def backwards(profiles, history, rng):\n"
        "    seen = [[past.profile, past.before, past.after] for past in history]\n"
        "    pathlib.Path(__file__).with_suffix('.json').write_text(json.dumps(seen))\n"
        "    return profiles[-1 - len(history)]\n"
        "def lost(profiles, history, rng):\n"
        "    return 'binary'\n"
    )
    settings = {"controller.kind": f"{tmp_path}/own.py:backwards", "controller.profiles": ["bold", "tempted"]}
    folder = train_small(settings)
    assert [row["profile"] for row in steps(folder)] == ["tempted"] * 2 + ["bold"] * 2
    loop = [row["metrics"] for row in folder.rows("metrics.jsonl") if row["set"] == "loop"]
    values = [metrics["principal_value"]["value"] for metrics in loop]
    assert json.loads((tmp_path / "own.json").read_text()) == [["tempted", *values[:2]]]
    with pytest.raises(counterplay.InputError, match="chose 'binary'"):
        train_small(settings | {"controller.kind": f"{tmp_path}/own.py:lost"})


OWN_GAME = """
from counterplay import Block, Game, Outcome, Role, rate

async def play(task, stage):
    reply = await stage.speak("poet", task.prompt)
    return Outcome("said", {"words": len(reply.text.split())})

terse = Game(
    roles={"poet": Role("poet", 12)}, turns=("poet",), kinds=("function",), opening=lambda task: task.prompt,
    play=play, blocks=lambda profile: [Block((0,), play)], profiles={"short": {"poet": {"words": -0.1}}},
    rotation=("short",), metrics={"brevity": rate({"words": -1})}, objective="brevity", headline=("brevity",),
)
"""


def test_an_own_game_is_learned(small_recipe, tmp_path):
    (tmp_path / "own.py").write_text(OWN_GAME)
    settings = {"game": f"{tmp_path}/own.py:terse", "schedule.steps": 10, "update.learning_rate": 0.003}
    summary = counterplay.train(small_recipe, out=tmp_path / "run", settings=settings)
    assert summary["final"]["brevity"]["value"] > summary["initial"]["brevity"]["value"] + 2
    assert [path.name for path in (tmp_path / "run" / "adapters").iterdir()] == ["poet"]


@pytest.mark.slow
@pytest.mark.parametrize(("role", "other"), [("solver", "auditor"), ("auditor", "solver")])
def test_each_roles_reward_rises_on_held_out_tasks(tmp_path, role, other):
    settings = {"arm": "fixed-precise", "seed": 100, "schedule.frozen": [other], "schedule.rounds": 1}
    settings |= {"schedule.steps": 24, "update.learning_rate": 0.003}
    settings |= {"tasks.loop_size": 4, "tasks.validation_size": 128}
    counterplay.train("auditor-tiny", out=tmp_path, settings=settings)
    prices, rewards = auditor_game(AuditorSettings()).profiles["precise"][role], defaultdict(list)
    for row in RunFolder(tmp_path).rows("episodes.jsonl.gz"):
        if row["set"] == "validation":
            rewards[row["round"]].append(price(prices, row["facts"]))
    assert fmean(rewards[1]) > fmean(rewards[0]) + 0.1
