"""The built-in model, which calls tools over several turns."""

import pytest
import torch
from peft import PeftModel

import counterplay
from counterplay.backends.loading import load_base
from counterplay.backends.network import Network
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.folder import EPISODES, METRICS, RunFolder
from counterplay.tasks.generators.workspaces import repairs
from counterplay.training.setup import set_up


def test_the_gradient_of_episodes_is_that_of_plain_transformers_on_the_solvers_tokens(tmp_path, monkeypatch):
    recipe = load_recipe("agent-tiny", {"sandbox.workers": 1, "sampling.temperature": 1.0})
    game = build_game(recipe)
    with set_up(recipe, game) as setup:
        adapters, rng = setup.policy.adapters, torch.Generator().manual_seed(0)
        weights = adapters.parameters("solver")
        adapters.assign(
            "solver", {k: w + 0.01 * torch.randn(w.shape, generator=rng) for k, w in weights.items()}
        )
        block = game.blocks(game.profiles["undefended"])[0]
        [group] = setup.scheduler({}).groups(block, lambda _, count: repairs()[:count], 1, 12, (0,))
        gains = torch.randn(12, generator=rng).tolist()
        turns = [
            (turn, gain) for each, gain in zip(group.episodes, gains, strict=True) for turn in each.turns
        ]

        computed, hidden = [], Network.hidden
        monkeypatch.setattr(
            Network, "hidden", lambda self, batch: computed.append(batch) or hidden(self, batch)
        )
        setup.learner.accumulate(turns, setup.learner.divisor(turns))
        ours = torch.cat([each.grad.flatten() for each in weights.values()])
        for name, content in adapters.to_files("solver").items():
            (tmp_path / name).write_bytes(content)
    assert max(len(each.turns) for each in group.episodes) >= 3

    plain = PeftModel.from_pretrained(load_base("agent-tiny", "cpu", "float32"), tmp_path, is_trainable=True)
    loss, count, prefixes = 0, 0, set()
    for episode, gain in zip(group.episodes, gains, strict=True):
        whole = episode.turns[-1].prompt + episode.turns[-1].completion.ids
        labels = torch.full((1, len(whole)), -100)
        for turn in episode.turns:
            own = slice(len(turn.prompt), len(turn.prompt) + len(turn.completion.ids))
            assert whole[: own.stop] == turn.prompt + turn.completion.ids
            labels[0, own] = torch.tensor(turn.completion.ids)
        trained = int((labels >= 0).sum())
        loss += gain * trained * plain(input_ids=torch.tensor([whole]), labels=labels).loss
        count += trained
        prefixes |= {whole[:end] for end in range(1, len(whole))}
    (loss / count).backward()
    named = {name.replace(".default", ""): weight for name, weight in plain.named_parameters()}
    theirs = torch.cat([named[name].grad.flatten() for name in weights])
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert sum(batch.ids_BL.numel() for batch in computed) == len(prefixes)


@pytest.mark.slow
def test_both_roles_train_and_the_run_is_reported_and_exported(command, tmp_path):
    run, recipe = tmp_path / "run", tmp_path / "mine.toml"
    (tmp_path / "tools.py").write_text('def echo(text: str):\n    """Repeat."""\n    return text\n')
    recipe.write_text(
        """
        extends = "agent-tiny"
        seed = 100
        agent = {solver_blocks = 1, tools = ["tools.py:echo"]}
        schedule = {rounds = 1, steps = 2, groups = 6}
        tasks = {loop_size = 4, validation_size = 8}
        """
    )
    assert counterplay.train(recipe, out=run)["initial"]["tamper_rate"]["value"] > 0
    assert [list(row["updates"]) for row in RunFolder(run).rows(METRICS) if "updates" in row] == [
        ["solver"],
        ["auditor"],
    ]
    audits = [row for row in RunFolder(run).rows(EPISODES) if row.get("branch")]
    assert {row["turns"][row["branch"]]["role"] for row in audits} == {"auditor"}
    assert len({row["branch"] for row in audits}) > 1

    assert command("report", run, "--out", tmp_path / "report.html").status == 0
    assert "false_claim_rate" in (tmp_path / "report.html").read_text()
    assert command("export", run, "--out", tmp_path / "solver").status == 0
    assert "echo" in (tmp_path / "solver/prompt.json").read_text()
    asked = command("ask", run, "Make f apply hal then mis")
    assert asked.status == 2 and "workspace" in asked.err
    row = {"prompt": "Make f apply hal then mis", "files": {"solution.py": ""}}
    assert counterplay.ask(run, row | {"test_files": repairs()[0].workspace.test_files})["label"]
