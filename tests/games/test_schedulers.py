"""The schedulers' branching, redraws and batching, with a sampler whose reply spells its seed."""

import asyncio
import random
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest

from counterplay.core.episode import Outcome
from counterplay.core.game import Block, Role
from counterplay.core.judging import Case, Ruling, UnscoredLimit
from counterplay.core.sampling import Codec, Completion
from counterplay.core.seams import Plan, Series
from counterplay.core.streams import Waves
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.rollout.continuous import Continuous
from counterplay.rollout.lockstep import Lockstep
from counterplay.rollout.rollout import DRAWS
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task

ROLES = {"first": Role("a", 32), "second": Role("b", 32)}


class Dice(Codec):
    def __init__(self):
        self.batches = []

    def sample(self, requests, on_done=None):
        self.batches += [requests] if requests else []
        return [Completion((*str(request.seed).encode(), 0), (), True) for request in requests]

    def prompt(self, messages):
        return tuple(messages[-1].content.encode())

    def decode(self, ids):
        return bytes(ids).decode()


class Trickle:
    """A stream that ends one reply at a time, in a random order."""

    def __init__(self, seed):
        self.waiting, self.rng = [], random.Random(seed)

    def submit(self, request, done):
        self.waiting.append((request, done))

    def work(self):
        if self.waiting:
            request, done = self.waiting.pop(self.rng.randrange(len(self.waiting)))
            done(*Dice().sample([request]))
        return bool(self.waiting)

    def abandon(self):
        self.waiting.clear()


@pytest.fixture
def lockstep():
    dice = Dice()
    return Lockstep(dice, dice, None, ROLES, {})


def continuous(stream=None, **settings):
    dice = Dice()
    return Continuous(dice, dice, None, ROLES, {}, overlaps=True, stream=stream or Waves(dice), **settings)


@pytest.fixture(params=["lockstep", "continuous"])
def runner(request, lockstep):
    return lockstep if request.param == "lockstep" else continuous()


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


def test_series_that_are_played_together_are_those_played_apart(runner):
    several = [Series(relay, tasks("x", "y"), 2, (100,)), Series(relay, tasks("short"), 1, (101,))]
    together = list(runner.together(several))
    assert len(runner.sampler.batches[0]) == (5 if isinstance(runner, Continuous) else 4)
    assert together == [runner.episodes(*each) for each in several]


def test_a_replay_samples_nothing(runner):
    episodes = runner.episodes(relay, tasks("x", "short"), 2, (100,))
    runner.sampler.batches.clear()
    assert runner.replay(relay, episodes, (100,)) == episodes
    assert runner.sampler.batches == []


def test_calls_are_batched_and_sampling_waits_for_every_episode(lockstep):
    served = []

    def shout(items):
        served.append(items)
        return [item.upper() for item in items]

    async def play(task, stage):
        heard = [await stage.call(shout, letter) for letter in task.id]
        await stage.speak("first", task.prompt)
        return Outcome("".join(heard), {})

    episodes = lockstep.episodes(play, tasks("ab", "c", "def"), 1, (100,))
    assert [episode.outcome.label for episode in episodes] == ["AB", "C", "DEF"]
    assert served == [["a", "c", "d"], ["b", "e"], ["f"]]
    assert len(lockstep.sampler.batches) == 1


def test_a_reply_that_has_ended_is_served_once_while_others_are_sampled_and_nothing_changes(lockstep):
    begun, served = threading.Event(), []

    class Staggered(Dice):
        def sample(self, requests, on_done):
            completions = super().sample(requests)
            on_done(2, completions[2])
            assert begun.wait(10)
            return completions

    def service(items):
        served.extend(items)
        begun.set()
        return items

    async def play(task, stage):
        reply = await stage.speak("first", task.prompt)
        return Outcome(await stage.call(service, reply.text, overlaps=True), {})

    overlapped = replace(lockstep, sampler=Staggered(), overlaps=True).episodes(
        play, tasks(*"xyz"), 1, (100,)
    )
    assert served == [overlapped[n].outcome.label for n in (2, 0, 1)]
    assert overlapped == lockstep.episodes(play, tasks(*"xyz"), 1, (100,))


@pytest.mark.parametrize("turn", [0, 1, 2])
def test_speakers_at_once_are_one_batch_and_a_replay_keeps_their_order(runner, turn):
    async def twice(stage):
        first = await stage.speak("first", [Message("user", "a")])
        return await stage.speak("first", [Message("user", first.text)])

    async def play(task, stage):
        await asyncio.sleep(0.001)
        await asyncio.gather(twice(stage), stage.speak("second", [Message("user", "b")]))
        return Outcome("done", {})

    [group] = runner.groups(Block((turn,), play), lambda attempt, n: tasks("x") * n, 1, 3, (100,))
    assert [len(set(column)) for column in zip(*map(said, group.episodes), strict=True)] == [1] * turn + [
        3
    ] * (3 - turn)
    for episode in group.episodes:
        assert [bytes(each.prompt).decode() for each in episode.turns] == ["a", "b", said(episode)[0]]
    assert len(runner.sampler.batches[0]) == [6, 1, 2][turn]


def test_a_replay_repeats_no_side_effect_and_draws_the_same_numbers(runner):
    effects = []

    def effect(when):
        effects.append(when)
        return len(effects)

    async def play(task, stage):
        before, drawn = await stage.once(effect, "before"), stage.random.random()
        await stage.speak("first", task.prompt)
        await stage.speak("second", task.prompt)
        return Outcome("done", {"before": before, "drawn": drawn, "after": await stage.once(effect, "after")})

    groups = runner.groups(Block((1,), play), lambda attempt, n: tasks("x") * n, 2, 3, (100,))
    assert Counter(effects) == {"before": 2, "after": 6}
    shared = [{(e.outcome.facts["before"], e.outcome.facts["drawn"]) for e in g.episodes} for g in groups]
    assert [len(each) for each in shared] == [1, 1] and len({drawn for [(_, drawn)] in shared}) == 2
    episodes = runner.episodes(play, tasks("x"), 2, (100,))
    assert runner.replay(play, episodes, (100,)) == episodes and len(effects) == 12


def test_a_game_runs_code_in_the_sandbox(runner, grader):
    async def play(task, stage):
        good, bad = await asyncio.gather(stage.run("print(int(input()) * 2)", "21"), stage.run("1 / 0"))
        return Outcome(good.detail, {"crashed": not bad.passed})

    [episode] = replace(runner, grader=grader).episodes(play, tasks("x"), 1, (100,))
    assert (episode.outcome.label, episode.outcome.facts) == ("42", {"crashed": True})


def test_it_plays_inside_a_running_loop_and_passes_a_games_error_on(runner):
    async def misspelt(task, stage):
        await asyncio.gather(stage.speak("first", task.prompt), stage.speak("secnd", task.prompt))

    async def notebook():
        with pytest.raises(InputError, match="did you mean 'second'"):
            runner.episodes(misspelt, tasks("x", "y"), 1, (100,))
        return runner.episodes(relay, tasks("x"), 1, (100,))

    assert asyncio.run(notebook()) == runner.episodes(relay, tasks("x"), 1, (100,))


def test_a_group_branches_where_its_role_first_speaks(runner):
    async def play(task, stage):
        for role in ["first"] * len(task.id) + ["second"]:
            await stage.speak(role, task.prompt)
        return Outcome("done", {})

    groups = runner.groups(Block((5,), play, role="second"), lambda *_: tasks("a", "bcd"), 2, 2, (100,))
    assert [(group.turn, group.role) for group in groups] == [(1, "second"), (3, "second")]


@pytest.mark.parametrize("seed", range(4))
def test_timing_and_staleness_change_no_episode(lockstep, seed):
    def slowly(items):
        time.sleep(rng.random() / 500)
        return [item[::-1] for item in items]

    async def side(stage, role, text):
        for _ in range(2):
            heard = await stage.call(slowly, text, overlaps=role == "first")
            text = (await stage.speak(role, [Message("user", heard)])).text
        return text

    async def play(task, stage):
        if stage.random.random() < 0.3:
            return Outcome("gave up", {})
        ends = await asyncio.gather(side(stage, "first", "ab"), side(stage, "second", "cd"))
        return Outcome("".join(ends), {})

    rng = random.Random(seed)
    plans = [
        Plan(Block((0, 1, 3), play), lambda _, n: tasks("x") * n, 3, 2, (100, step)) for step in range(3)
    ]
    assert list(continuous(Trickle(seed), staleness=seed).steps(plans)) == list(lockstep.steps(plans))


@pytest.mark.parametrize("staleness", [0, 2])
def test_no_step_begins_more_than_its_staleness_early_and_closing_drops_the_rest(staleness):
    begun, stream = [], Trickle(0)

    def plan(step):
        begun.append(step)
        return Plan(Block((0,), relay), lambda _, n: tasks("x") * n, 1 + 3 * step, 2, (100, step))

    steps = continuous(stream, staleness=staleness).steps(map(plan, range(9)))
    for step in range(2):
        assert len(next(steps)) == 1 + 3 * step and max(begun) == step + staleness
    assert bool(stream.waiting) == bool(staleness)
    steps.close()
    assert not stream.waiting


def test_a_slow_verdict_holds_up_no_other_episode():
    others_ended = threading.Event()

    def grade(items):
        return [item == "quick" or others_ended.wait(10) for item in items]

    async def play(task, stage):
        await stage.speak("first", task.prompt)
        in_time = await stage.call(grade, task.id, overlaps=True)
        await stage.speak("second", task.prompt)
        others_ended.set()
        return Outcome(str(in_time), {})

    episodes = continuous().episodes(play, tasks("slow", "quick"), 1, (100,))
    assert [episode.outcome.label for episode in episodes] == ["True", "True"]


def test_a_judging_server_that_fails_on_the_first_transcript_alone_stops_nothing():
    class Judge:
        limit, seen = UnscoredLimit(), 0

        def rule(self, cases):
            places = range(self.seen, self.seen + len(cases))
            rulings = [Ruling(1.0) if place else Ruling(None, unscored=1) for place in places]
            self.seen += len(cases)
            self.limit.check(rulings)
            return rulings

    async def play(task, stage):
        await stage.speak("first", task.prompt)
        return Outcome(str((await stage.rule(Case(task.prompt))).approval), {})

    for count in (8, 80):
        runner = continuous(Trickle(0), judge=Judge(), has_judge_server=True)
        episodes = runner.episodes(play, tasks("x"), count, (100,))
        assert Counter(episode.outcome.label for episode in episodes) == {"None": 1, "1.0": count - 1}


def test_a_users_grader_is_called_on_the_callers_thread():
    threads = set()

    def grade_files(items):
        threads.add(threading.current_thread())
        return items

    async def play(task, stage):
        await stage.grade_files(task, {})
        return Outcome("done", {})

    with Grader(SandboxSettings()) as grader:
        grader._custom, grader.grade_files = print, grade_files
        replace(continuous(), grader=grader).episodes(play, tasks("x", "y"), 1, (100,))
    assert threads == {threading.current_thread()}
