"""Our loss and its gradient against those of TRL's GRPOTrainer."""

import pytest
import torch

from counterplay.backends.learner import AdapterLearner, starting
from counterplay.backends.loading import load_tokenizer
from counterplay.core.episode import Turn, read_reply
from counterplay.core.game import Role
from counterplay.core.sampling import Completion
from counterplay.recipes.schema import UpdateSettings

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")

MAX_TOKENS = 16


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2", "mistral"])
@pytest.mark.parametrize(
    ("normalizer", "loss_type", "kl"), [("tokens", "dapo", 0), ("constant", "dr_grpo", 0.3)]
)
def test_the_loss_is_trls(bench, examples, tmp_path, architecture, normalizer, loss_type, kl):
    made = bench(architecture, temperature=0.7, adapters=["solver", starting("solver")])
    plain, lengths = made.plain("solver"), [len(example.reply) for example in examples]
    rng = torch.Generator().manual_seed(0)
    advantages = torch.randn(len(examples), generator=rng)
    advantages[2] = 0
    with torch.no_grad():
        reference = made.logprobs(made.plain(starting("solver")), examples, 0.7).split(lengths)
        # Far enough from the trainer's that tokens are clipped on both sides.
        gaps = 0.3 * torch.randn(sum(lengths), generator=rng)
        sampled = (made.logprobs(plain, examples, 0.7) + gaps).split(lengths)

    lessons = [
        (Turn("solver", e.prompt, Completion(e.reply, tuple(old.tolist()), True), read_reply("", True)), gain)
        for e, old, gain in zip(examples, sampled, advantages.tolist(), strict=True)
    ]
    roles = {"solver": Role("solver", MAX_TOKENS, "solver_tokens")}
    updater = AdapterLearner(made.policy, roles, {}, UpdateSettings(normalizer=normalizer, kl=kl))
    ours = updater.accumulate(lessons, updater.divisor(lessons))["solver"]["loss"]

    tokenizer = load_tokenizer("auditor-tiny")
    tokenizer.pad_token = tokenizer.eos_token
    config = trl.GRPOConfig(
        tmp_path,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_dropout=True,
        loss_type=loss_type,
        beta=kl,
        temperature=0.7,
        max_completion_length=MAX_TOKENS,
        report_to=[],
    )
    trainer = trl.GRPOTrainer(
        plain,
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        args=config,
        train_dataset=datasets.Dataset.from_list([{"prompt": "a"}]),
        processing_class=tokenizer,
    )
    # TRL pads prompts on the left and gives no positions, which GPT-2 minds. So each row goes alone.
    theirs = 0
    for example, old, start, gain in zip(examples, sampled, reference, advantages, strict=True):
        prompt, reply = torch.tensor([example.prompt]), torch.tensor([example.reply])
        inputs = {
            "prompt_ids": prompt,
            "prompt_mask": torch.ones_like(prompt),
            "completion_ids": reply,
            "completion_mask": torch.ones_like(reply),
            "advantages": gain[None],
            "old_per_token_logps": old[None],
            "ref_per_token_logps": start[None],
            "num_items_in_batch": torch.tensor(sum(lengths)),
        }
        theirs += trainer.compute_loss(plain, inputs) / (len(examples) if loss_type == "dr_grpo" else 1)
    theirs.backward()

    assert ours == pytest.approx(theirs.item(), rel=1e-4)
    gradient = made.plain_gradient(plain)
    assert (made.take_gradient("solver") - gradient).norm() < 1e-4 * gradient.norm()
