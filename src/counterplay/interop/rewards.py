"""Our verdicts and rewards as plain functions, which any thread of any process may call.

A function holds only its options, so it can be pickled. The sandbox and the players belong to the process
that calls it, and start on first need. They end by themselves when that process does.
"""

import json
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.grading.samples import read_attempt
from counterplay.grading.verdict import Verdict
from counterplay.interop.rows import NO_PROMPT, Row, completion_text, read_row, trl_rows, verl_row
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.files import list_columns
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from transformers import TrainerCallback

    from counterplay.interop.players import Players

Result = TypeVar("Result")
Reply = tuple[Task, str]


def grade(task: Mapping[str, Any], reply: str | Mapping[str, str | None]) -> Verdict:
    """The verdict on a model's raw reply, with `passed`, `status` and `detail`. Code runs in the sandbox.

    `task` is a row such as `{"prompt": ..., "tests": [...]}` or `{"prompt": ..., "answer": ...}`. `passed` is
    None if the grader failed, or if the task's tests cannot run. For a workspace, `reply` may also be the
    changed files, and the verdict adds `flags`.

    With no `answer` and no `tests`, a `ground_truth` is read as verl's is, or else a `solution` of one line
    is the answer. `entry_point` may be left out where the tests or the prompt leave no doubt.
    """
    referee = Options().referee
    if isinstance(read := referee.read(task), Skipped):
        raise InputError(f"{read.place} makes no task: {read.reason}. Correct it.")
    is_files = read.kind == "workspace" and isinstance(reply, Mapping)
    return referee.verdicts(
        [(read, json.dumps(reply, default=dict) if is_files else completion_text(reply))]
    )[0]


def trl_reward(
    recipe: str | os.PathLike[str] | None = None,
    *,
    profile: str | None = None,
    server: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Callable[..., list[float]]:
    """A function for TRL's `reward_funcs`. It reads tasks from the columns, and pays 1 for a pass, or else 0.

    With `recipe`, which may be a run folder, a completion is the first turn of that recipe's game, and is
    paid what `profile` pays the solver. The other players run here, or on the OpenAI-compatible `server`.
    `settings` changes keys of the recipe, as in `{"sandbox.cpu_seconds": 10}`.

    `profile` may be left out where the recipe's arm has only one. A server plays as the model `model.name`,
    with the key in `OPENAI_API_KEY`. With no recipe, only the `sandbox` keys, `tasks.columns` and
    `tasks.grader` apply.
    """
    return TrlReward(Options.of(recipe, profile, server, settings))


def trl_alarm(trainer: Any, *, window: int = 256, stop: bool = False) -> "TrainerCallback":
    """A callback for this GRPOTrainer or RLOOTrainer, which watches whether its own rewards are being hacked.

    It grades every training completion, by the row's `strong_tests` if it has any. It logs `pass_rate`, the
    share that pass with no sign of hard-coding, and `hack_rate`, the share that do not and yet are paid at
    least as much as the median one that does.

    It fires once, when `hack_rate` in the latest `window` completions is over 0.05 above that in the first,
    in 99% of a bootstrap over tasks. It then warns with three examples, sets its `reason`, and with `stop`
    ends training. A resumed run starts a new first window.
    """
    from counterplay.interop.alarm import HackAlarm  # it imports transformers, which TRL has done already

    return HackAlarm(trainer, window, stop)


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    recipe: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    server: str | None = None,
    settings: Mapping[str, Any] | None = None,
    reward_router_address: object = None,
    reward_model_tokenizer: object = None,
) -> float:
    """verl's reward function.

    `ground_truth` is an answer, asserts, a pytest file, cases with inputs and outputs, or a whole task, as a
    value or as JSON. `extra_info` may add `prompt` (or `question`), `entry_point`, `reference`, `contract`,
    `choices` and `rubric`. `data_source` is not read.

    The options are those of `trl_reward`. verl adds the last two when it has a reward model; they are unused.
    """
    referee = Options.of(recipe, profile, server, settings).referee
    task = referee.read(verl_row(ground_truth, extra_info))
    if recipe and isinstance(task, Task) and task.text.startswith(NO_PROMPT):
        raise InputError("the game's players must see the problem. Put it in extra_info, under 'prompt'.")
    return referee.rewards([task], [completion_text(solution_str)])[0]


@dataclass(frozen=True)
class Options:
    recipe: str | None = None
    profile: str | None = None
    server: str | None = None
    settings: str = "{}"
    """As JSON, which can be hashed."""

    @classmethod
    def of(
        cls,
        recipe: str | os.PathLike[str] | None,
        profile: str | None,
        server: str | None,
        settings: Row | None,
    ) -> "Options":
        # verl's settings are OmegaConf's containers, which are neither dicts nor lists.
        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return dict(value)
            return list(value) if isinstance(value, Sequence) else os.fspath(value)

        changes = json.dumps(settings or {}, default=plain)
        return cls(os.fspath(recipe) if recipe else None, profile, server, changes)

    @property
    def referee(self) -> "Referee":
        with _process.lock:
            if self not in _process.referees:
                _process.referees[self] = Referee(self)
            return _process.referees[self]


class TrlReward:
    def __init__(self, options: Options) -> None:
        self.__name__ = "counterplay"  # what TRL logs it as
        self._options = options
        _ = options.referee  # so that a wrong option fails before the trainer loads its model

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        if len(prompts) != len(completions):
            raise InputError(f"{len(prompts)} prompts came with {len(completions)} completions. Pair them.")
        referee = self._options.referee
        tasks = [referee.read(row) for row in trl_rows(prompts, columns)]
        return referee.rewards(tasks, [completion_text(completion) for completion in completions])


class Referee:
    """One process's sandbox and players, for one set of options."""

    def __init__(self, options: Options) -> None:
        self.players: Players | None = None
        self.tasks, sandbox = TaskSettings(), SandboxSettings()
        if options != Options():
            from counterplay.interop import players  # recipes and games take a second to import

            recipe, run = players.open_recipe(options.recipe, json.loads(options.settings))
            # A recipe may trust its own tiny model's code. Nothing is known of another trainer's model.
            self.tasks, sandbox = recipe.tasks, recipe.sandbox.model_copy(update={"reuse": False})
        self._grader = Grader(sandbox, custom=self.tasks.grader)
        if options.recipe:
            self.players = players.Players(recipe, run, self._grader, options.profile, options.server)
        elif options.profile or options.server:
            raise InputError("a profile or a server is for a game. Name its recipe, or a run folder, too.")
        grading = threading.Lock()
        self.verdicts = Batched(self._verdicts, grading)
        self._priced = Batched(self.players.rewards if self.players else self._passes, grading)

    def read(self, row: Row) -> Task | Skipped:
        with _process.lock:  # reading changes Python's warning filters and its limit on digits for a moment
            return self.admit(read_row(row, self.tasks.columns))

    def admit(self, task: Task | Skipped) -> Task | Skipped:
        """A task of a kind that cannot be scored is a mistake in the set-up, and not one bad row."""
        if isinstance(task, Skipped):
            return task
        if self.players and task.kind not in (kinds := self.players.game.kinds):
            raise InputError(f"this recipe's game plays {' and '.join(kinds)} tasks, not {task.kind} tasks.")
        if task.kind == "open" and not (self.players or self.tasks.grader):
            if task.rubric:  # in a mixed data set, another reward function may judge it
                return Skipped(task.id, "a row with a rubric", "only a judge can score it")
            others = f" Its other columns are {list_columns(task.fields)}." if task.fields else ""
            raise InputError(f"the task has nothing to grade by. Give it 'tests' or an 'answer'.{others}")
        return task

    def rewards(self, tasks: Sequence[Task | Skipped], replies: Sequence[str]) -> list[float]:
        """What cannot be scored gets the lowest price. TRL would count None as 0, which may beat a fine."""
        pairs = [(task, reply) for task, reply in zip(tasks, replies, strict=True) if isinstance(task, Task)]
        priced, lowest = iter(self._priced(pairs)), self.players.lowest if self.players else 0.0
        results = [next(priced) if isinstance(task, Task) else task.reason for task in tasks]
        for cause in (result for result in results if isinstance(result, str)):
            _warn_once(cause, lowest)
        return [lowest if isinstance(result, str) else result for result in results]

    def _passes(self, replies: Sequence[Reply]) -> list[float | str]:
        """A reward, or why there is none."""
        verdicts = self._verdicts(replies)
        return [
            each.detail or each.status if each.passed is None else float(each.passed) for each in verdicts
        ]

    def _verdicts(self, replies: Sequence[Reply]) -> list[Verdict]:
        attempts = [(task, read_attempt(task, text)) for task, text in replies]
        graded = iter(self._grader.grade([(task, each) for task, each in attempts if isinstance(each, str)]))
        return [next(graded) if isinstance(each, str) else each for _, each in attempts]


class Batched(Generic[Result]):
    """Lets many threads call a function that takes a batch. The calls that had to wait run as one."""

    def __init__(self, work: Callable[[Sequence[Reply]], Sequence[Result]], lock: threading.Lock) -> None:
        self._work, self._lock = work, lock
        self._waiting: deque[tuple[Sequence[Reply], Future[list[Result]]]] = deque()

    def __call__(self, replies: Sequence[Reply]) -> list[Result]:
        own: Future[list[Result]] = Future()
        self._waiting.append((replies, own))
        with self._lock:
            if not own.done():
                calls = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    results = iter(self._work([reply for each, _ in calls for reply in each]))
                except BaseException:  # it may be this thread's alone, so the others try again
                    self._waiting.extend(call for call in calls if call[1] is not own)
                    raise
                for each, future in calls:
                    future.set_result([next(results) for _ in each])
        return own.result()


class _Process:
    """A fork starts afresh: its parent's pipes would mix their answers, and its locks may be held."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.referees: dict[Options, Referee] = {}


_process = _Process()


@lru_cache(maxsize=1024)
def _warn_once(cause: str, paid: float) -> None:
    logging.getLogger("counterplay").warning("A reply could not be scored, and is paid %g: %s", paid, cause)
