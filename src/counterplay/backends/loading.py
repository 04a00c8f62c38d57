"""Load a model and its tokenizer: a built-in name, a folder or a hub id."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.utils.hub import cached_file

from counterplay.backends.quantizing import comes_packed, comparable, loading_options, prepare, stored
from counterplay.errors import InputError

BUILTIN = Path(__file__).parent / "builtin"


def is_builtin(name: str) -> bool:
    return name in (folder.name for folder in BUILTIN.iterdir())


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"model.device is '{name}', but torch sees no such GPU. Use --set model.device=cpu.")
    return device


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """`auto` ignores the checkpoint's type: on a CPU without bf16 units, bf16 is many times slower."""
    if name == "auto":
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if fast else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


def load_tokenizer(name: str) -> Any:
    # With mistral-common installed, Mistral's models would get a tokenizer that has no chat template.
    tokenizer = _load(AutoTokenizer, name, mistral_format=False)
    if tokenizer.eos_token is None and (tekken := find_file(name, "tekken.json")):
        from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

        with suppress(ImportError):
            tokenizer = convert_tekken_tokenizer(tekken)
        if not (tokenizer.eos_token and tokenizer.chat_template):
            raise InputError(
                f"'{name}' has its tokenizer only as tekken.json. Run: pip install mistral-common"
            )
    if not tokenizer.chat_template and (file := find_file(name, "chat_template.json")):  # its processor's
        tokenizer.chat_template = json.loads(Path(file).read_bytes())["chat_template"]
    return tokenizer


def find_file(name: str, file: str) -> str | None:
    """One that only some models have."""
    with suppress(OSError):
        return cached_file(BUILTIN / name if is_builtin(name) else name, file)
    return None


def _language_model(name: str) -> Any:
    """transformers lists some decoders with a vision tower, such as Mistral 3, only as picture models."""
    config = _load(AutoConfig, name)
    sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    return (
        AutoModelForImageTextToText
        if sees and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        else AutoModelForCausalLM
    )


def load_context(name: str) -> int | None:
    """The most tokens that a sequence can have, found without loading the weights."""
    return getattr(_load(AutoConfig, name).get_text_config(), "max_position_embeddings", None)


def is_classifier(name: str) -> bool:
    return any(
        kind.endswith("ForSequenceClassification") for kind in _load(AutoConfig, name).architectures or ()
    )


def is_four_bit(name: str) -> bool:
    """Whether it is stored so. A quantized format that cannot be loaded is refused."""
    return comes_packed(name, _load(AutoConfig, name))


def load_shape(name: str) -> Any:
    """The model with no weights in it."""
    config = _load(AutoConfig, name)
    auto: Any = AutoModelForSequenceClassification if is_classifier(name) else _language_model(name)
    try:
        with torch.device("meta"):
            return auto.from_config(config, trust_remote_code=False)
    except ValueError:
        raise InputError(f"'{name}' is not a causal language model. Give one that is.") from None


def load_base(
    name: str, device: str = "auto", dtype: str = "auto", four_bit: bool = False
) -> PreTrainedModel:
    return _load_weights(_language_model(name), "a causal language model", name, device, dtype, four_bit)


def load_classifier(name: str, device: str = "auto", dtype: str = "auto") -> PreTrainedModel:
    return _load_weights(AutoModelForSequenceClassification, "a sequence classifier", name, device, dtype)


def _load_weights(
    auto: Any, kind: str, name: str, device: str, dtype: str, four_bit: bool = False
) -> PreTrainedModel:
    target = pick_device(device)
    if is_builtin(name) and dtype == "auto":
        dtype = "float32"  # too small to gain from bf16
    if target.type == "cpu" and dtype == "bfloat16":
        # oneDNN and torch each keep a kernel for 1,024 shapes, and few of ours come twice. That takes 0.2 GB.
        for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(variable, "64")
    is_quantized = four_bit or stored(_load(AutoConfig, name))
    options = loading_options(name, load_shape(name), four_bit, target) if is_quantized else {}
    model, report = _load(auto, name, dtype=pick_dtype(dtype, target), output_loading_info=True, **options)
    prepare(model, pick_dtype(dtype, target))
    # With tied embeddings a classifier lacks no weight of a language model, and would load without its head.
    if heads := sorted(key for key in report["unexpected_keys"] if key.startswith(("score.", "classifier."))):
        raise InputError(f"the model '{name}' has a classifier's head ({heads[0]}). Give {kind}.")
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(f"the model '{name}' has no weights for {missing[0]}. Give {kind}.")
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # torch's own attention would leave the cap out
    ready: PreTrainedModel = model.to(target).requires_grad_(False).eval()
    return ready


def layers_of(model: nn.Module) -> tuple[nn.Module, nn.ModuleList]:
    """The module that runs the decoder's layers, and those layers."""
    lists = [(x, each) for x in model.modules() for each in x.children() if isinstance(each, nn.ModuleList)]
    return max(lists, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))


def digest_weights(base: Any) -> str:
    """Of a sample of the weights, to tell when a name has come to mean another model."""
    # bfloat16, so that the digest is the same whichever type the base is loaded in.
    sample = torch.cat([comparable(x).flatten()[:16].bfloat16().float().cpu() for x in base.parameters()])
    return hashlib.sha256(sample.numpy().tobytes()).hexdigest()


def _load(auto: Any, name: str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        return auto.from_pretrained(
            BUILTIN / name if is_builtin(name) else name, trust_remote_code=False, **options
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the model '{name}': {cause}\n"
            "Give a causal language model's hub id, or a folder that save_pretrained wrote."
        ) from error
