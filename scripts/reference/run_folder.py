"""The run folder, from the code that writes each file."""

from collections.abc import Iterator

from counterplay.runs.config import FORMAT

from .layout import glossary, prose
from .source import docstring, fields, notes


def page() -> Iterator[str]:
    trainer = "training.loop:Trainer"
    yield "# The run folder"
    yield f"This is format {FORMAT}. A metric has a `value`, and the `low` and `high` of its 95% interval."
    yield from ("## Files", glossary("Path", notes("runs.folder:RunFolder")))
    yield prose(docstring("runs.folder:RunFolder"))
    yield from ("## config.json", glossary("Key", fields("runs.config:Config")))
    yield from ("## tasks.json", glossary("Key", notes("runs.records:task_list")))

    yield from ("## metrics.jsonl", "Every row of the three logs has:")
    yield glossary("Key", notes(f"{trainer}.record_evaluation"))
    stepped = notes(f"{trainer}.record_step")
    played = [note for note in stepped if {"step", "group"} & {*note[0]}]
    yield from ("A step's row adds:", glossary("Key", [note for note in stepped if "group" not in note[0]]))
    yield from ("An evaluation's row adds:", glossary("Key", notes(f"{trainer}.play_round")))

    yield from ("## episodes.jsonl.gz", glossary("Key", notes("runs.records:episode_row")))
    yield from ("An episode from training adds:", glossary("Key", played))
    yield from ("A turn has:", glossary("Key", notes("runs.records:_turn")))

    yield from ("## summary.json", glossary("Key", notes("runs.records:summary")))
    yield from ("Where the solver can abstain, it adds:", glossary("Key", fields("runs.state:Rivalry")))
