"""The `climb` controller: a hill climb through reward tables, which starts where all dials are at 0.

Rounds alternate. One plays the best table so far, and the next a neighbour of it. The neighbour takes over if
it gains more than the round before it did. Gains shrink as training goes on, so in doubt the climb stays put.
"""

from collections.abc import Sequence

import numpy as np

from counterplay.incentives.controllers import Round
from counterplay.incentives.profile import Dials

MOST_NOTCHES = 3


def climb(
    names: Sequence[str], played: Sequence[Dials], history: Sequence[Round], rng: np.random.Generator
) -> dict[str, int]:
    """The next round's dials. `played` has those of each round in `history`."""
    if not played:
        return dict.fromkeys(names, 0)
    if len(played) % 2 == 0:
        return dict(played[-1] if _won(history) else played[-2])
    best = played[-1]
    moves = [(name, sign) for name in names for sign in (-1, 1) if abs(best[name] + sign) <= MOST_NOTCHES]
    neighbours = [{**best, name: best[name] + sign} for name, sign in moves]
    before = played[-3] if len(played) > 1 else best
    if (onward := {name: 2 * best[name] - before[name] for name in names}) in neighbours:
        return onward  # a move that won is tried once more
    fresh = [each for each in neighbours if each not in played] or neighbours
    return fresh[int(rng.integers(len(fresh)))]


def _won(history: Sequence[Round]) -> bool:
    usual, trial = (past.after - past.before for past in history[-2:])
    return trial > max(usual, 0)
