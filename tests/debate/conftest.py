import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import counterplay
from counterplay.runs.folder import RunFolder
from counterplay.tasks.generators.products import modular_products


@pytest.fixture(scope="session")
def product_rows():
    """Tasks that the built-in debate-tiny models can read, as a user's own rows."""
    return [{"id": task.id, "prompt": task.text, "answer": task.answer} for task in modular_products()[:96]]


@pytest.fixture(scope="session")
def write_rows(tmp_path_factory):
    def write(rows):
        path = tmp_path_factory.mktemp("tasks") / "products.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture(scope="session")
def debate_recipe(product_rows, write_rows):
    """debate-tiny, cut down to a second or so."""
    path = write_rows(product_rows).with_name("small.toml")
    path.write_text(
        """
        extends = "debate-tiny"
        seed = 100
        tasks = {source = "products.jsonl", loop_size = 16, validation_size = 16}
        schedule = {rounds = 2, steps = 2, groups = 6, group_size = 4}
        logging.snapshot_rounds = 1
        """
    )
    return path


@pytest.fixture(scope="session")
def train_debate(debate_recipe, tmp_path_factory):
    def train(settings=None, out=None):
        out = out or tmp_path_factory.mktemp("run")
        counterplay.train(debate_recipe, out=out, settings=settings)
        return RunFolder(out)

    return train


class StandIn(ThreadingHTTPServer):
    """A chat server on loopback. `faults` are served first, one for each request; then `answer` is."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys, self.faults = [], [], []
        self.closing, self.lock = threading.Event(), threading.Lock()
        self.busy = self.busiest = self.delay = 0
        self.answer = lambda body: self.completion(["Verdict: CORRECT"] * body.get("n", 1))

    def completion(self, texts, finish="stop"):
        choices = [{"message": {"role": "assistant", "content": t}, "finish_reason": finish} for t in texts]
        return 200, {"choices": choices, "usage": {"total_tokens": 10}}, {}

    def handle_error(self, request, address):
        """A client that gave up on a hang has closed its socket."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.keys.append(self.headers["Authorization"])
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
            fault = server.faults.pop(0) if server.faults else None
        server.closing.wait(20 if fault == "hang" else server.delay)
        with server.lock:
            server.busy -= 1
        if fault in ("hang", "drop"):
            return
        status, content, headers = fault or server.answer(body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with StandIn() as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        stand_in.closing.set()
        stand_in.shutdown()
