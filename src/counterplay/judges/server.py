"""Any OpenAI-compatible server as the judge, and the cache of its replies.

A failed request stops the run, and a failed reply is an unscored vote. Neither is ever a reward of 0.
"""

import asyncio
import hashlib
import json
import logging
import math
import os
import re
import sqlite3
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import openai

from counterplay.core.episode import Reply, read_reply
from counterplay.core.judging import Case, OneJudge, Ruling, UnscoredLimit, read_approval, tally
from counterplay.errors import CounterplayError, InputError
from counterplay.tasks.record import Message

log = logging.getLogger("counterplay")

# A server turns a control token's spelling into that token, and we cannot know its vocabulary. So the usual
# shapes, such as <|im_end|>, </s> and [INST], get a zero-width space after their first character.
_CONTROL = re.compile(r"<(?=[^\s<>]{1,48}>)|\[(?=/?(?:g?[A-Z][A-Z_]{2,32})\])")
_ABOUT_N = re.compile(r"\bn(_cmpl)?\b|one completion")  # llama.cpp has refused `n` with a 500
_RESUMES = "The same command resumes the run."
_LONGEST_WAIT = 120
"""The longest Retry-After that the client honours, in seconds."""
_TOP_LOGPROBS = 20
"""The most that OpenAI and vLLM give."""
_ENDED = {"", "stop", "eos", "eos_token", "end_turn", "stop_sequence"}
_CUT_OFF = {"length", "max_tokens", "model_length"}
"""Any `finish_reason` outside these two sets, such as `error` or `content_filter`, is a failed reply."""
_FLAGGED = re.compile(r"flagged|moderation|content[ _](?:filter|policy)|guardrail|safety", re.IGNORECASE)


def defused(text: str) -> str:
    return _CONTROL.sub("\\g<0>\u200b", text)


@dataclass(frozen=True)
class Vote(Reply):
    expected: float | None = None
    """The approval over all that the judge might have said in the place of its verdict."""


class _Collected(NamedTuple):
    votes: list[Vote]
    missing: int = 0
    cause: str = ""


def expected_approval(case: Case, reply: Reply, tokens: Sequence[Any]) -> float | None:
    """From a choice's `logprobs.content`, at the token that begins its verdict."""
    said, spellings = read_approval(reply, case), [token["token"].upper() for token in tokens]
    if said is None:
        return None
    worth, text = {word.upper(): value for word, value in case.verdicts}, "".join(spellings)
    word = next(word for word, value in worth.items() if value == said)
    marks = re.finditer(rf"{re.escape(case.marker.upper())}(?=\W)", text)
    places = [re.compile(rf"(?<!\w){re.escape(word)}(?!\w)").search(text, mark.end()) for mark in marks]
    if not (found := [place.start() for place in places if place]):
        return None
    token = tokens[bisect_right(list(accumulate(map(len, spellings))), found[-1])]
    chances = [(math.exp(token["logprob"]), said)]
    for other in token.get("top_logprobs") or ():
        begun = other["token"].strip(" *_`\"'").upper()
        meant = [begun] if begun in worth else [word for word in worth if begun and word.startswith(begun)]
        if len(meant) == 1 and other["token"] != token["token"]:
            chances.append((math.exp(other["logprob"]), worth[meant[0]]))
    total = sum(chance for chance, _ in chances)
    has_rivals = token.get("top_logprobs") and total > 0
    return sum(chance * value for chance, value in chances) / total if has_rivals else None


class JudgeCache:
    """The replies that a server has given, and the tokens that they cost. Nothing is paid for twice."""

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

    def replies(self, key: str) -> list[Vote]:
        with self._guarded():
            rows = self._db.execute("SELECT replies FROM answers WHERE prompt = ? ORDER BY rowid", (key,))
            return [Vote(*reply) for [replies] in rows for reply in json.loads(replies)]

    def add(self, key: str, replies: Sequence[Vote], tokens: int) -> None:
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


class _ServerError(Exception):
    """In the server's own words. `in_body` came with status 200, so the client did not retry it."""

    def __init__(self, status: int, message: str, in_body: bool = False) -> None:
        super().__init__(message)
        self.status, self.in_body = status, in_body

    @property
    def refuses_request(self) -> bool:
        return self.status in (400, 413, 422)

    @property
    def may_pass(self) -> bool:
        return self.in_body and (not 400 <= self.status < 500 or self.status in (408, 409, 429))


class ServerJudge:
    def __init__(self, settings: OneJudge, cache: JudgeCache, heartbeat: Callable[[], None]) -> None:
        self._settings, self._cache, self._heartbeat = settings, cache, heartbeat
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not self._key and settings.api_key_env != OneJudge().api_key_env:
            raise InputError(f"judge.api_key_env names {settings.api_key_env}, which is not set. Export it.")
        self._refused: frozenset[str] = frozenset()
        """The fields of a request that this server is known not to take."""
        self._has_warned = False
        self.spent = Counter(judge_calls=0, judge_tokens=0)
        self._unscored = UnscoredLimit()

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        if self._settings.solve_first:
            problems = [Case((Message("user", case.problem),), verdicts=()) for case in cases if case.problem]
            own = {
                problem.messages[0].content: found.votes[0].text
                for problem, found in self._gather(problems).items()
                if found.votes
            }
            cases = [case.after_solving(own[case.problem]) if case.problem in own else case for case in cases]
        rulings = {case: self._ruling(case, found) for case, found in self._gather(cases).items()}
        try:
            self._unscored.check(rulings.values())
        except CounterplayError:
            # Or a resume would read the same replies, and stop again.
            self._cache.forget([self._cache_key(case) for case, ruling in rulings.items() if ruling.unscored])
            raise
        return [rulings[case] for case in cases]

    def _ruling(self, case: Case, found: _Collected) -> Ruling:
        expected = next((vote.expected for vote in found.votes if vote.expected is not None), None)
        return tally(case, *found) if expected is None else Ruling(expected)

    def _gather(self, cases: Sequence[Case]) -> dict[Case, _Collected]:
        distinct = list(dict.fromkeys(cases))
        with ThreadPoolExecutor(1) as thread:  # the caller's may have a loop of its own, as in a notebook
            found = thread.submit(asyncio.run, self._collect_all(distinct)).result()
        return dict(zip(distinct, found, strict=True))

    async def _collect_all(self, cases: Sequence[Case]) -> list[_Collected]:
        settings, slots = self._settings, asyncio.Semaphore(self._settings.concurrency)
        async with openai.AsyncOpenAI(
            base_url=settings.url,
            api_key=self._key or "none",
            max_retries=settings.retries,
            timeout=settings.timeout_seconds,
        ) as client:
            jobs = [asyncio.create_task(self._collect(client, slots, case)) for case in cases]
            try:
                waiting = set(jobs)
                while waiting:
                    done, waiting = await asyncio.wait(
                        waiting, timeout=0.2, return_when=asyncio.FIRST_EXCEPTION
                    )
                    for job in done:
                        job.result()
                    self._heartbeat()
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)
        found = [each for job in jobs if (each := job.result())]
        if len(found) < len(cases):
            raise CounterplayError(
                f"the judge has used {self._cache.tokens:,} tokens, and judge.budget_tokens is "
                f"{settings.budget_tokens:,}. Raise it to resume the run."
            )
        return found

    async def _collect(
        self, client: openai.AsyncOpenAI, slots: asyncio.Semaphore, case: Case
    ) -> _Collected | None:
        """All of a case's votes, in as many requests as the server needs. None once the budget is spent.

        The client retries 429, 5xx and lost connections. Only what fails under status 200 is retried here.
        """
        settings, key = self._settings, self._cache_key(case)
        replies, failures = self._cache.replies(key), 0
        wanted = settings.votes if case.verdicts else 1
        async with slots:
            while (missing := wanted - len(replies)) > 0 and all(v.expected is None for v in replies):
                weighs = settings.mode == "probability" and bool(case.verdicts) and not replies
                if settings.budget_tokens is not None and self._cache.tokens >= settings.budget_tokens:
                    return None
                try:
                    more, lost, tokens = await self._ask(client, case, missing, weighs, self._refused)
                except _ServerError as error:
                    if error.refuses_request or (error.status == 403 and _FLAGGED.search(str(error))):
                        return _Collected(replies, missing, f"the server refused the transcript: {error}")
                    if not error.may_pass or failures == settings.retries:
                        raise self._stop(error) from None
                else:
                    self._cache.add(key, more, tokens)
                    self.spent.update(judge_calls=1, judge_tokens=tokens)
                    replies += more
                    if more:
                        continue
                    if failures == settings.retries:
                        return _Collected(replies, missing, lost)
                failures += 1
                await asyncio.sleep(min(0.25 * 2**failures, 8))
        return _Collected(replies[:wanted])

    async def _ask(
        self, client: openai.AsyncOpenAI, case: Case, count: int, weighs: bool, without: frozenset[str]
    ) -> tuple[list[Vote], str, int]:
        """Up to `count` replies, why any other failed, and the tokens. A refused field is left out."""
        settings = self._settings
        fields: dict[str, Any] = {"temperature": settings.temperature}
        if weighs and "logprobs" not in without:
            fields |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        elif count > 1:
            fields["n"] = count
        fields["max_completion_tokens" if "max_tokens" in without else "max_tokens"] = settings.max_tokens
        fields = {name: value for name, value in fields.items() if name not in without}
        try:
            answer = await self._post(client, case, fields)
        except _ServerError as error:
            said, refused = str(error), error.refuses_request
            suspects = {
                "max_tokens": refused and "max_completion_tokens" in said,
                "logprobs": "logprobs" in said or (refused and "temperature" not in said),
                "n": (refused and "temperature" not in said)
                or (error.status == 500 and _ABOUT_N.search(said)),
                "temperature": refused and ("temperature" in said or not self.spent["judge_calls"]),
            }
            if field := next((name for name in suspects if suspects[name] and name in fields), None):
                return await self._ask(client, case, count, weighs, without | {field})
            raise
        if "temperature" in without - self._refused:
            log.warning("%s takes no temperature, so it votes at its own.", settings.url)
        unweighed = [vote for vote in answer[0] if weighs and vote.expected is None]
        if not self._has_warned and any(read_approval(vote, case) is not None for vote in unweighed):
            log.warning("%s gave no log-probabilities for a verdict. Votes stand in for them.", settings.url)
            self._has_warned = True
        self._refused |= without  # only now is it clear that these were the cause
        return answer

    async def _post(
        self, client: openai.AsyncOpenAI, case: Case, fields: dict[str, Any]
    ) -> tuple[list[Vote], str, int]:
        settings = self._settings
        messages = [{"role": m.role, "content": defused(m.content)} for m in case.messages]
        body = {"model": settings.model, "messages": messages} | fields | settings.extras
        try:
            # The client's timeout is for silence. This one is for a server that trickles for ever.
            async with asyncio.timeout((settings.retries + 1) * (settings.timeout_seconds + _LONGEST_WAIT)):
                answer = await client.post("/chat/completions", body=body, cast_to=object)
            return self._read(answer, case)
        except openai.APIStatusError as error:
            raise _ServerError(error.status_code, self._cause(error.body)) from None
        except (openai.APITimeoutError, TimeoutError):
            raise CounterplayError(
                f"the judge at {settings.url} did not answer in time. {_RESUMES}"
            ) from None
        except openai.APIConnectionError:
            raise CounterplayError(f"the judge at {settings.url} cannot be reached. {_RESUMES}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _ServerError(200, "its answer is no chat completion.", in_body=True) from None

    def _read(self, answer: Any, case: Case) -> tuple[list[Vote], str, int]:
        answer = answer[0] if isinstance(answer, list) else answer  # as Gemini wraps an error
        if not answer.get("choices"):
            error = answer.get("error") or answer["message"]
            code = str(error.get("code") if isinstance(error, dict) else answer.get("code"))
            raise _ServerError(int(code) if code.isdecimal() else 200, self._cause(error), in_body=True)
        replies, lost, characters = [], "", sum(len(message.content) for message in case.messages)
        for choice in answer["choices"]:
            message, ending = choice.get("message") or {}, str(choice.get("finish_reason") or "").lower()
            text = message.get("content") or ""
            if not isinstance(text, str):  # a list of parts, of which the thinking is private
                text = "".join(part["text"] for part in text if part["type"] in ("text", "output_text"))
            characters += len(text)
            failure = choice.get("error") or message.get("refusal")
            if ending in _CUT_OFF or (ending in _ENDED and message and not failure):
                reply = read_reply(self._redacted(text), ending in _ENDED)
                weighed = self._settings.mode == "probability" and case.verdicts and choice.get("logprobs")
                expected = expected_approval(case, reply, weighed.get("content") or ()) if weighed else None
                replies.append(Vote(**vars(reply), expected=expected))
            else:
                lost = (
                    f"the server gave no reply: {self._cause(failure or f'finish_reason {ending or None}')}"
                )
        tokens = int((answer.get("usage") or {}).get("total_tokens") or 0)
        # A budget must hold on a server that counts nothing.
        return replies, lost, tokens if tokens > 0 else 1 + characters // 4

    def _cause(self, error: Any) -> str:
        """The server's own words for an error, fit for a terminal and a run folder."""
        text = error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
        if isinstance(error, dict) and isinstance(said := error.get("message"), str):
            details = {name: value for name, value in error.items() if value and name != "message"}
            text = f"{said} {json.dumps(details, ensure_ascii=False)}" if details else said
        return "".join(c if c.isprintable() else " " for c in self._redacted(text)[:400])

    def _stop(self, error: _ServerError) -> CounterplayError:
        settings = self._settings
        said = f"the judge at {settings.url} answered {error.status}: {error}\n"
        if error.status == 401:
            state = "was refused" if self._key else "is not set"
            return InputError(f"{said}The key in {settings.api_key_env} {state}.")
        if error.status == 403:
            return InputError(f"{said}Check what the key in {settings.api_key_env} may use.")
        if error.status in (404, 405):
            return InputError(f"{said}Check judge.url and judge.model.")
        return CounterplayError(said + _RESUMES)

    def _redacted(self, text: str) -> str:
        # A short key is a placeholder for a local server, and may be an ordinary word.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _cache_key(self, case: Case) -> str:
        settings = self._settings
        asked: list[Any] = [settings.model, settings.temperature, settings.max_tokens, settings.extras]
        asked += [(message.role, message.content) for message in case.messages]
        asked += [settings.mode] * (settings.mode != "votes")
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
