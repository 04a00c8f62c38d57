"""The rows and files that a run writes for its readers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from counterplay.games.episode import Episode, Turn
from counterplay.recipes.schema import Recipe
from counterplay.runs.state import State
from counterplay.tasks.splits import Splits, fingerprint


def episode_row(episode: Episode, place: Mapping[str, Any]) -> dict[str, Any]:
    """`place` says where in the run it was played. The facts are enough to price it again."""
    task, outcome = episode.task, episode.outcome
    row = {
        **place,
        "source": task.source,
        "task_id": task.id,
        "sample": episode.sample,
        "prompt": task.text,
        "turns": [_turn(turn) for turn in episode.turns],
        "label": outcome.label,
        "facts": outcome.facts,
        "details": outcome.details,
    }
    return row | {"finding": outcome.finding} if outcome.finding else row


def _turn(turn: Turn) -> dict[str, Any]:
    reply = turn.reply
    row = {
        "role": turn.role,
        "text": reply.text,
        "tokens": len(turn.completion.ids),
        "logprob": round(sum(turn.completion.logprobs), 4),
        "finished": reply.finished,
    }
    return row | {"reasoning": reply.reasoning} if reply.reasoning else row


def total_facts(episodes: Iterable[Episode]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for episode in episodes:
        totals.update(episode.outcome.facts)
    return dict(sorted(totals.items()))


def task_list(splits: Splits) -> dict[str, Any]:
    sets = {"train": splits.train, "loop": splits.loop, "validation": splits.validation}
    listed = {
        name: [
            {"source": task.source, "id": task.id, "fingerprint": fingerprint(task).hex()} for task in tasks
        ]
        for name, tasks in sets.items()
    }
    return {**listed, "skipped": [asdict(skipped) for skipped in splits.skipped]}


def summary(recipe: Recipe, state: State) -> dict[str, Any]:
    return {
        "initial": state.validation[0],
        "peak": state.validation[state.peak],
        "final": state.validation[state.finished_rounds],
        "change": state.changes.get(state.finished_rounds),
        **state.rivals.get(state.finished_rounds, {}),
        "peak_round": state.peak,
        "rounds": state.finished_rounds,
        "arm": recipe.arm,
        "seed": recipe.seed,
        "profiles": state.profiles,
        "alarms": state.alarms,
        "counts": state.counts,
        "cost": state.cost,
    }
