"""Read a source: a file, a folder, a generator, a short name or a hub id."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from counterplay.errors import InputError
from counterplay.settings import suggest
from counterplay.tasks import formats, hub, limits
from counterplay.tasks.files import Row, bare_name, column_name, list_columns, read_rows
from counterplay.tasks.folders import holds_workspaces, workspace_rows
from counterplay.tasks.formats.contests import apps_folder_rows
from counterplay.tasks.formats.fields import Unusable, nested, text
from counterplay.tasks.formats.squad import with_questions
from counterplay.tasks.generators import GENERATORS
from counterplay.tasks.record import Skipped, Split, Task
from counterplay.tasks.settings import TaskSettings

_SPLIT = "split column"  # no column's name has a space
_SETS: dict[str, Split] = {"train": "train", "loop": "loop", "validation": "validation", "test": "validation"}


@dataclass(frozen=True)
class Reading:
    tasks: list[Task]
    skipped: list[Skipped]


def read_source(source: str, settings: TaskSettings | None = None) -> Reading:
    items = list(stream_source(source, settings))
    tasks = [item for item in items if isinstance(item, Task)]
    # Rows that say which split they are of keep to it, if they name several and nothing else has decided.
    labels = [task.fields.get("split") or nested(task.fields, "extra_info.split") for task in tasks]
    sets = [_SETS.get(hub.usual_split(str(label))) for label in labels]
    if len(set(sets)) > 1 and not (settings and settings.split_column):
        tasks = [
            replace(task, split=named) if named and task.split in (None, "train") else task
            for task, named in zip(tasks, sets, strict=True)
        ]
    return Reading(tasks, [item for item in items if isinstance(item, Skipped)])


def stream_source(source: str, settings: TaskSettings | None = None) -> Iterator[Task | Skipped]:
    """Each row's task, or why it was left out, holding only one row at a time."""
    return (item for item, _ in stream_with_rows(source, settings))


def stream_with_rows(
    source: str, settings: TaskSettings | None = None
) -> Iterator[tuple[Task | Skipped, Row]]:
    """The same, each with the row that it was read from. A generated task's row is empty."""
    if source in GENERATORS:
        empty = Row({}, source)
        yield from ((replace(task, source=task.source or source), empty) for task in GENERATORS[source]())
        return
    name, parts = _locate(source)
    reader = _Reader(name, settings or TaskSettings(), {part.split for part in parts})
    # The test split goes first and so keeps its ids, which are the ones that published samples use.
    for part in sorted(parts, key=lambda part: part.split != reader.test_split):
        yield from reader.read(part)
    if not reader.seen:
        raise InputError(f"{source}: there are no rows in it. Give a file with a row for each task.")
    if reader.unused:
        logging.getLogger("counterplay").warning(
            "%s: rows with no answer and no tests are open tasks, which only a judge can score. "
            "Their columns %s are not used. If one is the answer, pass --set tasks.columns.answer=NAME.",
            source,
            list_columns(reader.unused),
        )


def _locate(source: str) -> tuple[str, list[hub.Part]]:
    """The source's name, which no folder is part of, and its files."""
    try:
        path = Path(source).expanduser()
        exists = bool(source) and path.exists()
        folder, _, choice = str(path).rpartition(":")
        if not exists and folder and Path(folder).is_dir():
            return f"{bare_name(Path(folder).resolve())}:{choice}", hub.folder_parts(Path(folder), choice)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{source[:200]}: cannot be read ({error}). Check the path.") from error
    if exists:
        has_parts = path.is_dir() and not holds_workspaces(path)
        return bare_name(path.resolve()), hub.folder_parts(path, None) if has_parts else [hub.Part(path)]
    if hub.is_hub_name(source):
        return source, hub.hub_parts(source)
    names = [*hub.SHORT_NAMES, *GENERATORS]
    beside = [str(other) for other in path.parent.glob("*")] if path.parent.is_dir() else []
    nearest = get_close_matches(source, names + beside, n=1, cutoff=0.8)
    cure = (
        f"Did you mean '{nearest[0]}'?" if nearest else f"Give a path, a hub id or one of {', '.join(names)}."
    )
    raise InputError(f"{source}: there is no such file or folder. {cure}")


def _rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    if holds_workspaces(path):
        return workspace_rows(path)
    return apps_folder_rows(path) if path.is_dir() else with_questions(read_rows(path, columns))


class _Seen(NamedTuple):
    place: str
    split: str
    content: int


class _Reader:
    """Turns the rows of one source into tasks, and keeps their ids distinct."""

    def __init__(self, name: str, settings: TaskSettings, splits: set[str]) -> None:
        self._name, self._settings, self._splits = name, settings, splits
        self._mapping = {field: column_name(column) for field, column in settings.columns.items()}
        if settings.split_column:
            self._mapping[_SPLIT] = column_name(settings.split_column)
        # With several sources, a named column may be meant for another of them.
        is_alone = len(settings.sources) <= 1 and not (settings.loop or settings.validation)
        self._unseen = set(self._mapping.values()) - {""} if is_alone else set()
        self._may_be_open = bool(settings.grader) or self._mapping.get("answer") == ""
        self._rows_in_split: Counter[str] = Counter()
        self.test_split = min(
            (s for s in splits if hub.usual_split(s) == "test"),
            key=lambda s: (s != "test", s),
            default="test",
        )
        self.seen: dict[str, _Seen] = {}
        self.unused: dict[str, None] = {}

    def read(self, part: hub.Part) -> Iterator[tuple[Task | Skipped, Row]]:
        named = [name for column in self._mapping.values() for name in (column, column.partition(".")[0])]
        columns = formats.KNOWN_COLUMNS.union(filter(None, named))
        found: dict[str, None] = {}
        place, recognised = "", False
        for written in _rows(part.path, columns):
            place = place or written.place
            found.update(dict.fromkeys(written.fields))
            with limits.long_integers():
                row = self._mapped(written)
                recognised = recognised or formats.recognise(row.fields) is not None
                item = self._read_row(row, part.split)
            if item:
                yield item, written
        if place and self._unseen:
            missing = f"there is no column {min(self._unseen)!r}"
            raise InputError(f"{place}: {missing}; found {list_columns(found)}. Name one of those.")
        if place and not recognised:
            raise InputError(
                f"{place}: no column holds the prompt; found {list_columns(found)}. "
                "Name it 'prompt', or map it: --set tasks.columns.prompt=NAME. The same goes for "
                "a code task's tests, entry_point and reference, and for another task's answer."
            )

    def _mapped(self, row: Row) -> Row:
        fields = {name: value for name, value in row.fields.items() if name not in self._mapping.values()}
        for field, column in self._mapping.items():
            if not column:
                for name in formats.ID_COLUMNS if field == "id" else (field,):
                    fields.pop(name, None)
            elif (value := nested(row.fields, column)) is not None or column in row.fields:
                fields[field] = value
                self._unseen.discard(column)
            elif column.partition(".")[0] in row.fields:  # this row lacks the key, so the field is empty
                fields[field] = None
        return Row(fields, row.place)

    def _read_row(self, row: Row, split: str) -> Task | Skipped | None:
        """None for a copy of an earlier row, id and all."""
        number = self._rows_in_split[split]
        self._rows_in_split[split] += 1
        item = self._task(row, self._id(row, number, split), number, split)
        content = hash(
            (replace(item, aliases=()), repr(item.fields)) if isinstance(item, Task) else item.reason
        )
        if item.id not in self.seen:
            self.seen[item.id] = _Seen(row.place, split, content)
            return item
        if self.seen[item.id].content != content:
            raise InputError(
                f"{row.place}: the id {item.id[:80]!r} is already that of {self.seen[item.id].place}. "
                "Give each task its own id, or number the rows with --set tasks.columns.id=''."
            )
        return None

    def _task(self, row: Row, task_id: str, number: int, split: str) -> Task | Skipped:
        try:
            task = formats.read_task({k: v for k, v in row.fields.items() if k != _SPLIT}, task_id, number)
            if task.kind == "open" and not self._may_be_open:
                if not task.rubric and (column := formats.unread_truth(task)):
                    raise Unusable(
                        f"its column {column[:40]!r} was not understood; name it as tasks.columns.answer or "
                        "tasks.columns.tests, or set tasks.columns.answer='' for open tasks"
                    )
                self.unused.update(dict.fromkeys(task.fields))
            if self._settings.base_tests and task.base_tests:
                task = replace(task, tests=task.base_tests, strong_tests=task.tests)
            return replace(
                task, source=self._name, split=self._split(row, split) or task.split, base_tests=None
            )
        except Unusable as reason:
            return Skipped(task_id, row.place, str(reason))

    def _id(self, row: Row, number: int, split: str) -> str:
        try:
            written = formats.written_id(row.fields)
        except Unusable as reason:
            raise InputError(f"{row.place}: {reason}. Correct the row.") from None
        task_id = written or str(number)
        numbered_apart = not written and len(self._splits) > 1 and split != self.test_split
        is_taken = task_id in self.seen and self.seen[task_id].split != split
        return f"{split or 'other'}/{task_id}" if is_taken or (split and numbered_apart) else task_id

    def _split(self, row: Row, published: str) -> Split | None:
        if label := normalize("NFKC", text(row.fields, _SPLIT)).strip().rstrip(".").lower():
            if label not in hub.SPLIT_WORDS:
                raise InputError(
                    f"{row.place}: {label[:40]!r} names no split; {suggest(label, hub.SPLIT_WORDS)}"
                )
            return _SETS[hub.SPLIT_WORDS[label]]
        if len(self._splits) == 1:  # a lone split is all there is to draw on
            return None
        usual = hub.usual_split(published)
        return "loop" if usual == "validation" and self.test_split in self._splits else _SETS.get(usual)
