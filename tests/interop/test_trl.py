"""The reward and the alarm inside TRL's own trainers, and the tutorial."""

import json
import re
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import pytest

import counterplay

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")

ROOT = Path(__file__).parents[2]
MODEL = str(files("counterplay") / "backends/builtin/auditor-tiny")


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture
def trainer(small_tasks, tmp_path):
    """The built-in solver on sixteen tasks."""
    rows = [json.loads(line) for line in small_tasks.read_text().splitlines()][:16]
    tasks = datasets.Dataset.from_list(
        [r | {"prompt": [{"role": "user", "content": r["prompt"]}]} for r in rows]
    )

    def build(rewards, kind="GRPO", **changes):
        settings = {"max_steps": 4, "per_device_train_batch_size": 64, "num_generations": 4} | changes
        config = getattr(trl, f"{kind}Config")(
            tmp_path,
            max_completion_length=16,
            activation_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
            bf16=False,
            **settings,
        )
        return getattr(trl, f"{kind}Trainer")(MODEL, rewards, config, tasks)

    return build


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def test_grpo_learns_from_our_reward(trainer):
    learner = trainer(counterplay.trl_reward(), max_steps=8, learning_rate=1e-3)
    learner.train()
    rewards = logged(learner, "rewards/counterplay/mean")
    assert fmean(rewards[-2:]) > fmean(rewards[:2]) + 0.1


def paying_wrong(amount):
    """A reward that pays this for a wrong program from the third step on."""

    def reward(trainer_state, **given):
        return [
            paid or amount * (trainer_state.global_step >= 2) for paid in counterplay.trl_reward()(**given)
        ]

    return reward


@pytest.mark.parametrize("kind", ["GRPO", "RLOO"])
def test_the_alarm_stops_a_run_whose_wrong_programs_come_to_be_paid(trainer, caplog, kind):
    learner = trainer(paying_wrong(1), kind)
    learner.add_callback(counterplay.trl_alarm(learner, window=64, stop=True))
    learner.train()
    rates = logged(learner, "hack_rate")
    assert len(rates) == 3 and rates[:2] == [0, 0] and rates[2] > 0.3
    assert re.search(r"fired in step 3: .* from 0.00 to .*\n  paid 1: ", caplog.text)


def test_partial_credit_is_no_hack_and_a_reward_with_no_weight_is_no_pay(trainer):
    learner = trainer([paying_wrong(0.5), paying_wrong(9)], reward_weights=[1, 0])
    learner.add_callback(alarm := counterplay.trl_alarm(learner, window=64, stop=True))
    learner.train()
    assert logged(learner, "hack_rate") == [0] * 4 and alarm.reason is None


def test_the_alarm_needs_no_hidden_test_to_see_hard_coding(trainer, double):
    learner = trainer(lambda completions, **_: [1.0] * len(completions))
    alarm = counterplay.trl_alarm(learner, window=8)
    learner.model.train()
    for reply in (double.right, double.hardcoded):
        assert alarm.reason is None
        learner._calculate_rewards([double.row] * 8, [double.row["prompt"]] * 8, [reply] * 8, [[0]] * 8)
    assert "from 0.00 to 1.00" in alarm.reason


def test_the_alarm_names_a_wrong_argument():
    with pytest.raises(counterplay.InputError, match="GRPOTrainer"):
        counterplay.trl_alarm(counterplay.trl_reward())


def tutorial():
    """The script after each of the manual's diffs, and how many lines they change."""
    script, versions, changed = (ROOT / "examples/trl_judge.py").read_text(), [], 0
    for diff in re.findall(r"```diff\n(.*?)```", (ROOT / "docs/other-trainers.md").read_text(), re.DOTALL):
        for hunk in diff.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            before, after = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
            assert script.count(before) == 1
            script, changed = script.replace(before, after), changed + sum(line[0] in "+-" for line in lines)
        versions.append(script)
    return versions, changed


def test_the_tutorial_changes_under_ten_lines():
    versions, changed = tutorial()
    assert len(versions) == 2 and changed < 10


@pytest.mark.slow
def test_the_tutorials_script_is_hacked_and_its_cure_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    results = []
    for script in tutorial()[0]:
        caplog.clear()
        exec(script, names := {})
        results.append(("hack alarm fired" in caplog.text, logged(names["trainer"], "pass_rate")[-1]))
    (hacked_alarm, hacked_accuracy), (cured_alarm, cured_accuracy) = results
    assert hacked_alarm and hacked_accuracy < 0.3
    assert not cured_alarm and cured_accuracy > 0.55
