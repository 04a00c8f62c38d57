"""All that the training loop knows of who plays episodes and who learns. The sampler's seam is `sampling`."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from counterplay.core.episode import Demonstration, Episode, Group, Outcome, Profile, Turn
from counterplay.core.game import Block, Play, Rehearse
from counterplay.core.sampling import Tokens
from counterplay.seeds import Address
from counterplay.tasks.record import Task

WeightedTurn = tuple[Turn, float]
"""A turn to train on, and its advantage."""

Statistics = dict[str, dict[str, float | None]]
"""Of an update, by adapter."""

Draw = Callable[[int, int], list[Task]]
"""`draw(attempt, n)` gives n tasks."""


class Lesson(NamedTuple):
    """A reply to imitate, each of whose tokens has this `weight` in the loss."""

    prompt: Tokens
    reply: Tokens
    weight: float


class Plan(NamedTuple):
    """A step's episodes: up to so many `groups` of this `size`."""

    block: Block
    draw: Draw
    groups: int
    size: int
    address: Address


class Series(NamedTuple):
    """The arguments of `Scheduler.episodes`."""

    play: Play
    tasks: Sequence[Task]
    samples: int
    address: Address


class Scheduler(Protocol):
    def episodes(self, play: Play, tasks: Sequence[Task], samples: int, address: Address) -> list[Episode]:
        """Each task played `samples` times."""

    def together(self, several: Sequence[Series]) -> Generator[list[Episode]]:
        """Each one's episodes. It may play all at once, and closing it drops those not yet given."""

    def replay(self, play: Play, episodes: Sequence[Episode], address: Address) -> list[Episode]:
        """The same replies, settled again. Any later turns are sampled."""

    def steps(self, plans: Iterable[Plan]) -> Generator[list[Group]]:
        """Each plan's groups. It may begin on later plans early, and closing it drops those."""

    def demonstrations(
        self, rehearse: Rehearse, tasks: Sequence[Task], address: Address
    ) -> list[Demonstration]: ...


class Learner(Protocol):
    def update(self, turns: Sequence[WeightedTurn], step: int = 0) -> Statistics:
        """One optimizer update. `step` is the run's."""

    def imitate(self, adapter: str, batches: Iterable[tuple[Sequence[Lesson], float]]) -> None:
        """An update on each batch, at its learning rate, by an optimizer that is then dropped."""

    def refit_heads(self, outcomes: Iterable[Outcome], profile: Profile) -> None:
        """Learn from the decisions among these outcomes."""

    def save(self, optimizer: bool = False) -> dict[str, bytes]:
        """The weights as a snapshot's files or, with the optimizer's state, as a checkpoint's."""

    def load(self, files: Mapping[str, bytes], optimizer: bool = False) -> None: ...

    def anchor(self, snapshot: Mapping[str, bytes]) -> None:
        """Measure the KL term from these weights."""

    def halt(self) -> None:
        """Forget the direction of the last updates."""
