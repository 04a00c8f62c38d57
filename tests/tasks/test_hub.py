"""The real hub client, against a stand-in on the loopback interface."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pytest
from huggingface_hub import constants
from pyarrow import parquet

from counterplay.errors import CounterplayError, InputError
from counterplay.tasks.sources import read_source

COMMIT = "c" * 40
CARD = """---
configs:
- config_name: easy
  default: true
  data_files:
  - {split: train, path: "easy_*.jsonl"}
  - {split: test, path: [exam.jsonl]}
  - {split: unchecked, path: raw.jsonl}
- config_name: hard
  data_files: hard.jsonl
---
"""
CARD_FILES = ["easy_1.jsonl", "easy_old/1.jsonl", "exam.jsonl", "hard.jsonl", "raw.jsonl"]


def file_of(name):
    """One task, whose prompt is the name of its file."""
    if name == "README.md":
        return CARD.encode()
    rows = [{"question": name, "answer": "#### 1"}]
    if not name.endswith(".parquet"):
        return json.dumps(rows[0]).encode()
    parquet.write_table(pa.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


REPOSITORIES = {
    ("openai/gsm8k", "main"): [
        f"{c}/{s}-00000.parquet" for c in ("main", "socratic") for s in ("test", "train")
    ],
    ("evalplus/mbppplus", "main"): ["data/test-00000.parquet"],
    ("codeparrot/apps", "refs/convert/parquet"): [
        *("all/test/0000.parquet", "all/test/0001.parquet", "all/train/0000.parquet"),
        "interview/train/0000.parquet",
    ],
    ("livecodebench/code_generation_lite", "main"): ["loader.py", "test.jsonl", "test2.jsonl", "test3.jsonl"],
    ("me/two", "main"): ["easy/train.jsonl", "hard/train.jsonl"],
    ("me/card", "main"): ["README.md", *CARD_FILES],
    ("me/shards", "main"): [f"data/{s}-00000-of-00001.parquet" for s in ("train", "use_with_caution")],
    ("me/large", "refs/convert/parquet"): ["default/partial-train/0000.parquet"],
    ("me/odd", "main"): ["rows[1].jsonl"],
    ("me/script", "main"): ["script.py"],
    ("me/broken", "main"): ["missing.jsonl"],
}


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        for (repository, revision), files in REPOSITORIES.items():
            api = f"/api/datasets/{repository}"
            if path in (f"{api}/revision/{revision}", api if revision == "main" else None):
                listing = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
                return self.reply(200, json.dumps(listing).encode())
            if path.startswith(f"{api}/tree/"):
                tree = [
                    {"type": "file", "path": f, "size": len(file_of(f)), "oid": etag(file_of(f))}
                    for f in files
                ]
                return self.reply(200, json.dumps(tree).encode())
            name = path.removeprefix(f"/datasets/{repository}/resolve/{COMMIT}/")
            if name == "missing.jsonl":
                return self.reply(403, b"")
            if name in files:
                self.server.fetched.add(name)
                return self.reply(200, file_of(name))
        return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body, more=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": f'"{etag(body)}"', "X-Repo-Commit": COMMIT}
        for name, value in (headers | (more or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def etag(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.fetched = set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("gsm8k", ["main/test-00000.parquet", "main/train-00000.parquet"]),
        ("openai/gsm8k:train", ["main/train-00000.parquet"]),
        ("gsm8k:socratic/test", ["socratic/test-00000.parquet"]),
        ("MBPP+", ["data/test-00000.parquet"]),
        ("apps", ["all/test/0000.parquet", "all/test/0001.parquet", "all/train/0000.parquet"]),
        ("codeparrot/apps:train", ["all/train/0000.parquet"]),
        ("livecodebench", ["test.jsonl", "test2.jsonl", "test3.jsonl"]),
        ("livecodebench:test.jsonl,test2.jsonl", ["test.jsonl", "test2.jsonl"]),
        ("me/two@main:hard", ["hard/train.jsonl"]),
        ("me/odd", ["rows[1].jsonl"]),
        ("me/card", ["exam.jsonl", "easy_1.jsonl"]),
        ("me/card:easy", ["exam.jsonl", "easy_1.jsonl"]),
        ("me/card:hard", ["hard.jsonl"]),
        ("me/card:unchecked", ["raw.jsonl"]),
        ("me/shards", ["data/train-00000-of-00001.parquet"]),
        ("me/shards:use_with_caution", ["data/use_with_caution-00000-of-00001.parquet"]),
    ],
)
def test_only_the_named_data_files_are_fetched(hub, source, files):
    assert [task.text for task in read_source(source).tasks] == files
    assert hub.fetched - {"README.md"} == set(files)


def test_published_splits_are_kept_and_the_test_split_keeps_its_ids():
    assert [(t.id, t.split) for t in read_source("gsm8k").tasks] == [
        ("0", "validation"),
        ("train/0", "train"),
    ]
    assert [(t.id, t.split) for t in read_source("gsm8k:train").tasks] == [("0", None)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("me/absent", "no such data set"),
        ("me/two", "choose one of easy, hard, as in me/two:hard"),
        ("me/script", "loading script is never run"),
        ("gsm8k:trian", "did you mean 'train'"),
        ("gsm8", "Did you mean 'gsm8k'"),
        ("data/absent.jsonl", "no such file or folder. Give a path"),
    ],
)
def test_bad_names(source, message):
    with pytest.raises(InputError, match=message):
        read_source(source)


@pytest.mark.parametrize(
    ("source", "notice"),
    [("me/card", "add :unchecked"), ("me/large@refs/convert/parquet", "only the first part")],
)
def test_what_is_not_read_is_named(source, notice, caplog):
    read_source(source)
    assert notice in caplog.text


def test_a_downloaded_data_set_reads_as_on_the_hub(tmp_path):
    (tmp_path / "card/easy_old").mkdir(parents=True)
    for name in ("README.md", *CARD_FILES):
        (tmp_path / "card" / name).write_bytes(file_of(name))
    assert [(t.text, t.split) for t in read_source("card").tasks] == [
        ("exam.jsonl", "validation"),
        ("easy_1.jsonl", "train"),
    ]
    assert [t.text for t in read_source("card:hard").tasks] == ["hard.jsonl"]


def test_a_failed_download_is_one_message():
    with pytest.raises(CounterplayError, match="me/broken"):
        read_source("me/broken")


def test_the_cache_serves_when_the_hub_is_down(hub):
    online = read_source("gsm8k")
    hub.shutdown()
    hub.server_close()
    assert read_source("gsm8k") == online
    with pytest.raises(InputError, match="cannot be reached"):
        read_source("mbpp+")
