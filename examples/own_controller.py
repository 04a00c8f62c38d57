"""A controller of your own: counterplay train examples/own_controller.toml"""

from collections.abc import Sequence

from numpy.random import Generator

from counterplay import Round


def stay_while_it_helps(profiles: Sequence[str], history: Sequence[Round], rng: Generator) -> str:
    """Keep a profile for as long as the loop value rises, then draw another.

    A controller keeps no state and draws only from `rng`, so that a resumed run chooses alike.
    """
    if history and history[-1].after > history[-1].before:
        return history[-1].profile
    others = [name for name in profiles if not history or name != history[-1].profile]
    return others[rng.integers(len(others))]
