"""Keeps a run's state and its folder in agreement: logs, snapshots and checkpoints."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from counterplay.core.episode import Episode
from counterplay.runs.folder import EPISODES, FINDINGS, METRICS, Files, RunFolder
from counterplay.runs.metrics import by_task
from counterplay.runs.records import check_alarms, describe, episode_row
from counterplay.runs.state import State
from counterplay.training.setup import Setup

log = logging.getLogger("counterplay")


class Checkpointer:
    def __init__(self, setup: Setup, folder: RunFolder) -> None:
        self._setup, self._folder = setup, folder
        self.state = State()
        self._saved_at = time.monotonic()
        self._spent = setup.spent
        self._writing: Future[None] | None = None

    def resume(self) -> bool:
        """Go back to the last checkpoint, if there is one."""
        if found := bool(self._folder.checkpoints()):
            self.state, files = self._folder.read_checkpoint()
            self._setup.learner.load(files, optimizer=True)
        self._folder.rewind(self.state)
        return found

    def record(self, row: Mapping[str, Any], episodes: Sequence[tuple[Episode, Mapping[str, Any]]]) -> None:
        """Log one step or evaluation, with its episodes and the place of each."""
        state, played = self.state, [episode for episode, _ in episodes]
        rows = [episode_row(episode, place) for episode, place in episodes]
        findings = [each for each in rows if "finding" in each]
        for name, new in ((METRICS, [row]), (EPISODES, rows), (FINDINGS, findings)):
            state.logs[name] = self._folder.append(name, new)
        state.pending_notes = {**self._setup.game.take_notes(played), **state.pending_notes}
        # A turn before the branch is one object in all of its group's episodes, and was sampled once.
        turns = {id(turn): turn for episode in played for turn in episode.turns}.values()
        self.count(
            episodes=len(played),
            samples=len(turns),
            tokens=sum(len(turn.completion.ids) for turn in turns),
            unscored=sum(not episode.outcome.scored for episode in played),
            findings=len(findings),
        )

    def count(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            self.state.counts[name] = self.state.counts.get(name, 0) + amount

    def snapshot(self) -> None:
        files = self._setup.learner.save()
        self.wait()
        self._folder.save_snapshot(self.state.round, files)

    @contextmanager
    def weights_of(self, round: int) -> Iterator[None]:
        """Play with an earlier round's adapters for a while."""
        if round == max(0, self.state.finished_rounds):
            yield
            return
        learner = self._setup.learner
        latest = learner.save()
        learner.load(self._folder.read_snapshot(round))
        try:
            yield
        finally:
            learner.load(latest)

    @property
    def save_is_due(self) -> bool:
        due = self._saved_at + self._setup.recipe.logging.checkpoint_seconds
        return self._setup.ranks.first(lambda: time.monotonic() >= due)  # the ranks' clocks differ

    def save(self) -> None:
        """On the fast path, play goes on while the disk takes it. `wait` then raises any failure."""
        self.wait()
        setup, state, now = self._setup, self.state, time.monotonic()
        spent = {"seconds": now - self._saved_at} | {k: n - self._spent[k] for k, n in setup.spent.items()}
        state.cost = {name: round(state.cost.get(name, 0) + amount, 2) for name, amount in spent.items()}
        self._saved_at, self._spent = now, setup.spent
        files = setup.learner.save(optimizer=True)
        if setup.is_continuous:
            thread = ThreadPoolExecutor(1)
            self._writing = thread.submit(
                self._write, state.model_copy(deep=True), files, self._kept_snapshots
            )
            thread.shutdown(wait=False)
        else:
            self._write(state, files, self._kept_snapshots)

    def wait(self) -> None:
        if writing := self._writing:
            self._writing = None
            writing.result()

    def _write(self, state: State, files: Files, snapshots: Collection[int]) -> None:
        self._folder.save_checkpoint(state, files)
        # Only now: until this checkpoint was whole, the one before needed its own peak.
        self._folder.prune_snapshots(snapshots)

    def end_round(self, value: float | None, episodes: Sequence[Episode], undo: bool) -> None:
        """Check the alarms, keep this round's adapters if they may be wanted, and save."""
        setup, state, fired = self._setup, self.state, []
        if undo:
            setup.learner.load(self._folder.read_snapshot(state.last_kept))
            setup.learner.halt()
            state.undone[state.round] = value or 0.0
            state.values.append(state.values[-1])
            log.info("Round %d did harm, and is taken back.", state.round)
        else:
            state.values.append(value)
            known = state.baselines | {state.round: [dict(facts) for facts in by_task(episodes)]}
            state.baselines = {
                round: known[round] for round in known if round in (0, state.peak, state.round)
            }
            fired = check_alarms(setup.game.alarms, state, episodes)
        if state.round % setup.recipe.logging.snapshot_rounds == 0:
            state.snapshots.append(state.round)
        state.snapshots += [alarm["peak_round"] for alarm in fired]
        if state.round and state.round in self._kept_snapshots:
            self.snapshot()
        state.round, state.step = state.round + 1, 0
        state.notes, state.pending_notes = {**state.pending_notes, **state.notes}, {}
        self.save()
        for alarm in fired:
            log.warning(describe(alarm))

    @property
    def _kept_snapshots(self) -> set[int]:
        state = self.state
        return {0, state.peak, *state.snapshots, *[state.last_kept] * self._setup.recipe.controller.undo}
