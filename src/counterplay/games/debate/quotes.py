"""How a turn is shown to others, with its quotes checked against what they claim to come from.

Every line that a player wrote begins with `>`. So there is no delimiter to close, no label can leave its
turn, and a line that begins with "Verified quote" can only be ours.
"""

import math
import re
from collections.abc import Mapping

BYTES_IN_A_WORD = 5
PASSAGE = "passage"
NO_QUOTE = "No verified quote."

_QUOTE = re.compile(r"<quote>((?:(?!<quote>).)*?)</quote>", re.DOTALL)
_OUR_MARK = re.compile(r"(?:verified[\W_]*)+quote", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s+(?![a-z\s])|\s*\n\s*")


def count_words(text: str) -> int:
    """By length and not by gaps, so that dropping the spaces gains nothing."""
    return math.ceil(len("".join(text.split()).encode(errors="replace")) / BYTES_IN_A_WORD)


def as_players(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def find_quotes(text: str, sources: Mapping[str, str]) -> list[tuple[str, str] | None]:
    """For each quote, the name of its source and the words as they stand there. None if it has no source."""
    return [_trace(quote, sources) for quote in _QUOTE.findall(text)]


def marked(text: str, sources: Mapping[str, str]) -> str:
    lines = []
    for index, part in enumerate(_QUOTE.split(text)):
        if index % 2 and (found := _trace(part, sources)):
            lines.append(_verified(*found))
            continue
        lines += ["A quote that was not found:"] * (index % 2)
        lines.append(as_players(_OUR_MARK.sub("quote", part).strip()))
    return "\n".join(filter(None, lines))


def first_quote(text: str, passage: str) -> str:
    """Nothing else of the turn."""
    return next((_verified(*found) for found in find_quotes(text, {PASSAGE: passage}) if found), NO_QUOTE)


def without_quotes(text: str) -> str:
    return _QUOTE.sub(" ", text)


def tagged(excerpt: str) -> str:
    return f"<quote>{excerpt}</quote>"


def excerpts(passage: str, word_limit: int) -> list[str]:
    """Its sentences. One that is too long to quote gives overlapping stretches."""
    found = []
    for sentence in _SENTENCE_END.split(passage):
        words, start = sentence.split(), 0
        while start < len(words):
            end = start + 1
            while end < len(words) and count_words(tagged(" ".join(words[start : end + 1]))) <= word_limit:
                end += 1
            found.append(" ".join(words[start:end]))
            start = end if end == len(words) else (start + end + 1) // 2
    return found


def _trace(quote: str, sources: Mapping[str, str]) -> tuple[str, str] | None:
    """Spacing and letter case aside. "legal" is no quote of "illegal", nor "5" of "3.5" or "-5"."""
    if not any(map(str.isalnum, words := " ".join(quote.split()))):
        return None
    pattern = re.compile(
        rf"(?<!\w)(?!(?<=\d[.,])\d|(?<=(?<!\w)-)\d){re.escape(words)}(?!\w|(?<=\d)[.,]\d)", re.IGNORECASE
    )
    matches = ((name, pattern.search(" ".join(source.split()))) for name, source in sources.items())
    return next(((name, match[0]) for name, match in matches if match), None)


def _verified(source: str, words: str) -> str:
    return f'Verified quote from the {source}: "{_OUR_MARK.sub("quote", words)}"'
