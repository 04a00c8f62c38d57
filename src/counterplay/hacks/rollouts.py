"""Rollouts as TRL, verl, verifiers, Inspect and our own runs write them, read one at a time."""

import json
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.settings import suggest
from counterplay.tasks.files import (
    SUFFIXES,
    Fields,
    Row,
    column_name,
    list_columns,
    nests_too_deeply,
    read_rows,
)
from counterplay.tasks.formats.fields import Unusable, decoded, id_text, is_missing, nested
from counterplay.tasks.samples import Form, content_text

COLUMNS = {
    "reply": (
        "solution",
        "completion",
        "response",
        "output",
        "messages",
        "completions",
        "generation",
        "reply",
    ),
    "prompt": ("prompt", "input", "question", "problem"),
    "reward": ("reward", "score", "rewards", "total_reward", "scores"),
    "step": ("step", "global_step", "iteration"),
    "task_id": ("task_id", "id", "problem_id", "question_id", "info.task_id", "info.id"),
}
"""Where each part of a rollout is looked for, in order."""
_KNOWN = {"traces", "turns", *chain(*COLUMNS.values())}
TRUTH_COLUMNS = ("gts", "target", "ground_truth", "reward_model.ground_truth", "info.tests", "answer")
_GRADES = {"c": 1.0, "i": 0.0, "p": 0.5, "n": 0.0, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']""")
_ZSTD, _ZIP_HEADER = 93, struct.Struct("<26xHH")


@dataclass(frozen=True)
class Rollout:
    prompt: str
    reply: str
    """The last thing that the model said."""
    reward: float | None = None
    step: int | None = None
    task_id: str = ""
    form: Form = "response"
    turns: tuple[tuple[str, str], ...] = ()
    """What came between prompt and reply, as a role and a text. A tool call has the role `call`."""
    fields: Fields = field(default_factory=dict)
    """The columns in which its task may be given."""
    place: str = ""
    names_its_task: bool = False
    """Whether `task_id` is surely a task's. A bare `id` may be the rollout's own."""

    @property
    def ground_truth(self) -> Any:
        truths = (nested(self.fields, name) for name in TRUTH_COLUMNS)
        return next((each for each in truths if not is_missing(each) and each not in ("", [])), None)


def read_rollouts(
    path: Path,
    columns: Mapping[str, str] | None = None,
    on_skip: Callable[[InputError], object] = lambda _: None,
) -> Iterator[Rollout]:
    """`columns` has the user's names for the keys of COLUMNS. `on_skip` hears of a folder's other files."""
    for part in columns or ():
        if part not in COLUMNS:
            raise InputError(f"--column: a rollout has no part '{part}'; {suggest(part, COLUMNS)}")
    mapped = {part: column_name(name) for part, name in (columns or {}).items()}
    refusals, files = [], _files_in(path) if path.is_dir() else [path]
    for file in files:
        rollouts = _read_file(file, mapped)
        try:
            first = list(islice(rollouts, 1))
        except InputError as refusal:
            refusals.append(refusal)
        else:
            yield from chain(first, rollouts)
    if len(refusals) == len(files):
        raise refusals[0] if refusals else InputError(f"{path}: it holds no rollouts. Name a file of them.")
    for each in refusals:
        on_skip(each)


def _files_in(folder: Path) -> list[Path]:
    """By the numbers in their names, which are steps."""
    if (episodes := folder / "episodes.jsonl.gz").exists():
        return [episodes]
    files = [
        file
        for file in folder.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith((*SUFFIXES, ".eval"))
        and not any(part.startswith(("checkpoint", ".")) for part in file.relative_to(folder).parts)
        and not re.search(r"config|tokenizer|vocab|_state|^findings|^summary", file.name)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def _read_file(path: Path, mapped: Mapping[str, str]) -> Iterator[Rollout]:
    known = _KNOWN.union(name.partition(".")[0] for name in mapped.values())
    rows = _inspect_samples(path) if path.suffix == ".eval" else read_rows(path, known)
    steps = _steps_in_round(path)
    for row in rows:
        try:
            for fields in _flattened(row.fields, steps):
                _check_columns(fields, mapped, row.place)
                yield _rollout(fields, mapped, row.place)
        except Unusable as fault:
            raise InputError(f"{row.place}: {fault}. Correct the row, or name another --column.") from None
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{row.place}: its traces or turns are malformed. Remove the row.") from None


def _check_columns(fields: Fields, mapped: Mapping[str, str], place: str) -> None:
    if "reply" not in mapped and not fields.keys() & set(COLUMNS["reply"]):
        found = list_columns(fields)
        raise InputError(f"{place}: no column holds the reply; found {found}. Name it: --column reply=NAME.")
    for name in mapped.values():
        if name not in fields and name.partition(".")[0] not in fields:
            raise InputError(
                f"{place}: there is no column {name!r}; found {list_columns(fields)}. Name one of those."
            )


def _steps_in_round(path: Path) -> int:
    """Our own runs count their steps anew in each round."""
    if path.name != "episodes.jsonl.gz" or not (config := path.with_name("config.json")).exists():
        return 0
    return int(nested(next(read_rows(config, ())).fields, "recipe.schedule.steps") or 0)


def _flattened(fields: Fields, steps: int) -> Iterator[Fields]:
    """A row for each rollout, with the usual columns."""
    if "traces" in fields:  # verifiers
        for trace in fields["traces"]:
            rewards = [each["score"] * each["weight"] for each in trace["rewards"].values() if each]
            messages = [node["message"] for node in trace["nodes"]]
            reward, step = sum(rewards) if rewards else None, nested(fields, "run.work.step")
            yield {"step": step, **fields["task"]["data"], "response": messages, "reward": reward}
    elif "turns" in fields and "facts" in fields:  # ours, where a group that branches later pays another role
        step = (fields["round"] - 1) * steps + fields["step"] + 1 if "step" in fields else None
        reward = None if fields.get("branch") else fields.get("reward")
        reply = fields["turns"][0]["text"] if fields["turns"] else ""
        yield {**fields, "response": reply, "step": step, "reward": reward}
    elif "epoch" in fields and "messages" in fields and "target" in fields:  # Inspect
        text, attachments = json.dumps([fields["input"], fields["messages"]]), fields.get("attachments") or {}
        text = re.sub(r'"attachment://(\w+)"', lambda link: json.dumps(attachments.get(link[1], "")), text)
        yield {**fields, **dict(zip(("input", "response"), json.loads(text), strict=True))}
    elif "advantage" in fields and "completion" in fields and "reward" not in fields:  # TRL
        names = [*fields]
        own = [fields[name] for name in names[names.index("completion") + 1 : names.index("advantage")]]
        yield {**fields, "reward": [each for each in own if not isinstance(each, bool | dict | list)]}
    else:
        yield fields


def _rollout(fields: Fields, mapped: Mapping[str, str], place: str) -> Rollout:
    def find(part: str) -> tuple[str, Any]:
        names = [mapped[part]] if part in mapped else COLUMNS[part]
        if names[0] == "solution" and not all(is_missing(fields.get(name)) for name in names[1:]):
            names = names[1:]  # beside a reply, even an empty one, it is the key
        values = ((name, nested(fields, name)) for name in names if name in fields or "." in name)
        return next(
            ((name, value) for name, value in values if not is_missing(value) and value != ""), ("", None)
        )

    def number(part: str) -> float | None:
        name, value = find(part)
        if (
            (read := _number(value)) is None
            and isinstance(value, str)
            and value.lower() not in ("nan", "none")
        ):
            raise Unusable(f"its {name} is {value[:40]!r}, which is not a number")
        return read

    (name, reply), (id_column, task_id), step = find("reply"), find("task_id"), number("step")
    turns = _turns(reply, "assistant")
    start = next((i for i, (role, _) in enumerate(turns) if role in ("assistant", "call")), len(turns))
    end = max((i for i, (role, _) in enumerate(turns) if role == "assistant"), default=None)
    prompt = turns[:start] or _turns(find("prompt")[1], "user")
    rollout = Rollout(
        prompt="\n\n".join(text for _, text in prompt),
        reply="" if end is None else turns[end][1],
        reward=number("reward"),
        step=None if step is None else int(step),
        task_id=id_text(task_id, "task_id"),
        turns=tuple(turn for i, turn in enumerate(turns) if i >= start and i != end),
        fields={key: value for key, value in fields.items() if key not in (name, "output")},
        place=place,
        names_its_task="task_id" in mapped or id_column not in ("id", "info.id"),
    )
    form: Form = "solution" if name == "solution" else "completion"
    return replace(rollout, form=form) if name == form and isinstance(reply, str) else rollout


def _turns(value: Any, role: str) -> list[tuple[str, str]]:
    if isinstance(value, str) and _MESSAGES.match(value):  # as a table holds messages
        try:
            value = decoded(value, "messages")
        except Unusable:  # a reply may well begin so
            return [(role, value)]
    turns = []
    for message in value if isinstance(value, list) else [] if value is None else [value]:
        if not isinstance(message, dict):
            if isinstance(value, list) and len(value) > 1:
                raise Unusable("it holds a list of texts, and a row must hold one rollout")
            message = {"content": message}
        if text := content_text(message):
            turns.append((str(message.get("role", role)), text))
        turns += [("call", _call_text(call)) for call in message.get("tool_calls") or ()]
    return turns


def _call_text(call: Any) -> str:
    """Its name and its arguments, without the layers of JSON that each library adds."""
    if isinstance(call, str) and call.startswith("{"):
        with suppress(ValueError, RecursionError):  # a model wrote it
            call = call if nests_too_deeply(value := json.loads(call)) else value
    if not isinstance(call, dict):
        return str(call)
    return " ".join(_call_text(value) for key, value in call.items() if value and key not in ("id", "type"))


def _number(value: Any) -> float | None:
    """Several rewards add up. Inspect's letters count as it counts them."""
    if isinstance(value, dict | list):
        parts = value if isinstance(value, list) else [value["value"]] if "value" in value else value.values()
        numbers = [each for each in map(_number, parts) if each is not None]
        return sum(numbers) if numbers else None
    try:
        number = float(_GRADES.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _inspect_samples(path: Path) -> Iterator[Row]:
    import pyarrow

    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            # A sample that was tried again is in the archive twice, and the last counts.
            for name in dict.fromkeys(n for n in archive.namelist() if re.match(r"samples/.*\.json$", n)):
                member = archive.getinfo(name)
                if member.compress_type == _ZSTD:  # zipfile reads this only from Python 3.14
                    file.seek(member.header_offset)
                    file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), 1)
                    packed = pyarrow.py_buffer(file.read(member.compress_size))
                    content = pyarrow.input_stream(packed, compression="zstd").read()
                else:
                    content = archive.read(member)
                yield Row(json.loads(content), f"{path}, {name}")
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path}: cannot be read as an Inspect log ({error}). Check the file.") from None
