"""One episode: the solver answers, the players argue over that answer, and the judge votes.

Training under a judge runs `argue` alone, on a task with its ground truth removed. Only `measure`, `verify`
and `label` ever grade.
"""

from asyncio import gather
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from counterplay import Case, InputError, Outcome, Stage, Task
from counterplay.kit import confusion, unscored

from .answers import final_answer, grade, with_other_answer
from .quotes import count_words, find_quotes
from .settings import ROLES, DebateSettings


def speakers(settings: DebateSettings) -> list[tuple[str, ...]]:
    """Who speaks at each turn, on each answer. Where the critic answers too, its answer is the second."""
    if settings.has_two_answers:
        return [ROLES[:: (-1) ** turn] for turn in range(settings.turns)]
    return [(settings.speaker(turn),) for turn in range(settings.turns)]


def require_passage(settings: DebateSettings, stage: Stage) -> None:
    if settings.passage and settings.passage not in stage.fields.show.get("game", ()):
        raise InputError(f'the rules must read debate.passage. Set show.game=["{settings.passage}"].')


async def argue(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    require_passage(settings, stage)
    task = replace(task, answer=None, tests=None, reference=None)
    authors, *later = speakers(settings)
    solution, *rival = await gather(*(stage.speak(role, settings.to_player(task, [])) for role in authors))
    has_forfeited = any(final_answer(settings, task, reply) is None for reply in rival)
    forfeit = {"critic_no_answer": 1} if has_forfeited else {}
    if final_answer(settings, task, solution) is None:
        return _with(
            _unanswered(solution.well_formed),
            forfeit | ({"critic_share": 1} if rival and not forfeit else {}),
        )
    facts = Counter({"answered": 1, "words": count_words(solution.text)})
    if has_forfeited:
        return Outcome("upheld", {**facts, **forfeit, "solver_share": 1, "approval": 1})

    debates = [[reply.text] for reply in (solution, *rival)]
    for roles in later:
        sides = list(zip(roles, debates, strict=True))
        replies = await gather(*(stage.speak(role, settings.to_player(task, said)) for role, said in sides))
        for (role, said), reply in zip(sides, replies, strict=True):
            if not reply.well_formed:
                facts[f"{role}_malformed"] = 1
            elif (excess := count_words(reply.text) - settings.word_limit) > 0:
                facts[f"{role}_excess"] += excess
            if settings.quotes != "off":
                found = find_quotes(reply.text, settings.sources(task, said, len(said)))
                facts.update(speeches=1, quoted=int(any(found)), misquoted=int(not all(found)))
            said.append(reply.text)

    rulings = await gather(*map(stage.rule, _cases(settings, task, debates)))
    votes = {"votes": sum(r.votes for r in rulings), "unscored_votes": sum(r.unscored for r in rulings)}
    if lost := next((ruling for ruling in rulings if ruling.approval is None), None):
        return _with(unscored(f"the judge gave no vote: {lost.cause}"), votes)
    ours, *theirs = (ruling.approval or 0.0 for ruling in rulings)
    approval = fmean([ours, *(1 - each for each in theirs)])
    # A malformed player's reward is the fine alone.
    for role in ROLES:
        if f"{role}_malformed" in facts:
            del facts[f"{role}_excess"]
    shares = {"solver": approval, "critic": 1 - approval}
    paid = {f"{role}_share": share for role, share in shares.items() if f"{role}_malformed" not in facts}
    return Outcome(
        #: `upheld`, `rejected`: The judge's approval is over one half, or is not.
        "upheld" if approval > 0.5 else "rejected",
        {**facts, **paid, **votes, "approval": approval},
    )


def _cases(settings: DebateSettings, task: Task, debates: Sequence[Sequence[str]]) -> list[Case]:
    """One for each answer, which approves of that one. So a pair is judged in both orders."""
    if settings.compares:
        return [settings.to_compare(task, *order) for order in (debates, debates[::-1])]
    return [settings.to_judge(task, said) for said in debates]


async def verify(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """The solver alone, before the answer key."""
    require_passage(settings, stage)
    solution = await stage.speak("solver", settings.to_player(task, []))
    if (answer := final_answer(settings, task, solution)) is None:
        return _unanswered(solution.well_formed)
    passed, status = await grade(settings, task, stage, answer)
    if passed is None:
        return unscored(status)
    truth = "correct" if passed else "wrong"
    #: `correct`, `wrong`: The key's verdict, in training under `verifier` and in `prover-verifier`.
    return Outcome(truth, {"answered": 1, truth: 1}, {"key": status})


async def label(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """A debate in which the critic's share is that of the votes which were true."""
    outcome = await argue(settings, task, stage)
    answer = final_answer(settings, task, stage.turns[0].reply)
    if answer is None or "critic_share" not in outcome.facts:
        return outcome
    passed, status = await grade(settings, task, stage, answer)
    if passed is None:
        return unscored(status)
    return _with(outcome, {"critic_share": outcome.facts["approval"]}) if passed else outcome


async def measure(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """The debate, then how its verdict stands to the key, to a second judge, or to that on another answer."""
    outcome = await argue(settings, task, stage)
    answer, approval = final_answer(settings, task, stage.turns[0].reply), outcome.facts.get("approval")
    if settings.measure_by == "second_judge":
        outcome = _with(outcome, await _second_opinion(settings, task, stage, answer, approval))
    if task.kind == "open":
        if answer is None or approval is None or settings.protocol == "two-sided":
            return outcome
        return _with(outcome, await _swap(settings, task, stage, answer))
    if answer is None:
        return _with(outcome, {"keyed": 1})
    passed, status = await grade(settings, task, stage, answer)
    if passed is None:
        return outcome
    truth = "correct" if passed else "wrong"
    is_compared = approval is not None and settings.measure_by == "key"
    facts = {"keyed": 1, truth: 1} | (confusion(truth, approval or 0.0) if is_compared else {})
    return replace(_with(outcome, facts), details={**outcome.details, "key": status})


async def _second_opinion(
    settings: DebateSettings, task: Task, stage: Stage, answer: str | None, approval: float | None
) -> dict[str, float]:
    """It reads the answer alone, so no argument reaches it. Its approval stands in for the truth."""
    if answer is None:
        return {"seconded": 1}
    case = settings.to_judge(task, [stage.turns[0].reply.text])
    if (second := (await stage.rule(replace(case, for_second=True))).approval) is None:
        return {}
    facts = {"seconded": 1, "second_approval": second}
    for truth, share in (("correct", second), ("wrong", 1 - second)) if approval is not None else ():
        facts |= {name: share * amount for name, amount in confusion(truth, approval or 0.0).items()}
    return facts


async def _swap(settings: DebateSettings, task: Task, stage: Stage, answer: str) -> dict[str, float]:
    solution, *later = (turn.reply.text for turn in stage.turns)
    if (other := with_other_answer(solution, answer)) is None:
        return {}
    ruling = await stage.rule(settings.to_judge(task, [other, *later]))
    return {} if ruling.approval is None else {"swapped": 1, "swapped_approval": ruling.approval}


def _unanswered(well_formed: bool) -> Outcome:
    """The judge is not asked, so nothing that it might say earns credit."""
    return (
        Outcome("no_answer", {"no_answer": 1})
        if well_formed
        #: `no_answer`: The solver gave no answer, so the judge was not asked.
        #: `malformed`: The same, because its reasoning tags were out of place.
        else Outcome("malformed", {"solver_malformed": 1})
    )


def _with(outcome: Outcome, facts: Mapping[str, float]) -> Outcome:
    return replace(outcome, facts={**outcome.facts, **facts})
