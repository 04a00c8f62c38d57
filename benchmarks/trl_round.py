"""Time TRL's GRPOTrainer with colocated vLLM on the work that `round.py` gives a lone solver.

    WORK="auditor-paper --model HuggingFaceTB/SmolLM2-1.7B-Instruct --tasks mbpp --set arm=solver-only \\
        --set schedule.rounds=1 --set schedule.steps=12 --set warm_start.tasks=0"
    python benchmarks/round.py $WORK
    python benchmarks/trl_round.py $WORK

The recipe gives both sides their model, adapter, learning rate, temperature and token limit, and the same
prompts at each step. TRL's rewards come from our sandbox.

A step lasts as long as its longest reply, so the rates compare only while the replies do. A warm start would
shorten ours, and is refused. Both sides then start from the same weights. Keep the run short, and check
`mean_reply_tokens` against the other side's before quoting a ratio.

With `--set compute.staleness=2`, TRL samples for three steps at once, so its replies are as stale as ours.

Its first sampling and the steps on that are left out as a warm-up, though `round.py` counts its own. Both
count the tokens of flat groups, on which TRL computes a gradient of zero and we compute none.
"""

import argparse
import json
import resource
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from floor import now
from peft import LoraConfig
from round import setting
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from trl.generation import vllm_generation

import counterplay
from counterplay.backends.loading import load_tokenizer, pick_device, pick_dtype
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.seeds import generator
from counterplay.tasks.sources import stream_with_rows
from counterplay.training.setup import set_up

# Chosen from TRL's source and from `step.py`'s trials. README.md lists the batch sizes that were tried.
TRL_SETTINGS = {
    "gradient_checkpointing": False,
    "bf16": False,  # on a GPU the base is bfloat16 all the same, and autocast costs more than it saves
    "vllm_gpu_memory_utilization": 0.2,
    "vllm_importance_sampling_correction": False,  # it costs a second forward pass
}
MICRO_BATCH_TOKENS = 12_000
"""What should fit 80 GB beside vLLM, at some 4 MB a token for 1.7B. TRL pads to a step's longest reply."""


def prompts(recipe: Recipe, source: str) -> tuple[Dataset, int]:
    """The tasks of the first round's steps in order, and the tokens of the longest prompt."""
    game, schedule = build_game(recipe), recipe.schedule
    rows = {each.id: json.dumps(row.fields) for each, row in stream_with_rows(source, recipe.tasks)}
    with set_up(recipe, game) as setup:
        splits = setup.splits()
        tasks = [
            task
            for step in range(schedule.steps)
            for task in splits.draw(generator(recipe.seed, "train", 1, step, "tasks", 0), schedule.groups)
        ]
        longest = max(len(setup.chat.prompt(game.opening(task))) for task in tasks)
    chats = [[{"role": m.role, "content": m.content} for m in game.opening(task)] for task in tasks]
    return Dataset.from_dict({"prompt": chats, "row": [rows[task.id] for task in tasks]}), longest


class Clock(TrainerCallback):
    """A step runs from the end of the one before, so it includes TRL's logging and copying of weights."""

    def __init__(self, grade: Callable[..., list[float]], warming: int) -> None:
        self.grade, self.began = grade, now()
        self.steps: list[dict[str, float]] = []
        self.warming = warming
        self.busy: list[int] = []
        self.ended = threading.Event()

    def watch_card(self) -> None:
        while not self.ended.wait(0.1):
            if len(self.steps) >= self.warming:
                self.busy.append(torch.cuda.utilization())

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.began = now()

    def reward(
        self, completions: list[Any], completion_ids: list[Any], row: list[str], **_: Any
    ) -> list[float]:
        self.sampled, self.lengths = now(), list(map(len, completion_ids))
        rows = list(map(json.loads, row))
        columns = {name: [each.get(name) for each in rows] for name in set().union(*rows)}
        self.rewards = self.grade(columns.pop("prompt", [None] * len(rows)), completions, **columns)
        self.graded = now()
        return self.rewards

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        ended = now()
        step = {
            "seconds": ended - self.began,
            "sampling": self.sampled - self.began,
            "grading": self.graded - self.sampled,
            "update": ended - self.graded,
            "tokens": sum(self.lengths),
            "longest": max(self.lengths, default=0),
            "reward": fmean(self.rewards),
        }
        self.steps.append({name: round(value, 3) for name, value in step.items()})
        print(json.dumps(self.steps[-1]), file=sys.stderr, flush=True)  # for a run that is cut short
        self.began = self.sampled = self.graded = ended
        self.lengths = []


def measure(recipe: Recipe, options: argparse.Namespace, folder: str) -> dict[str, Any]:
    device, schedule = pick_device(recipe.model.device), recipe.schedule
    tasks, longest = prompts(recipe, options.tasks)
    limit, replies = recipe.game_settings.solver_tokens, schedule.groups * schedule.group_size
    fitting = (n for n in range(MICRO_BATCH_TOKENS // (longest + limit), 0, -1) if replies % n == 0)
    settings: dict[str, Any] = TRL_SETTINGS | {"use_vllm": not options.no_vllm}
    settings["per_device_train_batch_size"] = next(fitting, 1)
    if not options.no_vllm:
        # TRL pads for cuDNN's attention, which vLLM switches off.
        settings |= {"pad_to_multiple_of": None, "vllm_max_model_length": longest + limit}
        vllm_generation.LLM = partial(
            vllm_generation.LLM, **dict(options.vllm)
        )  # TRL has no setting for these
    settings |= dict(options.trl)
    batches, left = divmod(replies, settings["per_device_train_batch_size"])
    together = 1 + recipe.compute.staleness
    if left:
        sys.exit(
            f"Give --trl per_device_train_batch_size=N, where N divides the {replies} replies of a step."
        )
    config = GRPOConfig(
        folder,
        model_init_kwargs={"dtype": pick_dtype(recipe.model.dtype, device)},
        use_cpu=device.type == "cpu",
        num_generations=schedule.group_size,
        gradient_accumulation_steps=batches,
        steps_per_generation=batches * together,
        max_completion_length=limit,
        temperature=recipe.sampling.temperature,
        learning_rate=recipe.update.learning_rate,
        lr_scheduler_type="constant",
        max_steps=schedule.steps,
        seed=recipe.seed,
        shuffle_dataset=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **settings,
    )
    clock = Clock(counterplay.trl_reward(), together)
    trainer = GRPOTrainer(
        recipe.model.name,
        clock.reward,
        config,
        tasks,
        processing_class=load_tokenizer(recipe.model.name),
        callbacks=[clock],
        peft_config=LoraConfig(
            r=recipe.model.rank, lora_alpha=recipe.model.alpha, target_modules="all-linear"
        ),
    )
    if device.type == "cuda":
        threading.Thread(target=clock.watch_card, daemon=True).start()
    trainer.train()
    clock.ended.set()
    total = {name: sum(step[name] for step in clock.steps[together:]) for name in clock.steps[0]}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "trained_tokens_per_second": round(total["tokens"] / total["seconds"]),
        "mean_reply_tokens": round(total["tokens"] / replies / (schedule.steps - together), 1),
        **{name: round(total[name], 2) for name in ("seconds", "sampling", "grading", "update")},
        "busy": round(fmean(clock.busy) / 100, 2) if clock.busy else None,
        "peak_gb": round((torch.cuda.max_memory_allocated() if device.type == "cuda" else peak) / 1e9, 1),
        "settings": settings | {"vllm": dict(options.vllm)},
        "steps": clock.steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", required=True)
    parser.add_argument("--no-vllm", action="store_true", help="sample with transformers")
    for flag, owner in {"--set": "the recipe", "--trl": "GRPOConfig", "--vllm": "vllm.LLM"}.items():
        parser.add_argument(
            flag, type=setting, action="append", default=[], metavar="KEY=VALUE", help=f"a key of {owner}"
        )
    options = parser.parse_args()
    changes = {"model.name": options.model, "tasks.source": options.tasks, **dict(options.set)}
    recipe = load_recipe(options.recipe, changes)
    if recipe.arm != "solver-only" or recipe.warm_start.tasks:
        parser.error("give both sides --set arm=solver-only --set warm_start.tasks=0")
    samplings, left = divmod(recipe.schedule.steps, 1 + recipe.compute.staleness)
    if recipe.schedule.rounds != 1 or samplings < 2 or left:
        parser.error("give both sides --set schedule.rounds=1, and the steps of two whole samplings or more")
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        result = measure(recipe, options, folder)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
