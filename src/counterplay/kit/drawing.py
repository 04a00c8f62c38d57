"""What the figures share: a style, a look for each series, panels, and the way into the page."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Stand-ins, which the page swaps for its own light or dark colours.
INK, FAINT, PAPER = "#010101", "#cfcfcf", "#fefefe"
_THEMED = {INK: "var(--ink)", FAINT: "var(--rule)", PAPER: "var(--paper)"}
# Okabe and Ito's colours. Series also differ in dash, marker or hatch, so colour is never needed.
BLUE, RED, GREEN, PINK, ORANGE, SKY, GREY = _COLOURS = (
    "#1f83c4",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#8a8a8a",
)
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv<>PX*h"
_NARROWEST_PANEL = 1.3
STYLE: Any = {
    "figure.figsize": (10.5, 4.2),  # no figure is wider
    "text.parse_math": False,  # an arm's name is text
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 10,
    "figure.labelsize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "hatch.linewidth": 0.6,
    "figure.constrained_layout.use": True,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GREY),
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
}

Given = ParamSpec("Given")


def drawn(draw: Callable[Given, Figure], narrow: bool = False) -> Callable[Given, Markup]:
    """Turns a function that makes a figure into one that gives SVG for the page, or for a phone's."""
    style = STYLE | {"figure.figsize": (3.8, 3), "font.size": 8, "axes.titlesize": 9} if narrow else STYLE

    @wraps(draw)
    def as_svg(*arguments: Given.args, **named: Given.kwargs) -> Markup:
        file = io.StringIO()
        with matplotlib.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph .* missing"
            )  # the browser sets the text, in its own fonts
            draw(*arguments, **named).savefig(file, format="svg", transparent=True)
        svg = file.getvalue()
        svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.S)
        # Matplotlib has escaped all text, so whatever lies between < and > is its own.
        return Markup(re.sub(r"<([^>]*)>\s*", lambda tag: f"<{_adapted(tag[1])}>", svg))

    return as_svg


def _adapted(tag: str) -> str:
    if tag.startswith("g id="):  # ids would clash between figures, and an artist's gid is meant as classes
        return f"g class={tag[5:]}" if tag.startswith('g id="arm') else re.sub(r' id="[^"]*"', "", tag)
    for colour, variable in _THEMED.items():
        tag = tag.replace(f": {colour}", f": {variable}")
    return " ".join(re.sub(r"(\.\d\d)\d+(?=[ \n\"])", r"\1", tag).split())


def look(index: int) -> dict[str, Any]:
    """The colour, dash and marker of the series with this number, as keywords for matplotlib."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def panels(titles: Sequence[str], most: int, height: float, **shared: bool) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title, in even rows of up to `most`, or of as many as fit the page.
    `sharex` and `sharey` join their axes."""
    width = matplotlib.rcParams["figure.figsize"][0]
    rows = math.ceil(len(titles) / min(most, int(width / _NARROWEST_PANEL)))
    columns = math.ceil(len(titles) / rows)
    width = min(width, 2.5 + 4.5 * columns)
    figure = Figure(figsize=(width, 0.7 + min(height, 0.95 * width / columns) * rows))
    made: list[Axes] = []
    for place, title in enumerate(titles, 1):
        sharing = {name: made[0] for name in shared if made}
        made.append(figure.add_subplot(rows, columns, place, title=title, **sharing))
        made[-1].yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        made[-1].xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        if shared and (place - 1) % columns:
            made[-1].tick_params(labelleft=False)
    return figure, made


def legend(figure: Figure, columns: int) -> None:
    """Put a legend above the panels, with each label once, in as many of these columns as fit."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    even = {math.ceil(len(entries) / rows) for rows in range(1, len(entries) + 1)}
    for count in sorted((each for each in even if each <= columns), reverse=True):
        made = figure.legend(entries.values(), entries, loc="outside upper center", ncols=count)
        box = made.get_window_extent()
        if count == 1 or box.width <= figure.bbox.width:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi - 0.25)
            return
        made.remove()
