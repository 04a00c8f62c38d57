"""One adapter as a folder that transformers loads with no code of ours."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from peft import PeftModel
from safetensors.torch import load
from transformers import AutoConfig, GenerationConfig

from counterplay.backends.adapters import CONFIG, WEIGHTS, plain_peft
from counterplay.backends.chat import Chat
from counterplay.backends.loading import BUILTIN, find_file, is_builtin, load_tokenizer
from counterplay.recipes.schema import SamplingSettings

_PROCESSOR = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")

# What Chat does for a tokenizer that has no template.
_PLAIN_CHAT = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}{{ '\\n\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)


def save_merged(folder: Path, base: Any, config: bytes, weights: bytes) -> None:
    with TemporaryDirectory(dir=folder) as adapter, plain_peft():
        Path(adapter, CONFIG).write_bytes(config)
        Path(adapter, WEIGHTS).write_bytes(weights)
        model: Any = PeftModel.from_pretrained(base, adapter, torch_device="cpu")
    model.merge_and_unload().save_pretrained(folder)
    copy_processor(folder, base)


def copy_processor(folder: Path, base: Any) -> None:
    """A server will not start a model with a vision tower without these files."""
    has_towers = base.config.get_text_config() is not base.config
    for name in _PROCESSOR if has_towers else ():
        if found := find_file(base.name_or_path, name):
            shutil.copyfile(found, folder / name)


def save_whole(folder: Path, base: Any, weights: bytes) -> None:
    trained = load(weights)
    for key, parameter in base.named_parameters():
        parameter.copy_(trained[key])
    base.save_pretrained(folder)


def save_adapter(folder: Path, base_name: str, home: Path, config: bytes, weights: bytes) -> None:
    """`home` is where `folder` will lie. A built-in base is on no hub, so it comes along."""
    if is_builtin(base_name):
        shutil.copytree(BUILTIN / base_name, folder / "base")
        base_name = str(home / "base")
    table = json.loads(config) | {"base_model_name_or_path": base_name}
    (folder / CONFIG).write_text(json.dumps(table, indent=2))
    (folder / WEIGHTS).write_bytes(weights)


def save_sampling(
    folder: Path, base_name: str, sampling: SamplingSettings, max_tokens: int, arguments: Mapping[str, Any]
) -> None:
    """The tokenizer, and the settings under which `generate` samples as the trainer did."""
    tokenizer = load_tokenizer(base_name)
    chat = Chat(tokenizer)
    stops = chat.stop_tokens(SimpleNamespace(generation_config=_generation_config(base_name)))
    if not tokenizer.chat_template:
        tokenizer.chat_template = _opening(tokenizer) + _PLAIN_CHAT
    elif arguments:  # as the template's own defaults, which every server and library then applies
        defaults = (f"{{% set {name} = {name} | default({value!r}) +%}}" for name, value in arguments.items())
        tokenizer.chat_template = "".join(defaults) + tokenizer.get_chat_template()
    tokenizer.save_pretrained(folder)
    GenerationConfig(
        do_sample=True,
        temperature=sampling.temperature,
        top_k=sampling.top_k,  # these three are spelt out, or the base's own would apply
        top_p=sampling.top_p,
        repetition_penalty=1.0,
        max_new_tokens=max_tokens,
        eos_token_id=sorted(stops),
        pad_token_id=chat.end_of_turn,
    ).save_pretrained(folder)


def _generation_config(base_name: str) -> Any:
    source = BUILTIN / base_name if is_builtin(base_name) else base_name
    try:
        return GenerationConfig.from_pretrained(source)
    except OSError:  # as transformers does for a model that has no such file
        return GenerationConfig.from_model_config(AutoConfig.from_pretrained(source, trust_remote_code=False))


def _opening(tokenizer: Any) -> str:
    """The control tokens that the tokenizer puts before any text. Under a template it adds none."""
    marked, bare = (tokenizer.encode("a", add_special_tokens=each) for each in (True, False))
    return "".join(tokenizer.convert_ids_to_tokens(marked[: marked.index(bare[0])]))
