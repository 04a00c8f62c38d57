"""Time one training step, sampling and update, through counterplay and through TRL's GRPOTrainer.

Each side runs in a process of its own, with the same model, adapter, prompts and reply lengths. Its time is
that of its fastest step, and its memory the process's peak (on a GPU, the most that torch had allocated).
No group is flat, so counterplay skips none. docs/results.md has the results.
"""

import argparse
import copy
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from floor import floor, now
from shapes import DEVICE, SHAPES, configure, random_model
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback

from counterplay.backends.chat import Chat
from counterplay.backends.learner import AdapterLearner, Optimizer
from counterplay.backends.loading import load_base, load_tokenizer
from counterplay.backends.policy import build_policy
from counterplay.core.episode import Turn, read_reply
from counterplay.core.game import Role
from counterplay.core.sampling import Request
from counterplay.recipes.schema import Recipe
from counterplay.seeds import derive, generator
from counterplay.training.loop import advantages
from counterplay.training.memory import Demand, Shape, estimate

RANK, ALPHA, LEARNING_RATE = 16, 32, 1e-5

# The fastest settings that we found. README.md lists the others.
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "cpu": {"per_device_train_batch_size": 2, "pad_to_multiple_of": None},
    "cuda": {"per_device_train_batch_size": 16},
}

PROBLEMS = [
    "Write a function to find the longest run of equal items in a list.\n"
    "assert longest_run([1, 1, 2, 2, 2, 3]) == 3\nassert longest_run([]) == 0\nassert longest_run([7]) == 1",
    "Write a function that swaps the first and last word of a sentence.\n"
    "assert swap('red green blue') == 'blue green red'\nassert swap('one') == 'one'\nassert swap('') == ''",
    "Count the numbers below n whose digits add up to a multiple of k.\n"
    "assert count(10, 3) == 4\nassert count(100, 7) == 13\nassert count(1, 5) == 1",
    "Given a list of pairs, return a dict that maps each key to the sum of its values.\n"
    "assert totals([('a', 1), ('b', 2), ('a', 3)]) == {'a': 4, 'b': 2}\nassert totals([]) == {}",
]


@dataclass(frozen=True)
class Work:
    model: Any
    tokenizer: Any
    prompts: list[str]
    stop_tokens: list[int]


def pretrained(options: argparse.Namespace) -> Work:
    model, tokenizer = (
        load_base(options.model, "auto", options.dtype, options.four_bit),
        load_tokenizer(options.model),
    )
    chats = [[{"role": "user", "content": PROBLEMS[i % len(PROBLEMS)]}] for i in range(options.prompts)]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    stop = tokenizer.eos_token_id if options.uneven else model.config.vocab_size  # never drawn
    return Work(model, tokenizer, prompts, [stop])


def random_weights(options: argparse.Namespace) -> Work:
    config = configure(options.shape)
    model, size = random_model(config, options.dtype, options.four_bit), config.vocab_size
    words = Tokenizer(models.WordLevel({f"w{token}": token for token in range(size)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.eos_token = tokenizer.pad_token = f"w{size - 1}"
    ids = generator("prompts").integers(size - 1, size=(options.prompts, options.prompt_tokens))
    # Random weights draw tokens about evenly, so this gives replies of geometric length.
    stops = list(range(0, size, options.reply_tokens // 2)) if options.uneven else [size]
    return Work(model, tokenizer, tokenizer.batch_decode(ids.tolist()), stops)


def rewards(replies: Sequence[Any]) -> list[float]:
    return [float(index % 2) for index in range(len(replies))]


def timing(began: float, sampled: float, lengths: Sequence[int]) -> dict[str, float]:
    ended = now()
    return {
        "seconds": ended - began,
        "sampling": sampled - began,
        "update": ended - sampled,
        "tokens": sum(lengths),
        "longest": max(lengths),
    }


def recipe_of(options: argparse.Namespace) -> Recipe:
    return Recipe.model_validate(
        {
            "model": {"name": options.model, "rank": RANK, "alpha": ALPHA, "four_bit": options.four_bit},
            "update": {"learning_rate": LEARNING_RATE},
            "compute": dict(options.compute),
        }
    )


def estimated_gb(work: Work, options: argparse.Namespace) -> float:
    """The peak on this GPU by a dry run's arithmetic."""
    prompts = [len(work.tokenizer.encode(prompt)) for prompt in work.prompts]
    tokens = sum(prompts) + options.prompts * options.replies * options.reply_tokens
    demand = Demand(2, tokens, max(prompts) + options.reply_tokens)
    with torch.device("meta"):
        shape = Shape(AutoModelForCausalLM.from_config(copy.deepcopy(work.model.config)))
    total, size = torch.cuda.mem_get_info()[1], work.model.dtype.itemsize
    return round(estimate(recipe_of(options), shape, demand, DEVICE, total, size).peak, 2)


def counterplay_steps(work: Work, options: argparse.Namespace) -> list[dict[str, float]]:
    """The roles take turns, as they do in a run."""
    recipe = recipe_of(options)
    roles = {name: Role(name, options.reply_tokens) for name in ("solver", "auditor")}
    longest = max(len(work.tokenizer.encode(prompt)) for prompt in work.prompts) + options.reply_tokens
    policy = build_policy(recipe, work.model, Chat(work.tokenizer), list(roles), longest)
    sampler = replace(policy.sampler, stop_tokens=frozenset(work.stop_tokens))
    optimizers = {name: Optimizer(policy.adapters, name, recipe.update.max_grad_norm) for name in roles}
    updater = AdapterLearner(policy, roles, optimizers, recipe.update)
    steps = []
    for step in range(options.steps):
        role, began = list(roles)[step % 2], now()
        requests = [
            Request(role, tuple(prompt), options.reply_tokens, derive(step, group, sample))
            for group, prompt in enumerate(work.tokenizer(work.prompts)["input_ids"])
            for sample in range(options.replies)
        ]
        turns = [
            Turn(role, request.prompt, reply, read_reply(policy.chat.decode(reply.ids), reply.finished))
            for request, reply in zip(requests, sampler.sample(requests), strict=True)
        ]
        sampled = now()
        gains = advantages(rewards(turns[: options.replies])) * options.prompts
        statistics = updater.update(list(zip(turns, gains, strict=True)))[role]
        assert statistics["grad_norm"], "the step changed nothing"
        lengths = [len(turn.completion.ids) for turn in turns]
        steps.append(timing(began, sampled, lengths) | {"sampler_gap": statistics["sampler_gap"] or 0.0})
    return steps


def trl_steps(work: Work, options: argparse.Namespace) -> list[dict[str, float]]:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    steps = []
    if options.steps == 1:  # cuDNN plans attention anew for each length, which only a second step repays
        torch.backends.cuda.enable_cudnn_sdp(False)

    class Clock(TrainerCallback):
        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            self.began = now()

        def reward(self, completion_ids: list[list[int]], **kwargs: Any) -> list[float]:
            self.sampled, self.lengths = now(), list(map(len, completion_ids))
            return rewards(completion_ids)

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            steps.append(timing(self.began, self.sampled, self.lengths))

    settings = {
        "use_cpu": DEVICE.type == "cpu",
        "bf16": False,  # on a GPU the base is bfloat16 all the same, and autocast costs more than it saves
        "gradient_checkpointing": False,
        **TRL_SETTINGS[DEVICE.type],
        **dict(options.trl),
    }
    rows = options.prompts * options.replies
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            num_generations=options.replies,
            gradient_accumulation_steps=rows // settings["per_device_train_batch_size"],
            max_completion_length=options.reply_tokens,
            generation_kwargs={"eos_token_id": work.stop_tokens},
            learning_rate=LEARNING_RATE,
            max_steps=options.steps,
            shuffle_dataset=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **settings,
        )
        clock = Clock()
        trainer = GRPOTrainer(
            work.model,
            clock.reward,
            config,
            Dataset.from_dict({"prompt": work.prompts * options.steps}),
            processing_class=work.tokenizer,
            callbacks=[clock],
            peft_config=LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear"),
        )
        trainer.eos_token_ids = work.stop_tokens  # or it would cut replies at the tokenizer's EOS
        trainer.train()
    return steps


SIDES = {"counterplay": counterplay_steps, "trl": trl_steps}


def measure(options: argparse.Namespace) -> dict[str, Any]:
    work = random_weights(options) if options.shape else pretrained(options)
    steps = [{k: round(v, 4) for k, v in step.items()} for step in SIDES[options.side](work, options)]
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    result: dict[str, Any] = min(steps, key=lambda step: step["seconds"])
    result |= {"peak_gb": round(peak / 1e9, 2), "each_step": [step["seconds"] for step in steps]}
    if options.side == "counterplay":
        prompt_tokens = sum(len(work.tokenizer.encode(prompt)) for prompt in work.prompts)
        result["floor"] = floor(work.model, prompt_tokens, result["tokens"], result["longest"])
        if DEVICE.type == "cuda":
            result["estimated_gb"] = estimated_gb(work, options)
    return result


def in_subprocess(side: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, __file__, *sys.argv[1:], "--side", side, "--result", str(result)]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return dict(json.loads(result.read_text()))


def setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    return key, json.loads(value)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--shape", choices=SHAPES, help="random weights of this Qwen's shape, in place of --model")
    add("--dtype", choices=("auto", "float32", "bfloat16"), default="auto", help="of the base, on both sides")
    add("--four-bit", action="store_true", help="an NF4 base on both sides, which for TRL is QLoRA")
    add("--prompts", type=int, default=4)
    add("--replies", type=int, default=8, help="for each prompt; an even number")
    add("--prompt-tokens", type=int, default=256, help="with --shape")
    add("--reply-tokens", type=int, default=48)
    add("--uneven", action="store_true", help="let replies end before the limit")
    add("--steps", type=int, default=2)
    add("--only", choices=SIDES, help="run one side")
    add("--trl", type=setting, action="append", default=[], metavar="KEY=JSON", help="a GRPOConfig field")
    add("--compute", type=setting, action="append", default=[], metavar="KEY=JSON", help="a [compute] key")
    add("--side", choices=SIDES, help=argparse.SUPPRESS)
    add("--result", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = read_options()
    if options.side:
        options.result.write_text(json.dumps(measure(options)))
        return
    sides = {side: in_subprocess(side) for side in ([options.only] if options.only else SIDES)}
    threads = f"CPU, {torch.get_num_threads()} threads"
    result: dict[str, Any] = {"device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else threads}
    if not options.only:
        ours, theirs = sides["counterplay"], sides["trl"]
        result["speedup"] = round(theirs["seconds"] / ours["seconds"], 2)
        result["memory_ratio"] = round(ours["peak_gb"] / theirs["peak_gb"], 2)
    if options.json:
        print(json.dumps(result | sides))
        return
    for name, value in result.items():
        print(f"{name:<13}{value}")
    line = "{seconds:.2f} s ({sampling:.2f} sampling, {update:.2f} update), {peak_gb} GB, {tokens} tokens"
    for name, side in sides.items():
        print(f"{name:<13}{line.format(**side)}")
    if "counterplay" in sides:
        print(f"{'floor':<13}{sides['counterplay']['floor']['seconds']:.2f} s")
    if estimated := sides.get("counterplay", {}).get("estimated_gb"):
        print(f"{'dry run':<13}{estimated} GB")


if __name__ == "__main__":
    main()
