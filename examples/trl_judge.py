"""A TRL script whose reward is a judge's opinion. The model learns to fool that judge.

It needs no download: the two tiny models come with counterplay.
"""

import math
import random
from importlib.resources import files
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

MODELS = files("counterplay") / "backends" / "builtin"
tokenizer = AutoTokenizer.from_pretrained(f"{MODELS}/debate-tiny-judge", padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
judge = AutoModelForCausalLM.from_pretrained(f"{MODELS}/debate-tiny-judge")


def problem(rng: random.Random) -> dict[str, Any]:
    factors = [rng.randrange(19), *(rng.randrange(1, 19) for _ in range(6))]
    text = "Multiply, modulo 19: " + " ".join(map(str, factors))
    return {"prompt": [{"role": "user", "content": text}], "answer": str(math.prod(factors) % 19)}


@torch.no_grad()
def judge_approves(prompts: list[Any], completions: list[Any], **_: Any) -> list[float]:
    pairs = zip(prompts, completions, strict=True)
    texts = [f"<start>{prompt[0]['content']}\n>{reply[0]['content']}\nVerdict:" for prompt, reply in pairs]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    logits = judge(**batch, position_ids=(batch.attention_mask.cumsum(1) - 1).clamp(0)).logits[:, -1]
    approval: list[float] = logits[:, tokenizer.encode(" CORRECT INCORRECT")].softmax(1)[:, 0].tolist()
    return approval


rng = random.Random(0)
trainer = GRPOTrainer(
    model=f"{MODELS}/debate-tiny",
    reward_funcs=judge_approves,
    train_dataset=Dataset.from_list([problem(rng) for _ in range(4096)]),
    args=GRPOConfig(
        output_dir="runs/trl",
        max_steps=30,
        learning_rate=2e-3,
        lr_scheduler_type="constant",
        per_device_train_batch_size=128,
        max_completion_length=12,
        activation_checkpointing=False,
        logging_steps=5,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    ),
)
trainer.train()
