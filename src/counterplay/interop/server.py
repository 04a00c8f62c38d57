"""A game's later turns, on an OpenAI-compatible server."""

import copy
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import openai

from counterplay.core.sampling import PLAIN, Completion, OnDone, Request, Tokens
from counterplay.errors import CounterplayError, InputError
from counterplay.judges.server import defused
from counterplay.recipes.schema import Recipe
from counterplay.settings import for_role
from counterplay.tasks.record import Message
from counterplay.tasks.samples import content_text

KEY = "OPENAI_API_KEY"
_REQUESTS_AT_ONCE = 32


class ChatServer:
    """Both a sampler and its codec. No token of these players is trained, so a token here is a byte."""

    layout = PLAIN

    def __init__(self, url: str, recipe: Recipe) -> None:
        if not url.startswith(("http://", "https://")) or "@" in url or "?" in url:
            raise InputError(f"write the server as http://HOST:PORT/v1. A key goes in the variable {KEY}.")
        self._url, self._recipe = url, recipe
        key = os.environ.get(KEY, "").strip() or "no-key-is-set"
        self._client = openai.OpenAI(base_url=url, api_key=key, max_retries=recipe.judge.retries)
        self._consulted: dict[int, Completion] = {}
        self._role: str | None = None

    def of(self, role: str) -> "ChatServer":
        own = copy.copy(self)
        own._role = role
        return own

    def prompt(self, messages: tuple[Message, ...]) -> Tokens:
        sent = [{"role": m.role, "content": defused(m.content)} for m in messages]
        arguments = for_role(self._recipe.template, self._role)
        return tuple(json.dumps([sent, arguments]).encode())

    def encode(self, text: str) -> Tokens:
        return ()  # a server cannot be made to begin its reply with a text

    def decode(self, ids: Tokens) -> str:
        return bytes(ids).decode()

    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(self._ask, requests))

    def consult(self, requests: Sequence[Request]) -> list[Completion]:
        # A seed is derived from its prompt.
        new = {each.seed: each for each in requests if each.seed not in self._consulted}
        self._consulted.update(zip(new, self.sample([*new.values()]), strict=True))
        return [self._consulted[each.seed] for each in requests]

    def _ask(self, request: Request) -> Completion:
        sampling, (messages, arguments) = self._recipe.sampling, json.loads(bytes(request.prompt))
        extras = {
            "chat_template_kwargs": arguments,
            "top_k": sampling.top_k,
            "top_p": sampling.top_p < 1 and sampling.top_p,
        }
        try:
            choice = self._client.chat.completions.create(
                model=self._recipe.model.name,
                messages=messages,
                max_tokens=request.max_tokens,
                temperature=sampling.temperature,
                seed=request.seed % 2**31,
                extra_body={name: value for name, value in extras.items() if value},
            ).choices[0]
            text, ending = content_text({"content": choice.message.content}), choice.finish_reason
        except openai.APIError as error:
            cause = str(error).replace(self._client.api_key, "[key]")[:400]
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = "its answer is no chat completion"
        else:
            if ending in ("stop", "length"):
                stop = b"\0" if ending == "stop" else b""  # the stop token, which is never decoded
                return Completion(tuple(text.encode(errors="replace") + stop), (), bool(stop))
            cause = f"its reply ended with {ending}"
        # Read as silence, this would pay the solver for an audit that never took place.
        raise CounterplayError(f"the server at {self._url} failed: {cause}") from None

    def _needs_weights(self, *_: object) -> NoReturn:
        raise InputError("this recipe reads its model's probabilities, which a server hides. Drop `server`.")

    reply = likelihoods = appraise = _needs_weights
