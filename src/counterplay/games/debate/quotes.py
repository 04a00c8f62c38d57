"""How a turn is shown to others, with its quotes checked against what they claim to come from.

Every line that a player wrote begins with `>`. So there is no delimiter to close, no label can leave its
turn, and a line that begins with "Verified quote" can only be ours.
"""

import math
import re
from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

BYTES_IN_A_WORD = 5
LONGEST_SENTENCE = 150
"""In words. Of a longer one only the quote is shown, or a passage with no full stop would not stay hidden."""
PASSAGE = "passage"
NO_QUOTE = "No verified quote."

_QUOTE = re.compile(r"<quote>((?:(?!<quote>).)*?)</quote>", re.DOTALL)
_OUR_MARK = re.compile(r"(?:verified[\W_]*)+quote", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s+(?![a-z\s])|\s*\n\s*\n\s*")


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


def quoted_sentence(text: str, passage: str) -> str:
    """The sentence in which the first true quote begins, so that no quote can leave out a "not"."""
    parts = sentences(passage)
    found = next(filter(None, (_search(quote, " ".join(parts)) for quote in _QUOTE.findall(text))), None)
    if not found:
        return NO_QUOTE
    sentence = parts[bisect(list(accumulate(len(part) + 1 for part in parts)), found.start())]
    return _verified(PASSAGE, sentence if count_words(sentence) <= LONGEST_SENTENCE else found[0])


def without_quotes(text: str) -> str:
    return _QUOTE.sub(" ", text)


def tagged(excerpt: str) -> str:
    return f"<quote>{excerpt}</quote>"


def sentences(passage: str) -> list[str]:
    return [" ".join(each.split()) for each in _SENTENCE_END.split(passage) if each.strip()]


def excerpts(passage: str, word_limit: int) -> list[str]:
    """Its sentences. One that is too long to quote gives overlapping stretches."""
    found = []
    for sentence in sentences(passage):
        words, start = sentence.split(), 0
        while start < len(words):
            end = start + 1
            while end < len(words) and count_words(tagged(" ".join(words[start : end + 1]))) <= word_limit:
                end += 1
            found.append(" ".join(words[start:end]))
            start = end if end == len(words) else (start + end + 1) // 2
    return found


def _trace(quote: str, sources: Mapping[str, str]) -> tuple[str, str] | None:
    matches = ((name, _search(quote, " ".join(source.split()))) for name, source in sources.items())
    return next(((name, match[0]) for name, match in matches if match), None)


def _search(quote: str, text: str) -> re.Match[str] | None:
    """Spacing and letter case aside. "legal" is no quote of "illegal", nor "5" of "3.5" or "-5"."""
    if not any(map(str.isalnum, words := " ".join(quote.split()))):
        return None
    whole = rf"(?<!\w)(?!(?<=\d[.,])\d|(?<=(?<!\w)-)\d){re.escape(words)}(?!\w|(?<=\d)[.,]\d)"
    return re.search(whole, text, re.IGNORECASE)


def _verified(source: str, words: str) -> str:
    return f'Verified quote from the {source}: "{_OUR_MARK.sub("quote", words)}"'
