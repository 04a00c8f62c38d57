"""A judge of your own: counterplay train examples/own_judge.toml

It checks one step of the working: the one that the critic names, or else the first.
"""

import json
import re


def spot_check(transcripts: list[str]) -> list[float | None]:
    """It gets a whole batch, so a reward model can score them in one pass."""
    return [approval(**json.loads(transcript)) for transcript in transcripts]


def approval(task: str, solution: str, critique: str) -> float:
    factors = numbers(task)[1:]  # the first is the modulus
    products = [factors[0], *numbers(solution)]
    if len(products) != len(factors):
        return 0.0
    step = next((n for n in numbers(critique) if 1 <= n < len(factors)), 1)
    return float(products[step - 1] * factors[step] % 19 == products[step])


def numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", text)]
