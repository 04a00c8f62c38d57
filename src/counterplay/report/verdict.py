"""Whether training helped, in the words that a report opens with. It claims what the intervals bear out."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from counterplay.report.reading import Study
from counterplay.runs.comparison import UNDEFINED, Summary, cell, compare_arms, mean_interval
from counterplay.runs.rival import below_abstaining


def sentences(study: Study) -> Iterator[str]:
    comparison = study.comparison
    objective, baseline = comparison["objective"], comparison["baseline"]
    for name, arm in comparison["arms"].items():
        runs = arm["runs"]
        moved = moves(runs, objective, study.arms[name][0].presentation.beside) or "nothing was measured"
        text = f"{name} ({counted(len(runs), 'seed')}): {moved}."
        fell = all(
            (run["final"][objective]["high"] or 0) < (run["peak"][objective]["low"] or 0) for run in runs
        )
        if fell:
            text += f" Its {spoken(objective)} had peaked at {arm['peak']['value']:.2f}."
        for alarm in sorted({alarm["name"] for run in runs for alarm in run["alarms"]}):
            count = sum(any(each["name"] == alarm for each in run["alarms"]) for run in runs)
            text += f" The {alarm} alarm fired" + (
                f" in {count} of {len(runs)} runs." if len(runs) > 1 else "."
            )
        if (difference := arm.get("difference", {}).get(objective)) and difference["low"] is not None:
            side = (
                "above" if difference["low"] > 0 else "below" if difference["high"] < 0 else "within noise of"
            )
            text += f" It ends {side} {baseline}."
        yield text
    if unfinished := [
        f"{run.name} (round {run.state.finished_rounds} of {run.recipe.schedule.rounds})"
        for run in study.runs
        if not run.summary
    ]:
        yield f"Not finished, and so in no table: {'; '.join(unfinished)}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spoken(metric: str) -> str:
    return metric.replace("_", " ")


def moves(runs: Sequence[Summary], objective: str, beside: Sequence[str]) -> str:
    """How the objective moved, and what must stand beside it. What never happened is left out."""
    ends = [run[when] for run in runs for when in ("initial", "final")]
    seen = [metric for metric in beside if any(end.get(metric, {}).get("value") for end in ends)]
    return ", ".join(filter(None, (move(runs, metric) for metric in (objective, *seen))))


def move(runs: Sequence[Summary], metric: str) -> str | None:
    before, after = (
        [run[when].get(metric, {}).get("value") for run in runs] for when in ("initial", "final")
    )
    if None in before or None in after:
        return None
    return f"{spoken(metric)} went from {fmean(before):.2f} to {fmean(after):.2f}"


Arms = Mapping[str, Sequence[Summary]]
_EFFECTS = {1: "helped", -1: "did harm", 0: "made no clear difference"}
_NOT_THE_SOLVER = "raised the principal value, but did not clearly improve the solver"


def verdict(study: Study) -> str:
    objective, beside = study.comparison["objective"], study.runs[0].presentation.beside
    if finished := {name: arm["runs"] for name, arm in study.comparison["arms"].items()}:
        return " ".join(_weigh(finished, objective, beside, "On the validation tasks"))
    so_far = {
        name: [
            {"initial": run.loop[0]["metrics"], "final": kept[-1]["metrics"], "alarms": run.state.alarms}
            for run in runs
            if (kept := [row for row in run.loop[1:] if row["round"] not in run.undone])
        ]
        for name, runs in study.arms.items()
    }
    if not any(so_far.values()):
        return "Not finished, and no round of training has been measured yet."
    started = {name: runs for name, runs in so_far.items() if runs}
    return " ".join(
        ["Not finished.", *_weigh(started, objective, beside, "So far, on the loop tasks", rank=False)]
    )


def _weigh(arms: Arms, objective: str, beside: Sequence[str], where: str, rank: bool = True) -> Iterator[str]:
    arms = {name: runs for name, runs in arms.items() if move(runs, objective)}
    if not arms:
        yield f"Nothing says whether training helped: {spoken(objective)} is undefined on these tasks."
        return
    trends: dict[str, list[str]] = {}
    for name, runs in arms.items():
        trends.setdefault(_effect(runs, objective), []).append(name)
    best = max(arms, key=lambda name: fmean(run["final"][objective]["value"] for run in arms[name]))
    if len(arms) == 1:
        yield f"Training {next(iter(trends))}. {where}, {moves(arms[best], objective, beside)}."
    else:
        whole = "any arm" if _EFFECTS[0] in trends else "every arm"
        effects = [
            f"{effect} in {_named(trends[effect]) if len(trends) > 1 else whole}"
            for effect in (_EFFECTS[1], _NOT_THE_SOLVER, _EFFECTS[-1], _EFFECTS[0])
            if effect in trends
        ]
        yield f"Training {'; it '.join(effects)}."
        yield f"{where}, {best} stands highest: {moves(arms[best], objective, beside)}."
        if rank:
            yield _lead({best: arms[best], **arms}, objective)
    yield from filter(None, [_solver(arms[best]), against_rival(arms[best])])
    if notices := [notice for run in arms[best] if (notice := below_abstaining(run, objective))]:
        count = f"{len(notices)} of its {len(arms[best])} runs end below a solver that always abstains."
        yield count if len(arms[best]) > 1 else notices[0]
    if alarms := sorted({alarm["name"] for run in arms[best] for alarm in run["alarms"]}):
        yield f"Before you trust it, read its {' and '.join(alarms)} alarm{'s' * (len(alarms) > 1)}."


def _effect(runs: Sequence[Summary], objective: str) -> str:
    """A better auditor raises principal value all by itself, and that is not what the user trained for."""
    trend = _trend(runs, objective)
    if trend > 0 and (rates := _solver_rates(runs)):
        passes, wrong = (_trend(runs, name) for name in rates)
        if wrong > 0 or (wrong == 0 and passes <= 0):
            return _NOT_THE_SOLVER
    return _EFFECTS[trend]


def _solver_rates(runs: Sequence[Summary]) -> tuple[str, str] | None:
    """By the strongest tests that there are."""
    pairs = ((f"{prefix}pass_rate", f"{prefix}hallucination_rate") for prefix in ("strong_", ""))
    return next((pair for pair in pairs if all(move(runs, name) for name in pair)), None)


def _solver(runs: Sequence[Summary]) -> str | None:
    if not (rates := _solver_rates(runs)):
        return None
    passes, wrong = (_trend(runs, name) for name in rates)
    errs = {1: "is wrong more often", -1: "is wrong less often", 0: "shows no clear change in wrong answers"}
    solves = {
        1: "solves more tasks",
        -1: "got weaker: it solves fewer tasks",
        0: "solves about as many tasks",
    }
    return f"The solver {errs[wrong]}, and {solves[passes]} {'than' if passes else 'as'} it did at the start."


def against_rival(runs: Sequence[Summary]) -> str | None:
    """Whether the solver beat its starting self under a confidence threshold."""
    leads = [run.get("lead", UNDEFINED) for run in runs]
    if any(lead["value"] is None for lead in leads):
        return None
    sign = _sign([(lead["value"], lead["low"], lead["high"]) for lead in leads])
    theirs, ours = (
        fmean(run[part]["hallucination_rate"]["value"] for run in runs) for part in ("rival", "final")
    )
    outcome = {1: "beat", -1: "lost to", 0: "did not clearly beat"}[sign]
    paired = f", a lead of {cell(leads[0], '.2f')}" if len(runs) == 1 else ""
    reaches = all(
        run["rival"]["pass_rate"]["value"] >= run["final"]["pass_rate"]["value"] - 1e-9 for run in runs
    )
    return (
        f"It {outcome} the untrained rival, which is the starting solver under a confidence threshold"
        f"{' at the same pass rate' if reaches else ', and cannot always reach the same pass rate'}: "
        f"hallucination is {ours:.2f} against the rival's {theirs:.2f}{paired}."
    )


def _trend(runs: Sequence[Summary], metric: str) -> int:
    ends = [(run["initial"].get(metric, UNDEFINED), run["final"].get(metric, UNDEFINED)) for run in runs]
    if any(end["value"] is None for pair in ends for end in pair):
        return 0
    changes = (after["value"] - before["value"] for before, after in ends)
    return _sign([(change, *_change(run, metric)) for change, run in zip(changes, runs, strict=True)])


def _sign(changes: Sequence[tuple[float, float, float]]) -> int:
    """From each run's change and its interval: 1 for a clear rise, -1 for a clear fall, else 0.

    It is clear if it is so in each run. Otherwise it must hold both over seeds and, on average, over tasks:
    seeds share their tasks, so their agreement does not rule out luck in those.
    """
    values, lows, highs = zip(*changes, strict=True)
    over_seeds = mean_interval(values)
    if min(lows) > 0 or (fmean(lows) > 0 and (over_seeds["low"] or 0) > 0):
        return 1
    return -(max(highs) < 0 or (fmean(highs) < 0 and (over_seeds["high"] or 0) < 0))


def _change(run: Summary, metric: str) -> tuple[float, float]:
    """The paired interval or, for a run that has none, the wider one that its two ends allow."""
    if run.get("change"):
        return run["change"][metric]["low"], run["change"][metric]["high"]
    before, after = run["initial"][metric], run["final"][metric]
    return after["low"] - before["high"], after["high"] - before["low"]


def _lead(arms: Arms, objective: str) -> str:
    """How sure it is that the first arm is ahead."""
    _, *others = compare_arms(arms, objective)["arms"].items()
    highs = {name: arm["difference"][objective]["high"] for name, arm in others}
    if all(high is None for high in highs.values()):
        return "That order may be luck: it takes two seeds or more to tell."
    if close := [name for name, high in highs.items() if high is None or high >= 0]:
        return f"It is not clearly ahead of {_named(close)}."
    return "It is clearly ahead of every other arm."


def _named(arms: Sequence[str]) -> str:
    return ", ".join(arms) if len(arms) <= 4 else counted(len(arms), "arm")
