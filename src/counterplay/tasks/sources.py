"""Read a source: a file, a folder, a generator, a short name or a hub id."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

from counterplay.errors import InputError
from counterplay.settings import suggest
from counterplay.tasks import formats, hub, limits
from counterplay.tasks.files import bare_name, read_rows
from counterplay.tasks.files.row import Row, column_name, list_columns
from counterplay.tasks.formats import apps
from counterplay.tasks.formats.fields import Unusable, text
from counterplay.tasks.generators import GENERATORS
from counterplay.tasks.parts import Part, folder_parts
from counterplay.tasks.record import Skipped, Split, Task
from counterplay.tasks.settings import TaskSettings

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("loop", "dev"), "loop"),
    **dict.fromkeys(("validation", "valid", "val", "test", "eval"), "validation"),
}


@dataclass(frozen=True)
class Reading:
    tasks: list[Task]
    skipped: list[Skipped]


def read_source(source: str, settings: TaskSettings | None = None) -> Reading:
    reading = Reading([], [])
    for item in stream_source(source, settings):
        if isinstance(item, Task):
            reading.tasks.append(item)
        else:
            reading.skipped.append(item)
    return reading


def stream_source(source: str, settings: TaskSettings | None = None) -> Iterator[Task | Skipped]:
    """Each row's task, or why it was left out, holding only one row at a time."""
    if source in GENERATORS:
        yield from (replace(task, source=task.source or source) for task in GENERATORS[source]())
        return
    name, parts = _locate(source)
    reader = _Reader(name, settings or TaskSettings(), {part.split for part in parts})
    # The test split goes first and so keeps its ids, which are the ones that published samples use.
    for part in sorted(parts, key=lambda part: part.split != "test"):
        yield from reader.read(part)
    if not reader.places:
        raise InputError(f"{source}: there are no rows in it. Give a file with a row for each task.")


def _locate(source: str) -> tuple[str, list[Part]]:
    """The source's name, which no folder is part of, and its files."""
    try:
        path = Path(source).expanduser()
        exists = bool(source) and path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{source[:200]}: cannot be read ({error}). Check the path.") from error
    if exists:
        return bare_name(path.resolve()), folder_parts(path) if path.is_dir() else [Part(path)]
    if hub.is_hub_name(source):
        return source, hub.hub_parts(source)
    names = [*hub.SHORT_NAMES, *GENERATORS]
    beside = [str(other) for other in path.parent.glob("*")] if path.parent.is_dir() else []
    nearest = get_close_matches(source, names + beside, n=1, cutoff=0.8)
    cure = (
        f"Did you mean '{nearest[0]}'?" if nearest else f"Give a path, a hub id or one of {', '.join(names)}."
    )
    raise InputError(f"{source}: there is no such file or folder. {cure}")


class _Reader:
    """Turns the rows of one source into tasks, and keeps their ids distinct."""

    def __init__(self, name: str, settings: TaskSettings, splits: set[str]) -> None:
        self._name = name
        self._splits, self._base_tests = splits, settings.base_tests
        self._mapping = {field: column_name(column) for field, column in settings.columns.items()}
        self._split_column = column_name(settings.split_column or "")
        # With several sources, a named column may be meant for another of them.
        is_alone = len(settings.sources) <= 1 and not (settings.loop or settings.validation)
        self._required = {*self._mapping.values(), self._split_column} - {""} if is_alone else set()
        self._columns_seen: dict[str, None] = {}
        self._rows_in_split: Counter[str] = Counter()
        self._split_of_id: dict[str, str] = {}
        self.places: dict[str, str] = {}

    def read(self, part: Part) -> Iterator[Task | Skipped]:
        columns = formats.KNOWN_COLUMNS.union(self._mapping.values())
        first: Row | None = None
        recognised = False
        for written in apps.folder_rows(part.path) if part.path.is_dir() else read_rows(part.path, columns):
            first = first or written
            self._columns_seen.update(dict.fromkeys(written.fields))
            mapped = {field: written.fields[c] for field, c in self._mapping.items() if c in written.fields}
            kept = {name: v for name, v in written.fields.items() if name not in self._mapping.values()}
            row = Row(kept | mapped, written.place)
            recognised = recognised or formats.recognise(row.fields) is not None
            with limits.long_integers():
                item = self._read_row(row, part.split)
            yield item
        if first and (missing := sorted(self._required - self._columns_seen.keys())):
            found = list_columns(self._columns_seen)
            raise InputError(
                f"{first.place}: there is no column {missing[0]!r}; found {found}. Name one of those."
            )
        if first and not recognised:
            found = list_columns(first.fields)
            raise InputError(
                f"{first.place}: no column holds the prompt; found {found}. Name it 'prompt', or map it: "
                "--set tasks.columns.prompt=NAME."
            )

    def _read_row(self, row: Row, split: str) -> Task | Skipped:
        number = self._rows_in_split[split]
        self._rows_in_split[split] += 1
        task_id = self._claim_id(row, number, split)
        try:
            task = formats.read_task(row.fields, task_id, number)
            if self._base_tests and task.base_tests:
                task = replace(task, tests=task.base_tests, strong_tests=task.tests)
            return replace(
                task, source=self._name, split=self._split(row, split) or task.split, base_tests=None
            )
        except Unusable as reason:
            return Skipped(task_id, row.place, str(reason))

    def _claim_id(self, row: Row, number: int, split: str) -> str:
        try:
            written = formats.written_id(row.fields)
        except Unusable as reason:
            raise InputError(f"{row.place}: {reason}. Correct the row.") from None
        task_id = written or str(number)
        numbered_apart = not written and len(self._splits) > 1 and split != "test"
        if split and (numbered_apart or self._split_of_id.get(task_id, split) != split):
            task_id = f"{split}/{task_id}"
        if task_id in self.places:
            raise InputError(
                f"{row.place}: the id {task_id[:80]!r} is already that of {self.places[task_id]}. "
                "Give each task its own id."
            )
        self.places[task_id], self._split_of_id[task_id] = row.place, split
        return task_id

    def _split(self, row: Row, published: str) -> Split | None:
        if label := normalize("NFKC", text(row.fields, self._split_column)).strip().rstrip(".").lower():
            if label not in _SPLITS:
                raise InputError(f"{row.place}: {label[:40]!r} names no split; {suggest(label, _SPLITS)}")
            return _SPLITS[label]
        if "train" not in self._splits or len(self._splits) == 1:  # a lone split is all there is to draw on
            return None
        return "loop" if published.startswith("val") and "test" in self._splits else _SPLITS.get(published)
