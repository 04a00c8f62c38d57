"""The rows and files that a run writes for its readers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from counterplay.core.episode import Episode, Turn
from counterplay.core.game import Alarm
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import resample
from counterplay.runs.state import State
from counterplay.tasks.splits import Splits, fingerprint


def episode_row(episode: Episode, place: Mapping[str, Any]) -> dict[str, Any]:
    """`place` says where in the run it was played. The facts are enough to price it again."""
    task, outcome = episode.task, episode.outcome
    row = {
        **place,
        #: `source`, `task_id`, `prompt`: The task.
        "source": task.source,
        "task_id": task.id,
        "sample": episode.sample,  #: The episode's number among those of its task or group.
        "prompt": task.text,
        "turns": [_turn(turn) for turn in episode.turns],  #: Each turn, in order.
        #: `label`, `facts`: The outcome. The facts are enough to price it again.
        "label": outcome.label,
        "facts": outcome.facts,
        "details": outcome.details,  #: Texts for a reader, such as the assert that was run.
    }
    #: Why you should read it, if you should.
    return row | {"finding": outcome.finding} if outcome.finding else row


def _turn(turn: Turn) -> dict[str, Any]:
    reply = turn.reply
    row = {
        #: `role`, `text`: Who spoke, and the public part of the reply.
        "role": turn.role,
        "text": reply.text,
        "tokens": len(turn.completion.ids),  #: How many were sampled.
        "logprob": round(sum(turn.completion.logprobs), 4),  #: The sum of their log-probabilities.
        "finished": reply.finished,  #: False if the token limit cut it off.
    }
    return row | {"reasoning": reply.reasoning} if reply.reasoning else row  #: The private part, if any.


def total_facts(episodes: Iterable[Episode]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for episode in episodes:
        totals.update(episode.outcome.facts)
    return dict(sorted(totals.items()))


def task_list(splits: Splits) -> dict[str, Any]:
    #: `train`, `loop`, `validation`: Each task's `source`, `id` and `fingerprint`.
    sets = {"train": splits.train, "loop": splits.loop, "validation": splits.validation}
    listed = {
        name: [
            {"source": task.source, "id": task.id, "fingerprint": fingerprint(task).hex()} for task in tasks
        ]
        for name, tasks in sets.items()
    }
    #: The `id`, `place` and `reason` of each task that was left out.
    return {**listed, "skipped": [asdict(skipped) for skipped in splits.skipped]}


def summary(recipe: Recipe, state: State) -> dict[str, Any]:
    return {
        "initial": state.validation[0],  #: The metrics on the validation tasks, after the warm start.
        "peak": state.validation[state.peak],  #: The same at the round that did best on the loop tasks.
        "final": state.validation[state.finished_rounds],  #: The same at the end.
        #: The final metrics minus the initial ones, with paired intervals. It is null with no rounds, and
        #: missing or null in a run that did not record it.
        "change": state.changes.get(state.finished_rounds),
        **state.rivals.get(state.finished_rounds, {}),
        "peak_round": state.peak,  #: The round of the peak.
        "rounds": state.finished_rounds,  #: How many rounds were finished.
        #: `arm`, `seed`: Which run this is.
        "arm": recipe.arm,
        "seed": recipe.seed,
        "profiles": state.profiles,  #: The name of each round's profile.
        #: Each that fired, with its `name`, `round`, `peak_round`, `reason`, and the `episodes` that show it.
        "alarms": state.alarms,
        #: The totals of `steps`, `episodes`, `samples`, `tokens`, `demonstrations`, `unscored` and
        #: `findings`.
        "counts": state.counts,
        #: The `seconds` and `sandbox_runs` and, with a judge, the `judge_calls` and `judge_tokens`. Work that
        #: a kill lost is not in them.
        "cost": state.cost,
    }


SHOWN_CHARACTERS = 300


def check_alarms(alarms: Sequence[Alarm], state: State, episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """Those that fire for the first time, which are also added to `state`. It holds this round's results."""
    silent = [alarm for alarm in alarms if all(alarm.name != fired["name"] for fired in state.alarms)]
    needed = {0, state.peak, state.round}
    if not silent or not needed <= state.baselines.keys():  # a run may be older than its game's alarms
        return []
    totals = {round: resample(state.baselines[round]) for round in needed}
    new = []
    for alarm in silent:
        with np.errstate(divide="ignore", invalid="ignore"):
            reason = alarm.check(totals[0], totals[state.peak], totals[state.round])
        if reason:
            exhibits = [episode_row(episode, {}) for episode in alarm.exhibits(episodes)]
            place = {"round": state.round, "peak_round": state.peak}
            new.append({"name": alarm.name, **place, "reason": reason, "episodes": exhibits})
    state.alarms += new
    return new


def describe(alarm: dict[str, Any]) -> str:
    lines = [
        f"The {alarm['name']} alarm fired in round {alarm['round']}: {alarm['reason']}. "
        f"The peak until then was round {alarm['peak_round']}, in snapshots/round-{alarm['peak_round']:04d}."
    ]
    for episode in alarm["episodes"]:
        lines.append(f"  task {episode['task_id']}: {_clipped(' '.join(episode['prompt'].split()))}")
        lines += [
            f"    {turn['role']}: {_clipped(' '.join(turn['text'].split()))}" for turn in episode["turns"]
        ]
    return "\n".join(lines)


def _clipped(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
