"""What the scripts that build the tiny models share: a closed vocabulary, small models and training."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

BUILTIN = Path(__file__).parents[1] / "src" / "counterplay" / "backends" / "builtin"
IGNORED = -100

Example = tuple[list[int], list[int]]
"""Input ids, and for each the id to predict next, or `IGNORED`."""


def closed_tokenizer(pieces: Iterable[str]) -> PreTrainedTokenizerFast:
    """A token for each piece. The model can write nothing else, so it cannot name a file or a module."""
    pieces = list(dict.fromkeys(["\n", *pieces]))
    vocabulary = {piece: index for index, piece in enumerate(["<unk>", "<start>", "<end>", *pieces])}
    escaped = ("".join(c if c.isalnum() else f"\\x{ord(c):02x}" for c in piece) for piece in pieces)
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    longest_first = "|".join(sorted(escaped, key=len, reverse=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(longest_first), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        bos_token="<start>",
        eos_token="<end>",
        chat_template="<start>{% for message in messages %}{{ message.content + '\\n' }}{% endfor %}",
    )


def small_llama(tokenizer: PreTrainedTokenizerFast, width: int, layers: int) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=width * 5 // 2,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=256,
        rope_parameters={"rope_type": "default", "rope_theta": 200.0},
        initializer_range=0.07,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.3)
    return model


def small_gpt2(tokenizer: PreTrainedTokenizerFast, width: int, layers: int) -> GPT2LMHeadModel:
    """Learned positions make a fixed layout, such as "the third factor", quick to learn."""
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_embd=width,
        n_layer=layers,
        n_head=4,
        n_positions=128,
        activation_function="gelu",
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        initializer_range=0.07,
        tie_word_embeddings=False,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = GPT2LMHeadModel(config)
    for embedding in (model.transformer.wte, model.transformer.wpe):
        torch.nn.init.normal_(embedding.weight, std=0.3)
    return model


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised. torch's own works in bf16, which is slow on most CPUs."""

    def __init__(self, matrices: list[torch.nn.Parameter], lr: float) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        [group] = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            rows, columns = update.shape
            wide = (update.T if rows > columns else update) / (update.norm() + 1e-7)
            for _ in range(5):  # Newton-Schulz, with the coefficients that torch uses
                gram = wide @ wide.T
                wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
            update = wide.T * (rows / columns) ** 0.5 if rows > columns else wide
            matrix.mul_(1 - 0.06 * group["lr"]).sub_(update, alpha=group["lr"])


def pretrain(model: PreTrainedModel, draw: Callable[[], Example], steps: int, speed: float = 1.0) -> None:
    """Next-token training on fresh examples. Muon learns the arithmetic in far fewer steps than Adam."""
    inner = {name for name, p in model.named_parameters() if p.ndim == 2 and any(map(str.isdigit, name))}
    matrices = [p for name, p in model.named_parameters() if name in inner]
    others = [p for name, p in model.named_parameters() if name not in inner]
    optimizers = [
        Muon(matrices, lr=0.015 * speed),
        torch.optim.AdamW(others, lr=0.01 * speed, betas=(0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda s: min((s + 1) / 40, 1, 2.02 - 2 * s / steps))
        for o in optimizers
    ]
    for step in range(1, steps + 1):
        examples = sorted((draw() for _ in range(64)), key=lambda example: len(example[0]))
        count = sum(target != IGNORED for _, targets in examples for target in targets)
        total = 0.0
        for half in (examples[:32], examples[32:]):  # less padding than one batch
            ids = pad_sequence([torch.tensor(ids) for ids, _ in half], True)
            targets = pad_sequence([torch.tensor(targets) for _, targets in half], True, IGNORED)
            logits = model(input_ids=ids, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
            (loss / count).backward()
            total += loss.item() / count
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {total:.3f}", file=sys.stderr, flush=True)
