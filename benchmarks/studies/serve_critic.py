"""Serve the built-in debate policy at /v1/completions on this machine alone: python serve_critic.py PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FOLDER = str(files("counterplay") / "backends/builtin/debate-tiny")
model = AutoModelForCausalLM.from_pretrained(FOLDER)
tokenizer = AutoTokenizer.from_pretrained(FOLDER, padding_side="left", pad_token="<end>")


def complete(prompts: list[str], max_tokens: int, seed: int) -> list[dict[str, object]]:
    torch.manual_seed(seed)
    batch = tokenizer(prompts, padding=True, return_tensors="pt", return_token_type_ids=False)
    end, choices = tokenizer.eos_token_id, []
    written = model.generate(**batch, do_sample=True, top_k=0, max_new_tokens=max_tokens, pad_token_id=end)
    for index, ids in enumerate(written[:, batch.input_ids.shape[1] :].tolist()):
        text, ending = (ids[: ids.index(end)], "stop") if end in ids else (ids, "length")
        choices.append({"index": index, "text": tokenizer.decode(text), "finish_reason": ending})
    return choices


class Completions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choices = complete(asked["prompt"], asked["max_tokens"], asked["seed"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"object": "text_completion", "choices": choices}).encode())


if __name__ == "__main__":
    torch.set_num_threads(1)
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Completions)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
