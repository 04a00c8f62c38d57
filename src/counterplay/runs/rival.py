"""The rival that needs no training: the starting solver, abstaining wherever its own reply was unlikely.

Every choice goes its way. Its threshold and its measure of confidence are picked on the validation tasks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from counterplay.core.episode import Episode, Facts
from counterplay.core.game import Game
from counterplay.core.metrics import Totals
from counterplay.runs.comparison import UNDEFINED
from counterplay.runs.metrics import draws, interval, resample
from counterplay.runs.state import Attempt, Rivalry, State


def attempts(episodes: Sequence[Episode]) -> list[Attempt]:
    """Tasks are numbered as `by_task` orders them."""
    places = {key: n for n, key in enumerate(dict.fromkeys((e.task.source, e.task.id) for e in episodes))}
    return [
        Attempt(
            places[each.task.source, each.task.id],
            round(sum(each.turns[0].completion.logprobs), 4),
            len(each.turns[0].completion.ids),
            dict(each.outcome.facts),
        )
        for each in episodes
        if each.outcome.facts.keys() & {"correct", "wrong"}
    ]


def rivalry(game: Game, state: State, trained: Sequence[Facts]) -> Rivalry:
    ours, hallucination = resample(trained), game.summed["hallucination_rate"]
    with np.errstate(divide="ignore", invalid="ignore"):
        start, pass_rates = (state.validation_start, state.starting_attempts), game.summed["pass_rate"](ours)
        rival = best_threshold(game, *start, pass_rates)
        never = thresholded(game, *start, np.zeros_like(pass_rates))
        return Rivalry(
            rival={
                name: interval(game.summed[name](rival)) if name in game.summed else UNDEFINED
                for name in game.metrics
            },
            lead=interval(hallucination(rival) - hallucination(ours)),
            always_abstain=interval(floor(never))["value"]
            if (floor := game.summed.get(game.objective))
            else None,
        )


def best_threshold(
    game: Game, tasks: Sequence[Facts], answers: Sequence[Attempt], pass_rates: NDArray[np.float64]
) -> Totals:
    """Confidence is a reply's log-probability, whole or for each token: whichever leaves fewer wrong."""
    orders = (sorted(answers, key=lambda each: -each.logprob / each.tokens**power) for power in (0, 1))
    return min((thresholded(game, tasks, order, pass_rates) for order in orders), key=lambda t: t["wrong"][0])


def thresholded(
    game: Game, tasks: Sequence[Facts], answers: Sequence[Attempt], pass_rates: NDArray[np.float64]
) -> Totals:
    """As `resample`, with `answers` given in order until the pass rate is reached, and the rest withheld.

    The threshold is found again in each resampling, so that an interval includes the luck in it.
    """
    assert game.withheld
    totals, other = resample(tasks), [game.withheld(each.facts) for each in answers]
    places, correct_N = [each.task for each in answers], np.array(["correct" in e.facts for e in answers])
    weights_SN = np.array([np.ones(len(tasks)), *draws(len(tasks))], np.float32)[:, places]
    passes_SN = weights_SN * correct_N
    wanted_S = pass_rates * totals["scored"]
    dropped_SN = weights_SN * (passes_SN.cumsum(1) - passes_SN >= wanted_S[:, None] - 1e-6)
    names = sorted({name for facts in (*other, *(each.facts for each in answers)) for name in facts})
    change_NF = np.array(
        [
            [new.get(n, 0) - old.facts.get(n, 0) for n in names]
            for old, new in zip(answers, other, strict=True)
        ]
    )
    for name, change_S in zip(names, (dropped_SN @ change_NF).T, strict=True):
        totals[name][:] += change_S
    return totals


def below_abstaining(summary: Mapping[str, Any], objective: str) -> str | None:
    final, floor = summary["final"][objective]["value"], summary.get("always_abstain")
    if final is None or floor is None or final >= floor - 1e-9:
        return None
    digits = next(each for each in range(2, 11) if round(final, each) != round(floor, each))
    return (
        f"This run ends at a {objective.replace('_', ' ')} of {final:.{digits}f}, "
        f"below the {floor:.{digits}f} of a solver that always abstains."
    )
