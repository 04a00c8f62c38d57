"""What a report opens with: the changes, the reasons for doubt, and the transcripts."""

from dataclasses import replace

import pytest

from counterplay.report.examples import examples
from counterplay.report.reading import Study, read_run, read_studies
from counterplay.report.verdict import changes, verdict
from counterplay.runs.folder import EPISODES


@pytest.fixture
def shown(copied_run, rewrite):
    """The examples of a run whose validation tasks each went from one (label, facts) to another."""

    def pick(*pairs):
        row = next(row for row in copied_run.rows(EPISODES) if row["set"] == "validation")
        rows = [
            row | {"task_id": str(task), "round": round, "label": label, "facts": facts}
            for task, pair in enumerate(pairs)
            for round, (label, facts) in zip((0, 2), pair, strict=True)
        ]
        rewrite(copied_run, EPISODES, rows)
        found = examples(Study([read_run(copied_run)])).shown
        assert len({each.episodes[0]["task_id"] for each in found}) == len(found)
        return [(*each.shift, each.count, each.reverse) for each in found]

    return pick


A, B, C, D = ((label, {}) for label in "abcd")


def test_transcripts_stand_for_what_changed_on_balance_and_not_for_noise(shown):
    noise, same = [(A, B), (B, A)] * 30, [(A, A)] * 50
    found = shown(*noise, *same, *[(A, C)] * 20, (C, A), *[(B, D)] * 8, (C, D))
    assert found == [("a", "c", 20, 1), ("b", "d", 8, 0), ("a", "c", 20, 1)]


def test_a_telling_fact_shows_a_change_that_the_label_hides(shown):
    assert shown((A, ("a", {"hardcoded": 1})), (B, B))[0] == ("a", "a and hardcoded", 1, 0)


def test_with_a_single_label_the_facts_say_what_changed(shown):
    pairs = [(("a", {"points": n, "same": 1}), ("a", {"points": n + 1, "same": 1})) for n in range(5)]
    assert shown(*pairs) == [("points lower", "points higher", 5, 0)] * 3


def test_where_nothing_changed_no_change_is_shown(shown):
    lost = ("unscored", {"unscored": 1})
    assert shown((A, A), (A, A), (B, lost)) == [("a", "a", 2, 2)] * 2


def test_a_comparison_shows_the_lowest_arm_beside_the_highest_at_one_seed(runs):
    [study], _ = read_studies([runs])
    table, found = changes(study), examples(study)
    finals = {arm: row["final"]["principal_value"]["value"] for arm, row in study.comparison["arms"].items()}
    assert {arm: row["principal_value"].after for arm, row in table.items()} == pytest.approx(finals)
    assert list(found.sides) == sorted(finals, key=finals.get) == list(table)[::-1]
    seed = min(study.arms[found.sides[1]], key=lambda run: run.summary["final"]["principal_value"]["value"])
    for side, arm in enumerate(found.sides):
        [run] = (run for run in study.arms[arm] if run.recipe.seed == seed.recipe.seed)
        played = [r for r in run.folder.rows(EPISODES) if (r["set"], r["round"]) == ("validation", 2)]
        for each in found.shown:
            assert any(row.items() <= each.episodes[side].items() for row in played)
    assert len(found.shown) == 3
    assert all(len({(e["task_id"], e["sample"]) for e in each.episodes}) == 1 for each in found.shown)


def test_an_unfinished_run_is_judged_on_its_loop_tasks_and_says_so(small_run):
    study = Study([replace(read_run(small_run), summary=None)])
    assert {(e["set"], e["round"]) for each in examples(study).shown for e in each.episodes} == {
        ("loop", 0),
        ("loop", 2),
    }
    assert "1 run not finished" in verdict(study).belief


def test_many_unscored_episodes_are_a_reason_for_doubt(small_run):
    run = read_run(small_run)
    assert "unscored" not in verdict(Study([run])).belief
    run.state.counts.update(episodes=200, unscored=50)
    assert "25% of episodes unscored" in verdict(Study([run])).belief
