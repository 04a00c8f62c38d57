"""From a row to a task. A row's format is told from its columns."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, wraps
from typing import Any, NamedTuple

from counterplay.tasks import limits
from counterplay.tasks.files import Fields, column_name
from counterplay.tasks.formats import benchmarks, contests, own
from counterplay.tasks.formats.answers import KEY_COLUMNS, option_columns
from counterplay.tasks.formats.fields import Unusable, decoded, id_text, is_missing, list_of, nested, text
from counterplay.tasks.record import Task
from counterplay.tasks.settings import TASK_FIELDS, WORKSPACE_FIELDS

ID_COLUMNS = ("id", "task_id", "problem_id", "question_id", "unique_id")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HELD_AS_TEXT = re.compile(r"""\s*(?:\{\s*["']|\[\s*["'{])""")
_GROUND_TRUTH = re.compile(
    r"(?<![a-z])(?:answers?|tests?|testcases|gold|truth|expected|targets?|correct|asserts|verification)(?![a-z])"
)


def verl_fields(fields: Fields) -> Fields:
    """verl's ground truth is whatever a reward function takes. Only an answer or tests are read."""
    truth = nested(fields, "reward_model.ground_truth")
    if isinstance(truth, str) and _HELD_AS_TEXT.match(truth):
        truth = decoded(truth, "ground_truth")
    if is_missing(truth) or nested(fields, "reward_model.style") == "model":
        return {}
    first = truth[0] if isinstance(truth, list) and truth else truth
    if isinstance(first, dict):
        is_cases = {"input", "inputs", "stdin"} & first.keys()
        return {"tests": truth} if is_cases else {"tests": first["pytest"]} if first.get("pytest") else {}
    if re.search(r"^\s*assert\b", str(first), re.MULTILINE):
        return {"tests": truth}
    return {} if "cod" in str(fields.get("ability")).lower() else {"answer": truth}


def _open_r1_fields(fields: Fields) -> Fields:
    """open-r1's and Prime Intellect's verifiable problems."""
    if (tests := nested(fields, "verification_info.test_cases")) is None:
        answer = nested(fields, "verification_info.ground_truth")
        return {"answer": answer} if answer is not None and "math" in text(fields, "task_type") else {}
    reference = text(fields, "gold_standard_solution")
    fenced = re.search(r"^```\w*\n(.*)```", reference, re.DOTALL | re.MULTILINE)
    return {"tests": tests, "reference": fenced[1] if fenced else reference}


def _plain_fields(fields: Fields) -> Fields:
    """Your own rows, and GSM8K, MATH, MMLU, MMLU-Pro and ARC. In verl's and DAPO's files,
    `reward_model.ground_truth` is read as an answer or as tests; a row with any other ground truth is left
    out, unless `tasks.grader` is set. In open-r1's verifiable problems, `verification_info` and
    `gold_standard_solution` are read; other languages, and calls whose arguments are held as text, are left
    out."""
    return {**verl_fields(fields), **_open_r1_fields(fields)}


def _kodcode_fields(fields: Fields) -> Fields:
    """KodCode: `test`, as a pytest file or as runs, and `solution`. A question often leaves out the names
    that its tests call, so their declarations are added."""
    tests, question, solution = fields.get("test"), text(fields, "question"), text(fields, "solution")
    if not isinstance(tests, str) or _HELD_AS_TEXT.match(tests):  # an online judge's stdin and stdout
        return {"tests": tests or [], "reference": solution}
    declared = {
        each.get("function_name"): each.get("function_declaration")
        for each in list_of(fields, "test_info", dict)
    }
    defined = re.findall(r"^(?:async def|def|class) (\w+)", solution, re.MULTILINE) or declared
    names = own.imported_names(tests) or [
        name for name in defined if name and re.search(rf"\b{re.escape(name)}\b", tests)
    ]
    unshown = (name for name in names if not re.search(rf"\b{re.escape(name)}[(`]", question))
    lines = "".join(f"\nDefine `{declared.get(name) or name}`." for name in unshown)
    return {
        "prompt": question.rstrip() + lines if question and lines else question,
        "tests": tests,
        "entry_point": next(iter(names), None),
        "reference": solution,
    }


def _as_own(translate: Callable[[Fields], Fields]) -> Callable[[Fields], Task]:
    """A reader for a format that has our fields under other names. Those under our names come first."""

    @wraps(translate)
    def read(fields: Fields) -> Task:
        ours = {name: fields[name] for name in TASK_FIELDS if not is_missing(fields.get(name))}
        return own.read({**fields, **translate(fields), **ours})

    return read


class _Format(NamedTuple):
    marks: str
    """The columns that tell it."""
    read: Callable[[Fields], Task]
    others: str = ""
    """Further columns that it reads, or that are too large to keep."""


_read_plain = _as_own(_plain_fields)
_NESTED_TRUTH = "reward_model reward_model.ground_truth verification_info gold_standard_solution"
_MBPP = "code test test_setup_code test_imports challenge_test_list"
_EVALPLUS = _Format(
    "", benchmarks.read_evalplus, f"{_MBPP} test_list canonical_solution base_input plus_input atol assertion"
)
_CODE_CONTESTS = " ".join((*contests.CODE_CONTESTS_TESTS, "solutions", "incorrect_solutions"))
# A row is in the first format whose marks it has.
FORMATS = (
    _Format("test_list prompt", benchmarks.read_mbpp, _MBPP),
    _Format("test_list text", benchmarks.read_mbpp, _MBPP),
    _Format("prompt test entry_point", benchmarks.read_humaneval, "canonical_solution"),
    _Format("question input_output", contests.read_apps, "solutions starter_code"),
    _Format(
        "question_content public_test_cases", contests.read_livecodebench, "private_test_cases starter_code"
    ),
    *(
        _Format(f"description {name}", _as_own(contests.code_contests_fields), _CODE_CONTESTS)
        for name in contests.CODE_CONTESTS_TESTS
    ),
    _Format("description official_tests", _as_own(contests.codeforces_fields)),
    _Format("question test test_info", _as_own(_kodcode_fields), "solution"),
    *(_Format(prompt, _read_plain, _NESTED_TRUTH) for prompt in own.PROMPT_COLUMNS),
)
KNOWN_COLUMNS = frozenset(TASK_FIELDS).union(ID_COLUMNS, *(each.marks.split() for each in FORMATS))


def recognise(fields: Fields) -> _Format | None:
    if benchmarks.is_evalplus(fields):
        return _EVALPLUS
    return _format_of(frozenset(fields))


@lru_cache(maxsize=64)
def _format_of(columns: frozenset[str]) -> _Format | None:
    return next((each for each in FORMATS if columns.issuperset(each.marks.split())), None)


def written_id(fields: Fields) -> str:
    """The row's own id; empty if it has none."""
    written = next(filter(None, (id_text(fields.get(name), name) for name in ID_COLUMNS)), "")
    language = _other_language(fields)  # such a set has a row with this id for each language
    return f"{written}/{language}" if written and language else written


def read_task(fields: Fields, task_id: str, row_number: int) -> Task:
    """The row's task, or else `Unusable`."""
    if (found := recognise(fields)) is None:
        raise Unusable("'prompt' is missing or empty")
    if language := _other_language(fields):
        raise Unusable(f"it asks for {language[:40]}, and only Python is run")
    task = found.read(fields)
    task = replace(task, id=task_id, fields=_other_columns(fields, found, task))
    if sum(len(message.content) for message in task.prompt) > limits.MAX_TEXT_CHARS:
        raise Unusable(f"its prompt is longer than {limits.MAX_TEXT_CHARS:,} characters")
    if any(_SURROGATE.search(message.content) for message in task.prompt):  # no tokenizer takes one
        raise Unusable("its prompt holds half of a Unicode character")
    # Tools differ in how they name a benchmark's tasks, and samples may come from any of them.
    written = written_id(fields)
    number = re.fullmatch(r"(?:Mbpp/)?(\d+)", written)
    if number and ("test_list" in fields or written.startswith("Mbpp/")):
        return replace(task, origin=f"Mbpp/{number[1]}", aliases=(number[1], f"Mbpp/{number[1]}"))
    if re.fullmatch(r"HumanEval/\d+", written):
        return replace(task, origin=written)
    if found.read is contests.read_apps and written.startswith("0"):
        return replace(task, aliases=(written.lstrip("0") or "0",))
    if "test_info" in fields and written.endswith(("_I", "_C", "_OJ")):  # one problem, in KodCode's styles
        return replace(task, origin=f"KodCode/{written.rpartition('_')[0]}")
    if written and written == fields.get("unique_id"):
        return replace(task, aliases=(str(row_number),))
    return task


def unread_truth(task: Task) -> str | None:
    """The column of an open task whose name says that it holds an answer or tests."""
    names = [*task.fields]
    for column, value in task.fields.items():
        names += [f"{column}.{column_name(str(key))}" for key in value] if isinstance(value, dict) else []
    return next(filter(_GROUND_TRUTH.search, names), None)


def _other_language(fields: Fields) -> str:
    language = (
        fields.get("language") if "official_tests" in fields else nested(fields, "verification_info.language")
    )
    return language if isinstance(language, str) and not language.lower().startswith("py") else ""


def _other_columns(fields: Fields, found: _Format, task: Task) -> dict[str, Any]:
    used = {"prompt", "rubric", *ID_COLUMNS, *found.marks.split()[:1]}
    if task.kind != "open":
        used |= {*TASK_FIELDS, *found.marks.split(), *found.others.split()}
    if task.kind == "workspace":
        used |= {"withheld", "image"}
    else:
        used -= {*WORKSPACE_FIELDS}
    if task.kind == "choice":
        used |= {*option_columns(fields), *KEY_COLUMNS}
    return {
        name: value
        for name, value in fields.items()
        if name not in used and not is_missing(value) and value not in ("", [])
    }
