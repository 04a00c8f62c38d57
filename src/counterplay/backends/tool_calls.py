"""How a model writes tool calls. transformers parses them, given a response template that describes them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from counterplay.core.sampling import ToolCall
from counterplay.tasks.record import Message

Format = dict[str, Any]
"""A response template."""


def _format(function: object, **field: object) -> Format:
    calls = {"repeats": True, "transform": {"type": "function", "function": function}, **field}
    return {"start_anchor": "\0", "fields": {"tool_calls": calls, "content": {}}}


_NAMED = {"name": "{name}", "arguments": "{content}"}
USUAL_FORMATS = (
    # Hermes, Qwen2.5 and Qwen3
    _format("{content}", open="<tool_call>", close="</tool_call>", content="json"),
    # Qwen3-Coder, Qwen3.5 and Nemotron 3. A value keeps its own spaces, as a file's first line needs.
    _format(
        _NAMED,
        open_pattern=r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        close="</tool_call>",
        content="xml-inline",
        content_args={"tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
    ),
    # Llama 3.1 to 3.3
    _format(
        _NAMED,
        open_pattern=r'\{\s*(?:"type":\s*"function",\s*)?"name":\s*"(?P<name>[^"]+)",\s*"parameters":',
        close_pattern=r"\}\s*<\|eo[tm]_id\|>",
        content="json",
    ),
)
"""For the many tokenizers that have no `response_template` of their own."""

_ECHO = {
    "name": "echo",
    "description": "Repeat a text.",
    "parameters": {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}},
}


def find_format(tokenizer: Any) -> Format | None:
    """The one that reads back a call as the chat template writes it, if that shows the model its tools."""

    def render(chat: list[dict[str, Any]], **options: bool) -> str:
        tools = [{"type": "function", "function": _ECHO}]
        return str(tokenizer.apply_chat_template(chat, tools=tools, tokenize=False, **options))

    asked = [{"role": "user", "content": "Hello"}]
    with suppress(Exception):  # a template that has no place for tools fails on them in any way
        shows_tools = str(_ECHO["description"]) in render(asked, add_generation_prompt=True)
        reply = render([*asked, *exchange(["echo"], "hi", ())]).rpartition("Hello")[2]
        for each in filter(None, (tokenizer.response_template, *USUAL_FORMATS)):
            if shows_tools and read_calls(tokenizer, each, reply) == (ToolCall("echo", '{"text": "hi"}'),):
                return each
    return None


def read_calls(tokenizer: Any, format: Format, text: str) -> tuple[ToolCall, ...]:
    try:
        calls = tokenizer.parse_response(text, format, prefix="").get("tool_calls") or ()
        functions = [(call["function"]["name"], call["function"].get("arguments") or {}) for call in calls]
        # JSON can spell half of a character, which no file or tokenizer takes.
        json.dumps(functions, ensure_ascii=False).encode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return (ToolCall(""),)
    return tuple(
        ToolCall(name, json.dumps(arguments))
        if isinstance(name, str) and isinstance(arguments, dict)
        else ToolCall("")
        for name, arguments in functions
    )


def exchange(names: Sequence[str], text: str, later: Sequence[Message]) -> list[dict[str, Any]]:
    """For a chat template: a reply that calls these tools on a text, and the messages that follow it."""
    names = [name or "unknown" for name in names]
    # Mistral's templates want ids of nine characters.
    calls = [
        {"id": f"call{n:05}", "type": "function", "function": {"name": name, "arguments": {"text": text}}}
        for n, name in enumerate(names)
    ]
    chat: list[dict[str, Any]] = [{"role": "assistant", "content": "", "tool_calls": calls}]
    for n, message in enumerate(later):
        answered = {"tool_call_id": f"call{n:05}", "name": names[n]} if n < len(names) else {}
        chat.append({"role": message.role, "content": message.content, **answered})
    return chat
