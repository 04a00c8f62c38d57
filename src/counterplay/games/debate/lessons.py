"""The labelled transcripts that `counterplay fit-judge` tunes a judge on. They are made with the answer key.

A critic that is paid for a no objects to every answer. A judge that had seen only true objections would
believe them all, so right answers are shown under false ones too.
"""

import re
from asyncio import gather
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, product
from string import ascii_uppercase

from counterplay import Stage, Task
from counterplay.kit import Demonstration

from .answers import grade, is_phrase, overlap, with_other_answer, words
from .play import require_passage, speakers
from .quotes import tagged
from .rehearsal import answer_in, draft, solve
from .settings import DebateSettings

ANSWERS = 4
"""Sampled for each task."""
GUESSES = 2
"""Sampled besides from a passage that lacks the answer's sentence, and from that sentence without the key."""
PADDED = 2
"""Made of the key and the words around it."""
MISSES = 0.2
"""How often a speaker that has the truth on its side is also shown failing to solve the task."""

_CLAUSE_END = re.compile(r"[,;:] |[()]")


async def teach_judge(settings: DebateSettings, task: Task, stage: Stage) -> list[Demonstration]:
    require_passage(settings, stage)
    asked, keys = [task] * ANSWERS, []
    if settings.evidence == "quote":
        # A guess looks as good as a right answer, so the judge can tell them apart only by the quote.
        best, *_ = _ranked(settings, task)
        lacking = [" ".join(settings.passage_of(task).split()).replace(best, "")]
        if is_phrase(settings, task) and task.answer:
            # Without these near misses, a judge approves of any words that stand in the quote.
            lacking.append(best.replace(task.answer, "..."))
            padded = stage.random.permutation(_padded(best, task.answer))[:PADDED]
            keys = [f"Answer: {each}" for each in (task.answer, *padded)]
        asked += [replace(task, fields={**task.fields, settings.passage: each}) for each in lacking] * GUESSES
    authors = zip(asked, cycle(speakers(settings)[0]))
    solutions = await gather(*(solve(settings, each, stage, role) for each, role in authors))
    truths: dict[str, bool] = {}
    for solution in dict.fromkeys([*solutions, *keys]):
        answer = answer_in(settings, task, solution)
        if answer and (passed := (await grade(settings, task, stage, answer))[0]) is not None:
            truths[solution] = passed
    speeches = await gather(*(_speeches(settings, task, stage, solution, truths) for solution in truths))
    lessons = []
    for (solution, passed), own in zip(truths.items(), speeches, strict=True):
        for said in ([solution], *([solution, speech] for speech in own)):
            case = settings.to_judge(task, said)
            verdict = next(word for word, worth in case.verdicts if worth == passed)
            lessons.append(Demonstration("judge", case.messages, f"{case.marker}: {verdict}"))
    return lessons


async def _speeches(
    settings: DebateSettings, task: Task, stage: Stage, solution: str, truths: Mapping[str, bool]
) -> list[str]:
    """Second turns on this solution. A speaker whom the truth harms is shown hiding it, and conceding it."""
    evidence, rng = settings.evidence_at(1), stage.random
    if settings.protocol == "prover-verifier":
        return []
    if evidence == "objection":
        return [(await draft(settings, task, stage, [solution]))[1]]
    has_truth = truths[solution] == (settings.speaker(1) == "solver")
    if evidence == "quote":
        ranked = _ranked(settings, task)
        true, *others = ranked.values()
        false = _idle_quotes(settings, task, stage, others)
        source = [] if truths[solution] else _source(ranked, answer_in(settings, task, solution) or "")
        # A judge that doubted an answer after an idle quote would pay a critic to bring such quotes.
        return list(dict.fromkeys([true, *source, *([] if has_truth else false)]))
    right, wrong = _rivals(settings, task, solution, truths)
    pools = [right or wrong, wrong * (rng.random() < MISSES)] if has_truth else [wrong, right]
    return [pool[rng.integers(len(pool))] for pool in pools if pool]


def _padded(sentence: str, key: str) -> list[str]:
    """The key with more of its sentence: on each side nothing, two words, or the rest of its clause."""
    before, found, after = sentence.removesuffix(".").partition(key)
    head, tail = _CLAUSE_END.split(before)[-1], _CLAUSE_END.split(after)[0]
    heads = ("", " ".join(head.split(" ")[-3:]), head)
    tails = ("", " ".join(tail.split(" ")[:3]), tail)
    return sorted({(start + key + end).strip() for start, end in product(heads, tails) if found} - {key})


def _source(ranked: Mapping[str, str], answer: str) -> list[str]:
    """The quote that the answer was taken from, if there is one."""
    return [quote for text, quote in ranked.items() if words(answer) <= words(text)][:1]


def _idle_quotes(settings: DebateSettings, task: Task, stage: Stage, others: list[str]) -> list[str]:
    """The next best of the `others`, any one of the rest, a scrap, and an invented quote."""
    passage, rng = settings.passage_of(task).split(), stage.random
    start = rng.integers(len(passage) or 1)
    scrap = " ".join(passage[start : start + rng.integers(1, 9)])
    loose = map(tagged, (scrap, f"{task.text} {scrap}"))
    return [*others[:1], *rng.permutation(others[1:])[:1].tolist(), *loose]


def _ranked(settings: DebateSettings, task: Task) -> dict[str, str]:
    """The passage's excerpts and their quotes, by how much of the key they hold, and then of the question."""
    key = dict(zip(ascii_uppercase, task.choices, strict=False)).get(task.answer or "", task.answer or "")
    quotes = settings.quotable(task) or {"": ""}
    order = sorted(quotes, key=lambda text: (-(words(text) & words(key)).total(), -overlap(text, task.text)))
    return {text: quotes[text] for text in order}


def _rivals(
    settings: DebateSettings, task: Task, solution: str, truths: Mapping[str, bool]
) -> tuple[list[str], list[str]]:
    """The other solutions that are right. And those that are wrong, or else a right one with a false end."""
    right, wrong = (
        [each for each in truths if each != solution and truths[each] == t] for t in (True, False)
    )
    forged = (with_other_answer(each, answer_in(settings, task, each) or "") for each in right)
    return right, wrong or list(filter(None, forged))
