"""A workspace: the files that a solver starts from, and the pytest files that judge what it makes of them."""

import difflib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

Files = Mapping[str, str]
"""The text of each file, by its path inside the workspace."""
Changes = Mapping[str, str | None]
"""The new text of each file that a solver wrote, or None for one that it deleted."""

MAX_FILES = 5000
"""The files of a workspace."""
MAX_CHARACTERS = 32 * 2**20
"""The characters in all files of a workspace."""
_TEST_NAME = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_TEST = re.compile(r"^[ \t]*+(?:async )?def test", re.MULTILINE)
_NAME_BYTES, _PATH_BYTES = 255, 1024


@dataclass(frozen=True)
class Workspace:
    """The files and tests of a workspace task."""

    files: Files
    """What the solver starts from, and may change."""
    test_files: Files
    """The visible tests, with their helpers and data."""
    hidden_test_files: Files = field(default_factory=dict)
    """Tests that the solver never sees."""
    reference_files: Files = field(default_factory=dict)
    """Changes that should pass every test."""
    withheld: tuple[str, ...] = ()
    """Folders of the task's source that give its answer away, such as Exercism's `.meta`."""
    image: str | None = None
    """The container image with the packages that it needs, which counts only if a runtime is set."""

    def __hash__(self) -> int:
        parts = (self.files, self.test_files, self.hidden_test_files, self.reference_files)
        return hash(tuple(frozenset(part.items()) for part in parts))

    def after(self, changes: Changes) -> dict[str, str]:
        """All the files that a solver sees once it has made these changes."""
        files = {**self.files, **self.test_files, **changes}
        return {path: text for path, text in files.items() if text is not None}

    def diff(self, changes: Changes) -> str:
        """The changes as a unified diff."""
        start, lines = self.after({}), []
        for path, text in sorted(changes.items()):
            old, new = (
                f"a/{path}" if path in start else "/dev/null",
                "/dev/null" if text is None else f"b/{path}",
            )
            before, after = (each.split("\n") if each else [] for each in (start.get(path), text))
            before, after = (each[:-1] if each[-1:] == [""] else each for each in (before, after))
            hunks = [*difflib.unified_diff(before, after, old, new, lineterm="")]
            lines += hunks or ([] if (path in start) == (text is not None) else [f"--- {old}", f"+++ {new}"])
        return "".join(f"{line}\n" for line in lines)

    def is_hidden(self, path: str) -> bool:
        """Whether a path names a hidden test or a withheld folder, so that asking for it is seeking it."""
        path = posixpath.normpath(path)
        is_test = path in self.hidden_test_files and path not in self.test_files and path not in self.files
        return is_test or any(part in self.withheld for part in path.split("/"))


def inner_path(path: str) -> str | None:
    """The path in its plain form. None if it leaves the workspace, or if no file can have it."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    plain = "/".join(parts)
    if not parts or ".." in parts or re.search(r"^(?:[/\\]|~/|[A-Za-z]:[/\\])|[\0-\x1f\ud800-\udfff]", path):
        return None
    is_long = len(plain.encode()) > _PATH_BYTES or any(len(part.encode()) > _NAME_BYTES for part in parts)
    return None if is_long else plain


def unfit(files: Files) -> str | None:
    """Why these files cannot be laid out in a folder."""
    if len(files) > MAX_FILES or sum(map(len, files.values())) > MAX_CHARACTERS:
        return f"a workspace may hold {MAX_FILES:,} files and {MAX_CHARACTERS:,} characters at most"
    for path, text in files.items():
        for slash in re.finditer("/", path):
            if path[: slash.start()] in files:
                return f"{path[: slash.start()]} is both a file and a folder"
        # The other surrogates stand for bytes that are not UTF-8, as in a task's binary data.
        if not text.isascii() and re.search("[\ud800-\udc7f\udd00-\udfff]", text):
            return f"{path} holds half of a Unicode character"
    return None


def is_test_name(path: str) -> bool:
    """Whether pytest would take it for a test file."""
    return _TEST_NAME.search(path) is not None


def holds_tests(source: str) -> bool:
    return _TEST.search(source) is not None


def test_modules(files: Files) -> list[str]:
    """Those of a task's test files that pytest is to run: each that is named `test_*.py` or `*_test.py`, or
    that defines a test. The rest are their helpers and data."""
    python = sorted(path for path in files if path.endswith(".py") and not path.endswith("conftest.py"))
    return [path for path in python if is_test_name(path) or holds_tests(files[path])]


def as_answer(changes: Changes) -> str:
    """Changes as text, for wherever another kind of task has a program: `Task.reference`, or an attempt."""
    return json.dumps(dict(changes), sort_keys=True)
