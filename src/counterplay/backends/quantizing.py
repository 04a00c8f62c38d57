"""A base in 4 bits, through bitsandbytes, and what to make of a checkpoint that comes quantized."""

import logging
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D
from transformers.utils.quantization_config import BitsAndBytesConfig, Mxfp4Config

from counterplay.errors import InputError

BYTES = 0.5 + 4 / 64
"""Of a weight: four bits, and a float32 scale for each block of 64."""
READ_DIRECTLY = ("dt_proj", "mixer.out_proj", "mamba.out_proj")
"""A state-space layer multiplies by these layers' weights itself, so they stay whole."""


def is_packed(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Linear4bit"


def comes_packed(name: str, config: Any) -> bool:
    """Whether a checkpoint is in bitsandbytes' 4 bits. Other formats that stay quantized are refused."""
    table = stored(config)
    method = table.get("quant_method", "bitsandbytes")
    if not table or method == "mxfp4":
        return False
    if method == "bitsandbytes" and table.get("load_in_4bit"):
        return True
    kind = "bitsandbytes in 8 bits" if method == "bitsandbytes" else method
    raise InputError(
        f"the model '{name}' is quantized by {kind}, which counterplay cannot load. "
        "Give the original model. To train that in 4 bits, add --set model.four_bit=true."
    )


def loading_options(name: str, shape: Any, four_bit: bool, device: torch.device) -> dict[str, Any]:
    """For `from_pretrained`. `shape` is the model with no weights in it."""
    is_ready = comes_packed(name, shape.config)
    if stored(shape.config) and not is_ready:
        if four_bit:
            raise InputError(f"the model '{name}' is in MXFP4, which loads in 16 bits. Unset model.four_bit.")
        return {"quantization_config": Mxfp4Config(dequantize=True)}  # its kernels have no backward pass
    if not (four_bit or is_ready):
        return {}
    if not find_spec("bitsandbytes"):
        raise InputError("a 4-bit model needs bitsandbytes: pip install 'counterplay[4bit]'")
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # of a kernel that is not used
    # With a device map each matrix is quantized as it is read, and the 16-bit model is never whole.
    options: dict[str, Any] = {"device_map": {"": torch.empty(0, device=device).device}}
    if not is_ready:
        whole = [path for path, x in shape.named_modules() if _is_linear(x) and not packs(shape, path)]
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", llm_int8_skip_modules=whole
        )
    return options


def packs(shape: Any, path: str) -> bool:
    """Whether this module of an unquantized model goes into 4 bits."""
    layer = shape.get_submodule(path)
    return (
        _is_linear(layer) and layer is not shape.get_output_embeddings() and not path.endswith(READ_DIRECTLY)
    )


def prepare(model: Any, dtype: torch.dtype) -> None:
    for layer in filter(is_packed, model.modules()):
        layer.compute_dtype, layer.compute_type_is_set = dtype, True
        # Or, on some CPUs, the first call without a gradient would repack it for a kernel that has none.
        layer.support_avx512bf16_for_cpu = False


def comparable(weight: Any) -> Tensor:
    """The weight or, if it is packed, its blocks' largest values, which are alike on every device."""
    found: Tensor = weight.quant_state.absmax if hasattr(weight, "quant_state") else weight
    return found


def unpack(model: Any, shape: Any) -> None:
    """Put plain layers, with the values that the 4 bits stand for, in the place of any packed ones."""
    if not (packed := {path: layer for path, layer in model.named_modules() if is_packed(layer)}):
        return
    from bitsandbytes.functional import dequantize_4bit

    for path, layer in packed.items():
        plain, matrix = shape.get_submodule(path), dequantize_4bit(layer.weight, layer.weight.quant_state)
        matrix = matrix.T.contiguous() if isinstance(plain, Conv1D) else matrix
        plain.weight, plain.bias = nn.Parameter(matrix.to(model.dtype), False), layer.bias
        model.set_submodule(path, plain)
    model.hf_quantizer.remove_quantization_config(model)
    model.is_loaded_in_4bit = False


def _is_linear(layer: nn.Module) -> bool:
    return type(layer) in (nn.Linear, Conv1D)


def stored(config: Any) -> dict[str, Any]:
    """How a checkpoint is quantized, if it is."""
    configs = (config, config.get_text_config())
    return next(filter(None, (getattr(each, "quantization_config", None) for each in configs)), {})
