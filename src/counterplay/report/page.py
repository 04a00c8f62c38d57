"""One HTML file that needs no network. Its policy lets no script run but the viewer."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from counterplay.report import figures, grids
from counterplay.report.episodes import priced, select
from counterplay.report.findings import MOST_TASKS, findings
from counterplay.report.plane import in_plane
from counterplay.report.reading import Run, Study
from counterplay.report.sentences import counted, sentences
from counterplay.report.verdict import verdict
from counterplay.runs.tables import comparison_tables


def render_page(studies: Sequence[Study], waiting: Sequence[str]) -> str:
    """`waiting` names the runs that have nothing to show yet."""
    jinja = Environment(
        loader=PackageLoader("counterplay.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    jinja.filters["counted"] = counted
    script = files("counterplay.report").joinpath("viewer.js").read_text("utf-8")
    runs = sum(len(study.runs) for study in studies)
    stored = [[_stored(run, runs) for run in study.runs] for study in studies]
    return jinja.get_template("page.html").render(
        studies=[_section(study) | {"stored": own} for study, own in zip(studies, stored, strict=True)],
        waiting=waiting,
        kept=sum(len(run["episodes"]) for own in stored for run in own),
        total=sum(count for own in stored for run in own for *_, count in run["totals"]),
        most_tasks=MOST_TASKS,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _section(study: Study) -> dict[str, Any]:
    first = study.runs[0]
    abstains = first.recipe.game == "auditor" and study.comparison["arms"]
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
        "runs": len(study.runs),
        "verdict": verdict(study),
        "sentences": list(sentences(study)),
        "alarms": _alarms(study),
        "curves": figures.curves(study),
        "trade_off": figures.trade_off(study) if abstains else None,
        "outcomes": figures.outcomes(study),
        "plane": figures.plane(study) if in_plane(first) else None,
        "tables": comparison_tables(study.comparison, shared),
        "choices": [(run.name, grids.choices(run)) for run in steered],
        "prices": [(run.name, _undone(run), figures.prices(run)) for run in climbing if run.loop[1:]],
        "crossplay": [(run.name, grids.crossplay(run.crossplay)) for run in study.runs if run.crossplay],
        "findings": findings(study),
        "audited": first.recipe.game == "auditor",
    }


def _undone(run: Run) -> list[int]:
    return [row["round"] for row in run.loop if row.get("undone")]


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
    selection = select(run, runs)
    return {
        "name": run.name,
        "episodes": [priced(run, episode) for episode in selection.episodes],
        "totals": [(*stratum, count) for stratum, count in selection.totals.items()],
        "undone": _undone(run),
    }
