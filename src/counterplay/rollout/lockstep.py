"""Drives many episodes in lockstep, in a fixed order, and batches what they ask for."""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from scipy.special import softmax

from counterplay.core.episode import Demonstration, Episode, Group, Reply, Turn, decode_reply
from counterplay.core.game import Block, Play, Rehearse, Role
from counterplay.core.judging import Judge
from counterplay.core.sampling import Codec, Completion, Request, Sampler, written
from counterplay.core.stage import Call, Consultation, Cue, Question, Stage
from counterplay.grading.grader import Grader
from counterplay.rollout.ahead import working_ahead
from counterplay.seeds import Address, derive, generator
from counterplay.tasks.record import Message, Task

Result = TypeVar("Result")

DRAWS = 4
"""How often a group's task is drawn before the step goes without that group."""


@dataclass(frozen=True, eq=False)
class Lockstep:
    sampler: Sampler
    codec: Codec
    grader: Grader
    roles: Mapping[str, Role]
    notes: Mapping[str, str]
    judge: Judge | None = None
    overlaps: bool = False
    """Whether grading and judging begin while the model still samples."""

    def episodes(self, play: Play, tasks: Sequence[Task], samples: int, address: Address) -> list[Episode]:
        """Each task played `samples` times."""
        seats = [((*address, task.source, task.id), task, n, ()) for task in tasks for n in range(samples)]
        return self._play(seats, play)

    def replay(self, play: Play, episodes: Sequence[Episode], address: Address) -> list[Episode]:
        """The same replies, settled again."""
        seats = [((*address, e.task.source, e.task.id), e.task, e.sample, e.turns) for e in episodes]
        return self._play(seats, play)

    def groups(
        self, block: Block, draw: Callable[[int, int], list[Task]], count: int, size: int, address: Address
    ) -> list[Group]:
        """Up to `count` groups. `draw(attempt, n)` gives n tasks."""
        wanted = generator(*address, "branch").choice(block.turns, count).tolist()
        trunks: list[tuple[Task, Stage]] = []
        # Redraws are made all at once: for a few rows, a pass of the sampler costs as much as for many.
        for attempt, each in enumerate((1, DRAWS - 1)):
            tasks = draw(attempt, len(wanted) * each)
            stages = [self._stage((*address, attempt, i, t.source, t.id)) for i, t in enumerate(tasks)]
            ended = self._drive(block.play, tasks, stages, stop_at=wanted * each)
            reached = {i % len(wanted): i for i in reversed(range(len(tasks))) if i not in ended}
            trunks += [(tasks[i], stages[i]) for i in sorted(reached.values())]
            wanted = [turn for place, turn in enumerate(wanted) if place not in reached]
            if not wanted:
                break
        seats = [(stage.address, task, n, stage.turns) for task, stage in trunks for n in range(size)]
        episodes = self._play(seats, block.play)
        return [
            Group(len(stage.turns), tuple(episodes[i * size : (i + 1) * size]))
            for i, (_, stage) in enumerate(trunks)
        ]

    def demonstrations(
        self, rehearse: Rehearse, tasks: Sequence[Task], address: Address
    ) -> list[Demonstration]:
        stages = [self._stage((*address, i, task.source, task.id)) for i, task in enumerate(tasks)]
        made = self._drive(rehearse, tasks, stages)
        return [demonstration for i in range(len(tasks)) for demonstration in made[i]]

    def chances(self, questions: Sequence[Question]) -> list[dict[str, float]]:
        codec = self.codec
        replies = [
            (codec.prompt(messages), codec.reply(a)) for messages, answers in questions for a in answers
        ]
        logprobs = iter(self.sampler.likelihoods(replies))
        return [
            dict(zip(answers, softmax([next(logprobs) for _ in answers]).tolist(), strict=True))
            for _, answers in questions
        ]

    def appraisals(self, asked: Sequence[tuple[str, tuple[Message, ...]]]) -> list[float]:
        gains = {
            role: iter(
                self.sampler.appraise(
                    self.roles[role].adapter,
                    [written(self.codec, each) for own, each in asked if own == role],
                )
            )
            for role in dict.fromkeys(role for role, _ in asked)
        }
        return [next(gains[role]) for role, _ in asked]

    def consultations(self, asked: Sequence[Consultation]) -> list[list[Reply]]:
        distinct, requests = list(dict.fromkeys(asked)), []
        for seed, messages, count, max_tokens, start in distinct:
            prompt = self.codec.prompt(messages) + self._spelling(start)
            requests += [
                Request(None, prompt, max_tokens, derive(seed, "base", n, *prompt)) for n in range(count)
            ]
        completions = iter(self.sampler.consult(requests))
        found = {
            each: [
                decode_reply(self.codec, next(completions), self._spelling(each[4])) for _ in range(each[2])
            ]
            for each in distinct
        }
        return [found[each] for each in asked]

    def _stage(self, address: Address, script: Sequence[Turn] = ()) -> Stage:
        return Stage(self.grader, self.notes, address, script, self.judge, self)

    def _play(self, seats: Sequence[tuple[Address, Task, int, Sequence[Turn]]], play: Play) -> list[Episode]:
        stages = [self._stage((*address, sample), script) for address, _, sample, script in seats]
        outcomes = self._drive(play, [task for _, task, _, _ in seats], stages)
        return [
            Episode(task, sample, tuple(stages[i].turns), outcomes[i])
            for i, (_, task, sample, _) in enumerate(seats)
        ]

    def _drive(
        self,
        play: Callable[[Task, Stage], Coroutine[Any, Any, Result]],
        tasks: Sequence[Task],
        stages: Sequence[Stage],
        stop_at: Sequence[int] | None = None,
    ) -> dict[int, Result]:
        """The results, by index, of the episodes that end before their turn in `stop_at`."""
        coroutines = [play(task, stage) for task, stage in zip(tasks, stages, strict=True)]
        results: dict[int, Result] = {}
        calls: dict[int, Call[Any]] = {}
        cues: dict[int, Cue] = {}

        def advance(i: int, answer: Any) -> None:
            try:
                asked = coroutines[i].send(answer)
            except StopIteration as end:
                results[i] = end.value
                return
            if isinstance(asked, Call):
                calls[i] = asked
            elif stop_at is None or len(stages[i].turns) < stop_at[i]:
                cues[i] = asked

        try:
            for i in range(len(coroutines)):
                advance(i, None)
            while calls or cues:
                # Sampling costs most, so it waits until every episode is ready for it.
                if calls:
                    for i, answer in _serve(_taken(calls)).items():
                        advance(i, answer)
                else:
                    self._speak(_taken(cues), stages, advance, calls)
        finally:
            for coroutine in coroutines:
                coroutine.close()
        return results

    def _speak(
        self,
        cues: Mapping[int, Cue],
        stages: Sequence[Stage],
        advance: Callable[[int, Turn], None],
        calls: Mapping[int, Call[Any]],
    ) -> None:
        """Sample a turn for each cue, and advance its episode, which may add to `calls`."""
        starts = {text: self._spelling(text) for text in {cue.start for cue in cues.values()}}
        requests = [
            Request(
                adapter=self.roles[cue.role].adapter,
                prompt=self.codec.prompt(cue.messages) + starts[cue.start],
                max_tokens=self.roles[cue.role].max_tokens,
                seed=derive(*stages[i].address, len(stages[i].turns)),
            )
            for i, cue in cues.items()
        ]
        waiting = dict(enumerate(cues))

        def deliver(
            index: int, completion: Completion, ahead: Callable[[Call[Any]], None] | None = None
        ) -> None:
            if (i := waiting.pop(index, None)) is not None:
                reply, request = decode_reply(self.codec, completion, starts[cues[i].start]), requests[index]
                advance(i, Turn(cues[i].role, request.prompt, completion, reply, request.seed))
                if ahead and i in calls:
                    ahead(calls[i])

        if self.overlaps:
            with working_ahead() as ahead:
                completions = self.sampler.sample(requests, partial(deliver, ahead=ahead))
        else:
            completions = self.sampler.sample(requests)
        for index, completion in enumerate(completions):
            deliver(index, completion)

    def _spelling(self, start: str) -> tuple[int, ...]:
        if not start or self.codec.opens_reasoning:
            return ()
        ids = self.codec.encode(start)
        return ids if self.codec.decode(ids) == start else ()


def _taken(waiting: dict[int, Result]) -> dict[int, Result]:
    """Emptied, and in the episodes' order, whichever was ready first."""
    return {i: waiting.pop(i) for i in sorted(waiting)}


def _serve(calls: Mapping[int, Call[Any]]) -> dict[int, Any]:
    queues = defaultdict(list)
    for i, call in calls.items():
        queues[call.service].append(i)
    answers: dict[int, Any] = {}
    for service, queue in queues.items():
        answers.update(zip(queue, service([calls[i].item for i in queue]), strict=True))
    return answers
