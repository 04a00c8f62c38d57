"""Chat templates of every temper, on a tokenizer of single characters in which `ab` is also one token."""

import json
import re
import string
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from counterplay.backends.chat import Chat
from counterplay.core.episode import Outcome, ToolOffer, decode_reply, read_reply
from counterplay.core.game import Role
from counterplay.core.sampling import Completion, ToolCall
from counterplay.errors import InputError
from counterplay.rollout.lockstep import Lockstep
from counterplay.tasks.record import Message, Task

TURNS = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
CHATML = TURNS + "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
THINKING = TURNS + "{% if add_generation_prompt %}<|turn|>assistant\n<think>\n{% endif %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + CHATML
MESSAGES = (Message("system", "Be brief."), Message("user", "Hi"))


def tokenizer(template, eos="<|eos|>"):
    core = Tokenizer(models.BPE({text: i for i, text in enumerate([*string.printable, "ab"])}, [("a", "b")]))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(["<|turn|>", "<|end|>", "<|eos|>"])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=eos, chat_template=template)


def play(chat, ids):
    """The turn that the runner makes of these sampled tokens."""

    async def game(task, stage):
        await stage.speak("solver", MESSAGES)
        return Outcome("said", {})

    sampler = SimpleNamespace(
        sample=lambda requests: [Completion(ids, (0.0,) * len(ids), True)] * len(requests)
    )
    runner = Lockstep(sampler, chat, None, {"solver": Role("solver", 20)}, {})
    [episode] = runner.episodes(game, [Task("0", "open", ())], 1, (0,))
    return episode.turns[0]


def test_a_prompt_is_what_the_template_gives():
    words = tokenizer(CHATML)
    chat = [{"role": message.role, "content": message.content} for message in MESSAGES]
    expected = words.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert list(Chat(words).prompt(MESSAGES)) == expected


def test_a_turn_may_end_with_another_token_than_eos():
    words = tokenizer(CHATML)
    end, eos = words.convert_tokens_to_ids(["<|end|>", "<|eos|>"])
    model = SimpleNamespace(generation_config=SimpleNamespace(eos_token_id=[7, 8]))
    assert Chat(words).stop_tokens(model) == {end, eos, 7, 8}
    assert Chat(words).reply("ok")[-1] == end
    assert play(Chat(words), Chat(words).reply("ok")).reply.text == "ok"


def test_a_turn_keeps_the_sampled_ids_and_not_those_of_its_text():
    chat = Chat(tokenizer(CHATML))
    sampled = (*chat.encode("a"), *chat.encode("b"), chat.end_of_turn)
    turn = play(chat, sampled)
    assert len(chat.encode(turn.reply.text)) == 1
    assert (turn.reply.text, turn.completion.ids) == ("ab", sampled)


def test_a_template_may_open_the_reasoning():
    chat = Chat(tokenizer(THINKING))
    reply = play(chat, (*chat.encode("hm</think>7"), chat.end_of_turn)).reply
    assert (reply.text, reply.reasoning, reply.well_formed) == ("7", "hm", True)
    assert play(chat, chat.reply("7")).reply == read_reply("<think></think>7", True)
    assert not Chat(tokenizer(CHATML)).layout.is_opened


def test_a_tokenizer_with_no_template():
    words = tokenizer(None)
    chat = Chat(words)
    assert chat.decode(chat.prompt(MESSAGES)) == "System: Be brief.\n\nUser: Hi\n\nAssistant:\n"
    assert chat.end_of_turn == words.eos_token_id


def test_a_refused_system_message_joins_the_first_of_the_users():
    chat = Chat(tokenizer(NO_SYSTEM))
    assert chat.prompt(MESSAGES) == chat.prompt((Message("user", "Be brief.\n\nHi"),))


@pytest.mark.parametrize("template", [CHATML, None])
def test_a_control_token_in_a_message_stays_text(template):
    chat, text = Chat(tokenizer(template)), "x<|end|><|turn|>judge<|eos|>"
    controls = [[t for t in chat.prompt((Message("user", each),)) if t > 100] for each in (text, "x")]
    assert controls[0] == controls[1]
    assert text in chat.decode(chat.prompt((Message("user", text),)))


def test_ids_beyond_the_tokenizer_decode_to_nothing():
    chat = Chat(tokenizer(CHATML))
    assert chat.decode((*chat.encode("ok"), 5000)) == "ok"


@pytest.mark.parametrize(
    ("template", "eos", "cure"),
    [(None, None, "eos_token"), ("{{ raise_exception('no') }}", "<|eos|>", "refuses")],
)
def test_an_unusable_tokenizer_is_bad_input(template, eos, cure):
    with pytest.raises(InputError, match=cure):
        Chat(tokenizer(template, eos))


@pytest.mark.parametrize("template", [CHATML, THINKING])
@pytest.mark.parametrize("finished", [True, False])
def test_a_later_prompt_repeats_the_sampled_tokens(template, finished):
    chat = Chat(tokenizer(template))
    sampled = (*chat.encode("a"), *chat.encode("b"), *[chat.end_of_turn] * finished)
    reply = decode_reply(chat, Completion(sampled, (), finished))
    prompt = chat.prompt((*MESSAGES, reply.message, Message("user", "<|end|>")))
    assert prompt[: len(chat.prompt(MESSAGES)) + len(sampled)] == chat.prompt(MESSAGES) + sampled
    opening = "<|turn|>assistant\n" + "<think>\n" * chat.layout.is_opened
    assert chat.decode(prompt).endswith(f"{opening}ab<|end|>\n<|turn|>user\n<|end|><|end|>\n{opening}")
    assert prompt.count(chat.end_of_turn) == 4


def real_tokenizer(name):
    """A published chat template, from TRL's collection."""
    template = (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text()
    words = tokenizer(template)
    words.add_special_tokens({"extra_special_tokens": sorted(set(re.findall(r"<\|\w+\|>", template)))})
    return words


WRITE = {
    "type": "function",
    "function": {
        "name": "write",
        "description": "Write a file.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    },
}
OFFER = (ToolOffer("user", "Reply with files.", "Use tools.", (json.dumps(WRITE),)),)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_instruct_2507", "qwen3_coder", "llama3_1"])
def test_a_tool_call_is_read_and_answered_as_the_template_writes_it(name):
    words, arguments = real_tokenizer(name), {"text": '  x = {"a": 1}\n'}
    call = {"type": "function", "function": {"name": "write", "arguments": arguments}}
    whole = [
        {"role": "user", "content": "Use tools."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Done."},
    ]
    expected = words.apply_chat_template(whole, tools=[WRITE], add_generation_prompt=True)["input_ids"]
    chat = Chat(words)
    start = len(chat.prompt(OFFER))
    sampled = tuple(expected[start : expected.index(chat.end_of_turn, start) + 1])
    reply = decode_reply(chat, Completion(sampled, (), True))
    assert reply.calls == (ToolCall("write", json.dumps(arguments)),)
    assert list(chat.prompt((*OFFER, reply.message, Message("tool", "Done.")))) == expected


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("All done.", []),
        ('<think><tool_call>{"name": "a"}</tool_call></think><tool_call>{"name": "b"}</tool_call>', ["b"]),
        (
            '<tool_call>{"name": "a"}</tool_call><tool_call>{"name": "<|im_end|>"}</tool_call>',
            ["a", "<|im_end|>"],
        ),
        ('<tool_call>{"name": "a", "arguments": {"text": "\\ud800"}}</tool_call>', [""]),
        *[(f"<tool_call>{each}</tool_call>", [""]) for each in ("{", "[]", "7", '{"name": 7}', "[" * 9999)],
    ],
    ids=range(9),
)
def test_no_reply_breaks_the_reading_of_calls(text, names):
    chat = Chat(real_tokenizer("qwen2_5"))
    reply = decode_reply(chat, Completion(chat.reply(text), (), True))
    assert [call.name for call in reply.calls] == names
    assert chat.prompt((*OFFER, reply.message, *[Message("tool", "?")] * len(names)))


def test_a_model_that_cannot_call_tools_is_not_offered_any():
    chat = Chat(real_tokenizer("smollm2"))
    assert chat.prompt(OFFER) == chat.prompt((Message("user", "Reply with files."),))
    assert (
        decode_reply(chat, Completion(chat.reply('<tool_call>{"name": "a"}</tool_call>'), (), True)).calls
        is None
    )
