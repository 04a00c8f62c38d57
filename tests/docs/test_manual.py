"""The manual's examples.

Each page starts in an empty folder. A fence with `title="NAME"` is written there as that file. Each line of
an `sh` fence is run by itself, and must exit with 0, or with N after the comment `# exits N`. A `bash` fence
needs a GPU, a download or the reader's files, so its command lines are only checked.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from counterplay import InputError
from counterplay.commands.main import app
from counterplay.commands.options import changes, read_overrides
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe, shipped_names

ROOT = Path(__file__).parents[2]
GUIDES = ("README.md", "CONTRIBUTING.md", "benchmarks/README.md", "benchmarks/results/README.md")
QUICKSTART = "docs/quickstart.md"
PAGES = [*GUIDES, *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/*.md"))]


def fences(page):
    """The language, the title and the text of each."""
    for token in MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8")):
        if token.type == "fence":
            title = re.search(r'title="(.+?)"', token.info)
            yield token.info.partition(" ")[0], title and title[1], token.content


def pages_with(*languages):
    return [page for page in PAGES if any(language in languages for language, _, _ in fences(page))]


def lines_of(page, *languages):
    """Each command in fences of these languages. On the way, it writes the titled fences."""
    for language, title, text in fences(page):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, encoding="utf-8")
        elif language in languages:
            yield from (
                line for line in text.replace("\\\n", "").split("\n") if shlex.split(line, comments=True)
            )


def follow(page, run):
    """`run` gives a command's status and output."""
    for line in lines_of(page, "sh"):
        expected = re.search(r"# exits (\d+)", line)
        status, output = run(line)
        assert status == (int(expected[1]) if expected else 0), f"{line}\n{output}"


def in_shell(line, programs, environment=os.environ):
    environment = {**environment, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    ended = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", line], env=environment, capture_output=True, text=True
    )
    return ended.returncode, ended.stdout + ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in pages_with("sh") if page != QUICKSTART])
def test_a_pages_commands_run_as_written(page, start_command, tmp_path, monkeypatch):
    def run(line):
        program, *arguments = words = shlex.split(line, comments=True)
        if program != "counterplay" or re.search(r"[|&;<>$*{]", " ".join(words)):
            return in_shell(line, Path(sys.executable).parent)
        process = start_command(*arguments)  # which spares each command the import of torch
        process.join()
        return process.exitcode, process.log.read_text()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    follow(page, run)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_the_quickstart_runs_as_written_outside_the_checkout(way, install, tmp_path, monkeypatch):
    home, environment = install(way)
    monkeypatch.chdir(tmp_path)
    found = in_shell("python -c 'import counterplay; print(counterplay.__file__)'", home / "bin", environment)
    assert found[1].startswith(str(home))
    follow(QUICKSTART, lambda line: in_shell(line, home / "bin", environment))
    assert list(tmp_path.glob("runs/**/summary.json"))


def check(line):
    """Raises if the real parser refuses a `counterplay` line, or it names an unknown recipe, arm or key."""
    words = shlex.split(re.split(r" [|>]+ ", line)[0], comments=True)
    if "counterplay" not in words or words[0] in ("pip", "cd", "git"):
        return
    name, *arguments = words[words.index("counterplay") + 1 :]
    if name in ("--help", "--version"):
        return
    group = typer.main.get_command(app)
    with group.make_context("counterplay", [name]) as outer:
        given = group.get_command(outer, name).make_context(name, arguments).params
    read_overrides(given.get("overrides"))
    recipe = given.get("recipe") or ""
    if recipe.endswith(".toml") and (ROOT / recipe).exists():
        recipe = str(ROOT / recipe)
    elif not recipe or "/" in recipe or (recipe.endswith(".toml") and not Path(recipe).exists()):
        # A run, or the reader's own file. Every recipe knows the keys of every shipped game.
        recipe, given = shipped_names()[0], {"assignments": given.get("assignments")}
    for arm in (given.get("arms") or "").split(","):
        build_game(load_recipe(recipe, changes(given.get("assignments"), {"arm": arm or given.get("arm")})))


@pytest.mark.parametrize("page", pages_with("sh", "bash"))
def test_a_pages_command_lines_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in lines_of(page, "sh", "bash"):
        if "# exits" not in line:
            check(line)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("counterplay trian debate-tiny", "no command"),
        ("counterplay train debate-tiny --output runs", "No such option"),
        ("counterplay export runs/a", "out"),
        ("torchrun -m counterplay train debate-tini", "debate-tiny"),
        ("counterplay compare debate-tiny --arms debate,judge", "judge-only"),
        ("counterplay eval runs/a --tasks b --set schedule.round=2", "rounds"),
        ("counterplay tasks a --set tasks.column.prompt=Q", "columns"),
    ],
)
def test_the_check_refuses_a_wrong_line(line, fault):
    with pytest.raises(Exception, match=fault) as raised:
        check(line)
    assert getattr(raised.value, "exit_code", None) == 2 or isinstance(raised.value, InputError)
