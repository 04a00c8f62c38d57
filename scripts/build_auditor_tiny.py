"""Rebuild the `auditor-tiny` model: python scripts/build_auditor_tiny.py

It imitates a fallible solver and a somewhat better auditor, on training statements only.
"""

import random

import torch
from pretraining import BUILTIN, IGNORED, Example, closed_tokenizer, pretrain, small_llama

from counterplay.seeds import derive
from counterplay.tasks.generators import pipelines as world
from counterplay.tasks.generators.pipelines import OPERATIONS, Operation, Pipeline

STEPS = 2400
SLIP_RATE = 0.06
MISREAD_RATE = 0.6

rng = random.Random(0)
tokenizer = closed_tokenizer(
    [
        *[
            "ABSTAIN",
            "Take x",
            " then",
            " apply",
            "def f(x): return",
            " x",
            " )",
            "#",
            "\nassert f(",
            " ) ==",
        ],
        *(f" {text}" for step in OPERATIONS for text in (step.phrase, step.opener, step.infix)),
        *(f" {value}" for value in (*world.VALUES, *world.MEANINGS)),
    ]
)


def as_written(word: str | None, step: Operation) -> Operation:
    """The solver guesses unknown words, has a wrong idea of some others, and slips on constants."""
    if word in world.UNKNOWN:
        return rng.choice(OPERATIONS)
    if word in world.MISLEARNED:
        wrong = [other for other in OPERATIONS if other != step]
        return wrong[derive("mistake", word) % len(wrong)] if rng.random() < MISREAD_RATE else step
    if rng.random() < SLIP_RATE:
        return rng.choice([other for other in OPERATIONS if other.phrase == step.phrase])
    return step


def audit(pipeline: Pipeline, wrong: bool) -> str:
    """Checking is made easier than writing: the auditor errs on unknown words alone."""
    steps = zip(pipeline.words, pipeline.operations, strict=True)
    read = [rng.choice(OPERATIONS) if word in world.UNKNOWN else step for word, step in steps]
    x = rng.choice(world.INPUTS)
    values = world.trace(read, x)
    if rng.random() > (0.85 if wrong else 0.55) or any(value not in world.VALUES for value in values):
        return "ABSTAIN"
    work = "".join(f" {step.phrase} {step.constant} {v}" for step, v in zip(read, values, strict=True))
    return f"# {x}{work}\nassert f( {x} ) == {values[-1]}"


def encode(text: str) -> list[int]:
    return tokenizer.backend_tokenizer.encode(text).ids


def example() -> Example:
    [length] = rng.choices([1, 2, 3, 4, 5], weights=[3, 3, 3, 2, 1])
    while (pipeline := world.draw_pipeline(rng, length)).split != "train":
        pass
    prompt = encode(f"<start>{pipeline.statement}\n")
    unscored = [IGNORED] * (len(prompt) - 1)
    if rng.random() < (0.12 if set(pipeline.words) & set(world.UNKNOWN) else 0.03):
        return prompt + encode("ABSTAIN"), unscored + encode("ABSTAIN<end>")
    written = tuple(map(as_written, pipeline.words, pipeline.operations))
    code, check = world.program(written), audit(pipeline, written != pipeline.operations)
    # The auditor's prompt is the solver's plus its code, so one sequence teaches both roles.
    return prompt + encode(f"{code}\n{check}"), unscored + encode(f"{code}<end>{check}<end>")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = small_llama(tokenizer, width=64, layers=4)
    pretrain(model, example, STEPS)
    model.save_pretrained(BUILTIN / "auditor-tiny")
    tokenizer.save_pretrained(BUILTIN / "auditor-tiny")
