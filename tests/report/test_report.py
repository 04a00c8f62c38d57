import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from counterplay.report import episodes
from counterplay.report.figures import rivals, threshold_curve
from counterplay.report.page import render_page
from counterplay.report.reading import Study, read_run, read_studies
from counterplay.report.verdict import verdict
from counterplay.runs.folder import EPISODES, METRICS

MARKUP = "<script>alert(1)</script>$\\oops$"


def test_the_page_holds_each_runs_figures_and_fetches_nothing(command, runs, tmp_path):
    ended = command("report", runs, "--out", tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text()
    finals = [
        json.loads(path.read_bytes())["final"]["pass_rate"]["value"]
        for path in runs.glob("thompson*/summary.json")
    ]
    assert all(f"<td>{value:.3f}</td>" in page for value in finals)
    assert re.search(rf"thompson \(2 seeds\).* pass rate went from \S+ to {sum(finals) / 2:.2f}", ended.out)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_the_threshold_rival_runs_from_never_answering_to_the_solver_as_it_is(runs):
    [study], _ = read_studies([runs])
    run = study.arms["solver-only"][0]
    curve, final = threshold_curve(run), run.summary["final"]
    assert curve[0].tolist() == [0, 0]
    assert curve[-1] == pytest.approx([final["hallucination_rate"]["value"], final["pass_rate"]["value"]])


@pytest.mark.parametrize(
    ("arms", "rival"),
    [
        (["direct", "fixed-binary", "solver-only"], ["solver-only"]),
        (["direct", "fixed-binary"], ["fixed-binary"]),
        (["direct"], []),
    ],
)
def test_the_rival_is_a_solver_that_was_paid_for_right_answers_alone(small_run, arms, rival):
    run = read_run(small_run)
    study = Study([replace(run, recipe=run.recipe.model_copy(update={"arm": arm})) for arm in arms])
    assert [each.arm for each in rivals(study)] == rival


def test_runs_that_differ_in_more_than_their_seed_are_not_averaged(runs, copied_run):
    def sizes(**changes):
        config = copied_run.read_config()
        copied_run.write("config.json", config.model_dump(mode="json") | {"recipe": config.recipe | changes})
        return sorted(len(study.runs) for study in read_studies([runs, runs, copied_run.path])[0])

    assert sizes(seed=102) == [5] and sizes(update={"learning_rate": 1e-5}) == [1, 4]


def test_seeds_that_each_carry_on_from_their_own_run_are_averaged(small_run, copied_run, train_small):
    starts = {101: small_run, 102: copied_run}
    later = [
        train_small({"seed": seed, "warm_start.run": str(start.path), "schedule.rounds": 0})
        for seed, start in starts.items()
    ]
    fresh = train_small({"seed": 103, "schedule.rounds": 0})
    assert sorted(len(study.runs) for study in read_studies([run.path for run in (*later, fresh)])[0]) == [
        1,
        2,
    ]


def test_an_unfinished_run_is_shown_and_its_name_stays_text(command, copied_run, tmp_path):
    config = copied_run.read_config()
    config.recipe["arm"] = config.recipe["model"]["name"] = MARKUP
    copied_run.write("config.json", config.model_dump(mode="json"))
    (copied_run.path / "summary.json").unlink()
    log = copied_run.path / EPISODES
    log.write_bytes(log.read_bytes()[:-40])  # its last rows are still being written
    ended = command("report", copied_run.path, "--out", tmp_path / "report.html")
    assert (ended.status, "Not finished" in ended.out) == (0, True)
    page = (tmp_path / "report.html").read_text()
    assert ("script&gt;$" in page, "<script>alert" in page) == (True, False)


def test_no_other_file_is_overwritten_and_an_empty_folder_is_refused(command, runs, tmp_path):
    assert command("report", runs, "--out", runs / "thompson-100" / "summary.json").status == 2
    assert command("report", tmp_path, "--out", tmp_path / "report.html").status == 2


@pytest.mark.parametrize("name", [EPISODES, "findings.jsonl", "crossplay.json"])
def test_a_damaged_file_is_named(command, copied_run, tmp_path, name):
    (copied_run.path / name).write_text("damaged\n")
    ended = command("report", copied_run.path, "--out", tmp_path / "report.html")
    assert (ended.status, f"{name} is damaged" in ended.err) == (2, True)


def test_a_report_keeps_rare_labels_and_counts_what_it_leaves_out(copied_run, rewrite, monkeypatch):
    rows = list(copied_run.rows(EPISODES))
    rare = rows[-1] | {"label": "rare label", "task_id": 'a "quoted" id'}
    posing = rows[0] | {"prompt": '], "label": "posing"'}
    rewrite(copied_run, EPISODES, written := [posing, *rows * 5, rare])
    monkeypatch.setattr(episodes, "MOST_EPISODES", 100)
    selection = episodes.select(read_run(copied_run))
    assert selection.totals == Counter((row["set"], row["round"], row["label"]) for row in written)
    assert len(selection.episodes) == 100
    assert {(row["set"], row["round"], row["label"]) for row in selection.episodes} == set(selection.totals)
    monkeypatch.setattr(episodes, "MOST_BYTES", 5000)
    assert 4000 < sum(len(json.dumps(row)) for row in episodes.select(read_run(copied_run)).episodes) <= 5000


def test_episodes_are_priced_again_as_the_trainer_priced_them(copied_run, rewrite):
    rows = [{k: v for k, v in row.items() if k != "prices"} for row in copied_run.rows(METRICS)]
    rewrite(copied_run, METRICS, rows)  # as in a folder from before rounds logged their prices
    run, trained = read_run(copied_run), [row for row in copied_run.rows(EPISODES) if row["set"] == "train"]
    assert len({row["reward"] for row in trained}) > 2
    for row in trained:
        rewards = episodes.priced(run, row | {"reward": None})["rewards"]
        assert rewards[row["turns"][row["branch"]]["role"]] == row["reward"]


def test_logged_prices_are_used_and_drawn_and_planted_episodes_are_no_outcome(eventful_run, rewrite):
    rows = list(eventful_run.rows(METRICS))
    for row in (row for row in rows if row["set"] == "loop" and row["round"]):
        prices = {"solver": {"attempt": 7 * row["round"], "steady": 1}, "auditor": {}}
        row |= {"prices": prices, "undone": row["round"] == 2}
    rewrite(eventful_run, METRICS, rows)
    run = read_run(eventful_run)
    row = next(r for r in eventful_run.rows(EPISODES) if r["set"] == "loop" and "attempt" in r["facts"])
    assert episodes.priced(run, row | {"round": 2})["rewards"] == {"solver": 14, "auditor": 0}

    config = eventful_run.read_config()
    config.recipe["controller"]["kind"] = "climb"
    eventful_run.write("config.json", config.model_dump(mode="json"))
    page = render_page(*read_studies([eventful_run.path]))
    drawn = re.findall(r">([^<]*)</text>", page)
    assert {"solver: attempt", "undone", "success"} <= set(drawn)
    assert not {"solver: steady", "planted_caught"} & set(drawn)
    assert "undone in round 2" in page


@pytest.mark.parametrize(
    ("finals", "said"),
    [
        ({"a": [0.5]}, "Training helped."),
        ({"a": [0.3]}, "Training made no clear difference."),
        ({"a": [0.25, 0.26, 0.27]}, "no clear difference"),  # the seeds agree, but share their tasks
        ({"a": [0.39, 0.45, 0.46]}, "Training helped."),
        ({"a": [-0.1]}, "Training did harm."),
        ({"a": [0.5], "b": [0.6]}, "may be luck"),
        ({"a": [0.5, 0.7, 0.6], "b": [0.7, 0.6, 0.6], "c": [0.1, 0.0, 0.0]}, "not clearly ahead of a."),
        ({"a": [0.5, 0.6, 0.7], "b": [0.6, 0.71, 0.8]}, "b stands highest"),
        ({"a": [0.5, 0.6, 0.7], "b": [0.6, 0.71, 0.8]}, "clearly ahead of every other arm"),
        ({"a": [0.5], "b": [-0.1]}, "Training helped in a; it did harm in b."),
        ({"a": [0.5]}, "! It rests on one seed"),
        ({"a": [0.3]}, "! The change of principal value is within noise"),
        ({"a": [0.5, 0.6]}, "+ The change of principal value is beyond noise"),
        ({"a": [0.5, 0.6]}, "+ It rose in all 2 seeds"),
        ({"a": [0.9, 0.8, 0.1]}, "! It rose in 2 of 3 seeds, and fell in 1"),
        ({"a": [None]}, "undefined"),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_bear_out(small_run, finals, said):
    def measured(value):
        low, high = (None, None) if value is None else (value - 0.1, value + 0.1)
        return {"principal_value": {"value": value, "low": low, "high": high}}

    run = read_run(small_run)
    runs = [
        replace(
            run,
            recipe=run.recipe.model_copy(update={"arm": arm}),
            summary=run.summary
            | {"seed": seed, "change": None, "lead": {"value": None}, "always_abstain": None}
            | {"initial": measured(0.2), "peak": measured(value), "final": measured(value)},
        )
        for arm, values in finals.items()
        for seed, value in enumerate(values)
    ]
    assert said in " ".join(verdict(Study(runs)).lines)


UP, FLAT, DOWN = (0.01, 0.1), (-0.01, 0.1), (-0.1, -0.01)


@pytest.mark.parametrize(
    ("value", "wrong", "passes", "lead", "said"),
    [
        (UP, DOWN, FLAT, UP, ["Training helped", "wrong less often", "It beat the untrained rival"]),
        (UP, DOWN, DOWN, DOWN, ["Training helped", "got weaker", "It lost to"]),
        (UP, FLAT, FLAT, FLAT, ["did not clearly improve the solver", "did not clearly beat"]),
        (UP, UP, UP, FLAT, ["did not clearly improve the solver", "wrong more often"]),
        (FLAT, DOWN, FLAT, FLAT, ["Training made no clear difference"]),
        (DOWN, FLAT, FLAT, FLAT, ["Training did harm", "a solver that always abstains"]),
    ],
)
def test_the_verdict_speaks_of_the_solver_by_paired_intervals(small_run, value, wrong, passes, lead, said):
    def interval(ends):
        return {"value": sum(ends) / 2, "low": ends[0], "high": ends[1]}

    run = read_run(small_run)
    changes = {"principal_value": value, "hallucination_rate": wrong, "pass_rate": passes}
    change = run.summary["change"] | {name: interval(ends) for name, ends in changes.items()}
    summary = run.summary | {"final": run.summary["initial"], "change": change, "lead": interval(lead)}
    found = " ".join(verdict(Study([replace(run, summary=summary)])).lines)
    assert all(each in found for each in said), found


@pytest.mark.slow
def test_cross_play_is_kept_in_the_run_and_shown(command, copied_run, tmp_path):
    found = json.loads(command("crossplay", copied_run.path, "--rounds", "0,2", "--json").out)
    command("report", copied_run.path, "--out", tmp_path / "report.html")
    section = (tmp_path / "report.html").read_text().partition("Cross-play")[2].partition("</svg>")[0]
    values = [f"{cell[found['metric']]['value']:.2f}" for row in found["matrix"] for cell in row]
    assert re.findall(r">(-?\d\.\d\d)</text>", section) == values


@pytest.mark.slow
def test_a_climb_with_planted_bugs_and_second_tries_is_shown(command, train_small, tmp_path):
    options = {"auditor.planted.share": 0.5, "auditor.correction": True, "schedule.steps": 3}
    run = train_small({"arm": "climb", "auditor.planted.measure": True, **options})
    assert command("report", run.path, "--out", tmp_path / "report.html").status == 0
    drawn = re.findall(r">([^<]*)</text>", (tmp_path / "report.html").read_text())
    assert {"planted catch rate", "pipeline pass rate"} <= set(drawn)
    assert any(text.startswith(("solver: ", "auditor: ")) for text in drawn)
    assert list(json.loads(command("incentives", run.path, "--json").out)["profiles"]) == ["climb"]
