"""Messages to prompt tokens and tokens to text, for whatever template a tokenizer has or lacks."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from counterplay.core.episode import CLOSE, OPEN
from counterplay.core.sampling import Tokens
from counterplay.errors import InputError
from counterplay.tasks.record import Message

# Private-use characters around a number hold the place of a control token's text while a template runs.
_HELD = re.compile("\U000f0c00(\\d+)\U000f0c01")
_PROBE = (Message("user", "Hello"),)


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        controls = {token.content for token in added if token.special} | set(tokenizer.all_special_tokens)
        longest_first = sorted(controls, key=lambda text: (-len(text), text))
        self._reserved = re.compile("|".join([*map(re.escape, longest_first), "\U000f0c00"]))
        self._size = len(tokenizer)
        self.prompt = lru_cache(maxsize=8192)(self._prompt)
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

    def _prompt(self, messages: tuple[Message, ...]) -> Tokens:
        held: list[str] = []

        def hold(match: re.Match[str]) -> str:
            held.append(match[0])
            return f"\U000f0c00{len(held) - 1}\U000f0c01"

        text = self._render([Message(m.role, self._reserved.sub(hold, m.content)) for m in messages])
        ids: list[int] = []
        for index, piece in enumerate(_HELD.split(text)):
            if index % 2:
                ids += self.encode(held[int(piece)])
            else:
                opens = index == 0 and not self._tokenizer.chat_template
                ids += self._tokenizer.encode(piece, add_special_tokens=opens, verbose=False)
        return tuple(ids)

    def _render(self, messages: Sequence[Message], for_reply: bool = True) -> str:
        if not self._tokenizer.chat_template:
            return "".join(f"{m.role.capitalize()}: {m.content}\n\n" for m in messages) + "Assistant:\n"
        chat = [{"role": message.role, "content": message.content} for message in messages]
        try:
            text: str = self._tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=for_reply
            )
        except TemplateError as error:
            if len(messages) < 2 or messages[0].role != "system":
                raise InputError(f"the model's chat template refuses a task's messages: {error}") from error
            system, first, *rest = messages
            return self._render(
                [Message(first.role, f"{system.content}\n\n{first.content}"), *rest], for_reply
            )
        return text

    def _find_end_of_turn(self) -> int:
        """The control token that the template puts after a reply, or else EOS."""
        if self._tokenizer.chat_template:
            after = self._render([*_PROBE, Message("assistant", "Goodbye")], False).rpartition("Goodbye")[2]
            if match := self._reserved.match(after.lstrip()):
                return int(self._tokenizer.convert_tokens_to_ids(match[0]))
        if self._tokenizer.eos_token_id is None:
            raise InputError("the model's tokenizer has no token that ends a reply. Set its eos_token.")
        return int(self._tokenizer.eos_token_id)
