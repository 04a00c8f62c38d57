"""Models of published sizes, with random weights."""

from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import AutoConfig, AutoModelForCausalLM

from counterplay.backends.loading import pick_device, pick_dtype
from counterplay.backends.quantizing import packs, prepare

DEVICE = pick_device("auto")

# Qwen2.5's and Qwen3's: the family, hidden, intermediate, layers, heads, key heads, head size, vocabulary.
SHAPES = {
    "tiny": ("qwen3", 128, 256, 2, 4, 2, 32, 512),  # to try a script out
    "0.5B": ("qwen2", 896, 4864, 24, 14, 2, 64, 151936),
    "7B": ("qwen2", 3584, 18944, 28, 28, 4, 128, 152064),
    "32B": ("qwen3", 5120, 25600, 64, 64, 8, 128, 151936),
}


def configure(shape: str) -> Any:
    family, hidden, intermediate, layers, heads, key_heads, head_size, size = SHAPES[shape]
    return AutoConfig.for_model(
        family,
        head_dim=head_size,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=size,
    )


def random_model(config: Any, dtype: str, four_bit: bool) -> Any:
    torch.manual_seed(0)
    if four_bit:
        model = _in_four_bits(config, pick_dtype(dtype, DEVICE))
    else:
        with DEVICE:
            model = AutoModelForCausalLM.from_config(config, dtype=pick_dtype(dtype, DEVICE))
    return model.requires_grad_(False).eval()


def _in_four_bits(config: Any, dtype: torch.dtype) -> Any:
    """As `load_base` quantizes, a matrix at a time, so the 16-bit model is never whole."""
    from bitsandbytes.nn import Linear4bit

    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    for path in [path for path, _ in model.named_modules()]:
        layer = model.get_submodule(path)
        for name, empty in list(layer.named_parameters(recurse=False)):
            values = torch.full_like(empty, name == "weight", device=DEVICE)  # a norm's ones, or a bias
            setattr(layer, name, torch.nn.Parameter(values.normal_(0, 0.02) if empty.ndim > 1 else values))
        if packs(model, path):
            sides = layer.in_features, layer.out_features
            packed = Linear4bit(*sides, False, compress_statistics=False, quant_type="nf4", device="meta")
            packed.weight = type(packed.weight)(layer.weight.data, **vars(packed.weight)).to(DEVICE)
            packed.bias = layer.bias
            model.set_submodule(path, packed)
    prepare(model, dtype)
    model.is_loaded_in_4bit = True  # how PEFT and TRL know
    return model.to(DEVICE)
