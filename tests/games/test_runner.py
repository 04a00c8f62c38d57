"""Branching, redraws and batching, with a sampler whose reply spells its seed."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from counterplay.core.episode import Outcome
from counterplay.core.game import Block, Role
from counterplay.core.sampling import Completion
from counterplay.core.stage import Call
from counterplay.errors import CounterplayError
from counterplay.rollout.lockstep import DRAWS, Lockstep
from counterplay.tasks.record import Message, Task

ROLES = {"first": Role("a", 32), "second": Role("b", 32)}


class Dice:
    opens_reasoning = False

    def __init__(self):
        self.batches = []

    def sample(self, requests, on_done=None):
        self.batches += [requests] if requests else []
        return [Completion((*str(request.seed).encode(), 0), (), True) for request in requests]

    def prompt(self, messages):
        return tuple(messages[-1].content.encode())

    def decode(self, ids):
        return bytes(ids).decode()


@pytest.fixture
def runner():
    dice = Dice()
    return Lockstep(dice, dice, None, ROLES, {})


def tasks(*names):
    return [Task(name, "open", (Message("user", name),)) for name in names]


async def relay(task, stage):
    """Three turns, each shown the one before. A task named `short` ends after the first."""
    text = task.text
    for role in ["first"] if task.id == "short" else ["first", "second", "first"]:
        text = (await stage.speak(role, [Message("user", text)])).text
    return Outcome("done", {})


def said(episode):
    return [turn.reply.text for turn in episode.turns]


@pytest.mark.parametrize("turn", [0, 1, 2])
def test_a_group_shares_what_came_before_its_branch_and_nothing_after(runner, turn):
    groups = runner.groups(Block((turn,), relay), lambda attempt, n: tasks("x") * n, 3, 4, (100,))
    assert [(group.turn, group.role) for group in groups] == [(turn, ["first", "second", "first"][turn])] * 3
    for group in groups:
        distinct = [len(set(column)) for column in zip(*map(said, group.episodes), strict=True)]
        assert distinct == [1] * turn + [4] * (3 - turn)
        assert all(bytes(e.turns[2].prompt).decode() == said(e)[1] for e in group.episodes)
    assert len({said(group.episodes[0])[0] for group in groups}) == 3  # though the task is the same
    assert [len(batch) for batch in runner.sampler.batches] == [3] * turn + [12] * (3 - turn)


def test_the_branch_turn_is_drawn_uniformly(runner):
    groups = runner.groups(Block((0, 1, 2), relay), lambda attempt, n: tasks("x") * n, 300, 2, (100,))
    counts = Counter(group.turn for group in groups)
    assert all(70 < counts[turn] < 130 for turn in range(3))


def test_a_task_that_ends_before_the_branch_is_redrawn(runner):
    offers = [tasks("short", "x", "short"), tasks("short", "y", "short", "v", "z", "w")]

    def draw(attempt, count):
        assert count == len(offers[attempt])
        return offers[attempt]

    groups = runner.groups(Block((1,), relay), draw, 3, 2, (100,))
    assert [(group.episodes[0].task.id, group.turn) for group in groups] == [("x", 1), ("y", 1), ("z", 1)]


def test_redraws_have_a_limit(runner):
    assert runner.groups(Block((1,), relay), lambda attempt, n: tasks("short") * n, 3, 2, (100,)) == []
    assert sum(map(len, runner.sampler.batches)) == 3 * DRAWS


def test_an_episode_depends_on_its_address_and_not_on_its_neighbours(runner):
    alone = runner.episodes(relay, tasks("x"), 2, (100,))
    among = runner.episodes(relay, tasks("short", "x", "y"), 3, (100,))
    assert list(map(said, alone)) == list(map(said, among[3:5]))
    assert said(runner.episodes(relay, tasks("x"), 1, (101,))[0]) != said(alone[0])


def test_a_replay_samples_nothing(runner):
    episodes = runner.episodes(relay, tasks("x", "short"), 2, (100,))
    runner.sampler.batches.clear()
    assert runner.replay(relay, episodes, (100,)) == episodes
    assert runner.sampler.batches == []


def test_calls_are_batched_and_sampling_waits_for_every_episode(runner):
    served = []

    def shout(items):
        served.append(items)
        return [item.upper() for item in items]

    async def play(task, stage):
        heard = [await Call(shout, letter) for letter in task.id]
        await stage.speak("first", task.prompt)
        return Outcome("".join(heard), {})

    episodes = runner.episodes(play, tasks("ab", "c", "def"), 1, (100,))
    assert [episode.outcome.label for episode in episodes] == ["AB", "C", "DEF"]
    assert served == [["a", "c", "d"], ["b", "e"], ["f"]]
    assert len(runner.sampler.batches) == 1


def test_a_reply_that_has_ended_is_served_while_others_are_sampled_and_nothing_changes(runner):
    begun, batches = threading.Event(), []

    class Staggered(Dice):
        def sample(self, requests, on_done):
            completions = super().sample(requests)
            on_done(2, completions[2])
            assert begun.wait(10)
            return completions

    def service(items):
        batches.append(items)
        return items

    def ahead(items):
        begun.set()
        raise CounterplayError("for the runner to meet again")

    async def play(task, stage):
        reply = await stage.speak("first", task.prompt)
        return Outcome(await Call(service, reply.text, ahead), {})

    overlapping = replace(runner, sampler=Staggered(), overlaps=True)
    assert overlapping.episodes(play, tasks(*"xyz"), 1, (100,)) == runner.episodes(
        play, tasks(*"xyz"), 1, (100,)
    )
    assert batches[0] == batches[1]
