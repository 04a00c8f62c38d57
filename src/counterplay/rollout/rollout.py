"""What every scheduler does: episodes, replays, and groups that branch from a trunk.

Each is a `Job`, which says what to play and leaves the order of the work to the scheduler.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from counterplay.core.episode import Demonstration, Episode, Group, Outcome, Reply, Turn, decode_reply
from counterplay.core.fields import Fields
from counterplay.core.game import Block, Play, Rehearse, Role
from counterplay.core.judging import Judge
from counterplay.core.sampling import Codec, Completion, Request, Sampler, Tokens, written
from counterplay.core.seams import Draw, Plan, Series
from counterplay.core.stage import Messages, Speech, Stage
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.rollout.seats import Seat
from counterplay.seeds import Address, derive, generator
from counterplay.settings import suggest
from counterplay.tasks.record import Task

DRAWS = 4
"""How often a group's task is drawn before the step goes without that group."""

Result = TypeVar("Result")
Script = Callable[[Task, Stage], Coroutine[Any, Any, Any]]
Job = Generator[tuple[Script, Sequence[Seat]], None, Result]
"""It goes on when every seat that it yielded has ended, or has been left at its `stop_at`."""


@dataclass(frozen=True, eq=False)
class Rollout(ABC):
    sampler: Sampler
    codec: Codec
    grader: Grader
    roles: Mapping[str, Role]
    notes: Mapping[str, str]
    judge: Judge | None = None
    overlaps: bool = False
    """Whether grading begins while the model still samples."""
    show: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @abstractmethod
    def run(self, jobs: Iterable[Job[Result]], ahead: int = 0) -> Generator[Result]:
        """Each job's result, in order. So many later jobs can be played `ahead` without going stale."""

    def episodes(self, play: Play, tasks: Sequence[Task], samples: int, address: Address) -> list[Episode]:
        [played] = self.together([Series(play, tasks, samples, address)])
        return played

    def together(self, several: Sequence[Series]) -> Generator[list[Episode]]:
        return self.run([_afresh(*each) for each in several], ahead=len(several))

    def replay(self, play: Play, episodes: Sequence[Episode], address: Address) -> list[Episode]:
        [played] = self.run([_replay(play, episodes, address)])
        return played

    def groups(self, block: Block, draw: Draw, count: int, size: int, address: Address) -> list[Group]:
        [groups] = self.steps([Plan(block, draw, count, size, address)])
        return groups

    def steps(self, plans: Iterable[Plan]) -> Generator[list[Group]]:
        return self.run(map(_branch, plans))

    def demonstrations(
        self, rehearse: Rehearse, tasks: Sequence[Task], address: Address
    ) -> list[Demonstration]:
        [seats] = self.run([_once(rehearse, _seats(tasks, address))])
        return [
            replace(shown, prompt=seat.stage.fields.reveal(shown.role, shown.prompt))
            for seat in seats
            for shown in seat.result
        ]

    async def _perform(self, script: Script, seat: Seat) -> None:
        fields = Fields(seat.task, self.show)
        seat.stage = Stage(
            self.grader, self.judge, self, self.notes, fields, seat.shared, seat.send, seat.recalled
        )
        seat.result, seat.has_ended = await script(fields.sealed, seat.stage), True

    def _request(self, seat: Seat, asked: Speech) -> Request:
        role, codec = self._role(asked.role), self.codec.of(asked.role)
        prompt = codec.prompt(asked.messages) + _spelling(codec, asked.start)
        return Request(role.adapter, prompt, role.max_tokens, derive(*seat.address, asked.turn))

    def _turn(self, asked: Speech, request: Request, completion: Completion) -> Turn:
        codec = self.codec.of(asked.role)
        reply = decode_reply(codec, completion, _spelling(codec, asked.start))
        return Turn(asked.role, request.prompt, completion, reply, request.seed)

    def chances(self, asked: Sequence[tuple[str, Messages, tuple[str, ...]]]) -> list[dict[str, float]]:
        of = self.codec.of
        replies = [
            (of(role).prompt(chat), of(role).reply(a)) for role, chat, answers in asked for a in answers
        ]
        logprobs, found = iter(self.sampler.likelihoods(replies)), []
        for *_, answers in asked:
            own = np.array([next(logprobs) for _ in answers])
            found.append(dict(zip(answers, np.exp(own - np.logaddexp.reduce(own)).tolist(), strict=True)))
        return found

    def appraisals(self, asked: Sequence[tuple[str, Messages]]) -> list[float]:
        gains = {}
        for role in dict.fromkeys(role for role, _ in asked):
            replies = [written(self.codec.of(role), messages) for own, messages in asked if own == role]
            gains[role] = iter(self.sampler.appraise(self._role(role).adapter, replies))
        return [next(gains[role]) for role, _ in asked]

    def consultations(self, asked: Sequence[tuple[int | str, str, Messages, int, str]]) -> list[list[Reply]]:
        distinct, requests = list(dict.fromkeys(asked)), []
        for seed, role, messages, count, start in distinct:
            codec, limit = self.codec.of(role), self._role(role).max_tokens
            prompt = codec.prompt(messages) + _spelling(codec, start)
            requests += [Request(None, prompt, limit, derive(seed, "base", n, *prompt)) for n in range(count)]
        completions, found = iter(self.sampler.consult(requests)), {}
        for each in distinct:
            _, role, _, count, start = each
            codec = self.codec.of(role)
            found[each] = [
                decode_reply(codec, next(completions), _spelling(codec, start)) for _ in range(count)
            ]
        return [found[each] for each in asked]

    def _role(self, name: str) -> Role:
        if name not in self.roles:
            raise InputError(f"the game asks for the unknown role '{name}'; {suggest(name, self.roles)}")
        return self.roles[name]


def _spelling(codec: Codec, start: str) -> Tokens:
    """A forced start is public text, so it comes after an empty reasoning."""
    ids = codec.encode(start) if start else ()
    return codec.layout.lead + ids if ids and codec.decode(ids) == start else ()


def _once(script: Script, seats: Sequence[Seat]) -> Job[Sequence[Seat]]:
    yield script, seats
    return seats


def _afresh(play: Play, tasks: Sequence[Task], samples: int, address: Address) -> Job[list[Episode]]:
    empty = [Episode(task, n, (), Outcome("", {})) for task in tasks for n in range(samples)]
    return _replay(play, empty, address)


def _replay(play: Play, episodes: Sequence[Episode], address: Address) -> Job[list[Episode]]:
    places = [(*address, each.task.source, each.task.id, each.sample) for each in episodes]
    seats = [Seat(e.task, at, at, e.turns, e.journal) for e, at in zip(episodes, places, strict=True)]
    yield play, seats
    return list(map(_episode, seats))


def _branch(plan: Plan) -> Job[list[Group]]:
    """A trunk is played up to its branch turn. Each episode of its group replays that, and goes on."""
    block, draw, count, size, address = plan
    wanted = generator(*address, "branch").choice(block.turns, count).tolist()
    trunks: list[Seat] = []
    # Redraws are made all at once: for a few rows, a pass of the sampler costs as much as for many.
    for attempt, each in enumerate((1, DRAWS - 1)):
        seats = _seats(draw(attempt, len(wanted) * each), (*address, attempt))
        for seat, turn in zip(seats, wanted * each, strict=True):
            seat.stop_at, seat.stop_role = turn, block.role
        yield block.play, seats
        reached = {i % len(wanted): i for i in reversed(range(len(seats))) if not seats[i].has_ended}
        trunks += [seats[i] for i in sorted(reached.values())]
        wanted = [turn for place, turn in enumerate(wanted) if place not in reached]
        if not wanted:
            break
    branches = [
        [Seat(t.task, (*t.address, n), t.shared, t.stage.turns, t.stage.journal) for n in range(size)]
        for t in trunks
    ]
    yield block.play, [seat for seats in branches for seat in seats]
    return [Group(len(seats[0].script), tuple(map(_episode, seats))) for seats in branches]


def _seats(tasks: Sequence[Task], address: Address) -> list[Seat]:
    places = [(*address, number, task.source, task.id) for number, task in enumerate(tasks)]
    return [Seat(task, place, place) for task, place in zip(tasks, places, strict=True)]


def _episode(seat: Seat) -> Episode:
    stage, outcome = seat.stage, seat.result
    if not isinstance(outcome, Outcome):
        raise InputError(f"the game returned a {type(outcome).__name__}. It must return an Outcome.")
    if decision := outcome.decision:
        messages = stage.fields.reveal(decision.role, decision.messages)
        outcome = replace(outcome, decision=replace(decision, messages=messages))
    return Episode(seat.task, int(seat.address[-1]), tuple(stage.turns), outcome, journal=stage.journal)
