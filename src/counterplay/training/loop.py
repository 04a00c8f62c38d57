"""The training loop. It names no game.

tasks -> game -> episodes -> the profile prices them -> advantages -> update the adapters
A round is a block of such steps for each learner, then an evaluation that feeds the controller.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from statistics import fmean, stdev
from typing import Any

import numpy as np

from counterplay.core.episode import Episode, Group, Profile
from counterplay.core.game import Block, Role, check_facts
from counterplay.core.seams import Plan, Statistics, WeightedTurn
from counterplay.errors import CounterplayError
from counterplay.runs.folder import RunFolder, WriteError
from counterplay.runs.metrics import Values, by_task, intervals, of_totals, resampled
from counterplay.runs.records import summary, total_facts
from counterplay.runs.rival import attempts, below_abstaining, rivalry
from counterplay.runs.state import Metrics, Progress
from counterplay.seeds import generator
from counterplay.tasks.record import Task
from counterplay.tasks.splits import Splits
from counterplay.training.checkpoints import Checkpointer
from counterplay.training.pace import Pace
from counterplay.training.setup import Setup, play_held_out, refuse_unscored
from counterplay.training.steering import Steering, learning_blocks, note_focus, weigher
from counterplay.training.warm_start import copy_start, has_warm_start, warm_start

log = logging.getLogger("counterplay")


class Trainer:
    def __init__(
        self, setup: Setup, splits: Splits, folder: RunFolder, show: Callable[[Progress], None]
    ) -> None:
        self.setup, self.splits, self.folder, self._show = setup, splits, folder, show
        self.recipe, self.game = setup.recipe, setup.game
        self.steering = Steering(self.recipe, self.game)
        self.checkpointer = Checkpointer(setup, folder)
        self.health = Health(self.game.roles)
        self.pace = Pace(self.recipe, splits)

    def run(self, start: RunFolder | None = None) -> dict[str, Any]:
        """Train to the end from wherever the folder stands, and return the summary.

        `start` is a run that has been through the same warm start already.
        """
        try:
            self.play_all(start)
        finally:
            self.checkpointer.wait()
        result = summary(self.recipe, self.checkpointer.state)
        self.folder.write("summary.json", result)
        if notice := below_abstaining(result, self.game.objective):
            log.warning(notice)
        return result

    def play_all(self, start: RunFolder | None) -> None:
        checkpointer = self.checkpointer
        if checkpointer.resume():
            log.info("Resuming at round %d, step %d.", checkpointer.state.round, checkpointer.state.step)
        else:
            if has_warm_start(self.setup):
                self.show("warm start")
            checkpointer.count(
                demonstrations=copy_start(self.setup, start) if start else warm_start(self.setup, self.splits)
            )
            checkpointer.snapshot()
            checkpointer.save()
        if self.has_rounds_left:
            (self.folder.path / "summary.json").unlink(missing_ok=True)  # of a shorter run, now extended
        if self.recipe.update.kl:
            self.setup.learner.anchor(self.folder.read_snapshot(0))
        try:
            while self.has_rounds_left:
                self.play_round()
            self.validate(checkpointer.state.finished_rounds)
            self.validate(checkpointer.state.peak)
        except CounterplayError as error:
            if not isinstance(error, WriteError):
                checkpointer.save()
            raise
        checkpointer.save()

    @property
    def has_rounds_left(self) -> bool:
        state, stopping = self.checkpointer.state, [alarm.name for alarm in self.game.alarms if alarm.stops]
        stopped = state.step == 0 and any(alarm["name"] in stopping for alarm in state.alarms)
        return state.round <= self.recipe.schedule.rounds and not stopped

    def play_round(self) -> None:
        state = self.checkpointer.state
        if state.round == 0:
            self.validate(0)
        else:
            if len(state.profiles) < state.round:
                self.steering.choose(state)
            self.train(self.steering.profile(state))
        self.show("evaluating")
        values, episodes = self.evaluate(self.splits.loop, self.recipe.evaluation.loop_samples)
        #: `metrics`, `labels`: Every metric, and how many episodes have each label.
        metrics = intervals(values)
        undo = self.steering.undoes(state, episodes)
        #: `prices`, `undone`: On the loop tasks after a round: its profile in full, and whether it was taken
        #: back.
        steered = {"prices": self.steering.profile(state), "undone": undo} if state.round else {}
        self.record_evaluation("loop", state.round, episodes, {"metrics": metrics, **steered})
        value = metrics[self.game.objective]["value"]
        if value is None and state.round == 0:
            log.warning(self.game.without_objective)
        self.show(
            "evaluating", {n: metrics[n] for n in self.game.headline if metrics[n]["value"] is not None}
        )
        self.checkpointer.end_round(value, episodes, undo)

    def train(self, profile: Profile) -> None:
        """The round's remaining steps."""
        state, steps = self.checkpointer.state, self.recipe.schedule.steps
        blocks = learning_blocks(self.recipe, self.game, profile)
        left = {step: blocks[step * len(blocks) // steps] for step in range(state.step, steps)}
        plans = (self.plan(block, step) for step, block in left.items())
        with closing(self.setup.scheduler(state.notes).steps(plans)) as played:
            for block in left.values():
                self.show("training")
                began = time.monotonic()
                self.step(block, next(played), profile)
                self.pace.stepped(time.monotonic() - began)
                if self.checkpointer.save_is_due:
                    self.checkpointer.save()

    def plan(self, block: Block, step: int) -> Plan:
        state, schedule = self.checkpointer.state, self.recipe.schedule
        address = (self.recipe.seed, "train", state.round, step)
        weigh = weigher(state, block) if self.recipe.tasks.focus else None

        def draw(attempt: int, count: int) -> list[Task]:
            return self.splits.draw(generator(*address, "tasks", attempt), count, weigh)

        return Plan(block, draw, schedule.groups, schedule.group_size, address)

    def step(self, block: Block, groups: Sequence[Group], profile: Profile) -> None:
        state, schedule = self.checkpointer.state, self.recipe.schedule
        episodes = [episode for group in groups for episode in group.episodes]
        refuse_unscored(episodes)
        if self.game.facts is not None:
            check_facts(self.game, episodes)
        rewards = [[episode.outcome.reward(profile, g.role) for episode in g.episodes] for g in groups]
        gains = [advantages(each, self.recipe.update.scale_advantages) for each in rewards]
        turns: list[WeightedTurn] = [
            (turn, gain)
            for group, group_gains in zip(groups, gains, strict=True)
            for episode, gain in zip(group.episodes, group_gains, strict=True)
            for turn in episode.turns[group.turn : None if block.every_turn else group.turn + 1]
            if episode.outcome.scored and turn.role == group.role
        ]
        self.setup.heartbeat()  # the last chance to stop: from here, weights and state change together
        updates = self.setup.learner.update(turns, (state.round - 1) * schedule.steps + state.step)
        self.setup.learner.refit_heads((episode.outcome for episode in episodes), profile)
        self.health.check(turns, updates)
        self.record_step(groups, rewards, gains, updates)
        if self.recipe.tasks.focus:
            note_focus(state, block, groups, gains)
        state.step += 1

    def record_step(
        self,
        groups: Sequence[Group],
        rewards: Sequence[Sequence[float | None]],
        gains: Sequence[Sequence[float]],
        updates: Statistics,
    ) -> None:
        state = self.checkpointer.state
        #: `step`: The step's number, from 0 in each round.
        place = {"set": "train", "round": state.round, "step": state.step, "profile": state.profiles[-1]}
        earned: dict[str, list[float]] = {}
        episodes = []
        for number, (group, own) in enumerate(zip(groups, rewards, strict=True)):
            for episode, reward in zip(group.episodes, own, strict=True):
                #: `group`, `branch`, `reward`: The episode's group, the turn that was trained, and that
                #: role's reward.
                episodes.append((episode, place | {"group": number, "branch": group.turn, "reward": reward}))
                if reward is not None:
                    earned.setdefault(group.role, []).append(reward)
        row = place | {
            "groups": len(groups),  #: How many groups it had.
            "flat_groups": sum(not any(each) for each in gains),  #: Those whose rewards were all equal.
            "rewards": {role: fmean(values) for role, values in earned.items()},  #: Each role's mean reward.
            #: `labels`, `facts`: Their totals over its episodes.
            "labels": Counter(episode.outcome.label for episode, _ in episodes),
            "facts": total_facts(episode for episode, _ in episodes),
            #: For each adapter that was stepped: the `loss`, the `grad_norm` (null if the step was dropped),
            #: the `sampler_gap` (the mean absolute difference of the sampler's and the trainer's
            #: log-probabilities), and `kl` if `update.kl` is set.
            "updates": updates,
        }
        self.checkpointer.record(row, episodes)
        self.checkpointer.count(steps=1)

    def validate(self, round: int) -> None:
        state = self.checkpointer.state
        if round not in state.validation:
            self.show(f"validating round {round}{', the peak' * (0 < round < state.finished_rounds)}")
            with self.checkpointer.weights_of(round):
                samples = self.recipe.evaluation.validation_samples
                values, episodes = self.evaluate(self.splits.validation, samples)
            state.validation[round] = intervals(values)
            if round == 0:
                state.validation_start = [dict(facts) for facts in by_task(episodes)]
                state.statistics_start = {
                    name: [each if math.isfinite(each) else None for each in values[name].tolist()]
                    for name in values
                    if name not in self.game.summed
                }
                state.starting_attempts = attempts(episodes) if self.game.withheld else []
            elif state.validation_start:  # a folder from before these were kept has none
                start = {name: np.array(each, float) for name, each in state.statistics_start.items()}
                start |= of_totals(self.game.summed, state.validation_start)
                state.changes[round] = intervals({n: v for n, v in values.items() if n in start}, start)
            if state.starting_attempts:
                state.rivals[round] = rivalry(self.game, state, by_task(episodes))
            self.record_evaluation("validation", round, episodes, {"metrics": state.validation[round]})

    def evaluate(self, tasks: Sequence[Task], samples: int) -> tuple[Values, list[Episode]]:
        began = time.monotonic()
        episodes = play_held_out(self.setup, tasks, samples, self.checkpointer.state.notes)
        self.pace.evaluated(len(tasks) * samples, time.monotonic() - began)
        return resampled(self.game.metrics, episodes), episodes

    def record_evaluation(
        self, name: str, round: int, episodes: Sequence[Episode], found: dict[str, Any]
    ) -> None:
        profiles = self.checkpointer.state.profiles
        #: `set`: `train`, `loop` or `validation`.
        #: `round`, `profile`: The round, and its profile's name. Round 0 is the warm start, and has none.
        place = {"set": name, "round": round, "profile": profiles[round - 1] if round else None}
        labels = Counter(episode.outcome.label for episode in episodes if not episode.is_spot_check)
        self.checkpointer.record(place | found | {"labels": labels}, [(e, place) for e in episodes])

    def show(self, activity: str, measured: Metrics | None = None) -> None:
        state, schedule = self.checkpointer.state, self.recipe.schedule
        left = self.pace.seconds_left(state, bool(measured)) if self.has_rounds_left else None
        round = state.round if self.has_rounds_left else state.finished_rounds
        step = state.step if round == state.round else schedule.steps
        profile = state.profiles[-1] if state.profiles else None
        self._show(Progress(activity, round, schedule.rounds, step, schedule.steps, profile, left, measured))


def advantages(rewards: Sequence[float | None], scale: bool = False) -> list[float]:
    """The reward minus the group's mean. An unscored episode gets 0 and does not move the mean."""
    scored = [reward for reward in rewards if reward is not None]
    if len(set(scored)) < 2:  # the mean of equal numbers is not always exactly that number
        return [0.0] * len(rewards)
    mean, spread = fmean(scored), (stdev(scored) + 1e-4 if scale else 1.0)
    return [0.0 if reward is None else (reward - mean) / spread for reward in rewards]


class Health:
    def __init__(self, roles: Mapping[str, Role]) -> None:
        self._roles = roles
        self._said: set[str] = set()

    def check(self, turns: Sequence[WeightedTurn], updates: Mapping[str, Mapping[str, float | None]]) -> None:
        speakers = dict.fromkeys(turn.role for turn, _ in turns)
        if not turns:
            self._warn(
                "No episode of a step reached the turn to be trained: the player before it failed, "
                "abstained or was cut off every time. If this lasts, raise schedule.groups, and read that "
                "player's replies in the report."
            )
        elif not any(turn.completion.finished for turn, _ in turns):
            for role in speakers:
                self._warn(f"Every {role} reply of a step was cut off. Raise {self._roles[role].limit_key}.")
        elif not any(advantage for _, advantage in turns):
            self._warn(
                f"Every {' and '.join(sorted(speakers))} group of a step was flat, so it taught nothing. "
                "If this lasts, raise schedule.group_size or sampling.temperature."
            )
        if any(row["grad_norm"] is None for row in updates.values()):
            self._warn("A gradient was not finite, so its step was dropped. Lower update.learning_rate.")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)
