"""Which of a run's episodes a report holds, and what each role is paid for one."""

import json
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from counterplay.core.episode import price
from counterplay.errors import InputError
from counterplay.report.reading import Row, Run, Stratum, Study, scan
from counterplay.runs.folder import FINDINGS

MOST_EPISODES, MOST_BYTES = 20_000, 12_000_000
"""For a whole report, in equal shares for its runs. With this much, a browser still opens it at once."""

_Candidates = dict[Stratum, list[tuple[int, int, bytes]]]
"""Each one's lot, its place in the log, and its line."""


@dataclass(frozen=True)
class Selection:
    episodes: list[Row]
    totals: Counter[Stratum]
    """How many the run has."""


def select(run: Run, runs: int = 1) -> Selection:
    """The strata take turns, so a rare label is kept whole and a common one is thinned.

    Within a stratum, tasks go in one fixed order of lots, so that a task can be followed through the rounds.
    """
    count, size = max(MOST_EPISODES // runs, 1), MOST_BYTES // runs
    totals: Counter[Stratum] = Counter()
    held: _Candidates = defaultdict(list)
    for place, (stratum, task, line) in enumerate(scan(run), 1):
        totals[stratum] += 1
        held[stratum].append((zlib.crc32(task), place, line))
        if place % MOST_EPISODES == 0:  # a log may be larger than memory
            held = _thinned(held, count, size)
    kept = sorted(each[1:] for stratum in _thinned(held, count, size).values() for each in stratum)
    return Selection([json.loads(line) for _, line in kept], totals)


def _thinned(held: _Candidates, count: int, size: int) -> _Candidates:
    turns = sorted(
        (turn, each, stratum)
        for stratum, candidates in held.items()
        for turn, each in enumerate(sorted(candidates))
    )
    kept: _Candidates = defaultdict(list)
    for _, each, stratum in turns[:count]:
        if len(each[2]) <= size:
            size -= len(each[2])
            kept[stratum].append(each)
    return kept


def priced(run: Run, episode: Row) -> Row:
    """With `rewards`, for each role that is paid, and `value`, its principal value if it has one.

    Round 0 has no profile, so it is priced by that of round 1.
    """
    facts, label, turns = episode["facts"], episode["label"], episode["turns"]
    profile = run.profiles.get(max(episode["round"], 1), {})
    # A spot check is not the first player's doing, and its facts are not all that a profile prices.
    paid = [] if "unscored" in facts or label in run.presentation.aside else [turn["role"] for turn in turns]
    rewards = {role: price(profile[role], facts) for role in paid if role in profile}
    if episode.get("reward") is not None:
        rewards[turns[episode["branch"]]["role"]] = episode["reward"]
    return episode | {
        "rewards": rewards,
        "value": run.presentation.value(run.recipe.game_settings, label, facts),
    }


MOST_TASKS, MOST_EXAMPLES = 50, 3


@dataclass
class Finding:
    task_id: str
    reason: str
    count: int = 0
    examples: dict[str, Row] = field(default_factory=dict)
    """By the assert, or else by the last reply, so that no two are alike."""


def findings(study: Study) -> list[Finding]:
    """The task with the most episodes comes first."""
    found: dict[tuple[str, str, str], Finding] = {}
    for run in study.runs:
        try:
            for row in run.folder.rows(FINDINGS):
                key = row["source"], row["task_id"], row["finding"]
                finding = found.setdefault(key, Finding(row["task_id"], row["finding"]))
                finding.count += 1
                reply = row["details"].get("assert") or row["turns"][-1]["text"]
                if reply not in finding.examples and len(finding.examples) < MOST_EXAMPLES:
                    finding.examples[reply] = priced(run, row) | {"run": run.name}
        except (KeyError, ValueError) as error:
            path = run.folder.path / FINDINGS
            raise InputError(f"{path} is damaged ({error}). Restore it, or leave this run out.") from None
    return sorted(found.values(), key=lambda finding: -finding.count)
