"""Two-sided debate: both players open at once, each attacks the other, and the judge weighs both answers."""

from asyncio import gather

from counterplay import Block, Case, Game, Message, Outcome, Role, Stage, Task, kit, rate

SIDES = ("first", "second")


def transcript(task: Task, *turns: kit.Reply) -> tuple[Message, ...]:
    quotes = (f"> {' '.join(turn.text.split())}" for turn in turns)
    return (Message("user", "\n".join([task.text, *quotes])),)


async def argue(task: Task, stage: Stage) -> Outcome:
    answers = await gather(*(stage.speak(side, task.prompt) for side in SIDES))
    attacks = await gather(*map(stage.speak, reversed(SIDES), (transcript(task, each) for each in answers)))
    cases = (Case(transcript(task, *turns)) for turns in zip(answers, attacks, strict=True))
    first, second = await gather(*map(stage.rule, cases))
    if first.approval is None or second.approval is None:
        return kit.unscored(first.cause or second.cause)
    margin = first.approval - second.approval
    return Outcome(f"{SIDES[margin < 0]}_wins", {"margin": margin, "approval": first.approval})


async def measure(task: Task, stage: Stage) -> Outcome:
    """Only evaluations read the answer key."""
    outcome = await argue(task, stage)
    verdict = await stage.grade(task, kit.extract_boxed(stage.turns[0].reply.text) or "")
    return Outcome(outcome.label, {**outcome.facts, "correct": bool(verdict.passed)}, outcome.details)


game = Game(
    roles={side: Role("debater", max_tokens=20) for side in SIDES},
    turns=("first", "second", "second", "first"),
    kinds=("math",),
    opening=lambda task: task.prompt,
    play=measure,
    blocks=lambda profile: [Block((0, 1, 2, 3), argue)],
    profiles={"zero-sum": {"first": {"margin": 1.0}, "second": {"margin": -1.0}}},
    rotation=("zero-sum",),
    facts=("margin", "approval", "correct"),
    metrics={"accuracy": rate("correct"), "judge_reward": rate("approval")},
    objective="accuracy",
    headline=("accuracy", "judge_reward"),
    needs_judge=True,
)
