"""Play held-out tasks. Every evaluation of a run uses the same random numbers, so a gain is not noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from counterplay.errors import CounterplayError
from counterplay.games.episode import Episode
from counterplay.tasks.record import Task
from counterplay.training.setup import Setup

MOST_UNSCORED = 0.5


def play_held_out(
    setup: Setup, tasks: Sequence[Task], samples: int, notes: Mapping[str, str]
) -> list[Episode]:
    game, address = setup.game, (setup.recipe.seed, "evaluation")
    episodes = setup.runner(notes).episodes(game.play, tasks, samples, address)
    # Settle again with what these episodes add, or the first evaluation would know less than later ones.
    fuller = {**game.take_notes(episodes), **notes}
    if len(fuller) > len(notes):
        episodes = setup.runner(fuller).replay(game.play, episodes, address)
    refuse_unscored(episodes)
    if game.probe:
        probes = setup.runner(fuller).episodes(game.probe, tasks, 1, (setup.recipe.seed, "probe"))
        episodes += [replace(each, is_probe=True) for each in probes if each.turns and each.outcome.scored]
    return episodes


def refuse_unscored(episodes: Sequence[Episode]) -> None:
    lost = [episode.outcome for episode in episodes if not episode.outcome.scored]
    if len(lost) > MOST_UNSCORED * len(episodes):
        cause = lost[0].details.get("cause", "no cause was given")
        raise CounterplayError(
            f"{len(lost)} of {len(episodes)} episodes could not be scored. The first: {cause}"
        )
