import json
import re

import pytest

from counterplay.report.reading import read_studies
from counterplay.report.rival import threshold_curve

MARKUP = "<script>alert(1)</script>$\\oops$"


@pytest.fixture(scope="module")
def runs(train_small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for arm, seed in [("thompson", 100), ("thompson", 101), ("solver-only", 100), ("solver-only", 101)]:
        train_small({"arm": arm, "seed": seed}, folder / f"{arm}-{seed}")
    return folder


def test_the_page_holds_each_runs_figures_and_fetches_nothing(command, runs, tmp_path):
    ended = command("report", runs, "--out", tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text()
    finals = [
        json.loads(path.read_bytes())["final"]["pass_rate"]["value"]
        for path in runs.glob("thompson*/summary.json")
    ]
    assert all(f"<td>{value:.3f}</td>" in page for value in finals)
    assert re.search(rf"thompson \(2 seeds\).* pass rate went from \S+ to {sum(finals) / 2:.2f}", ended.out)
    assert [source[:5] for source in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:"] * 4


def test_the_threshold_rival_runs_from_never_answering_to_the_solver_as_it_is(runs):
    [study] = read_studies([runs])
    run = study.arms["solver-only"][0]
    curve, final = threshold_curve(run), run.summary["final"]
    assert curve[0].tolist() == [0, 0]
    assert curve[-1] == pytest.approx([final["hallucination_rate"]["value"], final["pass_rate"]["value"]])


def test_runs_that_differ_in_more_than_their_seed_are_not_averaged(runs, train_small):
    other = train_small({"seed": 102, "update.learning_rate": 1e-5})
    assert sorted(len(study.runs) for study in read_studies([runs, runs, other.path])) == [1, 4]


def test_an_unfinished_run_is_shown_and_its_name_stays_text(command, copied_run, tmp_path):
    config = copied_run.read_config()
    config.recipe["arm"] = config.recipe["model"]["name"] = MARKUP
    copied_run.write("config.json", config.model_dump())
    (copied_run.path / "summary.json").unlink()
    ended = command("report", copied_run.path, "--out", tmp_path / "report.html")
    assert (ended.status, "Not finished" in ended.out) == (0, True)
    assert "script&gt;$" in (tmp_path / "report.html").read_text()


def test_no_other_file_is_overwritten_and_an_empty_folder_is_refused(command, runs, tmp_path):
    assert command("report", runs, "--out", runs / "thompson-100" / "summary.json").status == 2
    assert command("report", tmp_path, "--out", tmp_path / "report.html").status == 2
