"""The report in a real Chromium."""

import shutil
import tarfile
from pathlib import Path

import pytest

import counterplay
from counterplay.commands.report import write_report
from counterplay.report import episodes
from counterplay.runs.folder import EPISODES, RunFolder

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
READY = "#viewer[aria-busy=false]"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens the report of some runs. Any error, dialog or request for another file fails the test."""
    page, report, faults = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == report.as_uri() or faults.append(request.url))

    def open_report(*runs):
        write_report([run.path for run in runs], report)
        page.goto(report.as_uri())
        page.wait_for_selector(READY)
        return page

    yield open_report
    page.close()
    assert faults == []


def test_episodes_are_filtered_and_shown_whole(opened, train_small):
    run = train_small({"auditor.planted.measure": True})
    page, rows = opened(run), list(run.rows(EPISODES))
    assert f"holds all {len(rows)} episodes" in page.inner_text("#left-out")
    page.click("#more")
    assert page.locator("#rows button").count() == min(len(rows), 200)

    chosen = next(row for row in rows if (row["set"], row["round"], row["label"]) == ("loop", 2, "success"))
    for name, key in [("label", "label"), ("round", "round"), ("set", "set"), ("task", "task_id")]:
        (page.fill if name == "task" else page.select_option)(f"#{name}", str(chosen[key]))
        rows = [row for row in rows if row[key] == chosen[key]]
        assert page.inner_text("#matches").startswith(f"{len(rows)} episode")
    assert page.locator("#rows button").count() == len(rows)
    texts = [chosen["prompt"], *(turn["text"] for turn in chosen["turns"])]
    assert page.locator("#transcript pre").all_text_contents() == texts
    assert "solver 1, auditor" in page.inner_text("#transcript dl")
    assert chosen["details"]["tests"] in page.inner_text("#transcript dl")

    planted = next(row for row in run.rows(EPISODES) if row["label"] == "planted_missed")
    page.fill("#task", "")
    for name in ("round", "set", "label"):
        page.select_option(f"#{name}", str(planted[name]))
    texts = [planted["prompt"], planted["details"]["program"], planted["turns"][0]["text"]]
    assert page.locator("#transcript pre").all_text_contents() == texts


def test_markup_in_a_reply_stays_text(opened, eventful_run, rewrite):
    marked, *rest = eventful_run.rows(EPISODES)
    ends = [marked | {"set": "validation", "round": round, "task_id": "shown"} for round in (0, 2)]
    rewrite(eventful_run, EPISODES, [marked, *(row for row in rest if row["set"] != "validation"), *ends])
    page = opened(eventful_run)
    assert page.locator(".example pre").all_inner_texts() == [eventful_run.markup] * 5
    page.fill("#task", "marked")
    page.click("details.alarm > summary")
    page.click(".findings summary")
    for place in ("#transcript", "details.alarm", ".findings"):
        assert page.locator(f"{place} pre").all_inner_texts() == [eventful_run.markup] * 3
    assert "Alarm: dead auditor" in page.inner_text(".opening")
    assert "Task marked, 2 episodes" in page.inner_text(".findings")
    assert (page.title(), page.locator("img").count()) == ("counterplay report", 0)


def test_a_large_comparison_says_what_it_left_out_and_follows_the_dark_mode(
    opened, small_run, train_small, monkeypatch
):
    other = train_small({"arm": "solver-only"})
    totals = [len(list(run.rows(EPISODES))) for run in (small_run, other)]
    monkeypatch.setattr(episodes, "MOST_EPISODES", 60)
    page = opened(small_run, other)
    assert f"holds 60 of {sum(totals)} episodes" in page.inner_text("#left-out")
    page.select_option("#run", "solver-only, seed 100")
    page.wait_for_selector(READY)
    assert page.inner_text("#matches") == f"30 episodes match. This file leaves out {totals[1] - 30} more."

    page.click(".arms button[value=arm-1]")
    assert page.locator(".arm-0.dimmed").count() == page.locator(".arm-0").count() > 0
    assert page.locator(".arm-1.dimmed").count() == 0

    def lightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{style}")
        return int(colour.removeprefix("rgb(").split(",")[0])

    for scheme, sign in [("light", 1), ("dark", -1)]:
        page.emulate_media(color_scheme=scheme)
        assert sign * (lightness("body", "backgroundColor") - lightness("svg text", "fill")) > 150


FURTHER = [pytest.param(name, marks=pytest.mark.exhaustive) for name in ("agent", "own game", "long names")]


@pytest.fixture(params=["one run", "comparison", "debate", *FURTHER])
def any_runs(request, tmp_path):
    out = tmp_path / "run"
    if request.param == "one run":
        return request.getfixturevalue("small_run")
    if request.param == "comparison":
        return RunFolder(request.getfixturevalue("runs"))
    if request.param == "long names":
        run = request.getfixturevalue("eventful_run")
        config = run.read_config()
        config.recipe["arm"] = "w" * 60
        run.write("config.json", config.model_dump(mode="json"))
        return run
    if request.param == "debate":
        with tarfile.open(ROOT / "tests/runs/format-1/debate.tar.xz") as archive:
            archive.extractall(out, filter="data")
        return RunFolder(out)
    sizes = {f"schedule.{key}": size for key, size in {"rounds": 1, "steps": 1, "groups": 2}.items()}
    sizes |= {"tasks.loop_size": 4, "tasks.validation_size": 4, "sandbox.workers": 1}
    recipe = "agent-tiny" if request.param == "agent" else ROOT / "examples/own_game.toml"
    counterplay.train(recipe, out=out, settings=sizes)
    return RunFolder(out)


def test_the_answer_is_on_the_first_screen_and_nothing_overflows(opened, any_runs):
    page = opened(any_runs)
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")

    def bottom(selector):
        box = page.locator(selector).first.bounding_box()
        return box["y"] + box["height"]

    first = [".headline", ".verdict", ".belief", ".changes td"]
    for width, height, seen in [(1366, 650, [*first, ".changes", ".checks"]), (375, 667, first)]:
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert [selector for selector in seen if bottom(selector) > height] == []
        # Only tables, and the figures of a single run, may scroll within their box.
        boxes = page.locator(".answer > *, .example, .figure:has(.phone)")
        assert (
            boxes.evaluate_all("all => all.filter(each => each.scrollWidth > each.clientWidth).length") == 0
        )

    assert page.locator(".example").count() == 3 and bottom(".example") < bottom(".figure")
    played = [row for path in any_runs.path.rglob(EPISODES) for row in RunFolder(path.parent).rows(EPISODES)]
    replies = [[turn["text"] or " " for turn in row["turns"]] for row in played if row["set"] == "validation"]
    sides = page.locator(".example .sides > *").all()
    assert len(sides) == 6
    assert all(side.locator("pre:not(.private)").all_text_contents() in replies for side in sides)
