"""The least time that a step could take on this device, from its bandwidth and its rate of matrix products.

Only the weights count: attention, the adapter and all element-wise work are taken to be free.
"""

import time
from collections.abc import Callable
from typing import Any

import torch


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def floor(model: Any, prompt_tokens: int, reply_tokens: int, longest_reply: int) -> dict[str, float]:
    """`prompt_tokens` counts each prompt once, and `reply_tokens` every reply."""
    size = 8192 if model.device.type == "cuda" else 1024
    square = torch.randn(size, size, device=model.device, dtype=model.dtype)
    flops = 2 * size**3 / _fastest(lambda: square @ square)
    source, target = torch.ones(2, 1 << 28 if model.device.type == "cuda" else 1 << 26, device=model.device)
    bandwidth = 2 * source.nbytes / _fastest(lambda: target.copy_(source))

    ends = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    head = model.get_output_embeddings().weight.numel()
    weights = [w for name, w in model.named_parameters() if w not in ends and "lora_" not in name]
    body = sum(getattr(w, "quant_state", w).shape.numel() for w in weights)  # a byte may pack two
    prefill = 2 * body * prompt_tokens / flops
    reading = longest_reply * (sum(w.nbytes for w in weights) + head * model.dtype.itemsize) / bandwidth
    decoding = max(reading, 2 * (body + head) * reply_tokens / flops)
    # A frozen weight is multiplied once on the way forward and once on the way back.
    update = 4 * (body * (prompt_tokens + reply_tokens) + head * reply_tokens) / flops
    return {
        "seconds": round(prefill + decoding + update, 3),
        "tflops": round(flops / 1e12, 3),
        "gb_per_second": round(bandwidth / 1e9),
    }


def _fastest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(10):
        began = now()
        work()
        times.append(now() - began)
    return min(times)
