"""One rank of the `sharded` fixture. It saves what its share of a sharded policy finds."""

import gc
import os
from dataclasses import replace

import torch

from counterplay.backends.chat import Chat
from counterplay.backends.distributed import joined
from counterplay.backends.loading import load_base, load_tokenizer
from counterplay.backends.sharding import build_sharded_policy
from counterplay.core.sampling import Request, Written
from counterplay.recipes.schema import Recipe


def bytes_held():
    """Of every tensor that is alive in this process."""
    gc.collect()
    storages = [
        x.untyped_storage() for x in gc.get_objects() if type(x) in (torch.Tensor, torch.nn.Parameter)
    ]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def measure(ranks, device, folder, dtype, adapter, examples):
    model = {"name": folder, "rank": 4, "alpha": 6, "device": device}
    recipe, chat = Recipe(model=model, compute={"training_tokens": 16}), Chat(load_tokenizer("auditor-tiny"))
    before = bytes_held()
    base = load_base(folder, "cpu", dtype)
    policy = build_sharded_policy(recipe, base, chat, ["solver"], 64, lambda: None, ranks)
    policy.adapters.from_files("solver", adapter, "solver")
    sampler = replace(policy.sampler, stop_tokens=frozenset())
    found = {
        "replies": sampler.sample(
            [Request("solver", e.prompt, 2 + n, n) for n, e in enumerate(examples[:2])]
        ),
        "features": sampler.features([Written((5, 6, 7, 8, 9, 10), 2, 5)]),  # one rank has nothing to read
        "by_one_rank": ranks.first(lambda: policy.logprobs("solver", examples[:2], 1.0).cpu()),
    }
    policy.backward("solver", examples, 1.0, lambda values, at: values.sum())
    weights = policy.adapters.parameters("solver").values()
    found["gradient"] = torch.cat([weight.grad.flatten().cpu() for weight in weights])
    own = found["gradient"].nbytes * 3  # the adapter, its gradient and that copy
    return found | {"held": bytes_held() - before - own}


def run(environment, out, device, cases):
    os.environ.update(environment)
    with joined(device) as ranks:
        found = []
        for case in cases:
            found.append(measure(ranks, device, **case))
            ranks.after_work = lambda: None
        torch.save(found, out)


run(**globals()["job"])
