"""Multiple choice: which option a reply picks, by its letter or by its text, and the verdict on that."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from counterplay.grading.math_reply import announcements, before_next_question, first_clause, label, plain
from counterplay.grading.verdict import Verdict
from counterplay.tasks.latex import last_boxes
from counterplay.tasks.record import Task

_LONGEST = 4_000
_TYPESET = re.compile(r"\\(?:text[a-z]*|math[a-z]+|mbox)\{([^{}]*)\}|\\[()\[\] ]|\\?\$")
_PICKS = re.compile(
    r"\b(?:I(?:'ll| will| would)? (?:choose|pick|select|go with)) (?P<after>.+)"
    r"|(?P<before>\(?\b[A-Z]\)?) is (?:the )?(?:correct|right|best|answer)\b"
)
_FILLER = re.compile(r"^(?:(?:therefore|thus|clearly|actually|most likely|probably|definitely),? )+")


def read_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The letter of the option that the reply ends on. None if it picks none, or several. It reads no key."""
    reply = before_next_question(reply)
    if (boxes := last_boxes(reply)) is not None:
        return _option(boxes[0], choices) if len(boxes) == 1 else None
    if statements := announcements(reply):
        for statement in statements:
            line = _FILLER.sub("", statement.partition("\n")[0].partition("</answer>")[0])
            picked = _option(line, choices) or _option(first_clause(line), choices, whole=line)
            # A later remark in words ("so the answer is prime") does not undo a choice. A hedge does.
            if picked or re.search(r"\b[A-Z]\b|\d|\b(?:not|none|wrong|incorrect)\b", first_clause(line)):
                return picked
        return None
    text = plain(reply[-_LONGEST:])
    if picks := list(_PICKS.finditer(text)):
        hedged = re.search(r"\b(?:or|nor|and|not|if|whether) (?:option )?$", text[: picks[-1].start()])
        return None if hedged else _option(first_clause(picks[-1]["after"] or picks[-1]["before"]), choices)
    # With nothing announced, a line must be an option itself, and no other line may be another.
    picked_by_line = {_option(line, choices) for line in text.splitlines()} - {None}
    return picked_by_line.pop() if len(picked_by_line) == 1 else None


def check_choice(task: Task, answer: str) -> Verdict:
    """`answer` is a letter, or an option's text."""
    picked = _option(answer, task.choices)
    if picked is None:
        return Verdict(False, "no_answer", "the answer is not one of the options")
    return (
        Verdict(True, "passed")
        if picked == task.answer
        else Verdict(False, "wrong_answer", f"chose {picked}")
    )


def _option(text: str, choices: Sequence[str], whole: str = "") -> str | None:
    """`whole` is the line that `text` was cut from, where it may go on to contradict its letter."""
    options = dict(zip(ascii_uppercase, map(_spelling, choices), strict=False))

    def spelt(text: str) -> list[str]:
        exact = [letter for letter, option in options.items() if option == _spelling(text)]
        return exact or [
            key for key, option in options.items() if option.casefold() == _spelling(text).casefold()
        ]

    text = plain(_TYPESET.sub(r"\1", text[:_LONGEST]))
    if text in options:  # before the options' texts, which may be letters too
        return text
    if len(named := spelt(text)) == 1:
        return named[0]
    letter, rest = label(text) or ("", "")
    others = spelt(rest or (label(whole) or ("", ""))[1])
    return letter if letter in options and (letter in others or not others) else None


def _spelling(text: str) -> str:
    return " ".join(plain(_TYPESET.sub(r"\1", text)).strip("\"'").split())
