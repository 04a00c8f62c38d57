"""`counterplay holes`."""

import json
import logging

from counterplay.cli.recipe_options import Run


def holes(run: Run) -> None:
    """Print, as JSON lines, the asserts that exposed a hole in a run's tests."""
    from counterplay.api import holes as api

    rows = api.holes(run)
    for row in rows:
        print(json.dumps(row))
    logging.getLogger("counterplay").info(
        "%d asserts on %d tasks. A model wrote them: read them before you add them.",
        sum(len(row["tests"]) for row in rows),
        len(rows),
    )
