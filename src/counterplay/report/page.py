"""One HTML file that needs no network. Its policy lets no script run but the viewer."""

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from counterplay.kit.drawing import drawn
from counterplay.report.contents import Chart, charts, prefixes, tables
from counterplay.report.episodes import MOST_TASKS, findings, priced, select
from counterplay.report.examples import examples
from counterplay.report.reading import Run, Study
from counterplay.report.verdict import changes, counted, spoken, verdict


def render_page(studies: Sequence[Study], waiting: Sequence[str]) -> str:
    """`waiting` names the runs that have nothing to show yet."""
    jinja = Environment(
        loader=PackageLoader("counterplay.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"counted": counted, "spoken": spoken}
    jinja.policies["json.dumps_kwargs"] = {}  # an episode's details keep their order
    script = files("counterplay.report").joinpath("viewer.js").read_text("utf-8")
    runs = sum(len(study.runs) for study in studies)
    stored = [[_stored(run, runs) for run in study.runs] for study in studies]
    return jinja.get_template("page.html").render(
        studies=[
            _section(study) | {"stored": own, "prefix": prefix}
            for study, own, prefix in zip(studies, stored, prefixes(studies), strict=True)
        ],
        waiting=waiting,
        kept=sum(run["kept"] for own in stored for run in own),
        total=sum(run["total"] for own in stored for run in own),
        most_tasks=MOST_TASKS,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _section(study: Study) -> dict[str, Any]:
    shown = [(name, chart, _pictures(chart)) for name, chart in charts(study).items()]
    return {
        "title": study.title,
        "home": study.home,
        "arms": list(study.arms),
        "runs": len(study.runs),
        "verdict": verdict(study),
        "changes": changes(study),
        "seeds": {len(arm["runs"]) for arm in study.comparison["arms"].values()}
        or {len(r) for r in study.arms.values()},
        "examples": examples(study),
        "alarms": _alarms(study),
        "charts": [list(own) for _, own in groupby(shown, lambda each: each[1].title)],
        "crossplay": any(run.crossplay for run in study.runs),
        "tables": tables(study),
        "findings": findings(study),
        "words": study.runs[0].presentation.findings,
    }


def _pictures(chart: Chart) -> tuple[Markup, Markup | None]:
    """For a wide screen, and laid out again for a phone. There may be dozens of one run, so those scroll."""
    return drawn(chart.draw)(), None if chart.run else drawn(chart.draw, narrow=True)()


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
