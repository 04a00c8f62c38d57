"""Train a round of a game on a large model with random weights, and hold its memory against a dry run's.

    python benchmarks/games.py debate --shape 32B --set model.four_bit=true --set compute.recompute=true

Every reply is sampled to its limit and trained on. Random weights write no program, so the sampled tokens
count as private reasoning, and the game is shown a scripted text. The sandbox, the judge and the rewards are
real. There is no warm start, evaluation or checkpoint.
"""

import argparse
import json
import tempfile
from dataclasses import asdict, replace
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from floor import now
from round import setting
from shapes import DEVICE, SHAPES, configure, random_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from counterplay.backends.chat import Chat
from counterplay.core.episode import Turn, read_reply
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.rollout.rollout import Rollout
from counterplay.runs.folder import METRICS, RunFolder
from counterplay.training import setup as setting_up
from counterplay.training.dry_run import estimate_memory
from counterplay.training.loop import Trainer

RIGHT, WRONG = "def double(x):\n    return 2 * x", "def double(x):\n    return x + 2"
SCRIPTS = {
    "solver": [f"```python\n{program}\n```" for program in (RIGHT, WRONG)],
    "auditor": ["assert double(3) == 6", "assert double(3) == 7", "ABSTAIN"],
    "critic": ["It fails for 3.", "It never checks its input.", "I see no fault."],
}

# Each learns from 16 replies, and plays all its steps at once.
GAMES: dict[str, tuple[str, tuple[str, str], dict[str, Any]]] = {
    "auditor": (
        "auditor-paper",
        ("auditor.solver_tokens", "auditor.auditor_tokens"),
        {"arm": "fixed-default", "schedule.steps": 2, "schedule.groups": 2, "compute.staleness": 1},
    ),
    "debate": (
        "debate-7b",
        ("debate.solver_tokens", "debate.critic_tokens"),
        {"schedule.steps": 4, "schedule.groups": 1, "compute.staleness": 3, "judge.mode": "probability"},
    ),
}


def write_model(folder: Path, shape: str) -> None:
    """All but the weights. A token is a byte, or a verdict."""
    configure(shape).save_pretrained(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = Tokenizer(models.BPE({letter: token for token, letter in enumerate(alphabet)}, []))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    letters.add_tokens(["CORRECT", "INCORRECT"])
    PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<end>").save_pretrained(folder)


def write_tasks(file: Path) -> None:
    task = {"entry_point": "double", "reference": RIGHT, "tests": ["assert double(5) == 10"]}
    rows = (task | {"prompt": f"Write double(x). For {n}, it returns {2 * n}."} for n in range(100))
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def train_a_round(recipe: Recipe, shape: str, out: Path) -> dict[str, Any]:
    texts, sampled = {role: cycle(script) for role, script in SCRIPTS.items()}, Rollout._turn

    def scripted(*given: Any) -> Turn:
        turn = sampled(*given)
        whole = replace(turn.completion, finished=True)
        return replace(turn, completion=whole, reply=read_reply(next(texts[turn.role]), True))

    def load_base(name: str, device: str, dtype: str, four_bit: bool) -> Any:
        return random_model(configure(shape), dtype, four_bit)

    with (
        patch.object(Rollout, "_turn", scripted),
        patch.object(setting_up, "load_base", load_base),
        patch.object(Chat, "stop_tokens", lambda *_: frozenset()),
        (folder := RunFolder(out)).claimed(),
        setting_up.set_up(recipe, build_game(recipe)) as setup,
    ):
        memory, trainer = estimate_memory(setup), Trainer(setup, setup.splits(), folder, lambda _: None)
        _ = setup.learner  # builds the model before the clock starts
        state = trainer.checkpointer.state
        state.round, began = 1, now()
        trainer.steering.choose(state)
        trainer.train(trainer.steering.profile(state))
        seconds = now() - began
    steps = map(json.loads, (out / METRICS).read_text().splitlines())
    return {
        "device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU",
        "seconds": round(seconds, 1),
        "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2) if DEVICE.type == "cuda" else None,
        "estimated_gb": round(memory.peak, 2),
        "estimate": {name: round(each, 2) for name, each in asdict(memory).items()},
        "counts": state.counts,
        "steps": [{key: step[key] for key in ("rewards", "labels", "updates")} for step in steps],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--reply-tokens", type=int, default=4096, help="for every role")
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    name, limits, own = GAMES[options.game]
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder, "model"), options.shape)
        write_tasks(tasks := Path(folder, "tasks.jsonl"))
        settings = {
            **dict.fromkeys(("model.name", "judge.model"), str(model)),
            **dict.fromkeys(limits, options.reply_tokens),
            **dict.fromkeys(("tasks.loop_size", "tasks.validation_size"), 2),
            "tasks.source": str(tasks),
            "judge.max_tokens": 8,
            "sampling.prompt_tokens": 256,
            "schedule.group_size": 4,
            "logging.checkpoint_seconds": 1e9,
        }
        recipe = load_recipe(name, settings | own | dict(options.set))
        print(json.dumps(train_a_round(recipe, options.shape, Path(folder, "run")), indent=1))


if __name__ == "__main__":
    main()
