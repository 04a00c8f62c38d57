"""A user's own function as the judge."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from counterplay.core.judging import Case, Ruling, UnscoredLimit
from counterplay.errors import CounterplayError, InputError
from counterplay.plugins import load_plugin

_FORM = "A judge is called as name(transcripts), and returns for each a number from 0 to 1, or None."


class OwnJudge:
    """As with a server, a failure stops the run. It is never a reward of 0."""

    def __init__(self, reference: str) -> None:
        self._reference, self._function = reference, load_plugin(reference)
        if not callable(self._function):
            raise InputError(f"judge.model: {reference} is not a function. {_FORM}")
        self.spent = Counter(judge_calls=0, judge_tokens=0)
        self._unscored = UnscoredLimit()

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        distinct = list(dict.fromkeys(cases))
        transcripts = ["\n\n".join(message.content for message in case.messages) for case in distinct]
        try:
            given = self._function(transcripts)
            approvals = list(given) if hasattr(given, "__iter__") else None
        except (Exception, SystemExit) as error:
            raise CounterplayError(
                f"the judge {self._reference} raised {type(error).__name__}: {error}\n"
                "Once that is mended, the same command resumes the run."
            ) from error
        if approvals is None or len(approvals) != len(distinct):
            raise InputError(
                f"{self._reference} returned {given!r:.80} for {len(distinct)} transcripts. {_FORM}"
            )
        self.spent["judge_calls"] += len(distinct)
        rulings = dict(zip(distinct, map(self._ruling, approvals), strict=True))
        self._unscored.check(rulings.values())
        return [rulings[case] for case in cases]

    def _ruling(self, approval: Any) -> Ruling:
        if approval is None:
            return Ruling(None, unscored=1, cause=f"{self._reference} returned None.")
        if not (hasattr(approval, "__float__") and 0 <= approval <= 1):  # numpy's and torch's numbers too
            raise InputError(f"{self._reference} returned {approval!r:.80} for a transcript. {_FORM}")
        return Ruling(float(approval))
