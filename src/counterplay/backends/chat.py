"""Messages to prompt tokens and tokens to text, for whatever template a tokenizer has or lacks."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from counterplay.backends.tool_calls import Format, exchange, find_format, read_calls
from counterplay.core.episode import CLOSE, OPEN, Spoken, ToolOffer
from counterplay.core.sampling import Tokens, ToolCall
from counterplay.errors import InputError
from counterplay.tasks.record import Message

# Private-use characters around a number hold the place of a control token's text while a template runs.
_HELD = re.compile("\U000f0c00(\\d+)\U000f0c01")
_MARK = "\U000f0c00\U000f0c01"
"""Stands for a reply. No message can hold it, since its first character is itself held."""
_PROBE = ({"role": "user", "content": "Hello"},)


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        controls = {token.content for token in added if token.special} | set(tokenizer.all_special_tokens)
        longest_first = sorted(controls, key=lambda text: (-len(text), text))
        self._reserved = re.compile("|".join([*map(re.escape, longest_first), "\U000f0c00"]))
        self._size = len(tokenizer)
        self.prompt = lru_cache(maxsize=8192)(self._prompt)
        self.calls = lru_cache(maxsize=8192)(self._calls)
        self.opens_reasoning: bool = self._render(_PROBE).rstrip().endswith(OPEN)
        self.end_of_turn = self._find_end_of_turn()

    def stop_tokens(self, model: Any) -> frozenset[int]:
        """A model may end its turn with another token than the tokenizer's EOS."""
        named = getattr(model.generation_config, "eos_token_id", None)
        ids = [
            self.end_of_turn,
            self._tokenizer.eos_token_id,
            *(named if isinstance(named, list) else [named]),
        ]
        return frozenset(token for token in ids if token is not None)

    def encode(self, text: str) -> Tokens:
        """Text as text: a control token's spelling does not become that token."""
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def reply(self, text: str) -> Tokens:
        """The tokens of a finished reply that follows one of our prompts."""
        if self.opens_reasoning:
            text = text.removeprefix(OPEN) if CLOSE in text else f"{CLOSE}\n\n{text}"
        return (*self.encode(text), self.end_of_turn)

    def decode(self, ids: Tokens) -> str:
        # A model's output layer is often padded beyond its tokenizer's vocabulary.
        known = [token for token in ids if token < self._size]
        text: str = self._tokenizer.decode(known, clean_up_tokenization_spaces=False)
        return text

    def _calls(self, text: str, stop: int) -> tuple[ToolCall, ...] | None:
        if self._call_format is None:
            return None
        return read_calls(self._tokenizer, self._call_format, text + self.decode((stop,)))

    @cached_property
    def _call_format(self) -> Format | None:
        return find_format(self._tokenizer)

    def _prompt(self, messages: tuple[Message, ...]) -> Tokens:
        held: list[str] = []

        def hold(match: re.Match[str]) -> str:
            held.append(match[0])
            return f"\U000f0c00{len(held) - 1}\U000f0c01"

        def plain(text: str) -> str:
            return self._reserved.sub(hold, text)

        for place, said in reversed(list(enumerate(messages))):
            if isinstance(said, Spoken) and said.tokens:
                names = [plain(call.name) for call in said.calls]
                later = [Message(each.role, plain(each.content)) for each in messages[place + 1 :]]
                text = self._render_after(said, names, later)
                return self.prompt(messages[:place]) + said.tokens + self._tokenize(text, held)

        chat, tools = [], []
        for message in messages:
            content = message.content
            if isinstance(message, ToolOffer) and self._call_format:
                content, tools = message.with_tools, [json.loads(each) for each in message.tools]
            chat.append({"role": message.role, "content": plain(content)})
        return self._tokenize(self._render(chat, tools=tools), held, opens=not self._tokenizer.chat_template)

    def _tokenize(self, text: str, held: Sequence[str], opens: bool = False) -> Tokens:
        ids: list[int] = []
        for index, piece in enumerate(_HELD.split(text)):
            if index % 2:
                ids += self.encode(held[int(piece)])
            else:
                ids += self._tokenizer.encode(piece, add_special_tokens=opens and index == 0, verbose=False)
        return tuple(ids)

    def _render_after(self, said: Spoken, names: Sequence[str], later: Sequence[Message]) -> str:
        """What the template puts between a reply's last token and the next reply.

        It is rendered after a stand-in for the reply, since many templates rewrite earlier turns.
        """
        if later and later[0].role == "tool":
            try:
                text = self._render([*_PROBE, *exchange(names, _MARK, later)])
            except InputError:  # some templates take one call a turn
                text = self._render([*_PROBE, *exchange(names[:1], _MARK, later)])
            stops = (re.escape(self.decode((token,))) for token in (said.tokens[-1], self.end_of_turn))
            closing = re.compile(f".*?(?:{'|'.join(stops)})", re.DOTALL)
        else:
            text = self._render([*_PROBE, {"role": "assistant", "content": _MARK}, *map(asdict, later)])
            closing = re.compile(rf"\s*(?:{self._reserved.pattern})")
        after = text.rpartition(_MARK)[2]
        closed = closing.match(after) if said.finished else None
        return after[closed.end() :] if closed else after

    def _render(
        self, chat: Sequence[dict[str, Any]], for_reply: bool = True, tools: Sequence[dict[str, Any]] = ()
    ) -> str:
        if not self._tokenizer.chat_template:
            return "".join(f"{m['role'].capitalize()}: {m['content']}\n\n" for m in chat) + "Assistant:\n"
        try:
            text: str = self._tokenizer.apply_chat_template(
                list(chat), tools=list(tools) or None, tokenize=False, add_generation_prompt=for_reply
            )
        except TemplateError as error:
            if len(chat) < 2 or chat[0]["role"] != "system":
                raise InputError(f"the model's chat template refuses a task's messages: {error}") from error
            system, first, *rest = chat
            joined = first | {"content": f"{system['content']}\n\n{first['content']}"}
            return self._render([joined, *rest], for_reply, tools)
        return text

    def _find_end_of_turn(self) -> int:
        """The control token that the template puts after a reply, or else EOS."""
        if self._tokenizer.chat_template:
            text = self._render([*_PROBE, {"role": "assistant", "content": "Goodbye"}], False)
            after = text.rpartition("Goodbye")[2]
            if match := self._reserved.match(after.lstrip()):
                return int(self._tokenizer.convert_tokens_to_ids(match[0]))
        if self._tokenizer.eos_token_id is None:
            raise InputError("the model's tokenizer has no token that ends a reply. Set its eos_token.")
        return int(self._tokenizer.eos_token_id)
