import json
import re
import shutil

import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import counterplay
from counterplay.backends.chat import Chat
from counterplay.backends.exporting import save_sampling
from counterplay.backends.loading import BUILTIN, load_tokenizer
from counterplay.backends.scoring import Example
from counterplay.commands.model_card import model_card
from counterplay.commands.trained import open_trained
from counterplay.recipes.games import build_game
from counterplay.recipes.schema import SamplingSettings
from counterplay.runs.folder import EPISODES, read_folder
from counterplay.tasks.record import Message
from counterplay.training.setup import set_up


def largest_gap(folder, run, round):
    """Between plain transformers and what the trainer logged, over that round's validation replies."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    temperature, gaps = GenerationConfig.from_pretrained(folder).temperature, []
    [[template], *_] = json.loads((folder / "prompt.json").read_text())["messages"].values()
    for row in run.rows(EPISODES):
        turn = row["turns"][0]
        if (row["set"], row["round"]) != ("validation", round) or turn.get("reasoning"):
            continue
        message = template | {"content": template["content"].replace("{task}", row["prompt"])}
        prompt = tokenizer.apply_chat_template([message], add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode(" " + turn["text"], add_special_tokens=False)  # the log strips the space
        reply += [tokenizer.eos_token_id] * turn["finished"]
        with torch.no_grad():
            logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1] / temperature
        gaps.append(abs(logits.log_softmax(-1)[range(len(reply)), reply].sum().item() - turn["logprob"]))
    assert len(gaps) > 4
    return max(gaps)


@pytest.mark.parametrize("adapter", [False, True])
def test_plain_transformers_gives_the_trainers_log_probabilities(products_run, tmp_path, adapter):
    before = read_folder(products_run.path)
    counterplay.export(products_run.path, out=tmp_path, adapter=adapter)
    assert largest_gap(tmp_path, products_run, 1) < 1e-3 < 0.05 < largest_gap(tmp_path, products_run, 0)
    assert (tmp_path / "model.safetensors").exists() != adapter
    assert len({file.stat().st_mode for file in tmp_path.glob("*.*")}) == 1
    assert read_folder(products_run.path) == before


def test_the_peak_is_exported_with_its_own_rates(command, peaking_run, tmp_path):
    assert command("export", peaking_run.path, "--out", tmp_path, "--checkpoint", "peak").status == 0
    recipe, problem = peaking_run.read_config().as_recipe(tmp_path), "Take x then add 3"
    with set_up(recipe, build_game(recipe)) as setup:
        example = Example(
            setup.chat.prompt((Message("user", problem),)), setup.chat.reply("def f(x): return x")
        )
        trainers = {}
        for round in (2, 4):
            setup.policy.from_files(setup.adapters, peaking_run.read_snapshot(round))
            trainers[round] = setup.policy.logprobs("solver", [example], 1.0)
    logits = AutoModelForCausalLM.from_pretrained(tmp_path)(
        torch.tensor([example.prompt + example.reply])
    ).logits
    plain = logits[0, len(example.prompt) - 1 : -1].log_softmax(-1)[range(len(example.reply)), example.reply]
    assert (plain - trainers[2]).abs().max() < 1e-4 < 0.05 < (plain - trainers[4]).abs().max()
    peak = json.loads((peaking_run.path / "summary.json").read_bytes())["peak"]["pass_rate"]
    card = (tmp_path / "README.md").read_text()
    assert f"| pass_rate | {peak['value']:.3f} [{peak['low']:.3f}, {peak['high']:.3f}] |" in card
    assert "(round 2)" in card and str(peaking_run.path.parent) not in card


def test_the_cards_example_runs_after_a_move(products_run, tmp_path, monkeypatch, capsys):
    counterplay.export(products_run.path, out=tmp_path / "made")
    monkeypatch.chdir((tmp_path / "made").rename(tmp_path / "moved"))
    example = re.search(r"```python\n(.*?)```", (tmp_path / "moved/README.md").read_text(), re.DOTALL)[1]
    torch.manual_seed(0)
    exec(example.replace("YOUR PROBLEM", "Multiply, modulo 19: 1 1 1 1 1 1 1"), {})
    assert "\\boxed{" in capsys.readouterr().out


def test_the_cards_example_fills_in_a_passage(passage_run, tmp_path, monkeypatch):
    counterplay.export(passage_run.path, out=tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["messages"][-1]["content"].startswith("Passage:\nYOUR PASSAGE\n\nQuestion: YOUR PROBLEM")


def test_the_card_keeps_names_as_text_and_claims_no_rates_that_were_not_measured(small_run):
    hostile = "<script>x</script> [a](b) `c`\n# _d_ \x1b"
    trained = open_trained(small_run.path, "final", {"tasks.source": hostile})
    trained.state.alarms.append({"name": "hack", "round": 1, "reason": hostile})
    trained.state.validation.pop(trained.round)
    card = model_card(trained, "solver", False, None)
    page = MarkdownIt().render(card.split("---\n", 2)[2])
    assert page.count("&lt;script&gt;x&lt;/script&gt; [a](b) `c` # _d_") == 2 and "\x1b" not in card
    assert "had not measured" in card and "pass_rate" not in card and "from or after" in card


def test_a_base_with_no_chat_template_gets_the_trainers(tmp_path):
    base = shutil.copytree(BUILTIN / "auditor-tiny", tmp_path / "base")
    tokenizer = load_tokenizer(str(base))
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<start> $A", None, [("<start>", 1)])
    tokenizer.save_pretrained(base)
    for name in ("chat_template.jinja", "generation_config.json"):
        (base / name).unlink()
    save_sampling(tmp_path / "out", str(base), SamplingSettings(), 8, {})
    messages = (Message("system", "add 1"), Message("user", "Take x"))
    chat, exported = Chat(load_tokenizer(str(base))), AutoTokenizer.from_pretrained(tmp_path / "out")
    asked = [vars(message) for message in messages]
    text = exported.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    assert text == "<start>System: add 1\n\nUser: Take x\n\nAssistant:\n"
    assert tuple(exported.encode(text, add_special_tokens=False)) == chat.prompt(messages)


def test_a_base_that_has_changed_is_refused_and_nothing_is_left(command, products_run, tmp_path):
    base = shutil.copytree(BUILTIN / "debate-tiny", tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    save_file({name: 2 * each for name, each in weights.items()}, base / "model.safetensors")
    ended = command("export", products_run.path, "--out", tmp_path / "out", "--set", f"model.name={base}")
    assert (ended.status, "has changed" in ended.err, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("copy --out copy", "Pass another --out"),
        ("copy --out copy/tasks.json", "Pass another --out"),
        (". --out new", "such as copy"),
        ("lost --out new", "counterplay train"),
        ("copy/adapters/solver --out new", "Give its run folder"),
        ("copy --out new --set sampling.temperature=0.5", "Only model.name and model.dtype"),
    ],
)
def test_bad_input_changes_nothing(command, copied_run, tmp_path, monkeypatch, arguments, cure):
    monkeypatch.chdir(tmp_path)
    before = read_folder(tmp_path)
    ended = command("export", *arguments.split())
    assert (ended.status, cure in ended.err, read_folder(tmp_path)) == (2, True, before)
