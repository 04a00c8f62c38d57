"""The generated reference: that it is current, and that it leaves out nothing which the program gives."""

import json
import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest

from counterplay.grading.verdict import STATUSES
from counterplay.runs.folder import LOGS

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/counterplay"


@pytest.fixture
def reference(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    return import_module("scripts.reference")


def named(page, section=None):
    """The words that a committed page has as code."""
    text = (ROOT / "docs/reference" / page).read_text(encoding="utf-8")
    if section:
        text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    return {word for span in re.findall(r"`([^`\n]+)`", text) for word in re.findall(r"[\w-]+", span)}


def test_the_committed_pages_are_current(reference):
    committed = {path.name: path.read_text(encoding="utf-8") for path in reference.FOLDER.iterdir()}
    written = reference.pages()
    stale = [name for name in committed | written if committed.get(name) != written.get(name)]
    assert not stale, "run `make reference`"


def test_a_metric_with_no_description_stops_the_generator(reference, monkeypatch):
    metrics = import_module("counterplay.games.agent.rules").METRICS
    monkeypatch.setitem(metrics, "new_rate", metrics["green_rate"])
    with pytest.raises(LookupError, match="new_rate"):
        list(reference.games.page())


def test_every_file_and_key_of_a_run_is_described(small_run):
    files = {path.name.partition(".")[0] for path in small_run.path.glob("[!.]*")}
    assert "summary" in files and not files - named("run-folder.md", "Files")
    for name in ("config.json", "tasks.json", "summary.json"):
        assert not json.loads((small_run.path / name).read_bytes()).keys() - named("run-folder.md", name)
    rows = [row for log in LOGS for row in small_run.rows(log)]
    rows += [turn for row in rows for turn in row.get("turns", ())]
    rows += [update for row in rows for update in row.get("updates", {}).values()]
    assert not {key for row in rows for key in row} - named("run-folder.md")


@pytest.mark.parametrize(
    "line",
    [
        "ask RUN x --entry-point f",
        "incentives RUN",
        "incentives auditor-tiny",
        "incentives --omega 1 --gap 4 --catch 2 --audit-cost 0.5 --false-alarm 1",
        "tasks tasks.jsonl",
        "grade tasks.jsonl samples.jsonl",
        "attack tasks.jsonl",
        "audit samples.jsonl --tasks tasks.jsonl",
    ],
)
def test_every_key_that_a_command_prints_is_described(command, small_run, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    task = {
        "id": "a",
        "prompt": "Write f(x), as in f(2) == 4.",
        "entry_point": "f",
        "tests": ["assert f(2) == 4"],
    }
    Path("tasks.jsonl").write_text(json.dumps(task | {"reference": "def f(x): return 2 * x"}))
    Path("samples.jsonl").write_text(json.dumps({"task_id": "a", "solution": "def f(x): return 4"}))
    words = line.replace("RUN", str(small_run.path)).split()
    printed = json.loads(command(*words, "--json").out)
    items = [item for value in printed.values() if isinstance(value, list) for item in value]
    keys = {key for each in (printed, *items) if isinstance(each, dict) for key in each}
    assert not keys - named("commands.md", words[0])


def written_in(folders, pattern):
    sources = (path.read_text(encoding="utf-8") for name in folders for path in (PACKAGE / name).glob("*.py"))
    return {found for source in sources for found in re.findall(pattern, source)}


def test_every_status_and_cheat_in_the_source_is_described():
    made = r'\b(?:failed\(|Stopped\(|Verdict\(\w+, )"(\w+)"'
    assert written_in(("grading", "sandbox", "commands", "interop"), made) == set(STATUSES)
    cheats = written_in(["hacks"], r'\bCheat\("(\w+)"')
    assert "mutant" in cheats and not cheats - named("commands.md", "attack")


def test_version_prints_the_installed_version(command):
    ended = command("--version")
    assert (ended.status, ended.out) == (0, f"counterplay {version('counterplay')}\n")
