"""Tiny random models, and the oracle: plain transformers and PEFT, on one whole sequence at a time."""

import copy
import multiprocessing
import random
import runpy
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from counterplay.backends.chat import Chat
from counterplay.backends.loading import load_base, load_tokenizer
from counterplay.backends.policy import build_policy
from counterplay.backends.scoring import Example
from counterplay.recipes.schema import Recipe

SHAPE = {
    "vocab_size": 61,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,  # at the usual 0.02, a wrong position or mask would hardly show
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
BOTH = ("solver", "auditor")
ARCHITECTURES = {
    "llama": {},
    "qwen2": {},
    "gpt2": {},  # learned positions, transposed weights, and dropout in its config
    "mistral": {"sliding_window": 5},
    "gemma2": {"sliding_window": 5, "head_dim": 8, "final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 3.0},
    "cohere": {"logit_scale": 0.5},
    "mixtral": {"num_local_experts": 3},
    "bloom": {},  # ALiBi
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4, "num_attention_heads": None},
}


@dataclass(frozen=True)
class Bench:
    """A policy whose two adapters are away from zero, beside an untouched copy of its base."""

    policy: object
    base: object
    folder: Path

    def plain(self, adapter):
        if adapter is None:
            return copy.deepcopy(self.base)
        folder = Path(mkdtemp(dir=self.folder))
        for name, content in self.policy.adapters.to_files(adapter).items():
            (folder / name).write_bytes(content)
        return PeftModel.from_pretrained(copy.deepcopy(self.base), folder, is_trainable=True).eval()

    def logprobs(self, model, examples, temperature=1.0):
        found = []
        for example in examples:
            ids = torch.tensor([example.prompt + example.reply], device=model.device)
            logits = model(input_ids=ids[:, :-1]).logits[0, len(example.prompt) - 1 :].float()
            found.append((logits / temperature).log_softmax(-1).gather(1, ids[:, len(example.prompt) :].T))
        return torch.cat(found)[:, 0]

    def plain_gradient(self, model):
        named = {name.replace(".default", ""): weight for name, weight in model.named_parameters()}
        return torch.cat([named[name].grad.flatten() for name in self.policy.adapters.parameters("solver")])

    def take_gradient(self, adapter):
        weights = self.policy.adapters.parameters(adapter).values()
        gradient = torch.cat([weight.grad.flatten() for weight in weights])
        for weight in weights:
            weight.grad = None
        return gradient

    def shake(self, adapter, seed, size=0.05):
        rng, adapters = torch.Generator().manual_seed(seed), self.policy.adapters
        weights = adapters.parameters(adapter)
        adapters.assign(
            adapter, {k: w.cpu() + size * torch.randn(w.shape, generator=rng) for k, w in weights.items()}
        )


class WholeBench(Bench):
    """Of a policy that trains all weights."""

    def plain(self, adapter):
        model = copy.deepcopy(self.base)
        if adapter:
            for name, weight in model.named_parameters():
                weight.copy_(self.policy.adapters.parameters(adapter)[name].detach())
        return model.requires_grad_()

    def plain_gradient(self, model):
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.fixture(scope="session")
def random_base():
    def make(kind, **shape):
        torch.manual_seed(0)
        config = AutoConfig.for_model(kind, **SHAPE | ARCHITECTURES.get(kind, {}) | shape)
        model = AutoModelForCausalLM.from_config(config).requires_grad_(False).eval()
        for weight in model.parameters():
            if weight.ndim == 1:  # norms start at 1 and biases at 0, where leaving one out would not show
                weight += 0.1 * torch.randn_like(weight)
        return model

    return make


@pytest.fixture(scope="session")
def bench(random_base, tmp_path_factory):
    chat = Chat(load_tokenizer("auditor-tiny"))

    def make(
        kind="llama",
        *,
        temperature=1.0,
        cutoff=None,
        longest=64,
        compute=None,
        to=("cpu",),
        adapters=BOTH,
        shaken=True,
        all_weights=False,
        **shape,
    ):
        base = (random_base(kind, **shape) if isinstance(kind, str) else kind).to(*to)
        recipe = Recipe(
            model={"name": "random", "rank": 4, "alpha": 6, "all_weights": all_weights},
            sampling={"temperature": temperature, **(cutoff or {})},
            compute=compute or {},
        )
        policy = build_policy(recipe, copy.deepcopy(base), chat, adapters, longest)
        made = Bench(policy, base, tmp_path_factory.mktemp("adapters"))
        for seed, adapter in enumerate(adapters if shaken else ()):
            made.shake(adapter, seed)
        return made

    return make


@pytest.fixture(scope="session")
def whole_bench(bench):
    def make(kind="llama", *, adapters=("solver",), shaken=True, **given):
        made = WholeBench(**vars(bench(kind, adapters=adapters, shaken=False, all_weights=True, **given)))
        if shaken:
            made.shake("solver", 0)
        return made

    return make


@pytest.fixture(scope="session")
def four_bit_bench(bench, random_base, tmp_path_factory):
    """Its policy has a 4-bit base, and its oracle plain layers with the same values."""

    def make(kind, device="cpu", dtype="float32", **shape):
        from bitsandbytes.functional import dequantize_4bit

        plain = random_base(kind, **{"hidden_size": 64, "intermediate_size": 128} | shape)
        plain.save_pretrained(folder := tmp_path_factory.mktemp("base"))
        packed = load_base(str(folder), device, dtype, four_bit=True)
        weights = {path: x.weight for path, x in packed.named_modules() if type(x).__name__ == "Linear4bit"}
        assert len(weights) >= 4
        for path, weight in weights.items():
            matrix, layer = dequantize_4bit(weight, weight.quant_state), plain.get_submodule(path)
            layer.weight.copy_(matrix.T if isinstance(layer, Conv1D) else matrix)
        return replace(bench(packed, to=(device,)), base=plain.to(device, packed.dtype))

    return make


@pytest.fixture(params=ARCHITECTURES)
def kind(request):
    return request.param


@pytest.fixture
def examples():
    """Groups with all that a tree can hold: shared prefixes, twins, a reply inside another, a lone token."""
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.randrange(SHAPE["vocab_size"]) for _ in range(count))

    system, reply = tokens(4), tokens(7)
    first, second, third = system + tokens(6), system + tokens(2), tokens(1)
    pairs = [(first, reply), (second, tokens(9)), (first, reply[:3] + tokens(5)), (third, tokens(1))]
    pairs += [(first, reply), (first, reply[:2]), (second, tokens(1)), (first + reply[:2], tokens(4))]
    return [Example(*pair) for pair in [*pairs, (third, tokens(12))]]


@pytest.fixture(scope="session")
def plain_attention():
    """The paged kernel's contract, a row at a time."""

    def attend(new, cache, table, rows, scale):
        found = []
        for query, key, value, seat, length, slot in zip(*new, *rows, strict=True):
            keys, values = (
                torch.cat([block[table[seat, :length]], x[None]]).transpose(0, 1)
                for block, x in zip(cache, (key, value), strict=True)
            )
            attention = torch.nn.functional.scaled_dot_product_attention
            found.append(attention(query[:, None], keys, values, scale=scale, enable_gqa=True)[:, 0])
            cache[0][slot], cache[1][slot] = key, value
        return torch.stack(found)

    return attend


@pytest.fixture
def sharded(examples, tmp_path, meeting):
    """Shards each bench's base among real processes. Gives what each rank found, for each bench."""

    def run(benches, count, device):
        # CUDA survives no fork, and importing bitsandbytes starts it.
        context, cases, ranks = (
            multiprocessing.get_context("forkserver" if device == "cpu" else "spawn"),
            [],
            [],
        )
        context.set_forkserver_preload(["counterplay.commands.preloaded"])
        for made in benches:
            made.base.save_pretrained(made.folder)
            case = {"folder": str(made.folder), "dtype": str(made.base.dtype).removeprefix("torch.")}
            cases.append(case | {"adapter": made.policy.to_files(["solver"]), "examples": examples})
        for rank in map(str, range(count)):
            place = {
                "RANK": rank,
                "LOCAL_RANK": rank,
                "WORLD_SIZE": str(count),
                "LOCAL_WORLD_SIZE": str(count),
            }
            job = {"environment": meeting | place, "out": tmp_path / rank, "device": device, "cases": cases}
            script = str(Path(__file__).with_name("sharded_rank.py"))
            ranks.append(context.Process(target=runpy.run_path, args=(script, {"job": job}), daemon=True))
            ranks[-1].start()
        for process in ranks:
            process.join(120)
            process.kill()
        assert [process.exitcode for process in ranks] == [0] * count
        return [torch.load(tmp_path / str(rank), weights_only=False) for rank in range(count)]

    return run
