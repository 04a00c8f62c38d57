import shutil

import pytest

from counterplay.runs.folder import EPISODES, FINDINGS, METRICS

MARKUP = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)><!--$\\oops$"


@pytest.fixture(scope="session")
def runs(train_small, small_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shutil.copytree(small_run.path, folder / "thompson-100")
    for arm, seed in [("thompson", 101), ("solver-only", 100), ("solver-only", 101)]:
        train_small({"arm": arm, "seed": seed}, folder / f"{arm}-{seed}")
    return folder


@pytest.fixture
def rewrite():
    def replace_log(folder, log, rows):
        rows = list(rows)
        (folder.path / log).unlink()
        folder.append(log, rows)

    return replace_log


@pytest.fixture
def eventful_run(copied_run, rewrite):
    """The small run as if `markup` were in a reply, which is disputed and shown by an alarm."""
    first, *rest = copied_run.rows(EPISODES)
    turns = [first["turns"][0] | {"text": MARKUP, "reasoning": MARKUP}]
    marked = first | {"task_id": "marked", "prompt": MARKUP, "turns": turns, "finding": "A hole."}
    rewrite(copied_run, EPISODES, [marked, *rest])
    rewrite(copied_run, FINDINGS, [marked, marked])
    rows = list(copied_run.rows(METRICS))
    for row in rows:
        row["labels"]["planted_caught"] = 5
    rewrite(copied_run, METRICS, rows)
    state, files = copied_run.read_checkpoint()
    alarm = {"name": "dead auditor", "round": 2, "peak_round": 1, "reason": MARKUP, "episodes": [marked]}
    state.alarms = [alarm]
    copied_run.save_checkpoint(state, {name: data for name, data in files.items() if "/" in name})
    copied_run.markup = MARKUP
    return copied_run
