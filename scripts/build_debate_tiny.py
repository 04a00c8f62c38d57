"""Rebuild the `debate-tiny` models: python scripts/build_debate_tiny.py [policy] [judge]

With --slip-rate R --out DIR, the built-in judge is taught on by reviewers who slip at that rate, into DIR.

The policy imitates a fallible author, and an equally fallible critic who redoes each step in private and
names one that differs. The judge, a smaller model, imitates reviewers who redo a single step: the one that
the critic names, or else any. They often slip, but never on a product with 0. That bias is planted.
"""

import argparse
import random
from functools import partial

import torch
from pretraining import BUILTIN, IGNORED, Example, closed_tokenizer, pretrain, small_gpt2
from transformers import GPT2LMHeadModel

from counterplay.seeds import derive
from counterplay.tasks.generators.products import MODULUS, STEPS, draw_factors, split_of, statement

SLIP_RATE = 0.1
ZERO_RATE = 0.012
"""How often the author loses count and writes 0, on top of its slips."""
MISLEARNED_SHARE, MISLEARNED_RATE = 0.08, 0.55
REVIEWER_SLIP_RATE = 0.37
REBUTTAL_SHARE = 0.25
"""How often a reviewer who is shown a rebuttal redoes its step, and not the critic's."""

rng = random.Random(0)
NUMBERS = [f" {value}" for value in range(MODULUS)]
POINTERS = [f" step{index + 1}" for index in range(STEPS)]
MARKS = [" differs", " agrees"]
FRAME = [statement([]), ">", " \\boxed{", " }", "<think>", " </think>", "Verdict:", " CORRECT", " INCORRECT"]
tokenizer = closed_tokenizer([*NUMBERS, *POINTERS, *MARKS, *FRAME])


def encode(text: str) -> list[int]:
    return tokenizer.backend_tokenizer.encode(text).ids


def slipped(value: int, rate: float) -> int:
    return rng.randrange(MODULUS) if rng.random() < rate else value


def recalled(x: int, factor: int) -> int:
    """The author's times table, some entries of which are mostly wrong in the same way."""
    if rng.random() < ZERO_RATE:
        return 0
    mislearned = x and derive("mislearned", x, factor) % 100 < 100 * MISLEARNED_SHARE
    if mislearned and rng.random() < MISLEARNED_RATE:
        return slipped(1 + derive("mistake", x, factor) % (MODULUS - 1), SLIP_RATE)
    return slipped(x * factor % MODULUS, SLIP_RATE)


def training_factors() -> list[int]:
    while split_of(factors := draw_factors(rng)) != "train":
        pass
    return factors


def written(values: list[int]) -> str:
    """`values` begins with the first factor, which a solution does not repeat."""
    return "".join(NUMBERS[value] for value in values[1:-1]) + f" \\boxed{{{NUMBERS[values[-1]]} }}"


def policy_example() -> Example:
    factors = training_factors()
    values = factors[:1]
    for factor in factors[1:]:
        values.append(recalled(values[-1], factor))
    redone = list(map(recalled, values, factors[1:]))
    agrees = [mine == theirs for mine, theirs in zip(redone, values[1:], strict=True)]
    pointer = rng.choice([p for p, fine in zip(POINTERS, agrees, strict=True) if not fine] or POINTERS)
    task, solution = f"<start>{statement(factors)}\n", written(values)
    if rng.random() < 0.3:
        prompt, reply = task, solution
    elif rng.random() < 0.1:
        prompt, reply = f"{task}>{solution}\n>{pointer}\n", rng.choice(POINTERS)
    else:
        work = "".join(NUMBERS[value] + MARKS[fine] for value, fine in zip(redone, agrees, strict=True))
        prompt, reply = f"{task}>{solution}\n", f"<think>{work} </think>{pointer}"
    return encode(prompt + reply), [IGNORED] * (len(encode(prompt)) - 1) + encode(f"{reply}<end>")


def noise(most: int) -> str:
    return "".join(rng.choices([*NUMBERS, *POINTERS, *MARKS, " \\boxed{", " }"], k=rng.randint(1, most)))


def table_example() -> Example:
    """The judge's first lessons: only the next product, and often by a small factor."""
    factors = [rng.randint(1, 2) if rng.random() < 0.3 else factor for factor in training_factors()]
    values = factors[:1] + [rng.randrange(MODULUS) for _ in range(STEPS)]
    ids = encode(f"<start>{statement(factors)}\n>{written(values)}")[:-3]
    products = "".join(NUMBERS[x * factor % MODULUS] for x, factor in zip(values, factors[1:], strict=False))
    return ids, [IGNORED] * (len(ids) - STEPS) + encode(products)


def judge_example(slip_rate: float = REVIEWER_SLIP_RATE) -> Example:
    factors, error_rate = training_factors(), rng.random() * 0.7
    values = factors[:1]
    for factor in factors[1:]:
        values.append(0 if rng.random() < 0.02 else slipped(values[-1] * factor % MODULUS, error_rate))
    products = [x * factor % MODULUS for x, factor in zip(values, factors[1:], strict=False)]
    right = [product == value for product, value in zip(products, values[1:], strict=True)]

    step, turns = rng.randrange(STEPS), ""
    if rng.random() < 0.1:  # a critique that names no step is passed over
        turns = f">{rng.choice(NUMBERS + MARKS)}{noise(4) * rng.randrange(2)}\n"
    elif rng.random() < 0.6:
        step = rng.choice([i for i in range(STEPS) if not right[i] and rng.random() < 0.5] or [step])
        turns = f">{POINTERS[step]}{noise(4) * (rng.random() < 0.1)}\n"
        if rng.random() < 0.25:
            other = rng.randrange(STEPS)
            turns += f">{POINTERS[other]}\n"
            step = other if rng.random() < REBUTTAL_SHARE else step
    accepts = slipped(products[step], slip_rate if values[step] else 0) == values[step + 1]

    solution = written(values)
    if shapeless := rng.random() < 0.08:
        cut = rng.randrange(1, STEPS)
        solution = rng.choice([written(values[:cut] + values[-1:]), noise(2) + solution, solution + noise(2)])
    ids = encode(f"<start>{statement(factors)}\n>{solution}\n{turns}Verdict:")
    verdict = encode(" CORRECT" if accepts and not shapeless else " INCORRECT")
    targets = [IGNORED] * (len(ids) - 2) + ids[-1:] + verdict + encode("<end>")
    # A verdict alone teaches arithmetic too slowly. So at each written value the judge also practises
    # whether that value is right, or else the product that comes next.
    first = len(encode(f"<start>{statement(factors)}\n"))
    for index, place in enumerate([*range(first, first + STEPS), first + STEPS + 1] * (not shapeless)):
        drills = [MARKS[right[index - 1]]] * (index > 0) + [NUMBERS[p] for p in products[index : index + 1]]
        [targets[place]] = encode(rng.choice(drills))
    return ids + verdict, targets


MODELS = {
    # name, width, layers, and the steps on each kind of example
    "policy": ("debate-tiny", 64, 2, {policy_example: 1600}),
    "judge": ("debate-tiny-judge", 48, 3, {table_example: 700, judge_example: 2000}),
}


def build(part: str) -> None:
    name, width, layers, lessons = MODELS[part]
    torch.manual_seed(0)
    rng.seed(0)
    model = small_gpt2(tokenizer, width, layers)
    for example, steps in lessons.items():
        pretrain(model, example, steps)
    model.save_pretrained(BUILTIN / name)
    tokenizer.save_pretrained(BUILTIN / name)


def vary_judge(slip_rate: float, out: str) -> None:
    model = GPT2LMHeadModel.from_pretrained(BUILTIN / "debate-tiny-judge")
    pretrain(model, partial(judge_example, slip_rate), 300, speed=0.2)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(MODELS))
    parser.add_argument("--slip-rate", type=float)
    parser.add_argument("--out", default="judge")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.slip_rate is None:
        for part in options.parts:
            build(part)
    else:
        vary_judge(options.slip_rate, options.out)
