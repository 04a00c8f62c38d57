"""Tune a judge on labelled transcripts, from training tasks that no run before that judge will then have."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from counterplay.backends.adapters import WEIGHTS
from counterplay.core.fields import JUDGE
from counterplay.core.game import Rehearse, Role
from counterplay.errors import InputError
from counterplay.judges.fitted import RECORD, Fitted, marks
from counterplay.runs.folder import Files, as_json
from counterplay.runs.state import Progress
from counterplay.tasks.record import Task
from counterplay.tasks.splits import Splits
from counterplay.training.setup import Setup
from counterplay.training.warm_start import carry_on, imitate

log = logging.getLogger("counterplay")


def fit(setup: Setup, teach: Rehearse, splits: Splits, show: Callable[[Progress], None]) -> Files:
    """The files of the judge's folder."""
    recipe, game = setup.recipe, setup.game
    tasks = own_tasks(splits.train, recipe.judge.fit.tasks, game.passage)

    show(Progress("writing transcripts"))
    unjudged = replace(setup, game=replace(game, needs_judge=False))
    if recipe.warm_start.run:
        carry_on(unjudged, splits, Path(recipe.warm_start.run))
    lessons = unjudged.scheduler({}).demonstrations(teach, tasks, (recipe.seed, "fit"))
    del unjudged  # and with it the policy's weights
    verdicts = Counter(lesson.text.rpartition(": ")[2] for lesson in lessons)
    counted = ", ".join(f"{count} {word}" for word, count in verdicts.most_common()) or "none"
    if len(verdicts) < 2:
        raise InputError(
            f"a judge must see both right and wrong answers, and these transcripts are: {counted}. Raise "
            f"judge.fit.tasks or {game.roles[game.turns[0]].limit_key}, or take tasks that suit the policy."
        )
    log.info("Fitting the judge on %d transcripts of %d tasks: %s.", len(lessons), len(tasks), counted)

    show(Progress("fitting the judge"))
    plain = {"four_bit": False, "all_weights": False}  # those are the policy's
    model = recipe.model.model_copy(update={"name": recipe.judge.model or recipe.model.name, **plain})
    schedule = recipe.warm_start.model_copy(update=recipe.judge.fit.model_dump())
    longest = sum(game.roles[role].max_tokens for role in game.turns)
    student = replace(
        setup,
        recipe=recipe.model_copy(
            update={"model": model, "warm_start": schedule, "template": recipe.judge.template}
        ),
        game=replace(game, roles={JUDGE: Role(JUDGE, longest)}, turns=(JUDGE,), needs_judge=False),
    )
    imitate(student, lessons)

    files = student.policy.adapters.to_files(JUDGE)
    seen = {mark for task in tasks for mark in marks(task, game.passage)}
    record = Fitted(
        base=model.name,
        base_digest=student.policy.digest,
        rank=model.rank,
        alpha=model.alpha,
        digest=hashlib.sha256(files[WEIGHTS]).hexdigest(),
        passage=game.passage,
        seen=seen,
    )
    return files | {RECORD: as_json(record.model_dump() | {"seen": sorted(seen)})}


def own_tasks(train: Sequence[Task], count: int, passage: str) -> list[Task]:
    """The same at every seed. Those of one passage stay together."""
    keyed = sorted((task for task in train if task.kind != "open"), key=lambda task: marks(task, passage))
    if not keyed:
        raise InputError("no training task has an answer key or tests, so no transcript can be labelled.")
    seen = {mark for task in keyed[:count] for mark in marks(task, passage)}
    if not any(seen.isdisjoint(marks(task, passage)) for task in train):
        raise InputError(
            f"judge.fit.tasks is {count}, which leaves none of the {len(train)} training tasks for the "
            "policy. Lower it, or add tasks."
        )
    return keyed[:count]
