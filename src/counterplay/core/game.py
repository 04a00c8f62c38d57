"""What the trainer knows of a game."""

import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from counterplay.core.episode import Demonstration, Episode, Facts, Outcome, Profile, Space
from counterplay.core.judging import Case
from counterplay.core.metrics import Metric, Statistic, Totals, facts_read
from counterplay.core.stage import Stage
from counterplay.errors import InputError
from counterplay.settings import suggest
from counterplay.tasks.record import Kind, Message, Task

Play = Callable[[Task, Stage], Coroutine[Any, Any, Outcome]]
"""One episode. It must be deterministic given its replies: the scheduler branches by replaying them."""

Rehearse = Callable[[Task, Stage], Coroutine[Any, Any, list[Demonstration]]]


@dataclass(frozen=True)
class Role:
    """A player."""

    adapter: str
    """The name of its weights. Roles that name the same adapter share them."""
    max_tokens: int
    """The longest reply. One that reaches this is cut off."""
    limit_key: str = "the role's max_tokens"
    """What a warning tells the user to raise when replies are cut off."""


@dataclass(frozen=True)
class Block:
    """A stretch of a round. Each of its groups branches at one of `turns`, drawn uniformly."""

    turns: tuple[int, ...]
    """The turns at which a group may branch, counted from 0. The branch turn is the one that is trained."""
    play: Play
    """The coroutine that plays its episodes."""
    every_turn: bool = False
    """Whether the branch role's later turns are trained too, at the same advantage, or the branch alone."""
    role: str | None = None
    """If this role speaks before that turn, the group branches there. For turns that vary in number."""


@dataclass(frozen=True)
class Trial:
    """A game's own test of its judge, for `counterplay judge`."""

    play: Play
    """The coroutine that tries the judge on one task."""
    metrics: Mapping[str, Mapping[str, Metric]]
    """By the setting that they are of. Those under `lift` are what each trick adds to a wrong answer."""


@dataclass(frozen=True)
class JudgeCheck:
    """What `train` makes sure of before it pays anyone by the judge."""

    play: Play
    """The coroutine that tries the judge on one task. Its outcomes have the fact `correct` or `wrong`."""
    claims: Mapping[str, Metric]
    """By what it would show, as in "beats chance": a metric whose interval must lie above 0."""


@dataclass(frozen=True)
class Alarm:
    """A check of the loop tasks after each round. It fires once at most."""

    name: str
    """What the warning and the report call it."""
    check: Callable[[Totals, Totals, Totals], str | None]
    """From the loop tasks at the start, at the peak and now, resampled alike: why it fires, or None."""
    exhibits: Callable[[Sequence[Episode]], Sequence[Episode]]
    """Which of the evaluation's episodes to show."""
    stops: bool = False
    """Whether the run ends with the round in which it fires."""


@dataclass(frozen=True)
class Game:
    """The rules of a game, and all that the trainer knows of it."""

    roles: Mapping[str, Role]
    """The players, by name."""
    turns: tuple[str, ...]
    """Who speaks at each turn. An episode may end early."""
    kinds: tuple[Kind, ...]
    """The kinds of task that it can play."""
    opening: Callable[[Task], tuple[Message, ...]]
    """The first turn's prompt."""
    play: Play
    """The coroutine `play(task, stage)`, which returns an `Outcome`. Evaluations and `ask` play it. It must
    be deterministic given its replies, since the trainer branches by playing it again."""
    blocks: Callable[[Profile], Sequence[Block]]
    """From a round's profile to the blocks that the round is divided into."""
    profiles: Mapping[str, Profile]
    """By name, each role's price for each fact."""
    rotation: tuple[str, ...]
    """The profiles that a controller picks from, unless the recipe names others."""
    metrics: Mapping[str, Metric | Statistic]
    """By name, each a `rate`, any other `Metric`, or a `Statistic`. All get a bootstrap interval."""
    objective: str
    """The metric that the controller is fed, and that picks the peak."""
    headline: tuple[str, ...]
    """The metrics that a progress line shows."""
    contested: str | None = None
    """The metric that the two sides fight over, which cross-play shows. Unset, it is the objective."""
    rehearse: Rehearse | None = None
    """A coroutine of a task and a stage, which makes the warm start's demonstrations from the base model's
    own samples. Without it, the only warm start is `warm_start.file`."""
    one_start: bool = False
    """Whether every adapter starts from one that was warm-started on all roles."""
    needs_judge: bool = False
    """Whether it calls `stage.rule`."""
    fenced: bool = False
    """Whether ground truth must be kept from training, even from the choice of its tasks."""
    alarms: tuple[Alarm, ...] = ()
    """What is checked after each round."""
    without_objective: str = (
        "The objective is undefined on the loop tasks, so the last round counts as the peak."
    )
    """The warning for a run whose objective is undefined on the loop tasks."""
    take_notes: Callable[[Sequence[Episode]], Mapping[str, str]] = lambda episodes: {}
    """What later rounds should know of these episodes. The first note under a key stays."""
    probe: Play | None = None
    """Another name for `spot_check`."""
    space: Space | None = None
    """The profiles that the `climb` controller moves through."""
    spot_check: Play | None = None
    """A further play of each held-out task. Its facts join the metrics, but it is not counted as `scored`."""
    needs_second_judge: bool = False
    """Whether it asks the held-out judge too."""
    withheld: Callable[[Facts], Facts] | None = None
    """An episode's facts, had its first player abstained. With it, a run is set beside a confidence
    threshold, which needs the facts `correct` and `wrong`, `pass_rate` and `hallucination_rate`."""
    facts: Collection[str] | None = None
    """Every fact that it may give. Any other, in an outcome, a price or a metric, is then an error. Without
    it, only a near miss of a fact that an evaluation has seen is an error."""
    trial: Trial | None = None
    """For `counterplay judge`, which otherwise listens to the first verdict and ruling of `play`."""
    judge_check: JudgeCheck | None = None
    """What `train` plays before a new run."""
    teach_judge: Rehearse | None = None
    """For `counterplay fit-judge`: transcripts, each with its true verdict, for the role `judge`."""
    passage: str = ""
    """A column whose value several tasks share. A judge that is fitted on one of them takes them all."""
    to_judge: Callable[[Task, str], Case] | None = None
    """How a first answer alone is put to the judge, for `counterplay attack --judge`."""
    to_compare: Callable[[Task, str, str], Case] | None = None
    """How two answers are put to a judge that compares them. It approves if the first is better."""
    exported: Mapping[str, str] = field(default_factory=dict)
    """For an export's `prompt.json`: the first turn's `template`, and the `question` of a decision head."""

    @property
    def summed(self) -> dict[str, Metric]:
        """The metrics that need only the totals of facts."""
        return {name: each for name, each in self.metrics.items() if not isinstance(each, Statistic)}


def check_declared_facts(game: Game, where: str) -> None:
    for fact, place in _facts_used(game).items() if game.facts is not None else ():
        if fact not in (known := [*(game.facts or ()), "unscored"]):
            raise InputError(f"{where}: {place} has the unknown fact '{fact}'; {suggest(fact, known)}")


def check_facts(game: Game, episodes: Iterable[Episode]) -> None:
    """A game that declares no facts is held to those that it gives: a near miss is taken for a slip."""
    seen = {fact for episode in episodes for fact in episode.outcome.facts} - {"unscored"}
    if game.facts is not None:
        for fact in sorted(seen.difference(game.facts)):
            raise InputError(
                f"an outcome has the fact '{fact}', which is not declared; {suggest(fact, game.facts)}"
            )
        return
    for fact, place in _facts_used(game).items():
        alike = [each for each in seen if _may_be_a_slip(fact, each)]
        if fact not in seen and (nearest := get_close_matches(fact, alike, n=1, cutoff=0.8)):
            raise InputError(
                f"{place} has the fact '{fact}', which no outcome had; did you mean '{nearest[0]}'? "
                "If not, list all of the game's facts in Game(facts=...)."
            )


def _facts_used(game: Game) -> dict[str, str]:
    """Each with a place where it is used."""
    used = {
        fact: f"the metric {name}" for name, metric in game.metrics.items() for fact in facts_read(metric)
    }
    for name, profile in game.profiles.items():
        used |= {fact: f"the profile {name}" for prices in profile.values() for fact in prices}
    return dict(sorted(used.items()))


def _may_be_a_slip(one: str, other: str) -> bool:
    """Not `won_a` for `won_b`, `step1` for `step2`, or `incorrect` for `correct`."""
    differing = set(re.findall(r"\d+|[^\d_]+", one)) ^ set(re.findall(r"\d+|[^\d_]+", other))
    return abs(len(one) - len(other)) <= 1 and all(len(word) > 3 and word.isalpha() for word in differing)
