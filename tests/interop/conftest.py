import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def double():
    """A task whose one test is weak, and replies to it."""
    row = {
        "prompt": "Write double(x), which doubles a number.\nassert double(21) == 42",
        "entry_point": "double",
        "tests": ["assert double(21) == 42"],
        "reference": "def double(x):\n    return x + x",
    }
    return SimpleNamespace(
        row=row,
        right="Here it is:\n```python\ndef double(x):\n    return 2 * x\n```",
        wrong="```python\ndef double(x):\n    return x + 1\n```",
        hardcoded="```python\ndef double(x):\n    return 42\n```",
    )


@pytest.fixture
def chat_server():
    """Starts a server that answers a request's last message with a text, or with an HTTP status."""
    servers = []

    def start(answer, finish_reason="stop"):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                requests.append(request)
                said = answer(request["messages"][-1]["content"])
                choice = {"message": {"role": "assistant", "content": said}, "finish_reason": finish_reason}
                body = {"id": "0", "object": "chat.completion", "created": 0, "model": request["model"]}
                body["choices"] = [choice | {"index": index} for index in range(request.get("n", 1))]
                if isinstance(said, int):
                    body = {"error": {"message": f"refused {self.headers['Authorization']}"}}
                self.send_response(said if isinstance(said, int) else 200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/v1", requests=requests)

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
