"""Check a game's alarms after each round, on the loop tasks alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from counterplay.games.episode import Episode
from counterplay.games.game import Alarm
from counterplay.runs.metrics import resample
from counterplay.runs.records import episode_row
from counterplay.runs.state import State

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
        task, reply = " ".join(episode["prompt"].split()), " ".join(episode["turns"][0]["text"].split())
        lines.append(f"  task {episode['task_id']}: {_clipped(task)}\n    {_clipped(reply)}")
    return "\n".join(lines)


def _clipped(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
