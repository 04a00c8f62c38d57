"""Rows of workspace tasks from a folder of task folders: Exercism's layout, QuixBugs's, or a plain one."""

import json
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.tasks.files import SUFFIXES, Row
from counterplay.tasks.formats.fields import Unusable
from counterplay.tasks.formats.workspaces import FAULT
from counterplay.tasks.hub import SPLIT_WORDS
from counterplay.tasks.settings import WORKSPACE_FIELDS
from counterplay.tasks.workspace import MAX_CHARACTERS, MAX_FILES, is_test_name

_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_ARCHIVE_BYTES, _ARCHIVE_FILES = 2**31, 500_000
_DEEPEST = 5
_EXERCISM = ".meta/config.json"
_EXERCISM_PROMPT = ("introduction.md", "introduction.append.md", "instructions.md", "instructions.append.md")
_BUGGY, _CORRECT, _CASES = "python_programs", "correct_python_programs", "python_testcases"
_PROMPTS = ("prompt.md", "prompt.txt", "instructions.md", "task.md", "readme.md")
_PARTS = {name: name for name in WORKSPACE_FIELDS}
_PARTS |= {"hidden": "hidden_test_files", "hidden_tests": "hidden_test_files", "reference": "reference_files"}
_TEST_FOLDERS = ("tests", "test")
_LITTER = re.compile(r"__pycache__|__MACOSX|\.DS_Store|\._.*|.*\.pyc")

_Found = tuple[str, Path, Callable[[], dict[str, Any]]]
"""A task's id, its folder, and a function that reads its fields."""


def holds_workspaces(source: Path) -> bool:
    try:
        return bool(_archives(source)) or (source.is_dir() and any(_find(source)))
    except OSError:  # the reader of data files words this
        return False


def workspace_rows(source: Path) -> Iterator[Row]:
    if not (archives := _archives(source)):
        yield from _rows(source, source)
    for archive in archives:
        with tempfile.TemporaryDirectory(prefix="counterplay-") as parent:
            folder = Path(parent, archive.name.partition(".")[0] or "tasks")
            _unpack(archive, folder)
            if not any(_find(folder)):
                raise InputError(
                    f"{archive}: there is no task folder in it. Unpack it, and name its data files."
                )
            yield from _rows(folder, archive)


def _has_rows(folder: Path) -> bool:
    return any(path.name.lower().removesuffix(".gz").endswith(SUFFIXES) for path in folder.iterdir())


def _archives(source: Path) -> list[Path]:
    """The source itself, or those in a folder that holds nothing else to read."""
    if not source.is_dir():
        return [source] if source.name.endswith(_ARCHIVES) else []
    is_bare = not _has_rows(source) and not _subfolders(source)
    return sorted(path for path in source.iterdir() if is_bare and path.name.endswith(_ARCHIVES))


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as members:
            size = 0
            folder.mkdir()
            for count, member in enumerate(members):
                size += member.size
                if size > _ARCHIVE_BYTES or count > _ARCHIVE_FILES:
                    raise InputError(
                        f"{archive}: it holds over 2 GiB or {_ARCHIVE_FILES:,} files. Unpack it."
                    )
                members.extract(member, folder, filter="data")
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{archive}: cannot be unpacked ({reason}). Check the file.") from None


def _rows(root: Path, shown: Path) -> Iterator[Row]:
    for task_id, folder, read in _find(root):
        try:
            fields = read()
        except Unusable as fault:
            fields = {"prompt": "", FAULT: str(fault)}
        except OSError as error:
            fields = {"prompt": "", FAULT: f"{Path(error.filename).name} cannot be read ({error.strerror})"}
        inner = folder.relative_to(root)
        split = next((name for name in inner.parts[:-1] if name in SPLIT_WORDS), None)
        yield Row({"id": task_id, "split": split, **fields}, str(shown / inner))


def _subfolders(folder: Path) -> list[Path]:
    """Not tools' own folders, such as `.git` or a virtual environment."""
    names = (entry.name for entry in os.scandir(folder) if entry.is_dir())
    folders = (folder / name for name in sorted(names) if name[0] != "." and not _LITTER.fullmatch(name))
    return [each for each in folders if not (each / "pyvenv.cfg").exists()]


def _find(folder: Path, depth: int = 0, has_rows: bool = False) -> Iterator[_Found]:
    """Beside data files, a README and some tests are a data set's own, and no task."""
    has_rows = has_rows or (depth == 0 and _has_rows(folder))
    names = {path.name.lower(): path for path in folder.iterdir()}
    prompt = next((names[name] for name in _PROMPTS[: -1 if has_rows else None] if name in names), None)
    has_tests = any(is_test_name(name) or "test" in _PARTS.get(name, "") for name in names) or any(
        any(names[name].glob("*.py")) for name in _TEST_FOLDERS if name in names
    )
    if (folder / _EXERCISM).is_file() and "about.md" not in names:  # a track's concepts are only prose
        yield folder.resolve().name, folder, partial(_exercism, folder)
    elif _BUGGY in names and _CASES in names:
        for test in sorted(names[_CASES].glob("test_*.py")):
            name = test.stem.removeprefix("test_")
            yield name, folder, partial(_quixbugs, folder, name)
    elif prompt and has_tests:
        yield folder.resolve().name, folder, partial(_plain, folder, prompt)
    elif depth < _DEEPEST:
        found = {each: [*_find(each, depth + 1, has_rows)] for each in _subfolders(folder)}
        has_inner_tests = prompt and not any(found.values()) and any(folder.rglob("*test*.py"))
        if prompt and has_inner_tests and prompt.name.lower() != "readme.md":
            yield folder.resolve().name, folder, partial(_plain, folder, prompt)
        is_of_tasks = any(task[1] == each for each, tasks in found.items() for task in tasks)
        for each, tasks in found.items():
            yield from tasks or ([(each.name, each, _no_task)] if is_of_tasks else [])


def _no_task() -> dict[str, Any]:
    raise Unusable(f"a task folder needs a prompt.md and tests, or Exercism's {_EXERCISM}")


def _read(file: Path, folder: Path) -> str:
    """Bytes that are not UTF-8 are kept as surrogates, so binary data reaches the tests unchanged."""
    if not file.resolve().is_relative_to(folder.resolve()):
        raise Unusable(f"{file.name} leads out of the task's folder")
    if file.stat().st_size > MAX_CHARACTERS or not file.is_file():
        raise Unusable(f"{file.name} is not a plain file of up to {MAX_CHARACTERS:,} bytes")
    return file.read_bytes().decode(errors="surrogateescape")


def _prose(file: Path, folder: Path) -> str:
    data = _read(file, folder).encode(errors="surrogateescape")
    return data.decode(json.detect_encoding(data), errors="replace").strip()


def _tree(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [each.name for each in _subfolders(Path(parent))]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for file in (Path(parent, name) for name in sorted(names + links) if not _LITTER.fullmatch(name)):
            files[file.relative_to(folder).as_posix()] = text = _read(file, folder)
            size += len(text)
            if len(files) > MAX_FILES or size > MAX_CHARACTERS:
                raise Unusable(f"it holds over {MAX_FILES:,} files or {MAX_CHARACTERS:,} bytes")
    return files


def _exercism(folder: Path) -> dict[str, Any]:
    """An Exercism exercise, which has `.meta/config.json`. The introduction and instructions in `.docs` are
    the prompt. The `solution` files are the solver's, the example or exemplar is the reference, and all other
    files belong to the tests."""
    try:
        listed = json.loads(_prose(folder / _EXERCISM, folder))["files"]
        solutions = [*map(str, listed["solution"])]
        examples = [*map(str, listed.get("example") or listed.get("exemplar") or ())]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Unusable(f"its {_EXERCISM} does not list the solution's files") from None
    by_name = {Path(path).name: path for path in solutions}
    places = [by_name.pop(Path(path).name, None) for path in examples]
    rest = iter(by_name.values())
    pages = (folder / ".docs" / name for name in _EXERCISM_PROMPT)
    tree = _tree(folder)
    return {
        "prompt": "\n\n".join(_prose(page, folder) for page in pages if page.exists()),
        "files": {path: tree.get(path, "") for path in solutions},
        "test_files": {path: text for path, text in tree.items() if path not in solutions},
        "reference_files": {
            place or next(rest, Path(path).name): _read(folder / path, folder)
            for path, place in zip(examples, places, strict=True)
        },
        "withheld": [".meta"],
    }


def _quixbugs(folder: Path, name: str) -> dict[str, Any]:
    """QuixBugs, which has `python_programs` and `python_testcases`. Each test file makes a task that is named
    after its program, and the file in `correct_python_programs` is the reference."""

    def those(*paths: str) -> dict[str, str]:
        return {path: _read(folder / path, folder) for path in paths if (folder / path).exists()}

    program = f"{_BUGGY}/{name}.py"
    files = {program: _read(folder / program, folder)}
    reference = {path.removeprefix("correct_"): text for path, text in those(f"{_CORRECT}/{name}.py").items()}
    helpers = [f"{_CASES}/{path.name}" for path in sorted((folder / _CASES).glob("*.py"))]
    helpers = [path for path in helpers if not is_test_name(path)]
    tests = those(f"{_CASES}/test_{name}.py", "conftest.py", f"json_testcases/{name}.json", *helpers)
    imported = re.findall(
        rf"from (?:{_BUGGY})?\.(\w+)", "".join([*files.values(), *reference.values(), *tests.values()])
    )
    return {
        "prompt": f"There is a bug in `{program}`. Repair it, so that the tests pass.",
        "files": files | those(*(f"{_BUGGY}/{each}.py" for each in imported)),
        "test_files": tests,
        "reference_files": reference,
        "withheld": [_CORRECT],
    }


def _plain(folder: Path, prompt: Path) -> dict[str, Any]:
    """A plain folder, which has tests and a `prompt.md`, `prompt.txt`, `instructions.md`, `task.md` or
    `README.md`. Test files and all in `tests/` or `test/` are the visible tests. `hidden/` and `reference/`
    are laid over the workspace, and a folder that is named after a workspace's field is that field. All else
    is a starting file, even in a folder named `solution`."""
    parts: dict[str, dict[str, str]] = {name: {} for name in WORKSPACE_FIELDS}
    for path, text in _tree(folder).items():
        top, _, rest = path.partition("/")
        if rest and top in _PARTS:
            parts[_PARTS[top]][rest] = text
        elif path != prompt.name:
            is_test = is_test_name(path) or not {*path.split("/")}.isdisjoint((*_TEST_FOLDERS, "tests.py"))
            parts["test_files" if is_test else "files"][path] = text
    return {"prompt": _prose(prompt, folder), **parts}
