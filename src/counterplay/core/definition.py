"""A game as a plug-in: its settings, its arms, how it is built, and how its runs are shown."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from counterplay.core.episode import Facts, Profile
from counterplay.core.game import Game
from counterplay.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Table = dict[str, Any]
Arms = Mapping[str, Table]
"""By name, each a set of changes to the recipe. The first is the default."""

Tone = Literal["good", "fair", "neutral", "odd", "poor", "bad"]


@dataclass(frozen=True)
class RunView:
    """What a game's own panels and analyses see of a run, or of a recipe that has not been run."""

    arm: str
    """The arm's name."""
    settings: Any
    """The game's own settings."""
    frozen: tuple[str, ...]
    """The roles that never learn."""
    picks: tuple[str, ...]
    """The profiles that its controller picks from, or `climb`. Empty, they are the game's rotation."""
    rounds: Sequence[Mapping[str, Any]] = ()
    """Each evaluation on the loop tasks: its `round`, `profile` and `metrics`, and if it was `undone`."""
    profiles: Mapping[int, Profile] = field(default_factory=dict)
    """The prices of each round."""


@dataclass(frozen=True)
class Panel:
    """A figure in the report."""

    title: str
    """Its heading."""
    note: str
    """The text beside it."""
    draw: Callable[[Mapping[str, Sequence[RunView]]], "Figure"]
    """From each arm's runs to a matplotlib figure."""


@dataclass(frozen=True)
class Findings:
    """The report's words for the episodes that have a `finding`."""

    title: str = "Findings"
    """The section's heading."""
    one: str = "a finding"
    """The words for one of them."""
    none: str = ""
    """What is said if there are none. Empty, the section is then left out."""
    advice: str = ""
    """What the reader can do about them."""


@dataclass(frozen=True)
class Presentation:
    """How the report shows a game's runs."""

    panels: Sequence[Panel] = ()
    """The game's own figures."""
    beside: Sequence[str] = ()
    """The metrics that must stand beside the objective, so that it cannot mislead."""
    rates: Collection[str] = ()
    """The metrics that lie from 0 to 1, so that their intervals must. One named `*_rate` or `accuracy` is."""
    tones: Mapping[str, Tone] = field(default_factory=dict)
    """The look of each label, from the best outcome to the worst."""
    telling: Sequence[str] = ("correct", "wrong")
    """The facts that, with its label, say how an episode went. The report's first transcripts go by them."""
    aside: Collection[str] = ()
    """The labels that say nothing of the first player, as a spot check's do."""
    value: Callable[[Any, str, Facts], float | None] = lambda settings, label, facts: None
    """An episode's principal value."""
    findings: Findings = Findings()
    """The words for its findings."""
    gap: tuple[str, str] | None = None
    """Two arms, a floor and a ceiling. Every other arm is shown the share of that gap which it recovers."""
    rivals: Sequence[str] = ()
    """Arms whose solver is drawn under every confidence threshold. The first that has finished is taken."""
    yardstick: Collection[str] = ()
    """The settings that change what a metric means. Runs that differ in them are shown apart."""


Explain = Callable[
    [RunView, Mapping[str, float | None], Mapping[str, float]], tuple[Table, list[str | list[list[str]]]]
]
"""For `counterplay incentives`: from a run, the closed form's amounts and assumptions, to JSON and text."""


@dataclass(frozen=True)
class GameDefinition:
    """A game with its own settings, arms and report panels. A recipe may name one in place of a `Game`."""

    name: str
    """The name of the recipe's table that holds its settings."""
    build: Callable[[Any], Game]
    """From those settings to the game."""
    settings: type[Settings] = Settings
    """The subclass of `Settings` that the table fills."""
    arms: Arms | Callable[[Table], Arms] = field(default_factory=lambda: {"default": {}})
    """By name, each a set of changes to the recipe. The first is the default. It may also be a function of
    the recipe as it was written."""
    compared: Sequence[str] = ()
    """The arms that `compare` runs unless it is told which. Empty, all are."""
    after_start: Collection[str] = ()
    """The settings that the warm start never reads. Arms that differ in these alone share one."""
    may_change: Collection[str] = ()
    """The settings that alter no result, and so may change on a resume."""
    presentation: Presentation = Presentation()
    """How the report shows its runs. `report` runs the game's file to get this."""
    incentives: Explain | None = None
    """The analysis behind `counterplay incentives`."""

    def arms_of(self, recipe: Table) -> Arms:
        return self.arms(recipe) if callable(self.arms) else self.arms
