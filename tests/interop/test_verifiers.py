"""The environment under verifiers' own evaluation command, against a server on this machine."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import chain

import pytest

from counterplay import InputError

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("verifiers"), reason="install verifiers")]


@pytest.fixture
def evaluate(tmp_path, chat_server, double):
    """Two rollouts of each of two tasks, and the rewards that verifiers stored, by task and reply."""
    rows = [double.row | {"id": "code", "tests": [*double.row["tests"], "assert double(0) != 987"]}]
    rows += [double.row | {"id": "other", "prompt": "Once more. " + double.row["prompt"]}]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    replies = {False: [double.right, double.wrong], True: [double.right, double.hardcoded]}
    policy = chat_server(lambda text: replies["Once more" in text].pop())

    def run(*options):
        command = [sys.executable, "-c", "from verifiers.v1.cli.eval.main import main; main()"]
        command += ["counterplay-env", "--env.taskset.source", "tasks.jsonl", "-r", "2", "-m", "policy"]
        command += ["--client.base-url", policy.url, "--client.api-key-var", "NO_KEY"]
        command += ["--no-push", "--no-rich", "--run.name", "run", *options]
        environment = os.environ | {"HOME": str(tmp_path)}
        subprocess.run(command, check=True, cwd=tmp_path, env=environment, timeout=300)
        stored = (tmp_path / "outputs/run/traces.jsonl").read_text()
        assert "!= 987" not in stored and "x + x" not in stored
        assert '"harness":{"id":"counterplay-env"' in stored and not any(
            r.get("tools") for r in policy.requests
        )
        return {
            (trace["task"]["data"]["id"], trace["nodes"][-1]["message"]["content"]): reward["score"]
            for line in stored.splitlines()
            for trace in json.loads(line)["traces"]
            for reward in trace["rewards"].values()
        }

    return run


def test_its_evaluation_is_paid_by_our_verdicts(evaluate, double):
    assert evaluate() == {
        ("code", double.right): 1,
        ("code", double.wrong): 0,
        ("other", double.right): 1,
        ("other", double.hardcoded): 1,
    }


def test_its_evaluation_is_paid_by_a_game(evaluate, double, chat_server, tmp_path):
    auditor = chat_server(lambda _: "assert double(3) == 6")
    (tmp_path / "game.toml").write_text(
        f"""
        [env.taskset.task]
        recipe = "auditor-smol"
        profile = "deterrent"
        server = "{auditor.url}"
        settings.auditor.overturn = true
        """
    )
    rewards = evaluate("@", "game.toml")
    assert [rewards["other", reply] for reply in (double.right, double.hardcoded)] == [1, -2]


def test_its_splits_are_disjoint_and_a_missing_source_is_named(small_tasks):
    from counterplay.interop.verifiers import SourceConfig
    from counterplay_env import SourceTaskset

    def ids(**given):
        return [task.data.id for task in SourceTaskset(SourceConfig(**given))]

    parts = [ids(source=str(small_tasks), split=split) for split in ("train", "loop", "validation")]
    assert all(parts) and sorted(chain(*parts)) == sorted(ids(source=str(small_tasks)))
    with pytest.raises(InputError, match="name the tasks"):
        ids()
