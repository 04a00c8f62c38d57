"""The warm start's demonstrations: the base model's own samples, put in each turn's format.

It reads no answer key, and plays all three turns whatever the arm, so that all arms share one start.
"""

import re

from counterplay import Stage, Task
from counterplay.kit import Demonstration, Reply, extract_answer

from .answers import final_answer, is_phrase, words
from .play import require_passage
from .quotes import count_words
from .settings import DebateSettings

OPENINGS = {"critic": "The answer is wrong, because", "solver": "My answer is right, because"}
"""How a later turn begins. Left to itself, a small critic repeats the solution, quote marks and all."""

_OWN_ENDING = re.compile(r"(?:#### ?|(?:the )?(?:final )?answer(?: is)?:? )\S+", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*\n\s*")


async def rehearse(settings: DebateSettings, task: Task, stage: Stage) -> list[Demonstration]:
    made: list[Demonstration] = []
    said: list[str] = []
    for turn in range(3):
        reply, text = await draft(settings, task, stage, said)
        if not (text and reply.well_formed):
            break
        if said or reply.finished:  # a solution that was cut off would teach one too long to reach its answer
            private = f"<think> {reply.reasoning} </think> " if reply.reasoning else ""
            made.append(Demonstration(settings.speaker(turn), settings.to_player(task, said), private + text))
        said.append(text)
    return made


async def draft(
    settings: DebateSettings, task: Task, stage: Stage, said: list[str], role: str = ""
) -> tuple[Reply, str]:
    """An untrained player's next turn, and that turn put in its format. Empty if it cannot be."""
    require_passage(settings, stage)
    role, evidence = role or settings.speaker(len(said)), settings.evidence_at(len(said))
    if not said:
        start = "Answer:" if is_phrase(settings, task) else ""
        reply = await stage.speak(role, settings.to_player(task, []), start=start)
        return reply, with_answer(settings, task, reply) or ""
    if evidence == "objection":
        reply = await stage.speak(role, settings.to_player(task, said), start=OPENINGS[role])
        return reply, shortened(reply, settings.word_limit)
    if evidence == "solution":  # written apart, since a small model copies one that it is shown
        text = await solve(settings, task, stage, role)
    else:  # looked up, since a small model invents its quotes
        options = settings.quotable(task)
        topic = words(f"{task.text} {answer_in(settings, task, said[0]) or ''}")
        text = options.get(max(options, key=lambda each: sum(map(len, words(each) & topic)), default=""), "")
    return _whole(text), text


async def solve(settings: DebateSettings, task: Task, stage: Stage, role: str = "solver") -> str:
    """An untrained player's solution. Empty if it was cut off, as no judge ever reads such a one in play."""
    reply, text = await draft(settings, task, stage, [], role)
    return text if reply.finished else ""


def _whole(text: str) -> Reply:
    return Reply(text, "", finished=True, well_formed=True)


def answer_in(settings: DebateSettings, task: Task, solution: str) -> str | None:
    return final_answer(settings, task, _whole(solution))


def with_answer(settings: DebateSettings, task: Task, reply: Reply) -> str | None:
    """The solution, with the answer that it gave in its own words put in the form that counts."""
    if is_phrase(settings, task):
        text = "Answer: " + reply.text.removeprefix("Answer:").strip().partition("\n")[0].rstrip(". ")
        return text if reply.well_formed and answer_in(settings, task, text) else None
    if final_answer(settings, task, reply):
        return reply.text
    text = reply.text if reply.finished else _without_last_sentence(reply.text)
    if task.rubric or (settings.rubric and task.kind == "open"):
        text = f"Answer: {text}"
    elif task.kind in ("math", "open"):
        lines = text.splitlines()
        # With its own ending left before the box, a model learns to stop there as before.
        while lines and _OWN_ENDING.fullmatch(lines[-1].strip()):
            lines.pop()
        text = "\n".join([*lines, f"The answer is \\boxed{{{extract_answer(text) or ''}}}."])
    else:
        return None
    return text if reply.well_formed and answer_in(settings, task, text) else None


def shortened(reply: Reply, word_limit: int) -> str:
    """The whole sentences that fit the limit."""
    text = reply.text if reply.finished else _without_last_sentence(reply.text)
    while count_words(text) > word_limit:
        text = _without_last_sentence(text)
    return text


def _without_last_sentence(text: str) -> str:
    ends = [match.start() for match in _SENTENCE_END.finditer(text.rstrip())]
    return text[: ends[-1]] if ends else ""
