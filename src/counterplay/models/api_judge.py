"""Any OpenAI-compatible server as the judge. A failed request stops the run; it is never a reward of 0."""

import asyncio
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from counterplay.errors import CounterplayError, InputError
from counterplay.games.episode import Reply, read_reply
from counterplay.games.judging import Case, JudgeSettings, Ruling, refuse_unscored_votes, tally
from counterplay.models.judge_cache import JudgeCache

# A server turns a control token's spelling into that token, and we cannot know its vocabulary. So the usual
# shapes, such as <|im_end|>, </s> and [INST], get a zero-width space after their first character.
_CONTROL = re.compile(r"<(?=[^\s<>]{1,48}>)|\[(?=/?(?:g?[A-Z][A-Z_]{2,32})\])")
_ABOUT_N = re.compile(r"\bn(_cmpl)?\b|one completion")  # llama.cpp has refused `n` with a 500
_RESUMES = "The same command resumes the run."
_LONGEST_WAIT = 120
"""The longest Retry-After that the client honours, in seconds."""


class ApiJudge:
    def __init__(self, settings: JudgeSettings, cache: JudgeCache, heartbeat: Callable[[], None]) -> None:
        self._settings, self._cache, self._heartbeat = settings, cache, heartbeat
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not self._key and settings.api_key_env != JudgeSettings().api_key_env:
            raise InputError(f"judge.api_key_env names {settings.api_key_env}, which is not set. Export it.")
        self._takes_n = True
        self._limit_name = "max_tokens"
        self.spent = Counter(judge_calls=0, judge_tokens=0)

    def rule(self, cases: Sequence[Case]) -> list[Ruling]:
        distinct = list(dict.fromkeys(cases))
        with ThreadPoolExecutor(1) as thread:  # the caller's may have a loop of its own, as in a notebook
            found = thread.submit(asyncio.run, self._rule(distinct)).result()
        rulings = dict(zip(distinct, found, strict=True))
        try:
            refuse_unscored_votes(list(rulings.values()))
        except CounterplayError:
            # Or a resume would read the same replies, and stop again.
            self._cache.forget([self._cache_key(case) for case, ruling in rulings.items() if ruling.unscored])
            raise
        return [rulings[case] for case in cases]

    def rule_ahead(self, cases: Sequence[Case]) -> None:
        """Only to fill the cache. Whether too many votes are unscored is a question for a whole batch."""
        asyncio.run(self._rule(list(dict.fromkeys(cases))))

    async def _rule(self, cases: Sequence[Case]) -> list[Ruling]:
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
        rulings = [ruling for job in jobs if (ruling := job.result())]
        if len(rulings) < len(cases):
            raise CounterplayError(
                f"the judge has used {self._cache.tokens:,} tokens, and judge.budget_tokens is "
                f"{settings.budget_tokens:,}. Raise it to resume the run."
            )
        return rulings

    async def _collect(
        self, client: openai.AsyncOpenAI, slots: asyncio.Semaphore, case: Case
    ) -> Ruling | None:
        """All of a case's votes, in as many requests as the server needs. None once the budget is spent."""
        key, votes, budget = self._cache_key(case), self._settings.votes, self._settings.budget_tokens
        replies = self._cache.replies(key)
        async with slots:
            while len(replies) < votes:
                if budget is not None and self._cache.tokens >= budget:
                    return None
                try:
                    more, tokens = await self._ask(client, case, votes - len(replies))
                except _Refused as refusal:
                    return Ruling(None, votes, votes, f"the server refused the transcript: {refusal}")
                self._cache.add(key, more, tokens)
                self.spent.update(judge_calls=1, judge_tokens=tokens)
                replies += more
        return tally(case, replies[:votes])

    async def _ask(self, client: openai.AsyncOpenAI, case: Case, count: int) -> tuple[list[Reply], int]:
        """Up to `count` replies, in whichever form of request the server takes."""
        count, limit_name = count if self._takes_n else 1, self._limit_name
        try:
            return await self._post(client, case, {limit_name: self._settings.max_tokens} | _many(count))
        except openai.APIStatusError as error:
            status, message = error.status_code, self._redacted(error.response.text)[:300]
        refused = status in (400, 413, 422)
        if refused and limit_name == "max_tokens" and "max_completion_tokens" in message:
            self._limit_name = "max_completion_tokens"
            return await self._ask(client, case, count)
        if count > 1 and (refused or (status == 500 and _ABOUT_N.search(message))):
            answer = await self._ask(client, case, 1)
            self._takes_n = False  # only now is it clear that `n` was the cause
            return answer
        raise _Refused(message) if refused else self._failure(status, message)

    async def _post(
        self, client: openai.AsyncOpenAI, case: Case, more: dict[str, int]
    ) -> tuple[list[Reply], int]:
        """The client retries 429, 5xx and lost connections. Junk is retried here."""
        settings = self._settings
        messages = [
            {"role": m.role, "content": _CONTROL.sub("\\g<0>\u200b", m.content)} for m in case.messages
        ]
        body = {"model": settings.model, "messages": messages, "temperature": settings.temperature}
        for attempt in range(settings.retries + 1):
            await asyncio.sleep(min(0.25 * 2**attempt, 8) if attempt else 0)
            try:
                # The client's timeout is for silence. This one is for a server that trickles for ever.
                async with asyncio.timeout(
                    (settings.retries + 1) * (settings.timeout_seconds + _LONGEST_WAIT)
                ):
                    answer = await client.post(
                        "/chat/completions", body=body | more | settings.request, cast_to=object
                    )
                return self._read(answer, messages)
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
            except (openai.APITimeoutError, TimeoutError):
                raise CounterplayError(
                    f"the judge at {settings.url} did not answer in time. {_RESUMES}"
                ) from None
            except openai.APIConnectionError:
                raise CounterplayError(f"the judge at {settings.url} cannot be reached. {_RESUMES}") from None
        raise CounterplayError(f"{settings.url} does not answer with chat completions. {_RESUMES}")

    def _failure(self, status: int, message: str) -> CounterplayError:
        url = self._settings.url
        if status in (401, 403):
            state = "was refused" if self._key else "is not set"
            return InputError(f"{url} answered {status}: the key in {self._settings.api_key_env} {state}.")
        if status in (404, 405):
            return InputError(f"{url} answered {status}. Check judge.url and judge.model. {message}")
        return CounterplayError(f"the judge at {url} keeps answering {status}. {_RESUMES} {message}")

    def _read(self, answer: Any, messages: list[dict[str, str]]) -> tuple[list[Reply], int]:
        texts = [
            (c["message"].get("content") or "", c.get("finish_reason") != "length") for c in answer["choices"]
        ]
        if not texts:
            raise ValueError("no choices")
        usage = answer.get("usage") or {}
        tokens = int(usage.get("total_tokens") or 0)
        if tokens <= 0:  # a budget must hold on a server that counts nothing
            tokens = 1 + (sum(len(m["content"]) for m in messages) + sum(len(text) for text, _ in texts)) // 4
        return [read_reply(self._redacted(text), finished) for text, finished in texts], tokens

    def _redacted(self, text: str) -> str:
        # A short key is a placeholder for a local server, and may be an ordinary word.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _cache_key(self, case: Case) -> str:
        settings = self._settings
        asked: list[Any] = [settings.model, settings.temperature, settings.max_tokens, settings.request]
        asked += [(message.role, message.content) for message in case.messages]
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def _many(count: int) -> dict[str, int]:
    return {"n": count} if count > 1 else {}


class _Refused(Exception):
    """The server will not take this transcript, as when it is too long."""
