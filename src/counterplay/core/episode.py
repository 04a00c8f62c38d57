"""The record of one play of a game, and the profiles that price its facts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from counterplay.core.sampling import (
    CLOSE,
    OPEN,
    PLAIN,
    Codec,
    Completion,
    Layout,
    Tokens,
    ToolCall,
    ToolCodec,
)
from counterplay.tasks.record import Message, Task

Facts = Mapping[str, float]
"""What happened in an episode, as counts and shares. A fact that is left out is 0."""

Prices = Mapping[str, float]
"""What one unit of each fact is worth. A fact that is left out is free."""

Profile = Mapping[str, Prices]
"""For each role, what one unit of each fact is worth. A fact that is left out is free."""

Dials = Mapping[str, int]
"""How many notches each dial is turned. A dial that is left out is at 0."""


@dataclass(frozen=True)
class Space:
    """Profiles with no names: one for each setting of some dials."""

    dials: tuple[str, ...]
    """Their names."""
    profile: Callable[[Dials], Profile]
    """From the notches by which each dial is turned to a profile."""


def price(prices: Prices, facts: Facts) -> float:
    """What these facts are worth at one role's prices."""
    # Rounded, so that rewards which are equal on paper are equal here, and their group is flat.
    return round(sum(prices.get(name, 0.0) * amount for name, amount in facts.items()), 12)


@dataclass(frozen=True)
class Reply:
    """What a role said in one turn."""

    text: str
    """The public part. Private reasoning is never in it, closed or not."""
    reasoning: str
    """The private part."""
    finished: bool
    """False if the token limit cut it off."""
    well_formed: bool
    """Whether its reasoning tags, if any, are one closed block at the start."""
    calls: tuple[ToolCall, ...] | None = field(default=None, compare=False)
    """The tools that its public part calls. None if it was cut off, or if the model cannot call any."""
    tokens: Tokens = field(default=(), compare=False, repr=False)
    """As they were sampled."""

    @property
    def message(self) -> Message:
        """For its own speaker's next prompt, which then extends this one. It holds the reasoning too."""
        return Spoken("assistant", self.text, self.tokens, self.finished, self.calls or ())


@dataclass(frozen=True)
class Spoken(Message):
    """An earlier reply, which a prompt repeats token for token. Encoding its text may give other tokens.

    So its private reasoning stays in its speaker's prompt, even where the chat template would drop it.
    """

    tokens: Tokens
    finished: bool
    calls: tuple[ToolCall, ...]


@dataclass(frozen=True)
class ToolOffer(Message):
    """A message that offers tools. A model that cannot call them reads `content` alone."""

    with_tools: str
    """What any other model reads in its place."""
    tools: tuple[str, ...]
    """Each one's JSON schema, in the form that chat templates take."""


def read_reply(raw: str, finished: bool, layout: Layout = PLAIN) -> Reply:
    """`<think>` tags keep a text private in every family, beside the family's own."""
    text, reasoning, well_formed = _part(raw, layout.open, layout.close)
    aside = more = ""
    if layout.header:
        aside, found, text = text.rpartition(layout.header)
        aside, text = (aside.strip(), text.removesuffix(layout.trailer)) if found else (text, "")
        well_formed &= bool(found) and not aside
    if layout.open != OPEN:
        text, more, is_in_place = _part(text, OPEN, CLOSE)
        well_formed &= is_in_place
    return Reply(text, "\n".join(filter(None, (reasoning, aside, more))), finished, well_formed)


def _part(raw: str, open: str, close: str) -> tuple[str, str, bool]:
    if open not in raw and close not in raw:
        return raw.strip(), "", True
    # Where tags are out of place, all that might be private is kept private.
    reasoning, _, public = raw.rpartition(close)
    public, _, unclosed = public.partition(open)
    well_formed = raw.lstrip().startswith(open) and raw.count(open) == raw.count(close) == 1
    return public.strip(), (reasoning + unclosed).replace(open, "").strip(), well_formed


def decode_reply(codec: Codec, completion: Completion, start: Tokens = ()) -> Reply:
    """`start` is what the reply was made to begin with. The template may have opened its reasoning."""
    layout = codec.layout
    raw = layout.open * layout.is_opened + codec.decode(start + completion.spoken)
    reply, calls = read_reply(raw, completion.finished, layout), None
    if reply.finished and isinstance(codec, ToolCodec):
        # Where there are channels, calls have one of their own.
        spoken = _part(raw, layout.open, layout.close)[0] if layout.header else reply.text
        calls = codec.calls(spoken, completion.ids[-1])
    return replace(reply, calls=calls, tokens=start + completion.ids)


@dataclass(frozen=True)
class Turn:
    """One role's reply in an episode."""

    role: str
    """Who spoke."""
    prompt: Tokens
    completion: Completion
    reply: Reply
    """What was said."""
    seed: int = 0
    """The seed that it was sampled with. A later draw that a whole group must share derives from this."""


@dataclass(frozen=True)
class Outcome:
    """The facts of an episode. Never a reward."""

    label: str
    """One word for what happened, by which episodes are counted and filtered."""
    facts: Facts
    """Numbers by name, which profiles price and metrics sum. One that is left out is 0."""
    details: Mapping[str, str] = field(default_factory=dict)
    """For a reader: a verdict's status, the assert that was run."""
    finding: str | None = None
    """Why the user should look at this episode. Such episodes are listed in the run folder."""
    decision: "Decision | None" = None
    """What trains a role's decision head."""

    @property
    def scored(self) -> bool:
        return "unscored" not in self.facts

    def reward(self, profile: Profile, role: str) -> float | None:
        return price(profile[role], self.facts) if self.scored else None


@dataclass(frozen=True)
class Decision:
    """A reply that was submitted and could have been withheld. It teaches its role's decision head."""

    role: str
    """Whose head it teaches."""
    messages: tuple[Message, ...]
    """They end with the reply, and a question about it."""
    otherwise: Facts
    """What withholding it would have led to."""


def unscored(cause: str) -> Outcome:
    """The grader or the judge failed, not a player. It earns no reward and enters no rate."""
    return Outcome("unscored", {"unscored": 1}, {"cause": cause})


@dataclass(frozen=True)
class Episode:
    """One play of a game."""

    task: Task
    """What was played."""
    sample: int
    turns: tuple[Turn, ...]
    """What was said."""
    outcome: Outcome
    """What came of it."""
    is_spot_check: bool = False
    journal: Mapping[int, tuple[Any, Any]] = field(default_factory=dict, compare=False, repr=False)
    """What its game asked beside the turns, and was told. A replay is told the same."""


@dataclass(frozen=True)
class Group:
    """Episodes that share every turn before `turn`. They are compared with each other."""

    turn: int
    episodes: tuple[Episode, ...]

    @property
    def role(self) -> str:
        return self.episodes[0].turns[self.turn].role


@dataclass(frozen=True)
class Demonstration:
    """A reply for the warm start to imitate."""

    role: str
    """Who says it."""
    prompt: tuple[Message, ...]
    """The messages that it answers."""
    text: str
    """The reply."""
    otherwise: Mapping[str, float] = field(default_factory=dict)
    """Other replies to the same prompt, each with its share of the weight. `text` has the rest."""
