import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from counterplay.report.contents import charts
from counterplay.report.figures import plotted
from counterplay.report.reading import read_studies
from counterplay.runs.folder import METRICS, RunFolder


@pytest.fixture
def table(command, tmp_path):
    def exported(folder, *flags):
        ended = command("report", folder, "--out", tmp_path / "numbers.csv", *flags)
        assert ended.status == 0, ended.err
        with (tmp_path / "numbers.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    return exported


def numbers(rows, *columns):
    return np.array([[float(row[column] or "nan") for column in columns] for row in rows])


def change_recipe(run, **changes):
    config = run.read_config()
    run.write("config.json", config.model_dump(mode="json") | {"recipe": config.recipe | changes})


def test_the_suffix_picks_the_format_and_the_other_figures_are_named(command, small_run, tmp_path):
    for name in ("a.pdf", "a.svg", "a.PNG"):
        ended = command("report", small_run.path, "--out", tmp_path / name)
        assert all(word in ended.out for word in ("holds curves", "incentive-plane", "means"))
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert {"pass rate", "thompson"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    picture = imread(tmp_path / "a.PNG")
    assert picture.shape[1] == 6.5 * 300 and picture[0, 0].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("name", ["a.pdf", "a.svg", "a.png", "a.csv"])
def test_only_an_earlier_export_is_replaced_and_by_the_same_bytes(command, small_run, tmp_path, name):
    out, written = tmp_path / name, []
    for _ in range(2):
        assert command("report", small_run.path, "--figure", "trade-off", "--out", out).status == 0
        written.append(out.read_bytes())
    assert written[0] == written[1]
    out.write_text("prompt,answer\n")
    assert "report did not write it" in command("report", small_run.path, "--out", out).err
    assert out.read_text() == "prompt,answer\n"


def test_an_unknown_suffix_still_gets_the_page(command, small_run, tmp_path):
    ended = command("report", small_run.path, "--out", tmp_path / "a.jpg")
    assert (ended.status, "holds HTML" in ended.err) == (0, True)
    assert "<!doctype html>" in (tmp_path / "a.jpg").read_text()


@pytest.mark.parametrize(
    ("figure", "out", "said"),
    [("curvs", "a.pdf", "Figures: curves, "), ("means", "a.pdf", "is a table"), ("curves", "a.html", ".csv")],
)
def test_what_cannot_be_exported_is_refused(command, small_run, tmp_path, figure, out, said):
    ended = command("report", small_run.path, "--figure", figure, "--out", tmp_path / out)
    assert (ended.status, said in ended.err, (tmp_path / out).exists()) == (2, True, False)


def test_the_numbers_are_those_drawn_and_those_measured(table, runs):
    [study], _ = read_studies([runs])
    rows = [row for row in table(runs) if row["metric"] == "pass_rate"]
    assert table(runs, "--figure", "pass_rate") == [row | {"report_figure": "pass_rate"} for row in rows]
    [axes] = (each for each in charts(study)["curves"].draw().axes if each.get_title() == "pass rate")
    for index, (arm, own) in enumerate(study.arms.items()):
        measured = [[row["metrics"]["pass_rate"]["value"] for row in run.loop] for run in own]
        lines = [line for line in axes.lines if line.get_gid().split()[0] == f"arm-{index}"]
        expected = [*measured, np.mean(measured, axis=0)]
        for seed, line, values in zip(["100", "101", "mean"], lines, expected, strict=True):
            written = numbers([r for r in rows if (r["arm"], r["seed"]) == (arm, seed)], "step", "value")
            assert written.tolist() == line.get_xydata().tolist()
            assert written[:, 1] == pytest.approx(values)

    for name, columns in [("trade-off", ("hallucination_rate", "pass_rate")), ("incentive-plane", "xy")]:
        lines = [line for axes in charts(study)[name].draw().axes for line in axes.lines]
        written = numbers(table(runs, "--figure", name), *columns)
        drawn, known = np.concatenate([line.get_xydata() for line in lines]), np.isfinite(written)
        assert known[:, 0].all() and written[known].tolist() == drawn[known].tolist()

    shares = [row for row in table(runs, "--figure", "outcomes") if row["arm"] == "thompson"]
    for area in charts(study)["outcomes"].draw().axes[0].patches:
        top, _, bottom = area.get_data()
        assert numbers([r for r in shares if r["label"] == area.get_label()], "share")[:, 0] == pytest.approx(
            top - bottom
        )


def test_a_table_keeps_every_digit_and_a_rates_interval_stays_a_rate(table, runs):
    finals = [json.loads(path.read_bytes())["final"] for path in sorted(runs.glob("thompson*/summary.json"))]
    values = [final["pass_rate"]["value"] for final in finals]
    assert numbers(table(runs, "--figure", "runs")[:2], "pass_rate")[:, 0].tolist() == values
    means = table(runs, "--figure", "means")
    assert float(means[0]["pass_rate"]) == np.mean(values)
    ends = numbers(means, *(name for name in means[0] if name.endswith(("_rate_low", "_rate_high"))))
    assert np.nanmin(ends) == 0 and np.nanmax(ends) <= 1


def test_the_band_of_a_rate_stops_at_0(table, small_run, tmp_path, rewrite):
    for seed, value in enumerate([0.0, 0.01, 0.3]):
        run = RunFolder(shutil.copytree(small_run.path, tmp_path / "seeds" / str(seed)))
        change_recipe(run, seed=seed)
        rows = [row for row in run.rows(METRICS) if row["set"] == "loop"]
        for row in rows:
            row["metrics"]["pass_rate"]["value"] = row["metrics"]["principal_value"]["value"] = value
        rewrite(run, METRICS, rows)
    lows = {row["metric"]: row["low"] for row in table(tmp_path / "seeds") if row["seed"] == "mean"}
    assert float(lows["principal_value"]) < float(lows["pass_rate"]) == 0


def test_many_arms_are_exported_without_bands(table, small_run, tmp_path):
    for count, arm in enumerate("abcde", 1):
        change_recipe(RunFolder(shutil.copytree(small_run.path, tmp_path / "arms" / arm)), arm=arm)
        if count > 3:
            rows = table(tmp_path / "arms", "--figure", "pass_rate")
            assert len(rows) == 3 * count and {bool(row["low"]) for row in rows} == {count == 4}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", '\t=1,"\n=2'])
def test_text_in_a_csv_is_no_formula_and_a_number_stays_a_number(table, copied_run, text):
    change_recipe(copied_run, arm=text)
    summary = json.loads((copied_run.path / "summary.json").read_bytes())
    summary["final"]["principal_value"]["value"] = -0.5
    copied_run.write("summary.json", summary)
    [row] = table(copied_run.path, "--figure", "runs")
    assert (row["arm"], row["principal_value"]) == (f"'{text}", "-0.5")


def test_each_study_has_its_own_names(command, table, small_run, tmp_path):
    for name, rate in [("slow", 1e-5), ("fast", 1e-2)]:
        run = RunFolder(shutil.copytree(small_run.path, tmp_path / "both" / name))
        change_recipe(run, update={"learning_rate": rate})
    ended = command("report", tmp_path / "both", "--figure", "curves", "--out", tmp_path / "a.csv")
    assert (ended.status, "fast/curves or slow/curves" in ended.err) == (2, True)
    assert table(tmp_path / "both", "--figure", "slow/means")[0]["report_figure"] == "slow/means"


def test_the_numbers_of_a_games_own_panel_are_read_off_it():
    axes = Figure().add_subplot()
    axes.axhline(0.5, label="chance")
    axes.scatter([1], [2], label="dots")
    axes.bar([3], [4], label="upright")
    axes.barh([5], [6], label="lying")
    found = {row["label"]: (row["x"], row["y"]) for row in plotted(axes.figure)}
    np.testing.assert_allclose(list(found.values()), [(np.nan, 0.5), (1, 2), (3, 4), (6, 5)])
    assert list(found) == ["chance", "dots", "upright", "lying"]


def test_any_measured_metric_is_exported_with_the_number_of_its_tasks(table, small_run):
    assert "invalid_rate" not in small_run.read_config().headline
    rows = table(small_run.path, "--figure", "invalid_rate")
    measured = [row["metrics"]["invalid_rate"] for row in small_run.rows(METRICS) if row["set"] == "loop"]
    assert numbers(rows, "value")[:, 0].tolist() == [each["value"] for each in measured]
    assert {int(row["loop_tasks"]) for row in rows} == {len(small_run.read_tasks()["loop"])}
