"""The study files of benchmarks/studies, and with them the other protocols on a real model."""

from pathlib import Path

import pytest

import counterplay
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.folder import EPISODES, RunFolder

STUDIES = Path(__file__).parents[2] / "benchmarks/studies"


@pytest.mark.parametrize("name", ["others", "prompts", "code"])
def test_every_arm_of_a_study_builds(name):
    file = str(STUDIES / f"debate-{name}.toml")
    arms = load_recipe(file).compared
    assert len(arms) > 1 and all(build_game(load_recipe(file, {"arm": arm})).needs_judge for arm in arms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "roles", "branches"),
    [
        ("two-sided", ["solver", "critic", "critic", "solver"], {0, 1, 2, 3}),
        ("consultancy", ["solver", "solver"], {0, 1}),
        ("prover-verifier", ["solver", "critic"], {0, 1}),
        ("labelled-critic", ["solver", "critic"], {1}),
    ],
)
def test_a_protocol_trains_each_turn_that_learns(product_rows, write_rows, tmp_path, arm, roles, branches):
    settings = {
        "arm": arm,
        "tasks": {"source": str(write_rows(product_rows)), "loop_size": 8, "validation_size": 8},
        "schedule": {"rounds": 1, "steps": 2, "groups": 12, "group_size": 4},
    }
    counterplay.train(STUDIES / "debate-others.toml", out=tmp_path, settings=settings)
    episodes = [row for row in RunFolder(tmp_path).rows(EPISODES) if row["set"] == "train"]
    assert max(([turn["role"] for turn in episode["turns"]] for episode in episodes), key=len) == roles
    rewards = {
        (episode["step"], episode["group"], episode["branch"], episode["reward"]) for episode in episodes
    }
    varied = {key[2] for key in rewards if sum(other[:3] == key[:3] for other in rewards) > 1}
    assert varied == branches
