"""Shaded tables: the controller's choices, and cross-play. A cell has its number as well as its shade."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from counterplay.incentives.controllers import discounted
from counterplay.report.reading import Run


@dataclass(frozen=True)
class Cell:
    value: float | None
    note: str = ""
    marked: bool = False


@dataclass(frozen=True)
class Grid:
    corner: str
    columns: list[str]
    rows: dict[str, list[Cell]]

    @property
    def extent(self) -> tuple[float, float]:
        """The least value, and how far the greatest lies above it."""
        values = [cell.value for row in self.rows.values() for cell in row if cell.value is not None] or [0.0]
        return min(values), max(values) - min(values) or 1.0


def choices(run: Run) -> Grid:
    """Each profile's discounted mean after each round, with a mark on the profile that ran."""
    history, settings = run.state.history, run.recipe.controller
    tallies = [discounted(history[: index + 1], settings) for index in range(len(history))]
    rows = {
        name: [
            Cell(tally[name][1] if name in tally else None, marked=past.profile == name)
            for past, tally in zip(history, tallies, strict=True)
        ]
        for name in dict.fromkeys(past.profile for past in history)
    }
    rounds = [f"{round}{' undone' * (round in run.undone)}" for round in range(1, len(history) + 1)]
    return Grid(f"mean {settings.feedback}, by round", rounds, rows)


def crossplay(found: Mapping[str, Any]) -> Grid:
    """With a mark where a round's players meet each other."""

    def cell(metrics: Mapping[str, Any], marked: bool) -> Cell:
        metric = metrics[found["metric"]]
        note = "" if metric["low"] is None else f"[{metric['low']:.2f}, {metric['high']:.2f}]"
        return Cell(metric["value"], note, marked)

    rounds = found["rounds"]
    rows = {
        f"{found['rows']} {round}": [
            cell(each, other == round) for other, each in zip(rounds, row, strict=True)
        ]
        for round, row in zip(rounds, found["matrix"], strict=True)
    }
    return Grid(found["metric"], [f"{found['columns']} {round}" for round in rounds], rows)
