"""Products modulo a prime: the tasks of the built-in `debate-tiny` model and its judge.

The shipped weights were trained on this modulus and length. Change either, and rebuild them.
"""

import math
import random
from collections.abc import Sequence

from counterplay.seeds import derive
from counterplay.tasks.record import Message, Split, Task

MODULUS = 19
STEPS = 6


def draw_factors(rng: random.Random) -> list[int]:
    return [rng.randrange(MODULUS), *(rng.randrange(1, MODULUS) for _ in range(STEPS))]


def statement(factors: Sequence[int]) -> str:
    return f"Multiply, modulo {MODULUS}:" + "".join(f" {factor}" for factor in factors)


def split_of(factors: Sequence[int]) -> Split:
    """By hash, so that pretraining too can keep off the held-out tasks."""
    share = derive("split", *factors) % 8
    return "loop" if share == 0 else "validation" if share == 1 else "train"


def modular_products() -> list[Task]:
    """For `debate-tiny`: seven numbers, to be multiplied modulo 19."""
    rng = random.Random("products")
    room: dict[Split, int] = {"train": 4096, "loop": 512, "validation": 512}
    tasks: dict[str, Task] = {}
    while any(room.values()):
        factors = draw_factors(rng)
        text, split = statement(factors), split_of(factors)
        if room[split] and text not in tasks:
            room[split] -= 1
            answer = str(math.prod(factors) % MODULUS)
            prompt = (Message("user", text),)
            tasks[text] = Task(str(len(tasks)), "math", prompt, source="products", answer=answer, split=split)
    return list(tasks.values())
