"""The replies that a server has given, and the tokens that they cost. Nothing is paid for twice."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

from counterplay.errors import CounterplayError
from counterplay.games.episode import Reply


class JudgeCache:
    def __init__(self, path: Path | None) -> None:
        """With no path, it lasts as long as the process."""
        self._path = path
        with self._guarded():
            self._db = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._db.executescript(
                "PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS answers (prompt TEXT, replies TEXT, tokens INTEGER);"
                "CREATE INDEX IF NOT EXISTS by_prompt ON answers (prompt);"
            )
            self.tokens: int = self._db.execute("SELECT coalesce(sum(tokens), 0) FROM answers").fetchone()[0]

    def replies(self, key: str) -> list[Reply]:
        with self._guarded():
            rows = self._db.execute("SELECT replies FROM answers WHERE prompt = ? ORDER BY rowid", (key,))
            return [Reply(*reply) for [replies] in rows for reply in json.loads(replies)]

    def add(self, key: str, replies: Sequence[Reply], tokens: int) -> None:
        with self._guarded(), self._db:
            text = json.dumps([astuple(reply) for reply in replies])
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", (key, text, tokens))
        self.tokens += tokens

    def forget(self, keys: Sequence[str]) -> None:
        """Drop these replies, but not what they cost."""
        with self._guarded(), self._db:
            self._db.executemany(
                "UPDATE answers SET replies = '[]' WHERE prompt = ?", [(key,) for key in keys]
            )

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise CounterplayError(f"cannot use the judge's cache {self._path}: {error}.") from error
