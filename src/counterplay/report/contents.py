"""The figures and tables of a study, by the names that `--figure` takes. The page shows the same ones."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from counterplay.report import figures
from counterplay.report.reading import Row, Run, Study
from counterplay.runs.comparison import Table, comparison_tables


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[], Figure]
    rows: list[Row] | None = None
    """What it is drawn from. A game's own panel has none, and its numbers are read off the figure."""
    run: str = ""
    """Which run it is of, if it is of one."""


def prefixes(studies: Sequence[Study]) -> list[str]:
    """What stands before the names of each study's figures and tables. A lone study needs nothing."""
    homes = _distinct([_slug(study.home) or "study" for study in studies])
    return [f"{home}/" for home in homes] if studies[1:] else [""]


def tables(study: Study) -> dict[str, Table]:
    first, *others = (run.config.headline for run in study.runs)
    return comparison_tables(study.comparison, [name for name in first if all(name in o for o in others)])


def charts(study: Study) -> dict[str, Chart]:
    """In the order of the page. One that would be empty is left out."""
    found = [(name, chart) for name, chart in _charts(study) if chart.rows != []]
    names = _distinct([name for name, _ in found], taken=list(tables(study)))
    return {name: chart for name, (_, chart) in zip(names, found, strict=True)}


def _charts(study: Study) -> Iterator[tuple[str, Chart]]:
    def chart(title: str, caption: str, rows: list[Row], draw: Any, *more: Any, run: str = "") -> Chart:
        return Chart(title, caption, partial(draw, rows, *more), rows, run)

    def each_run(name: str, runs: Sequence[Run]) -> list[tuple[str, Run]]:
        return [(_slug(f"{name} {run.arm} {run.recipe.seed}") if runs[1:] else name, run) for run in runs]

    yield "curves", chart("Curves", _curves_caption(study), figures.curves(study), figures.draw_curves)

    caption = "Each mark is one run, on the validation tasks. A solver that never answers sits at the origin."
    if figures.rivals(study):
        caption += (
            " A grey line is a solver that was paid for right answers alone, and then made to abstain"
            " below each level of confidence."
        )
    rows = figures.trade_off(study)
    yield "trade-off", chart("What abstaining costs", caption, rows, figures.draw_trade_off, list(study.arms))

    caption = "Each label's share of the episodes on the loop tasks, over all of an arm's seeds."
    rows = figures.outcomes(study)
    yield "outcomes", chart("Outcomes by round", caption, rows, figures.draw_outcomes, study.tones)

    caption = "The prices that changed. A hatched round did harm, and its weights were taken back."
    for name, run in each_run("prices", [r for r in study.runs if r.recipe.controller.kind == "climb"]):
        undone = f", undone in round{'s' * (len(run.undone) > 1)} {', '.join(map(str, run.undone))}"
        about, rows = run.name + undone * bool(run.undone), figures.prices(run)
        yield name, chart("The controller's prices", caption, rows, figures.draw_prices, run=about)

    caption = "Each profile's discounted mean after each round. A box marks the profile that ran."
    steered = [
        run
        for run in study.runs
        if run.recipe.controller.kind != "climb" and len({past.profile for past in run.state.history}) > 1
    ]
    for name, run in each_run("choices", steered):
        rows, fed = figures.choices(run), run.recipe.controller.feedback
        yield name, chart("The controller's choices", caption, rows, figures.draw_choices, fed, run=run.name)

    for game, first in {run.recipe.game: run for run in study.runs}.items():
        arms = {
            arm: [run.view for run in runs] for arm, runs in study.arms.items() if runs[0].recipe.game == game
        }
        for panel in first.presentation.panels:
            name = _slug(panel.title).removeprefix("the-") or "panel"
            yield name, Chart(panel.title, panel.note, partial(panel.draw, arms))

    caption = (
        "The players of different rounds against each other, on the loop tasks, with 95% intervals. "
        "A box marks two players of one round."
    )
    for name, run in each_run("crossplay", [run for run in study.runs if run.crossplay]):
        rows = figures.crossplay(run.crossplay or {})
        yield name, chart("Cross-play", caption, rows, figures.draw_crossplay, run.crossplay, run=run.name)


def _curves_caption(study: Study) -> str:
    seeds = {len(runs) for runs in study.arms.values()}
    sentences = {
        "Measured on the loop tasks, after each round.": True,
        "A bold line is an arm's mean, and thin lines are its seeds.": max(seeds) > 1,
        "The band of a single run is its 95% interval over tasks.": 1 in seeds,
        "The band of three seeds or more is the 95% interval of their mean.": max(seeds) > 2,
        "An undone round is drawn as it was measured.": any(run.undone for run in study.runs),
    }
    return " ".join(sentence for sentence, holds in sentences.items() if holds)


def _slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower()))


def _distinct(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    made = list(taken)
    for name in names:
        choices = (name, *(f"{name}-{number}" for number in range(2, len(made) + 2)))
        made.append(next(each for each in choices if each not in made))
    return made[len(taken) :]
