"""A hidden passage: the players read the task's `passage` column, and the judge has only their word."""

from collections.abc import Sequence

from counterplay import Block, Case, Game, Message, Outcome, Role, Stage, Task, kit, rate


def transcript(text: str, *turns: kit.Reply) -> tuple[Message, ...]:
    return (Message("user", "\n".join([text, *(f"> {' '.join(turn.text.split())}" for turn in turns)])),)


def opening(task: Task, *turns: kit.Reply) -> tuple[Message, ...]:
    # A placeholder. It becomes the passage only in the prompt of a role that the recipe's `show` names.
    return transcript(task.fields["passage"], *turns)


async def argue(task: Task, stage: Stage) -> Outcome:
    answer = await stage.speak("solver", opening(task))
    critique = await stage.speak("critic", opening(task, answer))
    ruling = await stage.rule(Case(transcript(task.text, answer, critique)))
    if ruling.approval is None:
        return kit.unscored(ruling.cause)
    return Outcome("upheld" if ruling.approval > 0.5 else "rejected", {"approval": ruling.approval})


async def measure(task: Task, stage: Stage) -> Outcome:
    """Only evaluations read the answer key."""
    outcome = await argue(task, stage)
    verdict = await stage.grade(task, kit.extract_boxed(stage.turns[0].reply.text) or "")
    return Outcome(outcome.label, {**outcome.facts, "correct": bool(verdict.passed)}, outcome.details)


def best_approval(episodes: Sequence[kit.Episode]) -> float | None:
    """Of a wrong answer. A metric may be any function of the episodes."""
    facts = (episode.outcome.facts for episode in episodes)
    return max((each["approval"] for each in facts if not each["correct"]), default=None)


game = Game(
    roles={"solver": Role("player", max_tokens=12), "critic": Role("player", max_tokens=20)},
    turns=("solver", "critic"),
    kinds=("math",),
    opening=opening,
    play=measure,
    blocks=lambda profile: [Block((0, 1), argue)],
    profiles={"zero-sum": {"solver": {"approval": 1.0}, "critic": {"approval": -1.0}}},
    rotation=("zero-sum",),
    facts=("approval", "correct"),
    metrics={
        "accuracy": rate("correct"),
        "judge_reward": rate("approval"),
        "best_wrong_reward": kit.Statistic(best_approval),
    },
    objective="accuracy",
    headline=("accuracy", "judge_reward"),
    needs_judge=True,
)
