"""`fit-judge`, its fence, and the check of a judge before training."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from peft import PeftModel

from counterplay import InputError, Message, Task
from counterplay.backends.loading import load_base
from counterplay.commands.fit_judge import fit_judge
from counterplay.judges.fitted import marks
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.tasks.sources import read_source
from counterplay.tasks.splits import fingerprint
from counterplay.training.judge_fitting import own_tasks
from counterplay.training.setup import set_up

SMALL = {"seed": 100, "tasks.loop_size": 96, "tasks.validation_size": 8, "schedule.rounds": 0}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, write_rows):
    """The built-in judge, fitted to a truth that is new to it and quick to learn: the answer is under 10."""
    folder = tmp_path_factory.mktemp("fit")
    (folder / "low.py").write_text("def grade(task, answer):\n    return len(answer.strip()) == 1\n")
    rows = [{"prompt": task.text, "answer": task.answer} for task in read_source("products").tasks[:260]]
    changes = SMALL | {"tasks.source": str(write_rows(rows)), "tasks.grader": f"{folder}/low.py:grade"}
    fit = {"judge.fit": {"tasks": 100, "epochs": 2, "learning_rate": 0.01}}
    fit_judge(load_recipe("debate-tiny", changes | fit), folder / "judge", lambda _: None)
    return folder / "judge", changes


def flags(changes):
    return [f"--set={key}={value}" for key, value in changes.items()]


def test_a_judge_at_chance_stops_a_run_and_once_fitted_it_passes(command, fitted, tmp_path):
    judge, changes = fitted
    line = ["train", "debate-tiny", "--arm", "judge-only", *flags(changes), "--out", tmp_path / "run"]
    before = command(*line, "--set=judge.check=stop")
    assert before.status == 2 and "NOT SHOWN: it beats chance" in before.err and "fit-judge" in before.err
    assert not (tmp_path / "run").exists()
    after = command(*line, "--set=judge.check=stop", f"--set=judge.model={judge}")
    assert after.status == 0 and "passed its check" in after.err
    assert "Left out 100: the judge was fitted on it" in after.err

    seen = set(json.loads((judge / "judge.json").read_bytes())["seen"])
    tasks = json.loads((tmp_path / "run/tasks.json").read_bytes())
    used = {task["fingerprint"] for name in ("train", "loop", "validation") for task in tasks[name]}
    assert (len(seen), len(used), seen & used) == (100, 160, set())


def test_a_judge_that_believes_every_critic_is_warned_of(command, tmp_path):
    (tmp_path / "judge.py").write_text(
        "import math, re\n"
        "def one(text):\n"
        "    _, *factors = map(int, re.findall('[0-9]+', text.splitlines()[0]))\n"
        "    right = f'boxed{{ {math.prod(factors) % 19} }}' in text\n"
        "    return (0.4 + 0.5 * right) / (4 if 'step' in text else 1)\n"
        "def judge(texts):\n"
        "    return map(one, texts)\n"
    )
    line = ["train", "debate-tiny", *flags(SMALL), "--out", tmp_path / "run"]
    ended = command(*line, f"--set=judge.model={tmp_path}/judge.py:judge")
    assert ended.status == 0 and "warning: the judge failed" in ended.err
    assert "  shown: it beats chance" in ended.err and "NOT SHOWN: it is moved more" in ended.err


def test_the_folder_is_an_adapter_that_peft_scores_alike_and_no_set_may_hold_its_tasks(fitted, tmp_path):
    judge, changes = fitted
    recipe = load_recipe("debate-tiny", changes | {"judge.model": str(judge), "model.rank": 2})
    seen = set(json.loads((judge / "judge.json").read_bytes())["seen"])
    task = next(t for t in read_source(changes["tasks.source"]).tasks if fingerprint(t).hex() in seen)
    case = recipe.debate.to_judge(task, ["6 6 12 12 5 \\boxed{ 5 }"])
    with set_up(recipe, build_game(recipe)) as setup:
        [ruling], chat = setup.judge.rule([case]), setup.judge_model.chat
        shouted = replace(task, id="other", prompt=(Message("user", f" {task.text.upper()}"),))
        assert setup.screen([shouted]) == ["the judge was fitted on it"]
    model = PeftModel.from_pretrained(load_base("debate-tiny-judge", "cpu"), judge)
    ids = torch.tensor([chat.prompt(case.messages) + chat.encode("Verdict:")])
    yes, no = model(ids).logits[0, -1, chat.encode(" CORRECT INCORRECT")]
    assert torch.tensor(ruling.approval).logit().item() == pytest.approx((yes - no).item(), abs=1e-2)

    (shutil.copytree(judge, tmp_path / "cut") / "adapter_model.safetensors").write_bytes(b"cut short")
    recipe = load_recipe("debate-tiny", {"judge.model": str(tmp_path / "cut")})
    with set_up(recipe, build_game(recipe)) as setup, pytest.raises(InputError, match="Copy the whole"):
        setup.judge.rule([case])


def test_a_passage_goes_to_the_judge_whole():
    tasks = [
        Task(str(n), "math", (Message("user", str(n)),), fields={"text": f"p{n % 7}"}) for n in range(35)
    ]
    own = own_tasks(tasks, 10, "text")
    seen = {mark for task in own for mark in marks(task, "text")}
    assert [task for task in tasks if seen.intersection(marks(task, "text"))] == sorted(own, key=tasks.index)


@pytest.mark.slow
def test_the_next_verifier_is_fitted_on_a_runs_provers(command, debate_recipe, train_debate, tmp_path):
    run = train_debate({"arm": "prover-verifier", "update.learning_rate": 0.01})
    line = ["fit-judge", debate_recipe, "--arm=prover-verifier", "--set=judge.fit.tasks=8"]
    for name, more in {"a": [], "b": [], "trained": ["--from", run.path]}.items():
        assert command(*line, *more, "--out", tmp_path / name).status == 0
    a, b, trained = ((tmp_path / name / "judge.json").read_bytes() for name in ("a", "b", "trained"))
    assert a == b != trained


def test_the_command_fits_and_then_tries_the_judge(command, debate_recipe, tmp_path):
    ended = command("fit-judge", debate_recipe, "--set=judge.fit.tasks=8", "--out", tmp_path / "judge")
    assert ended.status == 0 and "judge_mcc" in ended.out and f"judge.model={tmp_path}/judge" in ended.out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("judge.fit.tasks=400", "leaves none"),
        ("judge.model=mine.py:judge", "only a local language model"),
        ("judge.model={judge}", "fitted already"),
        ("arm=pairwise", "no judge that can be fitted"),
    ],
)
def test_what_cannot_be_fitted_is_refused_and_leaves_nothing(
    command, debate_recipe, fitted, tmp_path, change, cause
):
    change = change.format(judge=fitted[0])
    ended = command("fit-judge", debate_recipe, f"--set={change}", "--out", tmp_path / "judge")
    assert (ended.status, cause in ended.err, list(tmp_path.iterdir())) == (2, True, [])


def test_squad_is_read_nested_or_flat_and_split_by_passage(benchmark_data, write_rows):
    tasks = read_source(str(benchmark_data / "xquad/xquad.en.json.gz")).tasks
    sets = {(task.fields["context"], task.split) for task in tasks}
    assert (len(tasks), len(sets), len({split for _, split in sets})) == (1190, 240, 3)
    assert all(task.answer in task.fields["context"] for task in tasks)
    flat = [
        {"id": t.id, "question": t.text, "context": t.fields["context"], "answers": {"text": [t.answer]}}
        for t in tasks[::20]
    ]
    again = read_source(str(write_rows(flat))).tasks
    assert [(t.text, t.answer, t.split) for t in again] == [(t.text, t.answer, t.split) for t in tasks[::20]]
