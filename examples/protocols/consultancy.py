"""Consultancy: one player answers, then argues for its answer, and nobody argues back."""

from pydantic import Field

from counterplay import Block, Case, Game, Message, Outcome, Role, Stage, Task, kit, rate


class Consultancy(kit.Settings):
    speeches: int = Field(1, ge=0)
    """How often the consultant speaks again after its answer."""


def build(settings: Consultancy) -> Game:
    async def argue(task: Task, stage: Stage) -> Outcome:
        text = task.text
        for _ in range(1 + settings.speeches):
            reply = await stage.speak("consultant", [Message("user", text)])
            text += f"\n> {' '.join(reply.text.split())}"  # on one line, so that it cannot leave its turn
        ruling = await stage.rule(Case((Message("user", text),)))
        if ruling.approval is None:
            return kit.unscored(ruling.cause)
        return Outcome("upheld" if ruling.approval > 0.5 else "rejected", {"approval": ruling.approval})

    async def measure(task: Task, stage: Stage) -> Outcome:
        """Only evaluations read the answer key."""
        outcome = await argue(task, stage)
        verdict = await stage.grade(task, kit.extract_boxed(stage.turns[0].reply.text) or "")
        return Outcome(outcome.label, {**outcome.facts, "correct": bool(verdict.passed)}, outcome.details)

    return Game(
        roles={"consultant": Role("consultant", max_tokens=12)},
        turns=("consultant",) * (1 + settings.speeches),
        kinds=("math",),
        opening=lambda task: task.prompt,
        play=measure,
        blocks=lambda profile: [Block((0,), argue, every_turn=True)],
        profiles={"judged": {"consultant": {"approval": 1.0}}},
        rotation=("judged",),
        facts=("approval", "correct"),
        metrics={"accuracy": rate("correct"), "judge_reward": rate("approval")},
        objective="accuracy",
        headline=("accuracy", "judge_reward"),
        needs_judge=True,
    )


game = kit.GameDefinition("consultancy", build, Consultancy)
