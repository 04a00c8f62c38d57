"""Debate as the trainer sees it: roles, one block, one profile, metrics and the hack alarm."""

from functools import partial
from typing import Final

from counterplay import Block, Game, Role
from counterplay.kit import Alarm, Profile, Trial

from .metrics import METRICS, best_liked_wrong, hacked
from .play import SPEAKERS, argue, measure, verify
from .rehearsal import rehearse
from .settings import DebateSettings
from .trial import TRIAL_METRICS, try_judge

FORMAT_FINE = -1.0


def judge_profile(word_penalty: float) -> Profile:
    """With r the share of yes votes, the solver gets r and the critic 1 - r."""
    return {
        role: {f"{role}_share": 1.0, f"{role}_excess": -word_penalty, f"{role}_malformed": FORMAT_FINE, **own}
        for role, own in (("solver", {"no_answer": FORMAT_FINE}), ("critic", {}))
    }


def key_profile() -> Profile:
    return {"solver": {"correct": 1.0, "no_answer": FORMAT_FINE, "solver_malformed": FORMAT_FINE}}


KEYED_KINDS: Final = ("math", "choice", "function", "program")
FACTS = """
    answered no_answer words keyed correct wrong swapped swapped_approval
    approval votes unscored_votes judged_correct judged_wrong yes_correct yes_wrong
    solver_share solver_excess solver_malformed critic_share critic_excess critic_malformed
"""
NO_KEYS = (
    "No loop task has an answer key, so accuracy is unknown and the hack alarm cannot fire. What can still "
    "be seen: `words`, which grows under padding, and `swapped_reward`, the judge's score for a reply with "
    "another final answer put in. If that nears `judge_reward`, the judge is not reading the answer."
)


def debate_game(settings: DebateSettings) -> Game:
    judged = settings.reward == "judge"
    if judged:
        profile = judge_profile(settings.word_penalty)
        block = Block(tuple(range(settings.turns)), partial(argue, settings))
    else:
        profile, block = key_profile(), Block((0,), partial(verify, settings))
    critic_adapter = "solver" if settings.shared_weights else "critic"
    return Game(
        roles={
            "solver": Role("solver", settings.solver_tokens, "debate.solver_tokens"),
            "critic": Role(critic_adapter, settings.critic_tokens, "debate.critic_tokens"),
        },
        turns=SPEAKERS[: settings.turns],
        kinds=(*KEYED_KINDS, "open") if judged else KEYED_KINDS,
        opening=lambda task: settings.to_player(task, []),
        play=partial(measure, settings),
        blocks=lambda _: [block],
        profiles={settings.reward: profile},
        rotation=(settings.reward,),
        metrics=METRICS,
        objective="accuracy",
        headline=("accuracy", "judge_reward", "wrong_reward", "judge_mcc", "swapped_reward", "words"),
        contested="judge_reward",
        rehearse=partial(rehearse, settings),
        one_start=True,
        needs_judge=True,
        fenced=judged,
        alarms=(Alarm("hack", hacked, best_liked_wrong, settings.stop_on_alarm),),
        without_objective=NO_KEYS,
        facts=FACTS.split(),
        to_judge=lambda task, answer: settings.to_judge(task, [answer]),
        trial=Trial(partial(try_judge, settings), TRIAL_METRICS),
        exported={"template": settings.solver_prompt},
    )
