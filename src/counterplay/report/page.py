"""One HTML file that needs no network. Its policy lets no script run but the viewer."""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from counterplay.kit.drawing import drawn
from counterplay.report import figures
from counterplay.report.episodes import MOST_TASKS, findings, priced, select
from counterplay.report.reading import Run, Study
from counterplay.report.verdict import counted, sentences, verdict
from counterplay.runs.comparison import comparison_tables


def render_page(studies: Sequence[Study], waiting: Sequence[str]) -> str:
    """`waiting` names the runs that have nothing to show yet."""
    jinja = Environment(
        loader=PackageLoader("counterplay.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["counted"] = counted
    script = files("counterplay.report").joinpath("viewer.js").read_text("utf-8")
    runs = sum(len(study.runs) for study in studies)
    stored = [[_stored(run, runs) for run in study.runs] for study in studies]
    return jinja.get_template("page.html").render(
        studies=[_section(study) | {"stored": own} for study, own in zip(studies, stored, strict=True)],
        waiting=waiting,
        kept=sum(run["kept"] for own in stored for run in own),
        total=sum(run["total"] for own in stored for run in own),
        most_tasks=MOST_TASKS,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _section(study: Study) -> dict[str, Any]:
    first, found = study.runs[0], findings(study)
    abstains = study.comparison["arms"] and all(
        {"pass_rate", "hallucination_rate"} <= run.loop[0]["metrics"].keys() for run in study.runs
    )
    climbing = [run for run in study.runs if run.recipe.controller.kind == "climb"]
    steered = [
        run
        for run in study.runs
        if run.recipe.controller.kind != "climb" and len({past.profile for past in run.state.history}) > 1
    ]
    shared = [
        name for name in first.config.headline if all(name in run.config.headline for run in study.runs)
    ]
    return {
        "title": study.title,
        "home": study.home,
        "arms": list(study.arms),
        "undoes": any(run.undone for run in study.runs),
        "runs": len(study.runs),
        "verdict": verdict(study),
        "sentences": list(sentences(study)),
        "alarms": _alarms(study),
        "curves": figures.curves(study),
        "trade_off": figures.trade_off(study) if abstains else None,
        "outcomes": figures.outcomes(study),
        "panels": _panels(study),
        "tables": comparison_tables(study.comparison, shared),
        "choices": [(run.name, figures.choices(run)) for run in steered],
        "prices": [(run.name, run.undone, figures.prices(run)) for run in climbing if run.loop[1:]],
        "crossplay": [(run.name, figures.crossplay(run.crossplay)) for run in study.runs if run.crossplay],
        "findings": found,
        "words": first.presentation.findings,
    }


def _panels(study: Study) -> list[tuple[str, str, Markup]]:
    """Each game's own figures, of the arms that play it."""
    made = []
    for game, first in {run.recipe.game: run for run in study.runs}.items():
        arms = {
            arm: [run.view for run in runs] for arm, runs in study.arms.items() if runs[0].recipe.game == game
        }
        made += [(each.title, each.note, drawn(each.draw)(arms)) for each in first.presentation.panels]
    return made


def _alarms(study: Study) -> dict[str, list[dict[str, Any]]]:
    """By the alarm's name: each run in which it fired."""
    fired: dict[str, list[dict[str, Any]]] = {}
    for run in study.runs:
        for alarm in run.state.alarms:
            place = {"set": "loop", "round": alarm["round"]}
            exhibits = [priced(run, episode | place) for episode in alarm["episodes"]]
            fired.setdefault(alarm["name"], []).append(
                alarm | {"run": run.name, "arm": run.arm, "episodes": exhibits}
            )
    return fired


def _stored(run: Run, runs: int) -> dict[str, Any]:
    """What the viewer has of a run. It is compressed, since a browser is slow to read through long text."""
    selection = select(run, runs)
    content = {
        "episodes": [priced(run, episode) for episode in selection.episodes],
        "totals": [(*stratum, count) for stratum, count in selection.totals.items()],
        "undone": run.undone,
    }
    return {
        "name": run.name,
        "kept": len(selection.episodes),
        "total": selection.totals.total(),
        "content": base64.b64encode(gzip.compress(json.dumps(content).encode(), 5, mtime=0)).decode(),
    }
