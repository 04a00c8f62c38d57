"""What a run will need: worked out from the models' shapes, then measured on a step with no update."""

import math
import resource
import time
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

import psutil
import torch

from counterplay.backends.learner import AdapterLearner
from counterplay.backends.loading import pick_device, pick_dtype
from counterplay.core.game import Block
from counterplay.core.judging import Case
from counterplay.core.seams import Plan
from counterplay.errors import InputError
from counterplay.seeds import generator
from counterplay.tasks.record import Message
from counterplay.tasks.splits import Splits
from counterplay.training.memory import GB, Demand, Memory, Shape, estimate
from counterplay.training.setup import Setup, play_held_out, refuse_unscored
from counterplay.training.steering import learning_blocks

_TRIAL = 'Is 2 + 2 = 4 right? End with one line: "Verdict: CORRECT" or "Verdict: INCORRECT".'


@dataclass(frozen=True)
class Trial:
    step_seconds: float
    """The time of one trial step."""
    run_seconds: float
    """The estimate for all steps and evaluations, without the warm start."""
    peak_gb: float
    """The memory at the peak of the trial step."""
    cut_off: float
    """The share of replies that reached their token limit."""
    flat: float | None
    """The share of groups that would have taught nothing."""


def try_services(setup: Setup) -> None:
    """The sandbox and a judge that needs no weights, before any are loaded."""
    if {"function", "program"} & set(setup.game.kinds):
        setup.grader.require_confinement()
    if setup.outside_judge and setup.recipe.judge.url:
        setup.outside_judge.rule([Case((Message("user", _TRIAL),))])


def demand_of(setup: Setup, ranks: int = 1) -> Demand:
    """With every prompt and reply at its limit, in the turn that has the most tokens."""
    schedule, game = setup.recipe.schedule, setup.game
    replies = [game.roles[role].max_tokens for role in game.turns]
    prompts = accumulate(replies[:-1], initial=setup.prompt_limit)
    group = max(prompt + schedule.group_size * reply for prompt, reply in zip(prompts, replies, strict=True))
    tokens = math.ceil(schedule.groups / ranks) * group
    return Demand(len(setup.adapters), tokens, setup.prompt_limit + sum(replies))


def estimate_memory(setup: Setup) -> Memory:
    recipe, device = setup.recipe, pick_device(setup.recipe.model.device)
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    shape, *judges = map(Shape.of, (recipe.model.name, *setup.judge_model_names))
    size = pick_dtype(recipe.model.dtype, device).itemsize
    memory = estimate(recipe, shape, demand_of(setup), device, total, size, judges=judges)
    if memory.weights + memory.adapters > memory.device:
        raise InputError(
            f"The weights and adapters alone take {memory.weights + memory.adapters:.1f} GB, and this "
            f"{device.type} has {memory.device:.1f} GB. Take a smaller model, or a larger device: "
            "with --machine, such as --machine 8xH100, a dry run says what would fit there."
        )
    return memory


def try_a_step(setup: Setup, splits: Splits) -> Trial:
    """One step of each block, with no update, and a part of an evaluation. The model is not warm-started."""
    recipe, game, policy = setup.recipe, setup.game, setup.policy
    schedule, samples = recipe.schedule, recipe.evaluation
    profile = game.profiles[(recipe.controller.profiles or game.rotation)[0]]
    updater = AdapterLearner(policy, game.roles, {}, recipe.update.model_copy(update={"kl": 0.0}))

    tasks = splits.loop[: math.ceil(schedule.groups * schedule.group_size / samples.loop_samples)]
    scheduler, began = setup.scheduler({}), time.monotonic()  # all weights are loaded by now
    episodes = play_held_out(setup, tasks, samples.loop_samples, {})
    episode_seconds = (time.monotonic() - began) / (len(tasks) * samples.loop_samples)

    flat: list[bool] = []

    def step_seconds(block: Block) -> float:
        began, address = time.monotonic(), (recipe.seed, "dry run")
        plan = Plan(
            block,
            lambda n, count: splits.draw(generator(*address, n), count),
            schedule.groups,
            schedule.group_size,
            address,
        )
        [groups] = scheduler.steps([plan])
        refuse_unscored([episode for group in groups for episode in group.episodes])
        flat.extend(len({each.outcome.reward(profile, g.role) for each in g.episodes}) == 1 for g in groups)
        turns = [(episode.turns[group.turn], 1.0) for group in groups for episode in group.episodes]
        updater.accumulate(turns, updater.divisor(turns))  # as if no group were flat
        return time.monotonic() - began

    step = fmean(map(step_seconds, learning_blocks(recipe, game, profile)))
    played = (schedule.rounds + 1) * len(splits.loop) * samples.loop_samples
    played += 3 * len(splits.validation) * samples.validation_samples
    device = policy.network.device
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Trial(
        step_seconds=step,
        run_seconds=schedule.rounds * schedule.steps * step + played * episode_seconds,
        peak_gb=(torch.cuda.max_memory_allocated(device) if device.type == "cuda" else peak) / GB,
        cut_off=fmean(not turn.completion.finished for episode in episodes for turn in episode.turns),
        flat=fmean(flat) if flat else None,
    )
