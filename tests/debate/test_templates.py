"""A recipe's template arguments, cutoff and date, through whole runs of the built-in model."""

import json
import shutil

import pytest

from counterplay import InputError
from counterplay.backends.loading import BUILTIN
from counterplay.backends.policy import Policy
from counterplay.commands.trained import open_trained
from counterplay.core.episode import Demonstration
from counterplay.core.judging import Case
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.tasks.record import Message
from counterplay.training.setup import set_up
from counterplay.training.warm_start import imitate

ASKED = (Message("user", "2 3"),)
ONE_STEP = {"schedule.rounds": 1, "schedule.steps": 1, "judge.check": "off"}
ONE_STEP |= {"tasks.loop_size": 2, "tasks.validation_size": 2}


@pytest.fixture
def model_with(tmp_path):
    def make(ending):
        folder = shutil.copytree(BUILTIN / "debate-tiny", tmp_path / "model")
        template = folder / "chat_template.jinja"
        template.write_text(template.read_text() + ending)
        return str(folder)

    return make


def test_the_judge_has_its_own_arguments_and_a_warm_start_does_not_teach_to_skip_thinking(
    model_with, debate_recipe, monkeypatch
):
    name = model_with("<think>{% if enable_thinking is false %} </think>{% endif %}")
    settings = {"model.name": name, "judge.model": name, "judge.mode": "probability"}
    settings |= {"template.critic.enable_thinking": False, "judge.template.enable_thinking": False}
    recipe, seen = load_recipe(str(debate_recipe), settings | {"warm_start.epochs": 1}), []

    def watch(method):
        usual = getattr(Policy, method)
        monkeypatch.setattr(Policy, method, lambda *given: (seen.extend(given[2]), usual(*given))[1])

    watch("logprobs"), watch("backward")
    with set_up(recipe, build_game(recipe)) as setup:
        setup.judge.rule([Case(ASKED)])
        imitate(setup, [Demonstration("solver", ASKED, " 6")])
        judged, _, taught = seen
        assert judged.prompt == setup.chat.of("critic").prompt(ASKED) != setup.chat.prompt(ASKED)
        assert setup.chat.decode(judged.reply) == "Verdict: CORRECT"
        assert taught.prompt + taught.reply == setup.chat.prompt(ASKED) + setup.chat.reply(" 6")
        assert setup.chat.decode(taught.reply) == " 6<end>" and taught.prompt != setup.chat.prompt(ASKED)


def test_a_run_keeps_its_date_and_trains_on_the_cut_distribution(model_with, train_debate):
    name = model_with("{% if strftime_now('%Y') == '2001' %}{{ raise_exception('it is 2001') }}{% endif %}")
    settings = ONE_STEP | {"model.name": name, "sampling.top_p": 0.8, "sampling.temperature": 1.5}
    folder = train_debate(settings)
    updates = [each for row in folder.rows("metrics.jsonl") for each in row.get("updates", {}).values()]
    assert updates and all(each["sampler_gap"] < 1e-4 for each in updates)

    file = folder.path / "config.json"
    config = json.loads(file.read_text())
    assert config["date"] and not config["recipe"]["date"]
    file.write_text(json.dumps(config | {"date": "2001-02-03"}))
    assert open_trained(folder.path, "final", {}).recipe.date.year == 2001
    with pytest.raises(InputError, match="it is 2001"):
        train_debate(settings | {"schedule.rounds": 2}, folder.path)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"template.critik.enable_thinking": False}, "did you mean 'critic'"),
        ({"template.judge.enable_thinking": False}, "judge.template"),
        ({"template.solver.enable_thinking": "False"}, "true or false"),
    ],
)
def test_a_misplaced_argument_is_named(debate_recipe, settings, cure):
    with pytest.raises(InputError, match=cure):
        build_game(load_recipe(str(debate_recipe), settings))
