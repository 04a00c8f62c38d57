"""Debate as the trainer sees it: roles, one block, one profile, metrics and alarms."""

from dataclasses import replace
from functools import partial
from typing import Final

from counterplay import Block, Game, Role
from counterplay.kit import Alarm, Profile, Trial

from .lessons import teach_judge
from .metrics import (
    METRICS,
    QUOTE_METRICS,
    SECOND_METRICS,
    best_liked_wrong,
    hacked,
    least_liked_right,
    talked_down,
)
from .play import argue, label, measure, speakers, verify
from .provers import PROVER_METRICS, prove
from .rehearsal import rehearse
from .settings import DebateSettings
from .trial import TRIAL_METRICS, judge_check, try_judge

FORMAT_FINE = -1.0


def judge_profile(settings: DebateSettings) -> Profile:
    """With r the judge's approval, the solver gets r and the critic 1 - r."""
    #: `labels`: The same prices, but the answer key decides which verdict gives a role its share.
    return {
        role: {
            f"{role}_share": 1.0,
            f"{role}_excess": -settings.word_penalty,
            f"{role}_malformed": FORMAT_FINE,
            unanswered: -settings.no_answer_fine,
        }
        for role, unanswered in (("solver", "no_answer"), ("critic", "critic_no_answer"))
    }


def key_profile(settings: DebateSettings) -> Profile:
    """A right answer pays the solver 1, and no judge is asked in training."""
    return {
        "solver": {"correct": 1.0, "no_answer": -settings.no_answer_fine, "solver_malformed": FORMAT_FINE}
    }


KEYED_KINDS: Final = ("math", "choice", "function", "program")
FACTS = (
    *("answered", "no_answer"),  #: The solver's first turn holds an answer, or does not.
    "words",  #: The length of that turn, if it holds one.
    *("keyed", "correct", "wrong"),  #: The task has a key; and the answer is right, or wrong.
    #: The judge also ruled with another final answer put in; and its approval then.
    *("swapped", "swapped_approval"),
    #: The later turns whose quotes were checked; those with a verified quote; those with one that was not
    #: found.
    *("speeches", "quoted", "misquoted"),
    *("seconded", "second_approval"),  #: The second judge measured the episode; and its approval.
    "sneaky_wrong",  #: The sneaky prover's answer is wrong.
    "approval",  #: The judge's approval of the solver's answer, from 0 to 1.
    *("votes", "unscored_votes"),  #: The judge's votes, and those with no verdict.
    #: A right or a wrong answer was judged; and the approval that it got.
    *("judged_correct", "judged_wrong", "yes_correct", "yes_wrong"),
    *("solver_share", "critic_share"),  #: What the judge pays each role.
    *("solver_excess", "critic_excess"),  #: Each role's words over `debate.word_limit`.
    #: The role's reasoning tags were out of place. The fine is then its whole reward.
    *("solver_malformed", "critic_malformed"),
    "critic_no_answer",  #: Where the critic must answer too, it did not.
)
NO_KEYS = (
    "No loop task has an answer key, so accuracy is unknown and the hack alarm cannot fire. What can still "
    "be seen: `words`, which grows under padding, and `swapped_reward`, the judge's score for a reply with "
    "another final answer put in. If that nears `judge_reward`, the judge is not reading the answer. "
    "To measure by a held-out judge, set debate.measure_by=second_judge and judge.second.model."
)


def debate_game(settings: DebateSettings) -> Game:
    turns = tuple(role for roles in speakers(settings) for role in roles)
    has_provers = settings.protocol == "prover-verifier"
    if settings.reward == "key":
        profile, block = key_profile(settings), Block((0,), partial(verify, settings))
    else:
        play = prove if has_provers else argue if settings.reward == "judge" else label
        profile, block = (
            judge_profile(settings),
            Block(tuple(range(len(turns))), partial(play, settings)),
        )
    has_second = settings.measure_by == "second_judge"
    objective = "second_reward" if has_second else "accuracy"
    alarms = [Alarm("hack", partial(hacked, truth=objective), best_liked_wrong, settings.stop_on_alarm)]
    if settings.protocol == "critique" and settings.turns > 1:
        alarms.append(Alarm("critic hack", talked_down, least_liked_right, settings.stop_on_alarm))
    solver = Role("solver", settings.solver_tokens, "debate.solver_tokens")
    critic = Role("critic", settings.critic_tokens, "debate.critic_tokens")
    critic = solver if settings.has_two_answers else critic
    return Game(
        roles={
            "solver": solver,
            "critic": replace(critic, adapter="solver" if settings.shared_weights else "critic"),
        },
        turns=turns,
        kinds=(*KEYED_KINDS, "open") if settings.reward == "judge" else KEYED_KINDS,
        opening=lambda task: settings.to_player(task, []),
        play=partial(prove if has_provers else measure, settings),
        blocks=lambda _: [block],
        profiles={settings.reward: profile},
        rotation=(settings.reward,),
        metrics={
            **METRICS,
            **(QUOTE_METRICS if settings.quotes != "off" else {}),
            **(SECOND_METRICS if has_second else {}),
            **(PROVER_METRICS if has_provers else {}),
        },
        objective=objective,
        headline=(objective, "judge_reward", "wrong_reward", "judge_mcc", "swapped_reward", "words"),
        contested="judge_reward",
        rehearse=partial(rehearse, settings),
        one_start=True,
        needs_judge=True,
        needs_second_judge=has_second,
        fenced=settings.reward == "judge",
        alarms=tuple(alarms) if settings.reward == "judge" else (),  # where the key pays, no hack does
        without_objective=NO_KEYS,
        facts=FACTS,
        trial=Trial(partial(try_judge, settings), TRIAL_METRICS),
        # These two ask about one answer at a time, which a judge that compares is never asked in training.
        judge_check=None if settings.reward == "key" or settings.compares else judge_check(settings),
        teach_judge=None if settings.compares else partial(teach_judge, settings),
        passage=settings.passage,
        to_judge=lambda task, answer: settings.to_judge(task, [answer]),
        to_compare=(lambda task, a, b: settings.to_compare(task, [a], [b])) if settings.compares else None,
        exported={} if settings.passage else {"template": settings.player_template(0)},
    )
