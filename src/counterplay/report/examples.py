"""The transcripts that a report opens with: the same task, played on either side of the change.

They stand for the changes of outcome that are most common on balance, and are then drawn by lot.
"""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from counterplay.report.episodes import priced
from counterplay.report.reading import Row, Run, Study, scan
from counterplay.report.verdict import ranked, spoken

SHOWN = 3

_Pair = tuple[Row, Row]
_Shift = tuple[str, str]
"""What an episode was on one side, and on the other."""


@dataclass(frozen=True)
class Example:
    shift: _Shift
    count: int
    """How many pairs shifted so."""
    reverse: int
    """How many went the other way."""
    episodes: _Pair


@dataclass(frozen=True)
class Examples:
    sides: tuple[str, str]
    about: str
    """Whose episodes they are."""
    pairs: int
    shown: list[Example]


def examples(study: Study) -> Examples | None:
    """One arm is set beside its own start. Of several, the highest is set beside the lowest."""
    if not (order := ranked(study)):
        return None
    run = other = _middle(study, order[0])
    place, round = ("validation", run.state.finished_rounds) if run.summary else ("loop", run.last_kept)
    if order[1:] and run.summary:
        lowest = [each for each in study.arms[order[-1]] if each.summary]
        other = next((r for r in lowest if r.recipe.seed == run.recipe.seed), _middle(study, order[-1]))
        sides, start = (other.arm, run.arm), other.state.finished_rounds
        about = f"The lowest arm ({other.name}) beside the highest ({run.name}), after training"
    else:
        sides, start = ("before training", "after training" if run.summary else f"after round {round}"), 0
        about = f"Before and after training ({run.name})"
    before, after = _episodes(other, place, start), _episodes(run, place, round)
    pairs = [(before[key], after[key]) for key in sorted(before.keys() & after.keys(), key=_lot)]
    if not pairs or (other is run and not round):
        return None
    shown = [
        Example(shift, count, reverse, (priced(other, one), priced(run, two)))
        for shift, count, reverse, (one, two) in _typical(pairs, run.presentation.telling)
    ]
    return Examples(sides, f"{about}, on the same {place} tasks.", len(pairs), shown)


def _middle(study: Study, arm: str) -> Run:
    """The seed with the median objective, so that no lucky one is shown."""
    objective, runs = study.comparison["objective"], study.arms[arm]
    finals = [(run.summary["final"][objective]["value"], run) for run in runs if run.summary]
    if not finals:
        return max(runs, key=lambda run: run.last_kept)
    return sorted(finals, key=lambda each: each[0])[(len(finals) - 1) // 2][1]


def _episodes(run: Run, place: str, round: int) -> dict[tuple[str, str, int], Row]:
    found: dict[tuple[str, str, int], Row] = {}
    for (name, number, label), _, line in scan(run):
        if (name, number) == (place, round) and label not in run.presentation.aside:
            row = json.loads(line)
            found.setdefault((row["source"], row["task_id"], row["sample"]), row)  # a spot check comes later
    return {key: row for key, row in found.items() if "unscored" not in row["facts"]}


def _lot(key: tuple[str, str, int]) -> tuple[int, str]:
    return zlib.crc32(ascii(key[1:]).encode()), ascii(key)


def _typical(pairs: Sequence[_Pair], telling: Collection[str]) -> list[tuple[_Shift, int, int, _Pair]]:
    """The places go to shifts in proportion to their size (Sainte-Laguë's rule). No task comes twice."""
    outcomes = _by_outcome(pairs, telling)
    moved = outcomes if _balances(outcomes) else _by_fact(pairs)
    # If too few tasks changed, the most common outcomes fill the places that are left.
    tiers = [(moved, _balances(moved)), (outcomes, {shift: len(own) for shift, own in outcomes.items()})]
    chosen: dict[tuple[str, str], tuple[_Shift, int, int, _Pair]] = {}
    for shifts, weights in tiers:
        while weights and len(chosen) < SHOWN:
            seats = Counter(shift for shift, *_ in chosen.values())
            shift = max(weights, key=lambda each: weights[each] / (2 * seats[each] + 1))
            fresh = (pair for pair in shifts[shift] if (pair[0]["source"], pair[0]["task_id"]) not in chosen)
            if pair := next(fresh, None):
                reverse = len(shifts.get((shift[1], shift[0]), ()))
                chosen[pair[0]["source"], pair[0]["task_id"]] = shift, len(shifts[shift]), reverse, pair
            else:
                del weights[shift]
    return list(chosen.values())


def _balances(shifts: dict[_Shift, list[_Pair]]) -> dict[_Shift, int]:
    """Sampling alone sends as many pairs one way as the other, so only the surplus is a change."""
    surplus = {(a, b): len(own) - len(shifts.get((b, a), ())) for (a, b), own in shifts.items()}
    return {shift: count for shift, count in surplus.items() if count > 0}


def _by_outcome(pairs: Sequence[_Pair], telling: Collection[str]) -> dict[_Shift, list[_Pair]]:
    """An outcome is a label, with those of the telling facts that it does not always have."""
    rows = [row for pair in pairs for row in pair]
    open_ = {(row["label"], fact) for row in rows for fact in telling if not row["facts"].get(fact)}

    def outcome(row: Row) -> str:
        facts = [fact for fact in telling if row["facts"].get(fact) and (row["label"], fact) in open_]
        return " and ".join(map(spoken, [row["label"], *facts]))

    shifts = defaultdict(list)
    for one, other in pairs:
        shifts[outcome(one), outcome(other)].append((one, other))
    return shifts


def _by_fact(pairs: Sequence[_Pair]) -> dict[_Shift, list[_Pair]]:
    """For a game whose labels did not move, as when it has only one."""
    shifts = defaultdict(list)
    for one, other in pairs:
        for fact in sorted(one["facts"].keys() | other["facts"].keys()):
            if rise := other["facts"].get(fact, 0) - one["facts"].get(fact, 0):
                less, more = f"{spoken(fact)} lower", f"{spoken(fact)} higher"
                shifts[(less, more) if rise > 0 else (more, less)].append((one, other))
    return shifts
