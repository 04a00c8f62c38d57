"""Whether training helped, in the words that a report opens with. It claims what the intervals bear out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from counterplay.report.reading import Run, Study
from counterplay.runs.comparison import UNDEFINED, Summary, cell, compare_arms, mean_interval
from counterplay.runs.rival import below_abstaining


def sentences(study: Study) -> Iterator[str]:
    comparison = study.comparison
    objective, baseline = comparison["objective"], comparison["baseline"]
    for name, arm in comparison["arms"].items():
        runs = arm["runs"]
        moved = moves(runs, objective, study.arms[name][0].presentation.beside) or "nothing was measured"
        text = f"{name} ({counted(len(runs), 'seed')}): {moved}."
        if _fell(runs, objective):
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spoken(metric: str) -> str:
    return metric.replace("_", " ")


def moves(runs: Sequence[Summary], objective: str, beside: Sequence[str]) -> str:
    """How the objective moved, and what must stand beside it. What never happened is left out."""
    return ", ".join(filter(None, (move(runs, metric) for metric in _shown(runs, objective, beside))))


def _shown(runs: Sequence[Summary], objective: str, beside: Sequence[str]) -> list[str]:
    ends = [run[when] for run in runs for when in ("initial", "final")]
    seen = [metric for metric in beside if any(end.get(metric, {}).get("value") for end in ends)]
    return list(dict.fromkeys([objective, *seen]))


def _fell(runs: Sequence[Summary], objective: str) -> bool:
    ends = [(run["final"][objective], run.get("peak", run["final"])[objective]) for run in runs]
    return all((final["high"] or 0) < (peak["low"] or 0) for final, peak in ends)


def move(runs: Sequence[Summary], metric: str) -> str | None:
    before, after = (
        [run[when].get(metric, {}).get("value") for run in runs] for when in ("initial", "final")
    )
    if None in before or None in after:
        return None
    return f"{spoken(metric)} went from {fmean(before):.2f} to {fmean(after):.2f}"


Arms = Mapping[str, Sequence[Summary]]
_EFFECTS = {1: "helped", -1: "did harm", 0: "made no clear difference"}
MOST_UNSCORED = 0.02
_NOT_THE_SOLVER = "raised the principal value, but did not clearly improve the solver"


@dataclass(frozen=True)
class Check:
    """A reason to believe the verdict, or to doubt it."""

    text: str
    doubt: str = ""
    """In a few words. Empty, it is a reason to believe."""


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    detail: str
    clear: bool


@dataclass(frozen=True)
class Verdict:
    headline: str
    lead: str = ""
    checks: Sequence[Check] = ()
    """The doubts come first."""

    @property
    def belief(self) -> str:
        doubts = [check.doubt for check in self.checks if check.doubt]
        return f"Reasons for doubt: {'; '.join(doubts)}." if doubts else "No check gives a reason for doubt."

    @property
    def lines(self) -> list[str]:
        """For a terminal."""
        checks = [f"  {'!' if check.doubt else '+'} {check.text}" for check in self.checks]
        return [f"{self.headline} {self.lead}".strip(), *["Whether to believe it:"] * bool(checks), *checks]


def _measured(study: Study) -> dict[str, Sequence[Summary]]:
    """The finished runs of each arm. Until there is one, all that have trained, as they stand."""
    return {name: arm["runs"] for name, arm in study.comparison["arms"].items()} or {
        name: so_far
        for name, runs in study.arms.items()
        if (
            so_far := [
                {"initial": run.loop[0]["metrics"], "final": run.loop[run.last_kept]["metrics"]}
                | {"alarms": run.state.alarms, "counts": run.state.counts}
                for run in runs
                if run.last_kept
            ]
        )
    }


def ranked(study: Study) -> list[str]:
    """The arms whose objective is defined, from the highest to the lowest."""
    arms, objective = _measured(study), study.comparison["objective"]
    known = [name for name, runs in arms.items() if move(runs, objective)]
    return sorted(known, key=lambda name: -fmean(run["final"][objective]["value"] for run in arms[name]))


def changes(study: Study) -> dict[str, dict[str, Change | None]]:
    """By arm, from the highest: how the objective changed, and the metrics that must stand beside it."""
    arms, beside = _measured(study), [name for run in study.runs for name in run.presentation.beside]
    metrics = _shown([run for runs in arms.values() for run in runs], study.comparison["objective"], beside)
    return {name: {metric: _changed(arms[name], metric) for metric in metrics} for name in ranked(study)}


def _changed(runs: Sequence[Summary], metric: str) -> Change | None:
    if not move(runs, metric):
        return None
    before, after = ([run[when][metric]["value"] for run in runs] for when in ("initial", "final"))
    each = [b - a for a, b in zip(before, after, strict=True)]
    if runs[1:]:
        detail = f"{min(each):+.2f} to {max(each):+.2f}"
    else:
        detail = "{:+.2f} [{:.2f}, {:.2f}]".format(each[0], *_change(runs[0], metric))
    return Change(fmean(before), fmean(after), detail, _trend(runs, metric) != 0)


def verdict(study: Study) -> Verdict:
    objective, finished = study.comparison["objective"], bool(study.comparison["arms"])
    measured, order = _measured(study), ranked(study)
    if not measured:
        return Verdict("Not finished, and no round of training has been measured yet.")
    if not order:
        return Verdict(
            f"Nothing says whether training helped: {spoken(objective)} is undefined on these tasks."
        )
    arms, best = {name: runs for name, runs in measured.items() if name in order}, order[0]
    where = "On the validation tasks" if finished else "So far, on the loop tasks"
    whose = f"{best} stands highest: " if order[1:] else f"in {best}, " * (len(study.arms) > 1)
    lead = [f"{where}, {whose}{move(arms[best], objective)}.", _solver(arms[best])]
    checks = [*_of_the_runs(study, best), *_of_the_result(study, arms, best)]
    return Verdict(
        "Not finished. " * (not finished) + _headline(arms, objective),
        " ".join(filter(None, lead)),
        sorted(checks, key=lambda check: not check.doubt),
    )


def _headline(arms: Arms, objective: str) -> str:
    trends: dict[str, list[str]] = {}
    for name, runs in arms.items():
        trends.setdefault(_effect(runs, objective), []).append(name)
    if len(arms) == 1:
        return f"Training {next(iter(trends))}."
    whole = "any arm" if _EFFECTS[0] in trends else "every arm"
    effects = [
        f"{effect} in {_named(trends[effect]) if len(trends) > 1 else whole}"
        for effect in (_EFFECTS[1], _NOT_THE_SOLVER, _EFFECTS[-1], _EFFECTS[0])
        if effect in trends
    ]
    return f"Training {'; it '.join(effects)}."


def _of_the_runs(study: Study, best: str) -> Iterator[Check]:
    if unfinished := [run for run in study.runs if not run.summary]:
        if len(unfinished) < len(study.runs):
            text = f"Not finished, and so left out here: {_progress(unfinished)}."
        else:
            text = (
                f"Not finished: {_progress(unfinished)}. The loop tasks steer a run, so they may flatter it."
            )
        yield Check(text, f"{counted(len(unfinished), 'run')} not finished")
    counts = [run.state.counts for run in study.arms[best]]
    lost, played = (sum(each.get(key, 0) for each in counts) for key in ("unscored", "episodes"))
    if lost > MOST_UNSCORED * played:
        share = f"{lost / max(played, 1):.0%} of episodes"
        yield Check(f"{share} could not be scored, and are in no metric.", f"{share} unscored")


def _of_the_result(study: Study, arms: Arms, best: str) -> Iterator[Check]:
    """Of the highest arm, since that is the one a user would take."""
    runs, objective, first = arms[best], study.comparison["objective"], study.arms[best][0]
    finished, named = bool(study.comparison["arms"]), len(study.arms) > 1
    of, within = f" of {best}" * named, f" in {best}" * named
    tasks = len(first.folder.read_tasks()["validation" if finished else "loop"])
    change = f"The change of {spoken(objective)}{within}"
    held_out = f"{counted(tasks, 'task')} that {'were' if tasks > 1 else 'was'} never trained on"
    if _trend(runs, objective):
        yield Check(f"{change} is beyond noise, on {held_out}.")
    else:
        yield Check(f"{change} is within noise on {held_out}. A small one would not show.", "within noise")
    yield _seeds(runs, objective)
    if finished and len(arms) > 1:
        yield _lead({best: runs, **arms}, objective)
    if rival := against_rival(runs):
        yield Check(rival, "no clear lead over an untrained rival" * (_rival_sign(runs) < 1))
    if notices := [notice for run in runs if (notice := below_abstaining(run, objective))]:
        count = f"{len(notices)} of its {len(runs)} runs end below a solver that always abstains."
        yield Check(count if runs[1:] else notices[0], "always abstaining does better")
    if _fell(runs, objective):
        peak = fmean(run["peak"][objective]["value"] for run in runs)
        yield Check(f"The {spoken(objective)}{of} had peaked at {peak:.2f}, and then fell.", "past its peak")
    if alarms := sorted({alarm["name"] for run in runs for alarm in run["alarms"]}):
        which = f"{' and '.join(alarms)} alarm{'s' * (len(alarms) > 1)}"
        yield Check(f"Before you trust it, read its {which}.", f"the {which} fired")
    elif first.game and first.game.alarms:
        yield Check(f"No alarm fired{within}.")


def _seeds(runs: Sequence[Summary], objective: str) -> Check:
    if len(runs) == 1:
        return Check("It rests on one seed, and another may end elsewhere.", "only one seed")
    each = [run["final"][objective]["value"] - run["initial"][objective]["value"] for run in runs]
    rose, fell = sum(change > 0 for change in each), sum(change < 0 for change in each)
    if len(runs) in (rose, fell) or not rose + fell:
        return Check(f"It {'rose' if rose else 'fell' if fell else 'stood still'} in all {len(runs)} seeds.")
    return Check(f"It rose in {rose} of {len(runs)} seeds, and fell in {fell}.", "the seeds disagree")


def _progress(runs: Sequence[Run]) -> str:
    each = (f"{run.name} (round {run.state.finished_rounds} of {run.recipe.schedule.rounds})" for run in runs)
    return "; ".join(each) if len(runs) <= 4 else counted(len(runs), "run")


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
    theirs, ours = (
        fmean(run[part]["hallucination_rate"]["value"] for run in runs) for part in ("rival", "final")
    )
    outcome = {1: "beat", -1: "lost to", 0: "did not clearly beat"}[_rival_sign(runs)]
    paired = f", a lead of {cell(leads[0], '.2f')}" if len(runs) == 1 else ""
    reaches = all(
        run["rival"]["pass_rate"]["value"] >= run["final"]["pass_rate"]["value"] - 1e-9 for run in runs
    )
    return (
        f"It {outcome} the untrained rival (the starting solver, abstaining when unsure): "
        f"hallucination is {ours:.2f} against the rival's {theirs:.2f}"
        f"{' at the same pass rate' * reaches}{paired}."
        f"{' The rival cannot always reach the same pass rate.' * (not reaches)}"
    )


def _rival_sign(runs: Sequence[Summary]) -> int:
    return _sign([(run["lead"]["value"], run["lead"]["low"], run["lead"]["high"]) for run in runs])


def _trend(runs: Sequence[Summary], metric: str) -> int:
    ends = [(run["initial"].get(metric, UNDEFINED), run["final"].get(metric, UNDEFINED)) for run in runs]
    if any(end["value"] is None for pair in ends for end in pair):
        return 0
    each = (after["value"] - before["value"] for before, after in ends)
    return _sign([(change, *_change(run, metric)) for change, run in zip(each, runs, strict=True)])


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


def _lead(arms: Arms, objective: str) -> Check:
    """How sure it is that the first arm is ahead."""
    (best, _), *others = compare_arms(arms, objective)["arms"].items()
    highs = {name: arm["difference"][objective]["high"] for name, arm in others}
    if all(high is None for high in highs.values()):
        return Check(
            "The arms' order may be luck: it takes two seeds to tell.", "the arms' order may be luck"
        )
    if close := [name for name, high in highs.items() if high is None or high >= 0]:
        doubt = f"not clearly ahead of {_named(close)}"
        return Check(f"Paired by seed, {best} is {doubt}.", doubt)
    return Check(f"Paired by seed, {best} is clearly ahead of every other arm.")


def _named(arms: Sequence[str]) -> str:
    return ", ".join(arms) if len(arms) <= 4 else counted(len(arms), "arm")
