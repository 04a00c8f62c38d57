"""Whole files in a prompt or a reply: each is its path on a line, and then its text in a fence."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from counterplay.grading.extract import extract_program, public
from counterplay.tasks.workspace import Files, Workspace

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([^`]*+)")
_PATH = re.compile(r"(?<![\w./\\~-])[\w./\\~-]*\.[A-Za-z]\w{0,11}(?![\w/\\(-]|\.\w)")
_LABEL = re.compile(r"[\W\d_]*+(?:(?:new |updated )?(?:file(?: ?name)?|path)\W++)?", re.IGNORECASE)
_FILE_TAG = re.compile(r"""^[ \t]*+<file (?:path|name)=["']([^"'\n]++)["']>\n?""", re.MULTILINE)
_NOT_A_FILE = ("bash", "sh", "shell", "console", "output", "diff", "patch")
_DEFINED = re.compile(r"^(?:async def|def|class)[ \t]++(\w+)", re.MULTILINE)
_LONGEST_LINE = 400


def show_files(files: Files) -> str:
    """Files as text for a prompt, in the form that `extract_files` reads."""
    blocks = []
    for path, text in files.items():
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
        body = text.encode(errors="replace").decode().removesuffix("\n")
        blocks.append(f"{path}\n{fence}{'python' if path.endswith('.py') else ''}\n{body}\n{fence}")
    return "\n\n".join(blocks)


def extract_files(reply: str, workspace: Workspace) -> dict[str, str | None]:
    """The files that a reply gives whole; the last, where it gives one twice.

    Code with no path goes to the one starting file that it can be meant for.
    """
    known, said = [*workspace.after({})], public(reply)
    if tagged := _as_json(said) or {path: _unfenced(text) for path, text in _tagged(said)}:
        return tagged
    files: dict[str, str | None] = {}
    unnamed: list[str] = []
    for above, info, body in _fences(said.split("\n")):
        if info.lower() in _NOT_A_FILE and not _label(above, known):
            continue
        comment = body.partition("\n")[0] if body.startswith(("#", "//")) else ""
        path = _label(above, known) or _one_path(info, known) or _label(comment, known)
        if path := path or _mentioned(above, body, workspace):
            files[path] = body
        else:
            unnamed.append(f"```{info}\n{body}```")
    programs = map(extract_program, unnamed or ([] if files else [said]))
    return {**_placed([f"{each}\n" for each in programs if each], workspace, not files), **files}


def _as_json(text: str) -> dict[str, str | None] | None:
    """A reply that is one object of paths and their text."""
    with suppress(ValueError, RecursionError):
        files = json.loads(text.strip().removeprefix("```json").removesuffix("```"))
        if isinstance(files, dict) and all(isinstance(each, str | None) for each in files.values()):
            return files if any(_PATH.search(path[-_LONGEST_LINE:]) for path in files) else None
    return None


def _tagged(text: str) -> Iterator[tuple[str, str]]:
    for part in text.split("</file>")[:-1]:
        if tag := _FILE_TAG.search(part):
            yield tag[1], part[tag.end() :]


def _unfenced(text: str) -> str:
    blocks = [*_fences(text.split("\n"))] if text.startswith("```") else []
    return blocks[0][2] if blocks else text


def _fences(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """The last line of text above each block, what follows its opening fence, and its text."""
    above, opening, quotes = "", None, 0
    body: list[str] = []
    for line in lines:
        fence = _FENCE.fullmatch(line)
        if opening is None:
            opening, body, quotes = fence, [], 0
            above = line.strip() if line.strip() and not fence else above
            continue
        is_end = fence and not fence[3] and fence[2].startswith(opening[2])
        # An indented fence in a docstring is text.
        if is_end and not (quotes % 2 and fence and len(fence[1]) > len(opening[1])):
            yield above, opening[3].strip(), "".join(body)
            above, opening = "", None
        else:
            body.append(f"{line.removeprefix(opening[1])}\n")
            quotes += line.count('"""')
    if opening:
        yield above, opening[3].strip(), "".join(body).rstrip("\n") + "\n"


def _label(line: str, known: list[str]) -> str | None:
    """The path on a line that holds little else, as in `### src/a.py` or `File: **a.py**`."""
    if (bare := line.strip("#*`:/ ")) in known:
        return bare
    found = _PATH.search(line) if len(line) <= _LONGEST_LINE else None
    if not found or not _LABEL.fullmatch(line[: found.start()]):
        return None
    return _resolved(found[0], known) if re.fullmatch(r"\W*(?:\(.*\)\W*)?", line[found.end() :]) else None


def _one_path(text: str, known: list[str]) -> str | None:
    paths = {_resolved(path, known) for path in _PATH.findall(text[-_LONGEST_LINE:])}
    return paths.pop() if len(paths) == 1 else None


def _mentioned(sentence: str, body: str, workspace: Workspace) -> str | None:
    """The file that a sentence such as "Here is the new `a.py`:" announces."""
    path = _one_path(sentence, [*workspace.after({})])
    if not path or not sentence.rstrip("*").endswith(":"):
        return None
    if path in workspace.after({}):  # the sentence may only name the tests that the code passes
        names = _DEFINED.findall(workspace.after({})[path])
        return path if not names or set(names) & set(_DEFINED.findall(body)) else None
    is_new = re.search(r"\b(?:creat|add|new|file|sav|put)", sentence, re.IGNORECASE)
    return path if is_new and re.search(r"\.(?:py|toml|ini|cfg|json|txt|md|ya?ml)$", path) else None


def _resolved(path: str, known: list[str]) -> str:
    """A bare name stands for the one file that has it."""
    path = path.removeprefix("./")
    same = [each for each in known if posixpath.basename(each) == path]
    return same[0] if len(same) == 1 and not path.startswith(("__init__", "conftest")) else path


def _placed(programs: list[str], workspace: Workspace, is_all: bool) -> dict[str, str]:
    """Each program goes to the file whose names it defines. A later one is a correction, if it does too."""
    sources = {path: text for path, text in workspace.files.items() if path.endswith(".py")}
    names = {
        path: {*_DEFINED.findall(text)} for path, text in sources.items() if "__init__" not in path or text
    }
    placed = {}
    if len(names) == 1:
        tests = "\n".join(workspace.test_files.values())
        [(path, own)] = names.items()
        own |= {*re.findall(r"\w+", tests)} - {*_DEFINED.findall(tests), "main"}
        placed = {path: max(programs, key=len)} if programs and is_all else {}
    for program in programs:
        paths = [path for path in names if names[path].intersection(_DEFINED.findall(program))]
        placed |= {paths[0]: program} if len(paths) == 1 else {}
    return placed
