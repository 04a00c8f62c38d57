"""`compute_score` under verl's own reward manager, in Ray workers. As a script, this file is their driver."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("verl"), reason="install verl")]

OVERRIDES = [
    "reward.custom_reward_function.path=pkg://counterplay",
    "reward.custom_reward_function.name=compute_score",
    "+reward.custom_reward_function.reward_kwargs.settings.sandbox.workers=2",
]


def test_verls_reward_workers_are_paid_by_our_verdicts():
    # Ray asks cloud metadata services where it runs, even with usage reports off, unless it finds this file.
    # A network of its own makes sure that it reaches nothing. Its sockets need a short path.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = ["unshare", "--map-root-user", "--net", sys.executable, __file__, home]
        subprocess.run(command, check=True, env=os.environ | environment, timeout=600)
        assert json.loads(Path(home, "scores.json").read_text()) == [1, 0] * 8


def drive(home):
    with socket.socket() as any_socket:  # SIOCSIFFLAGS with IFF_UP, for the new network's loopback
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))

    import numpy as np
    import ray
    import torch
    from hydra import compose, initialize_config_module
    from transformers import AutoTokenizer
    from verl import DataProto
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    ray.init("local", num_cpus=2, object_store_memory=100 << 20, include_dashboard=False, _temp_dir=home)
    model = str(files("counterplay") / "backends/builtin/auditor-tiny")
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", [*OVERRIDES, f"actor_rollout_ref.model.path={model}"])
    replies = [f"def f(x): return ( x + {1 + n // 2} )" for n in range(16)]
    truths = [{"ground_truth": f"assert f(1) == {2 + n // 2 + n % 2}"} for n in range(16)]
    ids = torch.tensor(AutoTokenizer.from_pretrained(model)(replies, add_special_tokens=False)["input_ids"])
    batch = DataProto.from_dict(
        {"responses": ids, "attention_mask": torch.ones_like(ids)},
        {"data_source": np.array(["code"] * 16, object), "reward_model": np.array(truths, object)},
    )
    workers = [ray.remote(RewardLoopWorker).remote(config) for _ in range(2)]
    calls = [
        each.compute_score_batch.remote(half) for each, half in zip(workers, batch.chunk(2), strict=True)
    ]
    scores = [result["reward_score"] for results in ray.get(calls) for result in results]
    Path(home, "scores.json").write_text(json.dumps(scores))
    ray.shutdown()


if __name__ == "__main__":
    drive(sys.argv[1])
