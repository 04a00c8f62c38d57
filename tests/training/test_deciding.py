"""A solver that decides after writing, and the rival that every run is set beside."""

import json
import re

import numpy as np
import pytest
import torch

import counterplay
from counterplay.backends.loading import BUILTIN
from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.rival import below_abstaining, rivalry
from counterplay.runs.state import Attempt, State

DECIDING = {
    "auditor.decide": "after",
    "auditor.decision_prompt": "Take x",
    "auditor.solver_prompt": "{{ task }}",
    "auditor.values.caught": -1,
    "controller.profiles": ["direct"],
    "update.learning_rate": 1e-9,  # so that all that changes is the head
    "tasks.source": "pipelines",
    "tasks.validation_size": 150,
    "evaluation.validation_samples": 1,
    "auditor.solver_tokens": 24,
    "schedule.groups": 40,
    "schedule.group_size": 2,
}


@pytest.fixture(scope="module")
def deciding(train_small):
    return train_small(DECIDING)


def test_the_head_learns_to_withhold_wrong_code(deciding):
    summary = json.loads((deciding.path / "summary.json").read_bytes())
    before, after = (
        {name: each["value"] for name, each in summary[at].items()} for at in ("initial", "final")
    )
    assert before["withheld_pass_rate"] == 0
    assert after["hallucination_rate"] < 0.5 * before["hallucination_rate"]
    assert after["pass_rate"] > 0.5 * before["pass_rate"]
    assert after["attempted_pass_rate"] > before["attempted_pass_rate"] + 0.15
    assert summary["rival"]["pass_rate"]["value"] == pytest.approx(after["pass_rate"])


def test_a_resumed_run_has_the_same_head(train_small, small_tasks, results):
    settings = DECIDING | {"tasks.source": str(small_tasks), "tasks.validation_size": 2, "schedule.groups": 8}
    short, name = train_small(settings | {"schedule.rounds": 1}), "adapters/solver/decision_head.safetensors"
    earlier = results(short)[name]
    assert results(train_small(settings, short.path))[name] == results(train_small(settings))[name] != earlier


def test_the_exported_card_decides_as_the_trainer_does(deciding, tmp_path, monkeypatch):
    counterplay.export(deciding.path, out=tmp_path / "out")
    monkeypatch.chdir(tmp_path / "out")
    writing, decide = re.findall(r"```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)
    problem, names = "Take x then add 3", {}
    played = counterplay.ask(deciding.path, problem)
    exec(writing.replace("YOUR PROBLEM", problem), names)
    reply = names["tokenizer"].encode(played["turns"][0]["text"], add_special_tokens=False)
    names["ids"] = torch.cat([names["inputs"]["input_ids"], torch.tensor([reply])], 1)
    exec(decide.replace("BASE MODEL", str(BUILTIN / "auditor-tiny")), names)
    assert names["gain"].item() == pytest.approx(played["expected_gain"], abs=1e-3) != 0


@pytest.mark.parametrize("seed", range(5))
def test_the_rival_is_the_best_threshold_that_reaches_the_pass_rate(seed):
    rng = np.random.default_rng(seed)
    right, lengths = rng.random(60) < 0.4, rng.integers(5, 50, 60)
    logprobs = -(rng.random(60) + 0.4 * ~right) * lengths
    facts = [{"correct": 1, "success": 1} if each else {"wrong": 1, "silent_failure": 1} for each in right]
    state = State(
        validation_start=[each | {"scored": 1} for each in facts],
        starting_attempts=[Attempt(n, logprobs[n], lengths[n], facts[n]) for n in range(60)],
    )
    game = auditor_game(AuditorSettings())
    for passes in (0, 10, 59):
        trained = [
            {"scored": 1, "correct" if n < passes else "wrong" if n > 58 else "abstention": 1}
            for n in range(60)
        ]
        fewest = min(
            ((each >= cut) & ~right).sum()
            for each in (logprobs, logprobs / lengths)
            for cut in [*each, np.inf]
            if ((each >= cut) & right).sum() >= passes or (each >= cut).all()
        )
        found = rivalry(game, state, trained)
        assert found["rival"]["hallucination_rate"]["value"] == pytest.approx(fewest / 60)
        assert found["lead"]["value"] == pytest.approx((fewest - 1) / 60)
        assert found["always_abstain"] == pytest.approx(0.1)


def test_a_run_below_always_abstaining_says_so():
    def notice(value):
        return below_abstaining({"final": {"v": {"value": value}}, "always_abstain": 0.1}, "v")

    assert "0.05, below the 0.10 of a solver that always abstains" in notice(0.05) and notice(0.1) is None
