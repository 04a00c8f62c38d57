"""From a recipe to what plays it: the game, its grader and judge, and the policy. The weights load last."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path

import torch

from counterplay.backends.chat import Chat
from counterplay.backends.learner import MOST_RATIO, AdapterLearner, Optimizer, starting
from counterplay.backends.loading import (
    BUILTIN,
    is_builtin,
    is_four_bit,
    load_base,
    load_context,
    load_tokenizer,
    pick_device,
    pick_dtype,
)
from counterplay.backends.policy import Policy, build_policy
from counterplay.core.episode import Episode
from counterplay.core.fields import JUDGE, Fields
from counterplay.core.game import Game, check_facts
from counterplay.core.judging import Judge, OneJudge
from counterplay.core.seams import Learner, Scheduler, Series
from counterplay.core.streams import StreamingSampler
from counterplay.errors import CounterplayError, InputError
from counterplay.grading.grader import CANNOT_RUN, Grader
from counterplay.judges.fitted import Fitted, read_fitted
from counterplay.judges.local import LocalJudge, RewardModel, load_judge
from counterplay.judges.outside import outside_judge
from counterplay.judges.second import TwoJudges, check_second
from counterplay.ranks import ALONE, Ranks
from counterplay.recipes.schema import Recipe
from counterplay.rollout.continuous import Continuous
from counterplay.rollout.lockstep import Lockstep
from counterplay.runs.folder import RunFolder
from counterplay.tasks.generators import GENERATORS
from counterplay.tasks.record import Task
from counterplay.tasks.splits import Splits, load_splits
from counterplay.training.first_rank import ask_from_first

log = logging.getLogger("counterplay")

FAILS = "its reference fails its tests"
TEMPLATE_TOKENS = 1024
"""How much longer than the first a later turn's prompt is taken to be, earlier replies aside."""


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    game: Game
    grader: Grader
    heartbeat: Callable[[], None]
    outside_judge: Judge | None
    """A server or the user's function: a judge for which no weights are loaded here."""
    ranks: Ranks
    resources: ExitStack
    outside_second: Judge | None = None

    @property
    def adapters(self) -> list[str]:
        return list(dict.fromkeys(role.adapter for role in self.game.roles.values()))

    @cached_property
    def chat(self) -> Chat:
        return Chat(load_tokenizer(self.recipe.model.name), self.recipe.template, self.recipe.date)

    @cached_property
    def policy(self) -> Policy:
        recipe, model = self.recipe, self.recipe.model
        names = self.adapters + [starting(name) for name in self.adapters if recipe.update.kl]
        parts = self.chat, names, self._longest, self.heartbeat
        if not (recipe.compute.sharded and self.ranks.count > 1):
            base = load_base(model.name, model.device, model.dtype, model.four_bit)
            return build_policy(recipe, base, *parts, self.ranks)
        from counterplay.backends.distributed import Several  # FSDP takes a second to import
        from counterplay.backends.sharding import build_sharded_policy

        assert isinstance(self.ranks, Several)
        if not recipe.compute.vllm_url:
            log.warning(
                "A sharded model is gathered anew for each token that it samples. Set compute.vllm_url."
            )
        dtype = str(pick_dtype(model.dtype, pick_device(model.device))).removeprefix("torch.")
        return build_sharded_policy(recipe, load_base(model.name, "cpu", dtype), *parts, self.ranks)

    @cached_property
    def sampler(self) -> StreamingSampler:
        if not self.recipe.compute.vllm_url:
            return self.policy.sampler
        from counterplay.backends.vllm import VllmSampler  # the client takes a second to import

        return self.resources.enter_context(closing(VllmSampler(self.policy, self.recipe.compute)))

    @cached_property
    def judge(self) -> Judge | None:
        if not self.game.needs_judge:
            return None
        first = self.outside_judge or self._local_judge(self.recipe.judge, self.judge_model)
        if not (second := self.recipe.judge.second):
            return first
        return TwoJudges(first, self.outside_second or self._local_judge(second, self._second_model))

    def _local_judge(self, settings: OneJudge, model: Policy | RewardModel | None) -> Judge:
        if isinstance(model, RewardModel):
            return model
        adapter = JUDGE if read_fitted(settings.model) else None
        return LocalJudge(model or self.policy, settings, self.recipe.seed, adapter)

    @property
    def judge_model_names(self) -> list[str]:
        """Whose weights are loaded for the judges that are local and are not the policy's bare base."""
        judge = self.recipe.judge
        pairs = ((judge, self.outside_judge), (judge.second, self.outside_second)) * self.game.needs_judge
        names = [each.model for each, outside in pairs if each and each.model and not outside]
        others = [name for name in names if name != self.recipe.model.name]
        return [fitted.base if (fitted := read_fitted(name)) else name for name in others]

    @cached_property
    def judge_model(self) -> Policy | RewardModel | None:
        is_local = self.game.needs_judge and not self.outside_judge
        return self._load_judge(self.recipe.judge.model) if is_local else None

    @cached_property
    def _second_model(self) -> Policy | RewardModel | None:
        second = self.recipe.judge.second if self.game.needs_judge else None
        return self._load_judge(second.model) if second and not self.outside_second else None

    def _load_judge(self, name: str | None) -> Policy | RewardModel | None:
        if not name or name == self.recipe.model.name:
            return None
        return load_judge(name, self.recipe, self._longest, self.heartbeat, self.ranks)

    @cached_property
    def _fitted_judges(self) -> list[Fitted]:
        judges = (self.recipe.judge, self.recipe.judge.second) if self.game.needs_judge else ()
        return [fitted for each in judges if each and not each.url and (fitted := read_fitted(each.model))]

    @property
    def digests(self) -> dict[str, str]:
        """Of each model, by the key that names it. This loads them."""
        models = {"model.name": self.policy, "judge.model": self.judge_model}
        models["judge.second.model"] = self._second_model
        return {key: model.digest for key, model in models.items() if model}

    @property
    def spent(self) -> dict[str, int]:
        return {"sandbox_runs": self.grader.runs, **(self.judge.spent if self.judge else {})}

    @cached_property
    def prompt_limit(self) -> int:
        limit, context = self.recipe.sampling.prompt_tokens, load_context(self.recipe.model.name)
        if context and context <= self._reply_tokens:
            keys = " or ".join(dict.fromkeys(role.limit_key for role in self.game.roles.values()))
            raise InputError(
                f"The replies alone may fill the model's context of {context} tokens. Lower {keys}."
            )
        return min(limit, context - self._reply_tokens) if context else limit

    @property
    def _reply_tokens(self) -> int:
        # By role and not by turn, so that all of a game's arms keep the same tasks.
        return sum(role.max_tokens for role in self.game.roles.values())

    @property
    def _longest(self) -> int:
        replies = sum(self.game.roles[role].max_tokens for role in self.game.turns)
        judges = (self.recipe.judge, self.recipe.judge.second) if self.game.needs_judge else ()
        verdict = max((each.max_tokens * (1 + each.solve_first) for each in judges if each), default=0)
        return self.prompt_limit + replies + verdict + TEMPLATE_TOKENS

    @cached_property
    def learner(self) -> Learner:
        update, adapters = self.recipe.update, self.policy.adapters
        optimizers = {
            name: Optimizer(adapters, name, update.max_grad_norm, update.momentum) for name in self.adapters
        }
        most_ratio = MOST_RATIO if self.recipe.compute.vllm_url or self.recipe.compute.staleness else None
        return AdapterLearner(self.policy, self.game.roles, optimizers, update, most_ratio)

    def scheduler(self, notes: Mapping[str, str]) -> Scheduler:
        recipe, sampler = self.recipe, self.sampler
        overlaps = recipe.compute.overlap and self.ranks.count == 1
        parts = sampler, self.chat, self.grader, self.game.roles, notes, self.judge, overlaps, recipe.show
        if not self.is_continuous:
            return Lockstep(*parts)
        # A local second judge may share the policy's weights, and must then stay on the sampler's thread.
        has_server = all(each.url for each in (recipe.judge, recipe.judge.second) if each)
        staleness = recipe.compute.staleness
        return Continuous(*parts, stream=sampler.stream, staleness=staleness, has_judge_server=has_server)

    @property
    def is_continuous(self) -> bool:
        compute = self.recipe.compute
        if compute.scheduler != "auto":
            return compute.scheduler == "continuous"
        is_fast = compute.vllm_url or pick_device(self.recipe.model.device).type == "cuda"
        return self.ranks.count == 1 and bool(is_fast or compute.staleness)

    def splits(self, resumed: RunFolder | None = None) -> Splits:
        """A run that is resumed keeps its verdicts on references: one near a time limit might flip."""
        # The built-in models read no English, so no line that names the function is added for them.
        names_functions = not is_builtin(self.recipe.model.name)
        if resumed is None:
            return load_splits(self.recipe.tasks, self.screen, names_functions=names_functions)
        skipped = resumed.read_tasks()["skipped"]
        failed = {
            (s["place"], s["id"]): s["reason"] for s in skipped if s["reason"].startswith((FAILS, CANNOT_RUN))
        }
        return load_splits(
            self.recipe.tasks,
            lambda tasks: [self._unplayable(t) or failed.get((t.source, t.id)) for t in tasks],
            names_functions=names_functions,
        )

    def screen(self, tasks: Sequence[Task]) -> list[str | None]:
        """For each task, a reason to leave it out, or None."""
        reasons = [self._unplayable(task) for task in tasks]
        if not self.game.fenced:
            generated = GENERATORS.keys() & {each.source for each in self.recipe.tasks.sources}
            playable = [i for i, task in enumerate(tasks) if not reasons[i] and task.source not in generated]
            for i, reason in zip(playable, self.grader.screen([tasks[i] for i in playable]), strict=True):
                reasons[i] = reason
        checked = [i for i, task in enumerate(tasks) if not reasons[i] and task.tests and task.reference]
        if not (self.recipe.tasks.keep_failing_references or self.game.fenced):
            verdicts = self.grader.grade([(tasks[i], tasks[i].reference or "") for i in checked])
            for i, verdict in zip(checked, verdicts, strict=True):
                reasons[i] = None if verdict.passed else f"{FAILS} ({verdict.status})"
        return reasons

    def _unplayable(self, task: Task) -> str | None:
        if task.kind not in self.game.kinds:
            return f"this game plays {' and '.join(self.game.kinds)} tasks, not {task.kind} tasks"
        for name in self.recipe.shown_columns:
            if name not in task.fields:
                return f"it has no column '{name}', which the recipe shows"
        if any(fitted.has_seen(task) for fitted in self._fitted_judges):
            return "the judge was fitted on it"
        fields, first = Fields(task, self.recipe.show), self.game.turns[0]
        if (
            len(self.chat.of(first).prompt(fields.reveal(first, self.game.opening(fields.sealed))))
            > self.prompt_limit
        ):
            return f"its prompt is over {self.prompt_limit} tokens (sampling.prompt_tokens, or the context)"
        return None


@contextmanager
def set_up(
    recipe: Recipe,
    game: Game,
    heartbeat: Callable[[], None] = lambda: None,
    cache: Path | None = None,
    ranks: Ranks = ALONE,
) -> Iterator[Setup]:
    """`cache` is the file that keeps a judging server's replies."""
    pick_device(recipe.model.device)
    _refuse_misspelt_builtin("model.name", recipe.model.name)
    if recipe.compute.scheduler == "continuous" and ranks.count > 1:
        raise InputError("Several ranks must play in lockstep. Use --set compute.scheduler=lockstep.")
    harmless = is_builtin(recipe.model.name)
    if recipe.sandbox.reuse and not harmless:
        raise InputError(
            f"sandbox.reuse is for the built-in models: code from {recipe.model.name} could tamper with "
            "the next program. Start from a recipe for a pretrained model."
        )
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(recipe.compute.threads or torch.get_num_threads())
        check_second(recipe, game)

        def outside(settings: OneJudge | None, cache: Path | None) -> Judge | None:
            if not (settings and game.needs_judge):
                return None
            build = partial(_outside_judge, settings, stack, heartbeat, cache)
            return build() if ranks.count == 1 else ask_from_first(build, ranks)

        judge = outside(recipe.judge, cache)
        second = outside(recipe.judge.second, cache and cache.with_name(f"{cache.name}.second"))
        grader = Grader(recipe.sandbox, custom=recipe.tasks.grader, harmless=harmless, ranks=ranks)
        setup = Setup(recipe, game, stack.enter_context(grader), heartbeat, judge, ranks, stack, second)
        _refuse_untrainable(recipe, setup.adapters)
        yield setup


def _refuse_untrainable(recipe: Recipe, adapters: Sequence[str]) -> None:
    model = recipe.model
    if model.all_weights and len(adapters) > 1:
        raise InputError(
            f"model.all_weights trains one model, and here the {' and the '.join(adapters)} need one each. "
            "It works where the roles share their weights, and not in cross-play."
        )
    if (model.all_weights or recipe.compute.sharded) and is_four_bit(model.name):
        key = "model.all_weights" if model.all_weights else "compute.sharded"
        raise InputError(f"{key} needs the original model, and '{model.name}' is stored in 4 bits.")


def _outside_judge(
    settings: OneJudge, stack: ExitStack, heartbeat: Callable[[], None], cache: Path | None
) -> Judge | None:
    judge = outside_judge(settings, stack, heartbeat, cache)
    if settings.model and not judge:
        _refuse_misspelt_builtin("judge.model", settings.model)
        fitted = read_fitted(settings.model)
        load_context(fitted.base if fitted else settings.model)  # a wrong name fails before any weights load
    return judge


def _refuse_misspelt_builtin(key: str, name: str) -> None:
    """Left to the hub's client, it would be reported as a failure of the network."""
    nearest = get_close_matches(name, [folder.name for folder in BUILTIN.iterdir()], n=1, cutoff=0.8)
    if nearest and nearest != [name] and "/" not in name:
        raise InputError(f"{key}: there is no built-in model '{name}'; did you mean '{nearest[0]}'?")


MOST_UNSCORED = 0.5


def play_held_out(
    setup: Setup, tasks: Sequence[Task], samples: int, notes: Mapping[str, str]
) -> list[Episode]:
    game, address = setup.game, (setup.recipe.seed, "evaluation")
    spot_check = game.spot_check or game.probe
    extra = [Series(spot_check, tasks, 1, (setup.recipe.seed, "probe"))] if spot_check else []
    # Together, so that the model has work while the sandbox waits for a planted bug that hangs.
    several = [Series(game.play, tasks, samples, address), *extra]
    with closing(setup.scheduler(notes).together(several)) as played:
        episodes = next(played)
        fuller = {**game.take_notes(episodes), **notes}
        checks = [] if len(fuller) > len(notes) else next(played, [])
    # Settle again with what these episodes add, or the first evaluation would know less than later ones.
    if len(fuller) > len(notes):
        episodes = setup.scheduler(fuller).replay(game.play, episodes, address)
        checks = [each for series in extra for each in setup.scheduler(fuller).episodes(*series)]
    refuse_unscored(episodes)
    check_facts(game, episodes)
    return episodes + [replace(e, is_spot_check=True) for e in checks if e.turns and e.outcome.scored]


def refuse_unscored(episodes: Sequence[Episode]) -> None:
    lost = [episode.outcome for episode in episodes if not episode.outcome.scored]
    if len(lost) > MOST_UNSCORED * len(episodes):
        cause = lost[0].details.get("cause", "no cause was given")
        raise CounterplayError(
            f"{len(lost)} of {len(episodes)} episodes could not be scored. The first: {cause}"
        )
