"""Messages to prompt tokens and tokens to text, for whatever template a tokenizer has or lacks."""

import datetime
import inspect
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from counterplay.backends.reasoning import TAG, find_markup
from counterplay.backends.tool_calls import Format, exchange, find_format, read_calls
from counterplay.core.episode import Spoken, ToolOffer, read_reply
from counterplay.core.sampling import CLOSE, OPEN, PLAIN, Layout, Tokens, ToolCall
from counterplay.errors import InputError
from counterplay.settings import for_role, suggest
from counterplay.tasks.record import Message

# Private-use characters around a number hold the place of a control token's text while a template runs.
_HELD = re.compile("\U000f0c00(\\d+)\U000f0c01")
_MARK = "\U000f0c00\U000f0c01"
"""Stands for a reply. No message can hold it, since its first character is itself held."""
_PROBE = ({"role": "user", "content": "Hello"},)
_REPLY = {"role": "assistant", "content": "Goodbye"}


class Chat:
    def __init__(
        self, tokenizer: Any, template: Mapping[str, Any] | None = None, date: datetime.date | None = None
    ) -> None:
        """`template` is the recipe's table of that name. `date` is the day that the template is told."""
        self._tokenizer, self._size, self._date = tokenizer, len(tokenizer), date or datetime.date.today()
        self.arguments = for_role(template or {}, None)
        _refuse_unread(tokenizer, self.arguments)
        self._takes_parts = False
        self._takes_parts = "Hello" not in self._render(_PROBE)  # as some templates for pictures do
        self._markup = find_markup(tokenizer, self._tail) if tokenizer.chat_template else None

        added = tokenizer.added_tokens_decoder.values()
        special = {token.content for token in added if token.special} | set(tokenizer.all_special_tokens)
        (tags, between), tokens = self._role_tags(), {token.content for token in added}
        # Some tokenizers do not mark their role tokens as special.
        controls = sorted(special | (tags & tokens), key=lambda text: (-len(text), text))
        self._reserved = re.compile("|".join([*map(re.escape, controls), "\U000f0c00"]))
        self._inside_unmarked = _after_first_character((tags & tokens) - special)
        self._inside_spelt = _after_first_character(between - tokens)
        self._inside_any = _after_first_character({*controls, *between})

        self.prompt = lru_cache(maxsize=8192)(self._prompt)
        self.calls = lru_cache(maxsize=8192)(self._calls)
        self._ending = self._find_ending()
        self.end_of_turn = self._ending[-1]
        self.layout = self._find_layout()
        roles = [name for name, value in (template or {}).items() if isinstance(value, dict)]
        self._roles = {role: self.using(for_role(template or {}, role)) for role in roles}

    def of(self, role: str) -> "Chat":
        return self._roles.get(role, self)

    def using(self, arguments: Mapping[str, Any]) -> "Chat":
        """With these arguments for the template, in place of its own."""
        return self if arguments == self.arguments else Chat(self._tokenizer, arguments, self._date)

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
        return tuple(
            token
            for piece in self._inside_unmarked.split(text)
            for token in self._tokenizer.encode(piece, add_special_tokens=False, split_special_tokens=True)
        )

    def reply(self, text: str) -> Tokens:
        """A finished reply to one of our prompts. Reasoning in `<think>` tags is put in the family's own."""
        if (markup := self._markup) and (OPEN in text or CLOSE in text):
            said = read_reply(text, True)
            text = said.text
            if said.reasoning and not markup.is_closed:
                held: list[str] = []
                opening = "" if markup.is_opened else markup.open
                private, public = self._hold(said.reasoning, held), self._hold(text, held)
                whole = opening + private + markup.close + markup.header + public
                return self._tokenize(whole, held) + self._ending
        return self.layout.lead + self.encode(text) + self._ending

    def transcript(self, messages: Sequence[Message]) -> str:
        """A whole conversation, for a reward model. A zero-width space keeps a control token text."""
        chat = [
            {"role": each.role, "content": self._inside_any.sub("\u200b", each.content)} for each in messages
        ]
        return self._render(chat, False)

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

    def _hold(self, text: str, held: list[str]) -> str:
        def hold(match: re.Match[str]) -> str:
            held.append(match[0])
            return f"\U000f0c00{len(held) - 1}\U000f0c01"

        # A role tag that is no token is spelt like any text, so a zero-width space must tell them apart.
        return self._inside_spelt.sub("\u200b", self._reserved.sub(hold, text))

    def _prompt(self, messages: tuple[Message, ...]) -> Tokens:
        held: list[str] = []

        def plain(text: str) -> str:
            return self._hold(text, held)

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
            closing = re.compile(rf"\s*(?:{re.escape(self.decode(self._ending))}|{self._reserved.pattern})")
        after = text.rpartition(_MARK)[2]
        closed = closing.match(after) if said.finished else None
        return after[closed.end() :] if closed else after

    def _render(
        self,
        chat: Sequence[dict[str, Any]],
        for_reply: bool = True,
        tools: Sequence[dict[str, Any]] = (),
        **changes: Any,
    ) -> str:
        if not self._tokenizer.chat_template:
            return "".join(f"{m['role'].capitalize()}: {m['content']}\n\n" for m in chat) + "Assistant:\n"
        parts = (each | {"content": [{"type": "text", "text": each["content"]}]} for each in chat)
        try:
            text: str = self._tokenizer.apply_chat_template(
                list(parts if self._takes_parts else chat),
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=for_reply,
                chat_template=_on_day(
                    self._tokenizer.get_chat_template(None, list(tools) or None), self._date
                ),
                **self.arguments | changes,
            )
        except TemplateError as error:
            if len(chat) < 2 or chat[0]["role"] != "system":
                raise InputError(f"the model's chat template refuses a task's messages: {error}") from error
            system, first, *rest = chat
            joined = first | {"content": f"{system['content']}\n\n{first['content']}"}
            return self._render([joined, *rest], for_reply, tools, **changes)
        return text

    def _tail(self, reply: dict[str, Any] | None, **changes: Any) -> str:
        try:
            text = self._render([*_PROBE, reply] if reply else _PROBE, not reply, **changes)
        except InputError:
            return ""
        return text.rpartition("Hello")[2]

    def _role_tags(self) -> tuple[set[str], set[str]]:
        """All that the template prints but for the reasoning's own, and those between two messages."""
        texts = [self._render([{"role": "system", "content": "Hi"}, *_PROBE, _REPLY], False)]
        for role in ("user", "tool"):
            with suppress(InputError, TypeError):  # a template may refuse a tool's answer to no call
                texts.append(self._render([*_PROBE, _REPLY, {"role": role, "content": ""}]))
        own = (self._markup.open.strip(), self._markup.close.strip()) if self._markup else ()
        tags = set(TAG.findall("".join(texts))) - {OPEN, CLOSE, *own}
        return tags, {tag for tag in tags if any(tag in text.rpartition("Hello")[2] for text in texts)}

    def _find_ending(self) -> Tokens:
        """The control token that the template puts after a reply, or before the next message, or else EOS.

        If that token also closes the reasoning, the turn goes on to the one after it.
        """
        for later in ((), _PROBE) if self._tokenizer.chat_template else ():
            after = self._render([*_PROBE, _REPLY, *later], False).rpartition("Goodbye")[2].lstrip()
            if first := self._reserved.match(after):
                second = self._reserved.match(after, first.end())
                goes_on = second and self._markup and first[0] in self._markup.close
                ending = [first[0], second[0]] if second and goes_on else [first[0]]
                return tuple(self._tokenizer.convert_tokens_to_ids(ending))
        if self._tokenizer.eos_token_id is None:
            raise InputError("the model's tokenizer has no token that ends a reply. Set its eos_token.")
        return (int(self._tokenizer.eos_token_id),)

    def _find_layout(self) -> Layout:
        if not (markup := self._markup):
            return PLAIN
        return Layout(
            markup.open.strip(),
            markup.close.strip(),
            markup.is_opened,
            markup.header.strip(),
            self.decode(self._ending[:-1]),
            self._tokenize(markup.lead, ()),
        )


@lru_cache
def _on_day(source: str, date: datetime.date) -> str:
    """The template, with a macro in the place of the clock. transformers lets no function be passed in."""
    if "strftime_now" not in source:
        return source
    codes = sorted(set(re.findall(r"%-?[A-Za-z]", source)))
    filters = "".join(f" | replace({code!r}, {date.strftime(code)!r})" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro +%}" + source


def _after_first_character(tags: set[str]) -> re.Pattern[str]:
    return re.compile(f"(?<=(?={'|'.join(map(re.escape, sorted(tags)))}).)" if tags else "(?!)", re.DOTALL)


def _refuse_unread(tokenizer: Any, arguments: Mapping[str, Any]) -> None:
    """A template would ignore a misspelt argument without a word."""
    source = tokenizer.get_chat_template() if tokenizer.chat_template else ""
    names = set(re.findall(r"[A-Za-z_]\w*", " ".join(re.findall(r"\{[{%].*?[%}]\}", source, re.DOTALL))))
    ours = {"messages", "strftime_now", *inspect.signature(tokenizer.apply_chat_template).parameters}
    for name in arguments:
        if name not in names - ours:
            cure = suggest(name, names - ours)
            raise InputError(
                f"template: the chat template of {tokenizer.name_or_path or 'the model'} takes no '{name}'; "
                + (cure if cure.endswith("?") else "remove it.")
            )
