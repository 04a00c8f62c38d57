"""Three disjoint sets of tasks: training, loop and validation.

Tasks are taken in the order of a hash of their wording. So the sets are the same for every seed and
every order of rows, and adding a few tasks to a file moves only a few. No answer key is read here, so
none can move a task between sets.
"""

import hashlib
import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from counterplay.errors import InputError
from counterplay.tasks.formats.own import without_naming
from counterplay.tasks.record import Skipped, Split, Task
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import read_source

Screen = Callable[[Sequence[Task]], Sequence[str | None]]
"""For each task, a reason to leave it out, or None."""

_MOST_HELD_OUT = 0.5
"""The share of a source that the two held-out sets may take, where it has no split of its own."""


@dataclass(frozen=True)
class Splits:
    train: tuple[Task, ...]
    loop: tuple[Task, ...]
    validation: tuple[Task, ...]
    skipped: tuple[Skipped, ...] = ()
    weights: Mapping[str, float] = field(default_factory=dict)
    """By `Task.source`; 1 where none is given."""

    def draw(
        self, rng: np.random.Generator, count: int, weigh: Callable[[Task], float] | None = None
    ) -> list[Task]:
        """Training tasks, from each source by its weight. None repeats until its source is used up.

        `weigh` makes some tasks of a source likelier than others.
        """
        weights = np.array([self.weights.get(name, 1.0) for name in self._pools])
        counts = rng.multinomial(count, weights / weights.sum())
        drawn: list[Task] = []
        for pool, wanted in zip(self._pools.values(), counts, strict=True):
            passes, rest = divmod(int(wanted), len(pool))
            odds = np.array([weigh(task) for task in pool]) if weigh else None
            chosen = rng.choice(len(pool), rest, replace=False, p=None if odds is None else odds / odds.sum())
            drawn += pool * passes + [pool[i] for i in chosen]
        return [drawn[i] for i in rng.permutation(count)]

    @cached_property
    def _pools(self) -> dict[str, list[Task]]:
        pools: dict[str, list[Task]] = {}
        for task in self.train:
            pools.setdefault(task.source, []).append(task)
        return pools


def load_splits(settings: TaskSettings, screen: Screen, names_functions: bool = True) -> Splits:
    """Read the sources and split them. `screen` sees each task once at most.

    Without `names_functions`, no prompt gets a line that names its function.
    """
    if not settings.sources:
        raise InputError("The recipe names no tasks. Pass --tasks SOURCE, or set `source` under [tasks].")
    splitter = _Splitter(settings, screen, names_functions)
    validation = splitter.hold_out("validation", settings.validation, settings.validation_size)
    loop = splitter.hold_out("loop", settings.loop, settings.loop_size)
    splits = Splits(splitter.training(), loop, validation, tuple(splitter.skipped), splitter.weights)
    if not (splits.train and splits.loop and splits.validation):
        raise InputError(_too_few(settings, splits))
    return splits


def fingerprint(task: Task) -> bytes:
    """A hash of the problem's wording, blind to letter case, spacing and the system message."""
    wording = "".join(message.content for message in task.prompt if message.role != "system")
    if task.kind == "workspace":  # many may say no more than "Make the tests pass."
        wording += "".join(f"\n{path}\n{text}" for path, text in sorted(task.workspace.after({}).items()))
    plain = " ".join(unicodedata.normalize("NFC", wording).casefold().split())
    return hashlib.blake2b(plain.encode(errors="replace"), digest_size=16).digest()


class _Claims:
    """The problems that a held-out set has, and that no other set may have."""

    def __init__(self) -> None:
        self._holders: dict[bytes | str, tuple[str, Task]] = {}

    def add(self, task: Task, held_in: str) -> None:
        for key in _keys(task):
            self._holders.setdefault(key, (held_in, task))

    def clash(self, task: Task) -> str | None:
        """The reason to leave the task out, if its problem is claimed."""
        for key in _keys(task):
            if key in self._holders:
                held_in, holder = self._holders[key]
                return f"it overlaps {held_in} task {holder.id} of {holder.source}"
        return None


def _keys(task: Task) -> list[bytes | str]:
    return [fingerprint(task), task.origin] if task.origin else [fingerprint(task)]


class _Splitter:
    def __init__(self, settings: TaskSettings, screen: Screen, names_functions: bool) -> None:
        self._names_functions = names_functions
        self._settings = settings
        self._screen = screen
        self._claims = _Claims()
        self._names: Counter[str] = Counter()
        self._pools: dict[str, list[Task]] = {}
        self.weights: dict[str, float] = {}
        self.skipped: list[Skipped] = []
        for entry in settings.sources:
            if tasks := self._screened(self._read(entry.source)):
                self._pools[tasks[0].source], self.weights[tasks[0].source] = tasks, entry.weight
        self._shares = {name: self._share_to_give(pool) for name, pool in self._pools.items()}

    def hold_out(self, split: Split, own_source: str | None, size: int) -> tuple[Task, ...]:
        if own_source:
            candidates = self._read(own_source)
            chosen = self._take(candidates, split, size, screened=False)
        else:
            chosen = self._from_pools(split, size)
            candidates = [task for pool in self._pools.values() for task in pool if task.split == split]
        for task in candidates:  # those beyond the size are held out all the same
            self._claims.add(task, split)
        return tuple(chosen)

    def training(self) -> tuple[Task, ...]:
        left = (task for pool in self._pools.values() for task in pool if task.split in (None, "train"))
        return tuple(task for task in left if not self._overlaps(task))

    def _from_pools(self, split: Split, size: int) -> list[Task]:
        """Each source gives its weight's share: tasks marked for this set, or else unmarked ones."""
        offers = {name: self._marked(name, split) or self._marked(name, None) for name in self._pools}
        if not any(offers.values()):  # as with only train and test, which leave the loop set to find
            offers = {name: self._marked(name, "train") for name in self._pools}
        offers = {name: tasks for name, tasks in offers.items() if tasks}
        most = {
            name: len(tasks) if tasks[0].split == split else max(1, int(size * self._shares[name]))
            for name, tasks in offers.items()
        }
        chosen: list[Task] = []
        for name, count in _apportion(size, self.weights, most).items():
            taken = self._take(offers[name], split, count, screened=True)
            ids = {task.id for task in taken}
            self._pools[name] = [task for task in self._pools[name] if task.id not in ids]
            chosen += taken
        return chosen

    def _take(self, candidates: list[Task], split: Split, count: int, screened: bool) -> list[Task]:
        taken: list[Task] = []
        start = 0
        while len(taken) < count and start < len(candidates):
            batch = candidates[start : start + count - len(taken)]
            start += len(batch)
            for task in batch if screened else self._screened(batch):
                if reason := self._claims.clash(task):
                    if task.split == split or not screened:  # any other is reported with the training tasks
                        self.skipped.append(Skipped(task.id, task.source, reason))
                    continue
                self._claims.add(task, split)
                taken.append(task)
        return taken

    def _share_to_give(self, pool: list[Task]) -> float:
        """How much of a held-out set's full size this source can spare."""
        settings = self._settings
        wanted = (0 if settings.loop else settings.loop_size) + (
            0 if settings.validation else settings.validation_size
        )
        problems = {task.origin or fingerprint(task) for task in pool if task.split in (None, "train")}
        return _MOST_HELD_OUT * len(problems) / max(wanted, 1)

    def _marked(self, name: str, split: Split | None) -> list[Task]:
        return [task for task in self._pools[name] if task.split == split]

    def _overlaps(self, task: Task) -> bool:
        if reason := self._claims.clash(task):
            self.skipped.append(Skipped(task.id, task.source, reason))
        return reason is not None

    def _read(self, source: str) -> list[Task]:
        reading = read_source(source, self._settings)
        self.skipped += reading.skipped
        tasks = reading.tasks if self._names_functions else list(map(without_naming, reading.tasks))
        tasks = sorted(_without_copies(tasks, source), key=lambda task: (fingerprint(task), task.id))
        if not tasks:
            return []
        name = tasks[0].source
        self._names[name] += 1
        if self._names[name] > 1:  # two files may share a name, and (source, id) must still name one task
            return [replace(task, source=f"{name}#{self._names[name]}") for task in tasks]
        return tasks

    def _screened(self, tasks: list[Task]) -> list[Task]:
        reasons = list(zip(tasks, self._screen(tasks) if tasks else (), strict=True))
        self.skipped += [Skipped(task.id, task.source, reason) for task, reason in reasons if reason]
        return [task for task, reason in reasons if not reason]


def _without_copies(tasks: list[Task], source: str) -> list[Task]:
    """DAPO's files hold each problem 100 times, for a trainer that makes one pass. We draw tasks anew."""
    firsts: dict[object, Task] = {}
    for task in tasks:
        # Code tasks with one prompt may differ in their tests, and others in a passage beside the prompt.
        is_code = task.kind in ("function", "program", "workspace")
        texts = tuple(value for value in task.fields.values() if isinstance(value, str))
        firsts.setdefault(task.id if is_code else (task.prompt, task.split, texts), task)
    if not tasks or len(tasks) < 2 * len(firsts):
        return tasks
    notice = "%s: its %d rows are copies of %d tasks, and each of those is used once."
    logging.getLogger("counterplay").warning(notice, source, len(tasks), len(firsts))
    return list(firsts.values())


def _apportion(total: int, weights: Mapping[str, float], most: Mapping[str, int]) -> dict[str, int]:
    """Share out `total` by weight, one at a time, with none above its `most`."""
    counts = dict.fromkeys(most, 0)
    for _ in range(min(total, sum(most.values()))):
        with_room = (name for name in most if counts[name] < most[name])
        counts[min(with_room, key=lambda name: (counts[name] + 0.5) / weights[name])] += 1
    return counts


def _too_few(settings: TaskSettings, splits: Splits) -> str:
    names = ", ".join(entry.source for entry in settings.sources)
    sizes = f"{len(splits.train)} training, {len(splits.loop)} loop and {len(splits.validation)} validation"
    message = f"{names}: too few tasks. The sets would have {sizes} tasks, and each needs one at least."
    if not splits.skipped:
        return f"{message} Add tasks that are not held out, or name one split to divide, as in SOURCE:test."
    reason, _ = Counter(each.reason for each in splits.skipped).most_common(1)[0]
    first = next(each for each in splits.skipped if each.reason == reason)
    return (
        f"{message} {len(splits.skipped)} were left out, such as {first.id!r} ({first.place}): {reason}. "
        "Correct those, or add tasks."
    )
