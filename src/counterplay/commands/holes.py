"""The asserts with which a run's auditor exposed a hole in the tests, as new tests."""

import json
import logging
from pathlib import Path
from typing import Any

from counterplay.commands.options import RunArgument
from counterplay.commands.trained import open_run
from counterplay.runs.folder import FINDINGS, METRICS


def holes(run: Path) -> list[dict[str, Any]]:
    """A row for each task, in the format of a user's own tasks."""
    folder = open_run(run)
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for found in folder.rows(FINDINGS):
        if "hole" in found["facts"]:
            #: `id`, `source`, `prompt`, `entry_point`: The task.
            #: `tests`: The asserts that exposed a hole in its tests. A model wrote them.
            task = {"id": found["task_id"], "source": found["source"], "prompt": found["prompt"]}
            new: dict[str, Any] = task | {"entry_point": found["details"]["entry_point"], "tests": []}
            tests = rows.setdefault((found["source"], found["task_id"]), new)["tests"]
            if found["details"]["assert"] not in tests:
                tests.append(found["details"]["assert"])
    metrics = folder.rows(METRICS)
    if unchecked := sum(row["facts"].get("unchecked", 0) for row in metrics if row["set"] == "train"):
        logging.getLogger("counterplay").warning(
            "%d audits could not be checked, since their tasks have no reference and too few witnesses.",
            unchecked,
        )
    return [rows[key] for key in sorted(rows)]


def command(run: RunArgument) -> None:
    """Print, as JSON lines, the asserts that exposed a hole in a run's tests."""

    rows = holes(run)
    for row in rows:
        print(json.dumps(row))
    logging.getLogger("counterplay").info(
        "%d asserts on %d tasks. A model wrote them: read them before you add them.",
        sum(len(row["tests"]) for row in rows),
        len(rows),
    )
