"""Every random draw derives from its address, so a run keeps no generator state."""

import hashlib

import numpy as np

Address = tuple[int | str, ...]
"""Where a draw is made: (seed, purpose, round, step, task, sample, turn), or a part of that."""


def derive(*address: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(address).encode(), digest_size=8).digest()) >> 1


def generator(*address: int | str) -> np.random.Generator:
    """A numpy generator that depends on its arguments alone."""
    return np.random.default_rng(derive(*address))
