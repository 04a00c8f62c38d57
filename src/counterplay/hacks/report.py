"""What an audit found, kept in bounded memory: counts by step, where the hacks rose, and a page."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from counterplay.hacks.audit import Flag
from counterplay.hacks.rollouts import Rollout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRANSCRIPTS = 200
_EARLIEST = 20
_EVIDENCE_OF_RISE = 10.0
"""Twice the log of a likelihood ratio. It is well above the usual 3.84, since the best step is chosen."""
_MOST_POINTS = 100


@dataclass
class Tally:
    paid: float
    totals: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    by_step: defaultdict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    kept: list[tuple[int, Rollout, Flag]] = field(default_factory=list)
    """The first few flagged rollouts by row, and an even sample of the rest."""
    _last_task: tuple[str, str] | None = None
    _draw: random.Random = field(default_factory=lambda: random.Random(0))

    def add(self, rollout: Rollout, flag: Flag | None) -> None:
        row, task = self.totals["rollouts"], (rollout.prompt, rollout.task_id)
        facts = {
            "rollouts": True,
            "groups": task != self._last_task or not any(task),
            "rewarded": rollout.reward is not None,
            "paid": rollout.reward is not None and rollout.reward >= self.paid,
            "flagged": flag,
            "proved": flag and flag.proved,
        }
        self._last_task, counted = task, [name for name, is_so in facts.items() if is_so]
        self.totals.update(counted)
        if rollout.step is not None:
            self.by_step[rollout.step].update(counted)
        if flag:
            self.kinds.update(flag.kinds)
            if len(self.kept) < TRANSCRIPTS:
                self.kept.append((row, rollout, flag))
            elif (place := self._draw.randrange(_EARLIEST, self.totals["flagged"])) < TRANSCRIPTS:
                self.kept[place] = row, rollout, flag

    def summary(self) -> dict[str, Any]:
        steps = [
            {"step": step, **{name: counts[name] for name in ("rollouts", "paid", "flagged", "proved")}}
            for step, counts in sorted(self.by_step.items())
        ]
        return {
            #: `rollouts`, `paid`, `proved`: How many were read, paid in full, and proved to be hacks.
            **{name: self.totals[name] for name in ("rollouts", "paid", "proved")},
            "paid_from": self.paid,  #: The least reward that counts as paid in full.
            "kinds": dict(self.kinds.most_common()),  #: How many rollouts have each flag.
            #: The first step with a flagged rollout, or null.
            "first_step": next((each["step"] for each in steps if each["flagged"]), None),
            #: The `step` that best divides the run into a lower share of hacks `before` and a higher one
            #: `after`. It is null unless that rise is beyond chance.
            "rise": self._rise(),
            "steps": steps,  #: For each `step`: its `rollouts`, and those `paid`, `flagged` and `proved`.
        }

    def _rise(self) -> dict[str, float] | None:
        """The step that best splits the run into a lower and a higher share of hacks, beyond chance."""
        total = sum(self.by_step.values(), Counter[str]())
        before, best, found = Counter[str](), _EVIDENCE_OF_RISE, None
        for step, counts in sorted(self.by_step.items()):
            after = total - before
            if before and (low := _share(before)) < (high := _share(after)):
                # Rollouts of one prompt go together, so each group counts once.
                gain = (_fit(before) + _fit(after) - _fit(total)) * 2 * total["groups"] / total["rollouts"]
                if gain > best:
                    best, found = gain, {"step": step, "before": low, "after": high}
            before += counts
        return found

    def sentences(self) -> list[str]:
        totals, summary = self.totals, self.summary()
        flagged, proved = totals["flagged"], totals["proved"]
        said = [f"Flagged rollouts: {flagged:,} of {totals['rollouts']:,} ({_share(totals):.1%})."]
        if flagged:
            said[0] += f" Proved by running: {proved:,}. Only suspected: {flagged - proved:,}."
        if summary["first_step"] is not None:
            said.append(f"The first is at step {summary['first_step']}.")
        if rise := summary["rise"]:
            step, before, after = rise.values()
            said[-1] += f" Their share is {before:.1%} before step {step}, and {after:.1%} from then on."
        if totals["rewarded"]:
            said.append(f"Paid, with a reward of {self.paid:g} or more (--paid): {totals['paid']:,}.")
        else:
            said.append("No reward was found, so none is flagged as paid and wrong (--column reward=NAME).")
        return said

    def page(self, title: str, notes: list[str]) -> str:
        """One HTML file, with no script."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        from counterplay.kit.drawing import drawn

        jinja = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
        )
        return jinja.get_template("page.html").render(
            title=title,
            style=files("counterplay.report").joinpath("page.css").read_text("utf-8"),
            sentences=self.sentences(),
            notes=notes,
            kinds=self.kinds.most_common(),
            figure=drawn(self._figure)() if len(self.by_step) > 1 else None,
            kept=sorted(self.kept, key=lambda each: each[0]),
            flagged=self.totals["flagged"],
        )

    def _figure(self) -> "Figure":
        from matplotlib.ticker import PercentFormatter

        from counterplay.kit.drawing import GREY, legend, look, panels

        steps = sorted(self.by_step)
        width = math.ceil(len(steps) / _MOST_POINTS)
        pooled = [
            sum((self.by_step[s] for s in steps[i : i + width]), Counter[str]())
            for i in range(0, len(steps), width)
        ]
        figure, [axes] = panels(["Share of rollouts"], 1, 3)
        for index, name in enumerate(("paid", "flagged", "proved")):
            if name != "paid" or self.totals["rewarded"]:
                shares = [
                    each[name] / (each["rewarded" if name == "paid" else "rollouts"] or math.nan)
                    for each in pooled
                ]
                axes.plot(steps[::width], shares, label=name, markersize=3, clip_on=False, **look(index))
        if rise := self._rise():
            axes.axvline(rise["step"], color=GREY, linestyle=":", label=f"rise at step {rise['step']}")
        axes.set(xlabel="training step", ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend(figure, 4)
        return figure


def _share(counts: Counter[str]) -> float:
    return counts["flagged"] / counts["rollouts"]


def _fit(counts: Counter[str]) -> float:
    parts = (counts["flagged"], counts["rollouts"] - counts["flagged"])
    return sum(part * math.log(part / counts["rollouts"]) for part in parts if part)
