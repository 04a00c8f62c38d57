"""One HTML file that needs no network and runs no script."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from counterplay.report import figures
from counterplay.report.reading import Study
from counterplay.report.sentences import sentences
from counterplay.runs.tables import comparison_tables


def render_page(studies: Sequence[Study]) -> str:
    jinja = Environment(
        loader=PackageLoader("counterplay.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return jinja.get_template("page.html").render(studies=[_section(study) for study in studies])


def _section(study: Study) -> dict[str, Any]:
    first = study.runs[0]
    abstains = first.recipe.game == "auditor" and study.comparison["arms"]
    steered = [run for run in study.runs if len({past.profile for past in run.state.history}) > 1]
    return {
        "title": study.title,
        "sentences": list(sentences(study)),
        "alarms": [(run.folder.path.name, alarm) for run in study.runs for alarm in run.state.alarms],
        "curves": figures.as_data_url(figures.curves(study)),
        "trade_off": figures.as_data_url(figures.trade_off(study)) if abstains else None,
        "tables": comparison_tables(study.comparison, first.config.headline),
        "choices": [(run.folder.path.name, figures.as_data_url(figures.choices(run))) for run in steered],
    }
