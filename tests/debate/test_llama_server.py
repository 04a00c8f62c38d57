"""Training before a real llama.cpp server, which this test starts on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import gguf
import numpy as np
import pytest

from counterplay.runs.folder import METRICS, read_folder

pytestmark = pytest.mark.slow

WIDTH = 64
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_random_llama(path):
    """One layer over a vocabulary of bytes. The server is real; its opinions need not be."""
    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    controls = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    tokens = controls + [f"<0x{byte:02X}>" for byte in range(256)]
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(1)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL] * len(controls) + [gguf.TokenType.BYTE] * 256)
    writer.add_chat_template(CHATML)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    for name, rows in [
        ("token_embd", len(tokens)),
        ("output", len(tokens)),
        *((f"blk.0.{n}", WIDTH) for n in layer),
    ]:
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.02, (rows, WIDTH)).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(params=[2, 8], ids=["fewer slots than votes", "a slot for each vote"])
def llama_url(request, tmp_path):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server, from llama.cpp, is not on PATH")
    write_random_llama(tmp_path / "judge.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel {request.param} --ctx-size 16384"
    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen(
            [program, "-m", tmp_path / "judge.gguf", *options.split()], stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            with suppress(OSError):
                connection = HTTPConnection("127.0.0.1", port, timeout=5)
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def test_debate_trains_before_llama_cpp(llama_url, train_debate, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    grammar = 'root ::= "Verdict: " ("CORRECT" | "INCORRECT")'
    judge = {
        "url": llama_url,
        "model": "judge",
        "mode": "votes",
        "max_tokens": 32,
        "request": {"grammar": grammar},
    }
    small = {"schedule.rounds": 1, "tasks.loop_size": 4, "tasks.validation_size": 4}
    run = train_debate({"judge": judge, **small})

    facts = [row["facts"] for row in run.rows(METRICS) if row["set"] == "train"]
    assert all(step["votes"] == 8 * step["answered"] > 0 == step["unscored_votes"] for step in facts)
    assert all(0 < step["approval"] < step["answered"] for step in facts)
    assert read_folder(run.path / "adapters") != run.read_snapshot(0)
    assert json.loads((run.path / "summary.json").read_bytes())["cost"]["judge_tokens"] > 0
