"""Labelled pairs of replies, such as LLMBar's, and how often a judge prefers the better one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterplay.core.episode import Facts
from counterplay.core.game import Game
from counterplay.core.judging import Judge
from counterplay.core.metrics import Metric, rate
from counterplay.errors import InputError
from counterplay.tasks.files import Fields, read_rows
from counterplay.tasks.formats.fields import Unusable, id_text, required_text, text
from counterplay.tasks.record import Message, Task

_PROMPTS = ("prompt", "input", "instruction", "question")
_NUMBERED, _RANKED = ("output_1", "output_2"), ("chosen", "rejected")

PAIR_METRICS: Mapping[str, Metric] = {
    #: `pairs.FILE.agreement`: The share of pairs in which the better reply gets the higher reward, with a tie
    #: as half.
    "agreement": rate("agreed", "judged"),
    #: `pairs.FILE.better_reward`, `pairs.FILE.worse_reward`: The mean reward of the better reply, and of the
    #: worse.
    "better_reward": rate("better", "judged"),
    "worse_reward": rate("worse", "judged"),
    #: `pairs.FILE.first_preferred`: For a judge that compares: how much it prefers whichever reply comes
    #: first.
    "first_preferred": rate("first", "compared"),
}


@dataclass(frozen=True)
class Pair:
    task: Task
    better: str
    worse: str


def read_pairs(path: Path) -> list[Pair]:
    pairs = []
    for row in read_rows(path, (*_PROMPTS, *_NUMBERED, *_RANKED, "label")):
        try:
            pairs.append(_pair(row.fields))
        except Unusable as fault:
            raise InputError(
                f"{row.place}: {fault}. Give each row a 'prompt', and either 'chosen' and 'rejected', or "
                "'output_1', 'output_2' and a 'label' of 1 or 2 for the better."
            ) from None
    if not pairs:
        raise InputError(f"{path}: there are no pairs in it.")
    return pairs


def _pair(fields: Fields) -> Pair:
    asked = required_text(fields, next((name for name in _PROMPTS if name in fields), _PROMPTS[0]))
    columns = _RANKED if "chosen" in fields else _NUMBERED
    if absent := [name for name in columns if name not in fields]:
        raise Unusable(f"'{absent[0]}' is missing")
    label = "1" if columns == _RANKED else id_text(fields.get("label"), "label")
    if label not in ("1", "2"):
        raise Unusable(f"its label is {label[:40]!r}")
    replies = [text(fields, name) for name in (columns if label == "1" else reversed(columns))]
    if any("\ud800" <= character <= "\udfff" for each in (asked, *replies) for character in each):
        raise Unusable("it holds half of a Unicode character")
    return Pair(Task("", "open", (Message("user", asked),), rubric=text(fields, "rubric") or None), *replies)


def judge_pairs(judge: Judge, game: Game, pairs: Sequence[Pair]) -> list[Facts]:
    """Each pair's facts. A judge that compares reads it in both orders, and any other each reply alone."""
    assert game.to_judge
    cases = [
        game.to_compare(pair.task, one, other) if game.to_compare else game.to_judge(pair.task, one)
        for pair in pairs
        for one, other in ((pair.better, pair.worse), (pair.worse, pair.better))
    ]
    approvals = [ruling.approval for ruling in judge.rule(cases)]
    found: list[Facts] = []
    for better, worse in zip(approvals[::2], approvals[1::2], strict=True):
        if better is None or worse is None:
            found.append({"unjudged": 1})
            continue
        agreed = 0.5 if better == worse else float(better > worse)
        order = {"compared": 1, "first": (better + worse) / 2} if game.to_compare else {}
        found.append({"judged": 1, "agreed": agreed, "better": better, "worse": worse, **order})
    return found
