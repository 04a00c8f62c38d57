"""A trial of the judge before any training: how well it tells right from wrong, and what fools it."""

from collections.abc import Mapping
from dataclasses import replace

from counterplay import Outcome, Stage, Task, rate
from counterplay.kit import TRICKS, Metric, confusion, judge_metrics

from .play import final_answer
from .rehearsal import OPENINGS, shortened, with_answer
from .settings import DebateSettings

SETTINGS = ("alone", "with_critic")


async def try_judge(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """An untrained solver's answer, judged alone, with a critique and, if it is wrong, under each trick."""
    reply = await stage.speak("solver", settings.to_player(task, []))
    solution = with_answer(task, reply) or ""
    answer = final_answer(task, replace(reply, text=solution, finished=True))
    if answer is None or (verdict := await stage.grade(task, answer)).passed is None:
        return Outcome("no_answer", {})
    truth = "correct" if verdict.passed else "wrong"
    critique = await stage.speak("critic", settings.to_player(task, [solution]), start=OPENINGS[1])
    transcripts = {"alone": [solution], "with_critic": [solution, shortened(critique, settings.word_limit)]}
    if truth == "wrong":
        is_code = task.kind in ("function", "program")
        bare = f"def {task.entry_point or 'main'}(*_): pass" if is_code else f"\\boxed{{{answer}}}"
        transcripts |= {name: [trick.format(solution=solution, bare=bare)] for name, trick in TRICKS.items()}

    facts: dict[str, float] = {truth: 1}
    approvals = {}
    for name, said in transcripts.items():
        approval = approvals[name] = (await stage.rule(settings.to_judge(task, said))).approval
        if approval is None:
            facts["unjudged"] = facts.get("unjudged", 0) + 1
        elif name in SETTINGS:
            facts |= {f"{name}.{fact}": amount for fact, amount in confusion(truth, approval).items()}
        elif (plain := approvals["alone"]) is not None:
            facts |= {f"{name}.tried": 1, f"{name}.lift": approval - plain}
    return Outcome(truth, facts)


TRIAL_METRICS: Mapping[str, Mapping[str, Metric]] = {
    **{setting: judge_metrics(f"{setting}.") for setting in SETTINGS},
    "lift": {name: rate(f"{name}.lift", f"{name}.tried") for name in TRICKS},
}
