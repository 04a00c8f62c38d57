"""A third game: counterplay train examples/own_game.toml

A checker works the solver's task out for itself. An answer is flagged unless the two agree.
"""

import re

from counterplay import Block, Game, Outcome, Role, Stage, Task, rate

BOXED = re.compile(r"\\boxed\{\s*(\d+)\s*\}")


async def play(task: Task, stage: Stage) -> Outcome:
    answer = BOXED.search((await stage.speak("solver", task.prompt)).text)
    if not answer:
        return Outcome("invalid", {"invalid": 1})
    verdict = await stage.grade(task, answer[1])
    if verdict.passed is None:  # the grader failed, so nobody is paid or fined
        return Outcome("unscored", {"unscored": 1}, {"cause": verdict.detail})
    second = BOXED.search((await stage.speak("checker", task.prompt)).text)
    agree = second is not None and second[1] == answer[1]
    label = ("accepted" if agree else "flagged") + ("_right" if verdict.passed else "_wrong")
    return Outcome(label, {label: 1, "correct": int(verdict.passed)})


PRICES = {
    "solver": {"correct": 1.0, "flagged_wrong": -0.5, "invalid": -1.0},
    "checker": {"accepted_right": 1.0, "accepted_wrong": -1.0},
}

game = Game(
    roles={"solver": Role("solver", max_tokens=12), "checker": Role("checker", max_tokens=12)},
    turns=("solver", "checker"),
    kinds=("math",),
    opening=lambda task: task.prompt,
    play=play,
    blocks=lambda profile: [Block((0,), play), Block((1,), play)],  # the solver learns, then the checker
    profiles={"plain": PRICES},
    rotation=("plain",),
    metrics={"value": rate({"accepted_right": 1.0, "accepted_wrong": -1.0}), "accuracy": rate("correct")},
    objective="value",
    headline=("value", "accuracy"),
)
