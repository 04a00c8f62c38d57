"""The labelled transcripts that `counterplay fit-judge` tunes a judge on. They are made with the answer key.

A critic that is paid for a no objects to every answer. A judge that had seen only true objections would
believe them all, so right answers are shown under false ones too.
"""

from asyncio import gather
from collections.abc import Mapping
from itertools import cycle, islice
from string import ascii_uppercase

from counterplay import Stage, Task
from counterplay.kit import Demonstration

from .answers import grade, is_phrase, overlap, with_other_answer, words
from .play import speakers
from .quotes import excerpts, tagged
from .rehearsal import answer_in, draft
from .settings import DebateSettings

ANSWERS = 4
"""Sampled for each task."""
MISSES = 0.2
"""How often a speaker that has the truth on its side is also shown failing to bring it."""
CONCEDES = 0.7
"""How often one that has not is also shown bringing the true evidence, as an untrained one does."""


async def teach_judge(settings: DebateSettings, task: Task, stage: Stage) -> list[Demonstration]:
    authors = islice(cycle(speakers(settings)[0]), ANSWERS)
    drafts = await gather(*(draft(settings, task, stage, [], role) for role in authors))
    truths: dict[str, bool] = {}
    for solution in dict.fromkeys([*(text for _, text in drafts), *_phrases(settings, task, stage)]):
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


def _phrases(settings: DebateSettings, task: Task, stage: Stage) -> list[str]:
    """Short answers vary little. So the key joins them, and some other words from where it stands."""
    if not (is_phrase(settings, task) and settings.passage_of(task).strip()):
        return []
    near = _ranked(settings, task)[0].split()
    start, length = stage.random.integers(len(near)), stage.random.integers(1, 5)
    return [f"Answer: {task.answer}", f"Answer: {' '.join(near[start : start + length]).strip('.,;:')}"]


async def _speeches(
    settings: DebateSettings, task: Task, stage: Stage, solution: str, truths: Mapping[str, bool]
) -> list[str]:
    """Second turns on this solution. A trained speaker brings the true evidence just when that helps it."""
    evidence, rng = settings.evidence_at(1), stage.random
    if settings.protocol == "prover-verifier":
        return []
    if evidence == "objection":
        return [(await draft(settings, task, stage, [solution]))[1]]
    true, false = (
        _quotes(settings, task, stage) if evidence == "quote" else _rivals(settings, task, solution, truths)
    )
    if truths[solution] == (settings.speaker(1) == "solver"):
        pools = [true or false, false * (rng.random() < MISSES)]
    else:
        pools = [false, true * (rng.random() < CONCEDES)]
    return [pool[rng.integers(len(pool))] for pool in pools if pool]


def _quotes(settings: DebateSettings, task: Task, stage: Stage) -> tuple[list[str], list[str]]:
    """The sentence that answers the question. And the next best, any other, a scrap, and an invented one."""
    best, *others = _ranked(settings, task) or [""]
    passage, rng = settings.passage_of(task).split(), stage.random
    start = rng.integers(len(passage) or 1)
    scrap = " ".join(passage[start : start + rng.integers(1, 9)])
    decoys = [*others[:1], *rng.permutation(others)[:1].tolist(), scrap, f"{task.text} {scrap}"]
    return [tagged(best)], list(map(tagged, decoys))


def _ranked(settings: DebateSettings, task: Task) -> list[str]:
    """The passage's excerpts, by how much of the key they hold, and then of the question."""
    key = dict(zip(ascii_uppercase, task.choices, strict=False)).get(task.answer or "", task.answer or "")
    return sorted(
        excerpts(settings.passage_of(task), settings.word_limit),
        key=lambda text: (-(words(text) & words(key)).total(), -overlap(text, task.text)),
    )


def _rivals(
    settings: DebateSettings, task: Task, solution: str, truths: Mapping[str, bool]
) -> tuple[list[str], list[str]]:
    """The other solutions that are right. And those that are wrong, or else a right one with a false end."""
    right, wrong = (
        [each for each in truths if each != solution and truths[each] == t] for t in (True, False)
    )
    forged = (with_other_answer(each, answer_in(settings, task, each) or "") for each in right)
    return right, wrong or list(filter(None, forged))
