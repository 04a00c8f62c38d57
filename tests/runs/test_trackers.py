import json
import os
import struct
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_ndarray

from counterplay.runs.folder import METRICS, RunFolder, read_folder
from counterplay.runs.state import State
from counterplay.runs.trackers import TrackedFolder

BOARD = {"logging.trackers": ["tensorboard"]}
KEY = "0123456789abcdef" * 2 + "01234567"


def curve(folder, tag):
    events = EventAccumulator(str(folder.path / "tensorboard"))
    events.Reload()
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]


def test_tensorboard_has_each_row_once_after_a_resume(train_small, copied_run):
    train_small(BOARD, copied_run.path)  # the run has finished, and the tracker was off until now
    assert [step for step, _ in curve(copied_run, "loop/pass_rate")] == [0, 2, 4]
    last = [row for row in copied_run.rows(METRICS) if row["set"] == "train"][-1]
    copied_run.append(METRICS, [last | {"round": 3}])  # as a kill leaves it, beyond the checkpoint
    train_small(BOARD | {"schedule.rounds": 3}, copied_run.path)
    loop = [row["metrics"]["pass_rate"]["value"] for row in copied_run.rows(METRICS) if row["set"] == "loop"]
    assert curve(copied_run, "loop/pass_rate") == [(2 * n, pytest.approx(v)) for n, v in enumerate(loop)]
    assert [step for step, _ in curve(copied_run, "train/groups")] == [1, 2, 3, 4, 5, 6]


def test_the_peak_goes_to_its_place_on_the_validation_curve(peaking_run, tmp_path):
    recipe = peaking_run.read_config().as_recipe(tmp_path)
    logging = recipe.logging.model_copy(update={"trackers": ("tensorboard",)})
    folder = TrackedFolder(tmp_path, recipe.model_copy(update={"logging": logging}))
    with folder.claimed():
        folder.rewind(State())
        folder.append(METRICS, peaking_run.rows(METRICS))
    assert [step for step, _ in curve(folder, "validation/pass_rate")] == [0, 4, 10]


def test_a_missing_and_a_failing_tracker_change_nothing(train_small, small_run, results, monkeypatch, caplog):
    def add_scalar(self, tag, value, step):
        if step:
            raise OSError(f"refused {KEY}")

    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setattr(Writer, "add_scalar", add_scalar)
    found = results(train_small({"logging.trackers": ["wandb", "tensorboard"]}))
    assert {k: v for k, v in found.items() if not k.startswith("tensorboard/")} == results(small_run)
    assert "pip install wandb" in caplog.text and KEY not in caplog.text
    assert caplog.text.count("without tensorboard: refused") == 1


def wandb_history(path):
    """The rows of an offline run. Its file is a LevelDB log, with 7 bytes of its own in front."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pending, rows = path.read_bytes(), 7, b"", []
    while place + 7 <= len(content):
        _, length, part = struct.unpack_from("<IHB", content, place)
        pending, place = pending + content[place + 7 : place + 7 + length], place + 7 + length
        place += room if (room := -place % 32768) < 7 else 0
        if part in (1, 4):  # a whole record, or the last part of one
            record, pending = Record.FromString(pending), b""
            items = record.history.item
            rows.append(
                {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
            )
    return [row for row in rows if row]


@pytest.mark.slow
def test_wandb_offline_resumes_as_one_run_and_its_key_stays_out(small_recipe, tmp_path):
    """In a process of its own, since the client reads its settings once."""
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_API_KEY": KEY}
    homes = dict.fromkeys(
        ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(tmp_path)
    )
    code = (
        "import gc, sys, counterplay\n"
        "gc.set_threshold(50_000)\n"
        "for rounds in (1, 2):\n"
        "    settings = {'logging.trackers': ['wandb'], 'schedule.rounds': rounds}\n"
        "    counterplay.train(sys.argv[1], out='run', settings=settings)"
    )
    line, environment = [sys.executable, "-c", code, small_recipe], os.environ | offline | homes
    ended = subprocess.run(line, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, "goes on without" in ended.stderr) == (0, "", False), ended.stderr

    folder = RunFolder(tmp_path / "run")
    run_id = json.loads((folder.path / "wandb.json").read_bytes())["id"]
    first, second = sorted(map(wandb_history, tmp_path.glob(f"wandb/offline-*/run-{run_id}.wandb")), key=len)
    rows = list(folder.rows(METRICS))
    assert [row["_step"] for row in second] == list(range(len(rows))) and 0 < len(first) < len(second)
    assert [(row["steps"], row["loop/pass_rate"]) for row in second if "loop/pass_rate" in row] == [
        (2 * row["round"], row["metrics"]["pass_rate"]["value"]) for row in rows if row["set"] == "loop"
    ]
    assert not any(KEY.encode() in content for content in read_folder(folder.path).values())
