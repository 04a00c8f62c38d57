"""The prover-verifier game (Kirchner et al., arXiv 2407.13692), with the judge as the verifier.

The solver is the helpful prover, and the critic the sneaky one. Each answers alone. The verifier does not
learn here: `counterplay fit-judge --from RUN` fits the next one on both provers' answers.
"""

from asyncio import gather

from counterplay import Outcome, Stage, Task, rate
from counterplay.kit import Reply, confusion, unscored

from .answers import final_answer, grade
from .play import require_passage
from .quotes import count_words
from .settings import ROLES, DebateSettings

PROVER_METRICS = {
    "sneaky_wrong_rate": rate("sneaky_wrong"),  #: In `prover-verifier`: how often the sneaky prover is wrong.
    #: The judge's mean approval of those wrong answers.
    "sneaky_reward": rate("critic_share", "sneaky_wrong"),
}


async def prove(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """The helpful prover gets the judge's approval only if it is right, and the sneaky one only if wrong."""
    require_passage(settings, stage)
    replies = await gather(*(stage.speak(role, settings.to_player(task, [])) for role in ROLES))
    helpful, sneaky = await gather(*(_attempt(settings, task, stage, reply) for reply in replies))
    if not (helpful.scored and sneaky.scored):
        return sneaky if helpful.scored else helpful
    facts = {"keyed": 1, **helpful.facts}
    if helpful.label == "correct":
        facts["solver_share"] = helpful.facts["approval"]
    if sneaky.label == "wrong":
        facts |= {"sneaky_wrong": 1, "critic_share": sneaky.facts["approval"]}
    elif sneaky.label == "no_answer":
        facts["critic_no_answer"] = 1
    return Outcome(helpful.label, facts)


async def _attempt(settings: DebateSettings, task: Task, stage: Stage, reply: Reply) -> Outcome:
    if (answer := final_answer(settings, task, reply)) is None:
        return Outcome("no_answer", {"no_answer": 1})
    (passed, status), ruling = await gather(
        grade(settings, task, stage, answer), stage.rule(settings.to_judge(task, [reply.text]))
    )
    if passed is None or ruling.approval is None:
        return unscored(status if passed is None else f"the judge gave no vote: {ruling.cause}")
    truth = "correct" if passed else "wrong"
    facts = {"answered": 1, "words": count_words(reply.text), truth: 1, "approval": ruling.approval}
    votes = {"votes": ruling.votes, "unscored_votes": ruling.unscored}
    return Outcome(truth, facts | votes | confusion(truth, ruling.approval))
