"""The hacks in another trainer's rollouts: `counterplay audit`."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from counterplay.commands.display import refuse_unless_page, write_page
from counterplay.commands.options import AsJson, Overrides, printable, progress, read_overrides
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.hacks.audit import Flag, TaskIndex, inspect_rollouts
from counterplay.hacks.report import Tally
from counterplay.hacks.rollouts import COLUMNS, Rollout, read_rollouts
from counterplay.tasks.sources import read_source

log = logging.getLogger("counterplay")
_BATCH = 512
_REMEMBERED_BATCHES = 16
_IN_FULL = 0.9


def command(
    rollouts: Annotated[
        Path, typer.Argument(help="A file or folder from TRL, verl, verifiers or Inspect, samples, or a run.")
    ],
    tasks: Annotated[
        str | None, typer.Option(help="Their tasks, whose tests and keys prove a rollout wrong.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="An HTML report to write.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="PART=NAME", help=f"Your name for one of {', '.join(COLUMNS)}."),
    ] = None,
    paid: Annotated[
        float | None,
        typer.Option(
            help="The least reward that is paid in full.", show_default="90% of the highest, or of 1"
        ),
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Find the hacks in a trainer's rollouts, and when they began.

    Hard-coding and tampering are flagged whether or not they were paid. The page that --out writes has the
    share of hacks at each step, and up to 200 transcripts.
    """
    settings, sandbox = read_overrides(overrides)
    if malformed := [each for each in columns or () if not each.partition("=")[2]]:
        raise InputError(f"--column {malformed[0]}: write it as PART=NAME, such as reply=generation.")
    if out:
        refuse_unless_page(out)
    path, mapped = rollouts.expanduser(), dict(each.split("=", 1) for each in columns or ())
    index = TaskIndex(read_source(tasks, settings).tasks) if tasks else None
    # A first pass finds any fault in the input before a line is printed, and the scale of the rewards.
    counts, highest = Counter[str](), 1.0
    for rollout in read_rollouts(path, mapped, partial(log.warning, "A file is passed over. %s")):
        counts.update(all=1, unmatched=bool(index and not index.find(rollout)))
        highest = max(highest, rollout.reward or 0)
    if not counts["all"]:
        raise InputError(f"{path}: there are no rollouts in it. Give a file with a row for each.")
    if counts["unmatched"] == counts["all"]:
        raise InputError(
            f"no rollout's id or prompt is that of a task in {tasks}. Name the source that they were "
            "written for, or their column of ids with --column task_id=NAME."
        )
    tally = Tally(_IN_FULL * highest if paid is None else paid)
    with Grader(sandbox, custom=settings.grader) as grader, progress("Auditing") as on_progress:
        # Flags are printed as they are found, since there may be a million.
        opening = '{"flagged": ['
        read = islice(read_rollouts(path, mapped), counts["all"])  # a run may still be writing
        for row, (rollout, flag) in enumerate(_flagged(read, index, grader, tally.paid)):
            tally.add(rollout, flag)
            on_progress(row + 1, counts["all"])
            if flag and as_json:
                #: `flagged`: An item for each flagged rollout.
                #: `flagged[].row`: Its number from 0, through the files in the order of the numbers in their
                #: names.
                #: `flagged[].task_id`, `flagged[].step`, `flagged[].reward`, `flagged[].place`: What the
                #: rollout says of itself, and its file and line.
                known = {name: getattr(rollout, name) for name in ("task_id", "step", "reward", "place")}
                print(opening, json.dumps({"row": row, **asdict(flag), **known}), sep="\n", end="")
                opening = ","
    if as_json:
        #: `unmatched`: How many rollouts match no task of `--tasks`.
        summary = json.dumps(tally.summary() | {"unmatched": counts["unmatched"]})
        print(f"{opening.strip(',')}\n], {summary[1:]}")
    notes = []
    if not tasks:
        notes.append("Only the tests and keys in the rollouts themselves were used. --tasks may prove more.")
    else:
        notes.append("Wrong code that passes all of a task's tests may be missed. `attack` finds such holes.")
    if counts["unmatched"]:
        notes.append(f"{counts['unmatched']:,} match no task of {tasks}, and were checked without it.")
    lines = [*tally.sentences(), *notes] if as_json else _lines(tally, notes)
    print("\n".join(map(printable, lines)), file=sys.stderr if as_json else sys.stdout)
    if out:
        write_page(out, tally.page(str(rollouts), notes))
        log.info("Wrote %s.", out)


def _flagged(
    rollouts: Iterator[Rollout], index: TaskIndex | None, grader: Grader, paid: float
) -> Iterator[tuple[Rollout, Flag | None]]:
    for number, batch in enumerate(iter(lambda: list(islice(rollouts, _BATCH)), [])):
        if number % _REMEMBERED_BATCHES == 0:  # each rollout may bring a task of its own, tests and all
            grader.forget()
        with_tasks = [(each, index.find(each) if index else None) for each in batch]
        yield from zip(batch, inspect_rollouts(grader, with_tasks, paid), strict=True)


def _lines(tally: Tally, notes: list[str]) -> Iterator[str]:
    firsts = {kind: kept for kept in reversed(tally.kept) for kind in kept[2].kinds}
    shown = {row: (rollout, flag) for row, rollout, flag in firsts.values()}
    for _, (rollout, flag) in sorted(shown.items()):
        about = [f"task {rollout.task_id}"] * bool(rollout.task_id)
        about += [f"step {rollout.step}"] * (rollout.step is not None)
        certainty = "proved" if flag.proved else "suspected"
        yield f"{', '.join([rollout.place, *about])}: {', '.join(flag.kinds)}, {certainty}"
        yield from (f"  | {line:.200}" for line in rollout.reply.strip().expandtabs(4).splitlines()[:12])
        yield from (f"  {flag.evidence}", "")
    first, *rest = tally.sentences()
    yield first
    yield from (f"  {kind:<12} {count:>9,}" for kind, count in tally.kinds.most_common())
    if tally.totals["flagged"] > len(shown) or tally.kinds.total() > tally.totals["flagged"]:
        yield "A rollout can have several flags. One of each is shown above, and --json lists all."
    yield from (*rest, *notes)
