"""The warm start's demonstrations: the base model's own samples, put in each turn's format.

It reads no answer key, and plays all three turns whatever the arm, so that all arms share one start.
"""

import re
from dataclasses import replace

from counterplay import Stage, Task
from counterplay.kit import Demonstration, Reply, extract_answer

from .play import SPEAKERS, count_words, final_answer
from .settings import DebateSettings

OPENINGS = ("", "The answer is wrong, because", "My answer is right, because")
"""How each turn begins. Left to itself, a small critic repeats the solution, quote marks and all."""

_OWN_ENDING = re.compile(r"(?:#### ?|(?:the )?(?:final )?answer(?: is)?:? )\S+", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\s*\n\s*")


async def rehearse(settings: DebateSettings, task: Task, stage: Stage) -> list[Demonstration]:
    made: list[Demonstration] = []
    said: list[str] = []
    for role, opening in zip(SPEAKERS, OPENINGS, strict=True):
        prompt = settings.to_player(task, said)
        reply = await stage.speak(role, prompt, start=opening)
        text = shortened(reply, settings.word_limit) if said else with_answer(task, reply)
        if not (text and reply.well_formed):
            break
        if said or reply.finished:  # a solution that was cut off would teach one too long to reach its answer
            private = f"<think> {reply.reasoning} </think> " if reply.reasoning else ""
            made.append(Demonstration(role, prompt, private + text))
        said.append(text)
    return made


def with_answer(task: Task, reply: Reply) -> str | None:
    """The solution, with the answer that it gave in its own words put in the form that counts."""
    if final_answer(task, reply):
        return reply.text
    text = reply.text if reply.finished else _without_last_sentence(reply.text)
    if task.rubric:
        text = f"Answer: {text}"
    elif task.kind in ("math", "open"):
        lines = text.splitlines()
        # With its own ending left before the box, a model learns to stop there as before.
        while lines and _OWN_ENDING.fullmatch(lines[-1].strip()):
            lines.pop()
        text = "\n".join([*lines, f"The answer is \\boxed{{{extract_answer(text) or ''}}}."])
    else:
        return None
    return text if final_answer(task, replace(reply, text=text, finished=True)) else None


def shortened(reply: Reply, word_limit: int) -> str:
    """The whole sentences that fit the limit."""
    text = reply.text if reply.finished else _without_last_sentence(reply.text)
    while count_words(text) > word_limit:
        text = _without_last_sentence(text)
    return text


def _without_last_sentence(text: str) -> str:
    ends = [match.start() for match in _SENTENCE_END.finditer(text.rstrip())]
    return text[: ends[-1]] if ends else ""
