"""The vLLM sampler, against a stand-in that runs the built-in model through plain transformers and PEFT."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, TopKLogitsWarper, TopPLogitsWarper

from counterplay import CounterplayError, InputError
from counterplay.backends.loading import BUILTIN

# What a checkpoint's generation config might say. vLLM uses these wherever a request is silent.
DEFAULTS = {"top_k": 1, "top_p": 0.1, "min_p": 0.9, "repetition_penalty": 2.0}
NEUTRAL = {"min_p": 0.0, "repetition_penalty": 1.0}
SMALL = {"arm": "direct", "sampling.temperature": 0.7, "update.learning_rate": 0.01, "schedule.groups": 3}
SMALL |= {"tasks.loop_size": 2, "tasks.validation_size": 2, "auditor.planted.measure": False}


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.adapters, self.ever_loaded, self.lock = {}, [], threading.Lock()
        self.takes_adapters, self.is_tempered, self.offset = True, True, 0.0
        self.applies_adapters, self.key, self.mishaps = True, None, []

    def answer(self, path, body):
        if path == "/v1/completions" and body["model"] in self.adapters:
            return 200, json.dumps({"choices": [self.complete(DEFAULTS | body)]})
        if path == "/v1/load_lora_adapter" and self.takes_adapters:
            if body["lora_name"] in self.ever_loaded:  # the real one's prefix cache would be stale
                return 400, "that name has been used"
            base = AutoModelForCausalLM.from_pretrained(BUILTIN / "auditor-tiny")
            if self.applies_adapters:
                base = PeftModel.from_pretrained(base, body["lora_path"]).merge_and_unload()
            self.adapters[body["lora_name"]] = base
            self.ever_loaded.append(body["lora_name"])
            return 200, "Success"
        if path == "/v1/unload_lora_adapter" and self.adapters.pop(body["lora_name"], None):
            return 200, "Success"
        return 404, json.dumps({"error": {"message": "Not Found"}})

    @torch.no_grad()
    def complete(self, body):
        assert {name: body[name] for name in NEUTRAL} == NEUTRAL and body["logprobs"] == 0
        rng, ids, logprobs = torch.Generator().manual_seed(body["seed"]), [], []
        while len(ids) < body["max_tokens"] and not set(ids) & set(body["stop_token_ids"]):
            logits = self.adapters[body["model"]](torch.tensor([body["prompt"] + ids])).logits[0, -1]
            kept = TopKLogitsWarper(body["top_k"] or len(logits))(None, logits[None] / body["temperature"])
            tempered = TopPLogitsWarper(body["top_p"])(None, kept)[0].log_softmax(-1)
            ids.append(torch.multinomial(tempered.exp(), 1, generator=rng).item())
            logprobs.append(
                (tempered if self.is_tempered else logits.log_softmax(-1))[ids[-1]].item() + self.offset
            )
        return {
            "token_ids": ids if body.get("return_token_ids") else None,
            "logprobs": {"token_logprobs": logprobs},
            "finish_reason": "stop" if ids[-1] in body["stop_token_ids"] else "length",
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            given = self.headers["Authorization"]
            if self.server.key and given != f"Bearer {self.server.key}":
                status, text = 401, "Unauthorized"
            elif self.server.mishaps:
                status, text = self.server.mishaps.pop(), f"you sent {given}"
            else:
                status, text = self.server.answer(self.path, body)
        if status is None:
            return  # which hangs up
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def vllm(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def train(vllm, train_small, tmp_path):
    settings = SMALL | {"compute.vllm_url": vllm.url, "compute.vllm_folder": str(tmp_path)}
    return lambda more=None: train_small(settings | (more or {}))


@pytest.mark.slow
def test_the_server_has_each_roles_latest_weights_and_is_left_clean(vllm, train, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "not-for-the-folder")
    vllm.key, vllm.mishaps = "not-for-the-folder", [503, None]
    folder = train()
    steps = [row for row in folder.rows("metrics.jsonl") if row["set"] == "train"]
    updates = [(role, each) for row in steps for role, each in row["updates"].items()]
    assert len(updates) > len({role for role, _ in updates}) == 2  # so one came after a reload
    assert all(each["sampler_gap"] < 1e-4 for _, each in updates)
    assert len(vllm.ever_loaded) >= 2 + len(updates) and not vllm.adapters and not list(tmp_path.iterdir())
    assert not any(
        b"not-for" in file.read_bytes() for file in Path(folder.path).rglob("*.*") if file.is_file()
    )


@pytest.mark.parametrize(
    ("fault", "error", "cure"),
    [
        ({"takes_adapters": False}, CounterplayError, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
        ({"is_tempered": False}, InputError, "--logprobs-mode processed_logprobs"),
        ({"offset": -1.0}, InputError, "Serve model.name"),
        ({"key": "another"}, InputError, "VLLM_API_KEY"),
        ({"mishaps": [None] * 20}, CounterplayError, "cannot be reached"),
        ({"mishaps": [500] * 20}, CounterplayError, r"answered 500: you sent Bearer \[key\]"),
    ],
)
def test_a_server_that_is_set_up_wrongly_is_named_before_any_step(
    vllm, train, monkeypatch, fault, error, cure
):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    monkeypatch.setattr("counterplay.backends.vllm.PAUSES_BEFORE_TRIES", (0, 0))
    vars(vllm).update(fault)
    with pytest.raises(error, match=cure):
        train()


@pytest.mark.slow
def test_a_server_that_ignores_the_adapter_is_named_once_that_has_learned(vllm, train):
    vllm.applies_adapters = False
    with pytest.raises(InputError, match="ignores the adapter"):
        train({"schedule.frozen": ["auditor"], "schedule.steps": 8, "compute.staleness": 1})
    assert len(vllm.ever_loaded) > 2 and not vllm.adapters


@pytest.mark.slow
def test_top_k_and_top_p_reach_the_server_and_its_log_probabilities(vllm, train):
    settings = {"sampling.temperature": 1.0, "sampling.top_k": 3, "sampling.top_p": 0.9, "schedule.rounds": 1}
    rows = train(settings).rows("metrics.jsonl")
    gaps = [each["sampler_gap"] for row in rows for each in row.get("updates", {}).values()]
    assert gaps and max(gaps) < 1e-4
    vllm.is_tempered = False
    with pytest.raises(InputError, match="processed_logprobs"):
        train(settings)
