"""What can be read as tasks, samples and rollouts, and what grading says of them."""

import inspect
from collections.abc import Iterator
from importlib import import_module

from counterplay.grading.tampering import FLAGS
from counterplay.grading.verdict import STATUSES
from counterplay.hacks.rollouts import COLUMNS, TRUTH_COLUMNS
from counterplay.tasks import formats, hub, limits
from counterplay.tasks.files import SUFFIXES
from counterplay.tasks.formats import answers, benchmarks, own
from counterplay.tasks.generators import GENERATORS
from counterplay.tasks.samples import FORMS
from counterplay.tasks.settings import TASK_FIELDS

from .layout import code, glossary, prose, table
from .source import covering, docstring, notes, required


def page() -> Iterator[str]:
    yield "# Tasks, samples and rollouts"
    yield "## Fields"
    yield "Each row is a task, and its fields decide its kind. Other columns stay with it as `task.fields`."
    fields = notes("tasks.settings:TASK_FIELDS", "tasks.settings:WORKSPACE_FIELDS")
    yield glossary("Field", covering(fields, TASK_FIELDS))

    yield "## Column names"
    yield f"{docstring('tasks.files:column_name')} [`tasks.columns`](settings.md#tasks) maps any other name."
    aliases = {
        "`id`": code(*formats.ID_COLUMNS),
        "`prompt`": code(*own.PROMPT_COLUMNS),
        "`choices`": f"{code(*answers.OPTION_LISTS)}, or a column each, such as `A`, `option_a`, `choice_1`",
        "`answer`, with choices": code(*answers.KEY_COLUMNS),
        "A test's `input` and `output`": "; ".join(f"`{one}` and `{other}`" for one, other in own.CASE_KEYS),
    }
    yield table(("Field", "Is read from"), aliases.items())

    yield "## File types"
    yield "A file's type is told from its content, and it may be gzipped."
    yield f"In a folder, the files that are read end in {code(*SUFFIXES)}."

    yield from ("## Formats", "A row is in the first format whose columns it has.")
    yield table(("Columns", "Format"), _formats())
    yield prose(docstring("tasks.formats.squad:with_questions"))

    yield from ("## Short names", "Each loads a data set from the Hugging Face hub.")
    rows = (
        (code(name), code(each.repository), each.files and code(each.files))
        for name, each in hub.SHORT_NAMES.items()
    )
    yield table(("Name", "Hub id", "Files"), rows)

    yield "## Splits"
    words = (
        (code(*(word for word, meant in hub.SPLIT_WORDS.items() if meant == split)), text)
        for (split,), text in covering(notes("tasks.hub:SPLIT_WORDS"), hub.SPLIT_WORDS.values())
    )
    yield table(("A split named", "Goes to"), words)

    yield from ("## Built-in sets", "These are named like any other source.")
    yield table(("Source", "Tasks", "Kind", "Meaning"), map(_built_in, GENERATORS))

    yield "## Workspace folders"
    yield "A source may be a task's folder, a folder of them, or a `.tar.gz` of either. It can be:"
    layouts = (docstring(f"tasks.folders:{name}") for name in ("_plain", "_exercism", "_quixbugs"))
    yield "\n".join(f"- {prose(text)}" for text in layouts)

    yield "## Limits"
    places = [("tasks.limits", name) for name in vars(limits) if name.startswith("MAX_")]
    places += [("tasks.workspace", name) for name in ("MAX_FILES", "MAX_CHARACTERS")]
    yield table(("Most", "Of"), (_limit(*place) for place in places))

    yield from ("## Samples", "A sample for `grade` has a `task_id` and one of these.")
    yield glossary("Field", covering(notes("tasks.samples:Form"), FORMS))
    yield from (
        "## Statuses",
        glossary("Status", covering(notes("grading.verdict:STATUSES"), STATUSES)),
    )
    yield from ("## Workspace flags", "A workspace's verdict lists what the solver was seen to do.")
    yield glossary("Flag", covering(notes("grading.tampering:FLAGS"), FLAGS))

    yield "## Rollouts"
    yield "`audit` looks for each part in these columns, in order. `--column PART=NAME` names another."
    yield table(("Part", "Columns"), ((code(part), code(*names)) for part, names in COLUMNS.items()))
    yield f"Without `--tasks`, it takes ground truth from a task's fields or from {code(*TRUTH_COLUMNS)}."


def _formats() -> Iterator[tuple[str, str]]:
    marks: dict[str, list[str]] = {}
    for each in formats.FORMATS:
        about = required(inspect.getdoc(each.read), each.marks)
        marks.setdefault(about, []).append(" + ".join(map(code, each.marks.split())))
    yield "Those of EvalPlus", inspect.getdoc(benchmarks.read_evalplus)
    yield from ((", or ".join(columns), about) for about, columns in marks.items())


def _built_in(name: str) -> tuple[str, ...]:
    tasks = GENERATORS[name]()
    return code(name), f"{len(tasks):,}", tasks[0].kind, required(inspect.getdoc(GENERATORS[name]), name)


def _limit(module: str, name: str) -> tuple[str, str]:
    return f"{getattr(import_module(f'counterplay.{module}'), name):,}", docstring(f"{module}:{name}")
