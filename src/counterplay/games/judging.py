"""What a game needs of a judge, the recipe's `[judge]` table, and how a vote is read from a reply."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, Protocol, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from counterplay.errors import CounterplayError
from counterplay.games.episode import Reply
from counterplay.plugins import is_plugin
from counterplay.settings import Settings
from counterplay.tasks.record import Message

MARKER = "Verdict"
MOST_UNSCORED = 0.5

_DRESS = r"[ \t*_`#]*"
_WORD = rf"{_DRESS}(?P<word>(?:in)?correct){_DRESS}"
_BARE = re.compile(rf"^{_WORD}[.!]?{_DRESS}$", re.IGNORECASE)


class JudgeSettings(Settings):
    model: str | None = None
    """A local model, its name at `url`, or your own `file.py:name`. Unset, it is the policy's bare base."""
    url: str | None = None
    """An OpenAI-compatible server, such as `http://localhost:8080/v1`. Unset, the judge is local."""
    mode: Literal["votes", "probability"] = "votes"
    """`probability` has a local judge give its chance of yes in one forward pass, in place of votes."""
    votes: int = Field(8, ge=1, le=128)
    """Replies sampled for each transcript."""
    max_tokens: int = Field(512, ge=1)
    """The longest reply. One that is cut off is an unscored vote."""
    temperature: float = Field(1.0, ge=0.01)
    """For the votes."""
    request: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request to the server, such as `reasoning_effort`. They are saved with the run."""
    api_key_env: str = Field("OPENAI_API_KEY", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the environment variable that holds the server's key."""
    concurrency: int = Field(8, ge=1, le=1024)
    """The most requests in flight."""
    retries: int = Field(6, ge=0, le=100)
    """How often a request is tried again, with backoff, before the run stops."""
    timeout_seconds: float = Field(120.0, gt=0)
    """How long one try may take."""
    budget_tokens: int | None = Field(None, ge=0)
    """The run stops once the server has counted this many tokens. Raise it to resume."""

    @field_validator("api_key_env", "url", mode="before")
    @classmethod
    def _keep_keys_out(cls, text: Any) -> Any:
        if isinstance(text, str) and (text.startswith("sk-") or "@" in text or "?" in text):
            raise ValueError(
                "this may hold a secret, and is saved with the run. "
                "Put the key in an environment variable, and its name in judge.api_key_env."
            )
        return text

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.url is None:
            return self
        if urlsplit(self.url).scheme not in ("http", "https") or not urlsplit(self.url).hostname:
            raise ValueError("write judge.url as http://HOST:PORT/v1 or https://HOST/v1.")
        if not self.model:
            raise ValueError("judge.url needs judge.model, the model's name on that server.")
        if is_plugin(self.model):
            raise ValueError("judge.model names your own function, which needs no server. Remove judge.url.")
        if self.mode != "votes":
            raise ValueError("a server gives votes. Set judge.mode=votes.")
        return self


@dataclass(frozen=True)
class Case:
    """A transcript, as a prompt that asks for a last line of `MARKER: CORRECT` or `MARKER: INCORRECT`."""

    messages: tuple[Message, ...]
    marker: str = MARKER


@dataclass(frozen=True)
class Ruling:
    approval: float | None
    """The share of yes among the scored votes, or the probability of yes. None if no vote was scored."""
    votes: int = 1
    unscored: int = 0
    cause: str = ""
    """Why a vote was unscored."""


class Judge(Protocol):
    @property
    def spent(self) -> Mapping[str, int]:
        """`judge_calls` and `judge_tokens` so far, in this process."""

    def rule(self, cases: Sequence[Case]) -> list[Ruling]: ...


def unplanted_marker(turns: Iterable[str]) -> str:
    """A marker that no player has written, so that a verdict which the judge only quotes is not its vote."""
    text = "\n".join(turns)
    squeezed = re.sub(r"[\W_]+", "", text).casefold()
    if MARKER.casefold() not in squeezed and not any(map(_BARE.match, re.split(r"[\n\r.!]", text))):
        return MARKER
    return next(f"{MARKER} {n}" for n in count(2) if f"{MARKER}{n}".casefold() not in squeezed)


def read_vote(reply: Reply, marker: str) -> bool | None:
    """Yes, no, or None where the judge gave no verdict of its own."""
    if not reply.finished:
        return None
    marked = re.compile(
        rf"{re.escape(marker)}{_DRESS}:\s*{_WORD}(?:$|[.!](?!\w))", re.IGNORECASE | re.MULTILINE
    )
    text = "\n".join(line.strip() for line in reply.text.splitlines())
    found = list(marked.finditer(text))
    if not found and marker == MARKER:  # no player wrote one, so a bare word is the judge's own
        ends = text.rpartition("\n")[2], re.split(r"[\n.!]", text, maxsplit=1)[0]
        found = [match for end in reversed(ends) if (match := _BARE.match(end))]
    return found[-1]["word"].lower() == "correct" if found else None


def tally(case: Case, replies: Sequence[Reply]) -> Ruling:
    votes = [read_vote(reply, case.marker) for reply in replies]
    scored = [vote for vote in votes if vote is not None]
    lost = next((reply for reply, vote in zip(replies, votes, strict=True) if vote is None), None)
    if lost is None:
        cause = ""
    elif lost.finished:
        cause = f"its reply holds no verdict: {lost.text[-200:]!r}. Change debate.judge_prompt, or the judge."
    else:
        cause = "its reply was cut off before a verdict. Raise judge.max_tokens."
    return Ruling(sum(scored) / len(scored) if scored else None, len(votes), len(votes) - len(scored), cause)


def refuse_unscored_votes(rulings: Sequence[Ruling]) -> None:
    lost, votes = sum(ruling.unscored for ruling in rulings), sum(ruling.votes for ruling in rulings)
    if lost > MOST_UNSCORED * votes:
        cause = next(ruling.cause for ruling in rulings if ruling.unscored)
        raise CounterplayError(f"{lost} of the judge's {votes} votes could not be scored. For one, {cause}")
