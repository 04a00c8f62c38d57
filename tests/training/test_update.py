"""Advantages, loss, optimizer and warnings together, on the built-in model."""

import logging
import math
from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

from counterplay.backends.chat import Chat
from counterplay.backends.learner import AdapterLearner, Optimizer, clipped_loss, kl_estimate, starting
from counterplay.backends.loading import load_base, load_tokenizer
from counterplay.backends.policy import build_policy
from counterplay.backends.scoring import Example
from counterplay.core.episode import Turn, read_reply
from counterplay.core.game import Role
from counterplay.core.sampling import Request
from counterplay.recipes.schema import Recipe
from counterplay.training.loop import Health, advantages

ROLES = {name: Role(name, 24, f"auditor.{name}_tokens") for name in ("solver", "auditor")}


@dataclass(frozen=True)
class Learner(AdapterLearner):
    def lessons(self, role="solver", max_tokens=24, gains=(1.0, -0.5, 0.25, -0.75), seed=0):
        prompts = [(1, 40, 41, 42), (1, 40, 50), (1, 60, 61, 62, 63, 64)]
        seats = [(prompt, gain) for prompt in prompts for gain in gains]
        requests = [Request(role, prompt, max_tokens, seed + i) for i, (prompt, _) in enumerate(seats)]
        return [
            (Turn(role, prompt, completion, read_reply("", completion.finished)), gain)
            for (prompt, gain), completion in zip(seats, self.policy.sampler.sample(requests), strict=True)
        ]

    def gradient(self):
        return torch.cat([w.grad.flatten() for w in self.policy.adapters.parameters("solver").values()])

    def flat(self):
        return torch.cat([w.detach().flatten() for w in self.policy.adapters.parameters("solver").values()])

    def weights(self, name):
        return self.policy.adapters.to_files(name)


def learner(training_tokens=1024, **update):
    recipe = Recipe(
        model={"name": "auditor-tiny"}, update=update, compute={"training_tokens": training_tokens}
    )
    names = ["solver", starting("solver") if recipe.update.kl else "auditor"]
    policy = build_policy(
        recipe, load_base("auditor-tiny", "cpu"), Chat(load_tokenizer("auditor-tiny")), names, 64
    )
    optimizers = {name: Optimizer(policy.adapters, name, 1.0, recipe.update.momentum) for name in names}
    return Learner(policy, ROLES, optimizers, recipe.update)


def test_an_advantage_is_the_reward_less_its_groups_mean():
    assert advantages([1.0, 0.0, None, -4.0]) == [2.0, 1.0, 0.0, -3.0]
    assert advantages([3.0, 1.0, 2.0], scale=True) == pytest.approx([1, -1, 0], abs=1e-3)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("rewards", [[0.1] * 8, [0.1] * 3, [-1, -1, None], [None, None], [1.0, None]])
def test_a_flat_group_has_advantages_of_exactly_zero(rewards, scale):
    assert advantages(rewards, scale) == [0.0] * len(rewards)


def test_a_flat_group_costs_no_pass_and_gets_one_warning(caplog):
    updater, passes = learner(), []
    lessons, before = updater.lessons(gains=advantages([0.1] * 8)), updater.weights("solver")
    updater.policy.network.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    health = Health(ROLES)
    with caplog.at_level(logging.WARNING, "counterplay"):
        for _ in range(2):
            health.check(lessons, updater.update(lessons))
    assert (passes, updater.weights("solver")) == ([], before)
    [warning] = caplog.messages
    assert "schedule.group_size" in warning


def test_when_every_reply_is_cut_off_the_gradient_is_finite_and_the_limit_is_named(caplog):
    updater = learner()
    lessons = updater.lessons(max_tokens=1)
    updates = updater.update(lessons)
    Health(ROLES).check(lessons, updates)
    assert 0 < updates["solver"]["grad_norm"] < math.inf
    assert "auditor.solver_tokens" in caplog.text


def test_each_sampled_token_is_trained_up_to_the_stop_token_and_no_other():
    updater = learner()
    lessons = updater.lessons()
    assert any(turn.completion.finished for turn, _ in lessons)
    updater.accumulate(lessons, updater.divisor(lessons))
    found = updater.gradient()

    other = learner()
    with other.policy.adapters.learning("solver"):
        for turn, gain in lessons:
            ids, start = torch.tensor([turn.prompt + turn.completion.ids]), len(turn.prompt)
            logits = other.policy.network.model(input_ids=ids).logits[0, start - 1 : -1]
            (gain * torch.nn.functional.cross_entropy(logits, ids[0, start:], reduction="sum")).backward()
    expected = other.gradient() / sum(len(turn.completion.ids) for turn, _ in lessons)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("normalizer", ["tokens", "constant"])
@pytest.mark.parametrize(("training_tokens", "cuts"), [(1, []), (37, []), (1024, [1, 6])])
def test_micro_batches_and_shares_of_a_step_give_the_same_gradient(normalizer, training_tokens, cuts):
    whole, split = learner(normalizer=normalizer), learner(training_tokens, normalizer=normalizer)
    lessons = whole.lessons(gains=(1.0, 0.0, 0.25, -0.75))
    whole.accumulate(lessons, whole.divisor(lessons))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        split.accumulate(lessons[start:end], split.divisor(lessons))
    assert (split.gradient() - whole.gradient()).norm() < 1e-5 * whole.gradient().norm()


@pytest.mark.parametrize("gain", [1.0, -1.0])
@pytest.mark.parametrize(("now", "sampled", "reference"), [(0, -150, -150), (-150, 0, 0), (-150, -300, 0)])
def test_a_log_ratio_of_150_gives_a_finite_loss_and_gradient(gain, now, sampled, reference):
    now, sampled, reference = (
        torch.tensor([float(x)], requires_grad=True) for x in (now, sampled, reference)
    )
    loss = clipped_loss(now, sampled, torch.tensor([gain]), 0.2) + kl_estimate(now, sampled, reference)
    loss.backward()
    assert loss.isfinite() and now.grad.isfinite()


def test_the_kl_term_has_the_value_and_the_gradient_of_the_exact_divergence():
    logits = torch.tensor([0.3, -1.0, 2.0], requires_grad=True)
    logprobs, reference = logits.log_softmax(0), torch.tensor([0.2, 0.5, 0.3]).log()
    exact = (logprobs.exp() * (logprobs - reference)).sum()
    expectation = (logprobs.detach().exp() * kl_estimate(logprobs, logprobs.detach(), reference)).sum()
    assert_close(expectation, exact)
    assert_close(*(torch.autograd.grad(value, logits, retain_graph=True) for value in (expectation, exact)))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_step_that_is_not_finite_reaches_neither_weights_nor_moments(poison, caplog):
    updater, control = learner(), learner()
    lessons = updater.lessons()
    updates = updater.update([(lessons[0][0], poison), *lessons[1:]])
    Health(ROLES).check(lessons, updates)
    assert updates["solver"]["grad_norm"] is None
    assert "update.learning_rate" in caplog.text
    updater.update(lessons)
    control.update(lessons)
    assert updater.weights("solver") == control.weights("solver")


def test_after_a_big_update_the_sampler_has_the_new_weights():
    updater = learner(learning_rate=0.02)
    stale = updater.lessons()
    assert updater.update(stale)["solver"]["sampler_gap"] < 1e-4
    fresh = updater.lessons()
    assert updater.accumulate(fresh, 1)["solver"]["sampler_gap"] < 1e-4
    assert updater.accumulate(stale, 1)["solver"]["sampler_gap"] > 0.05


def test_an_update_makes_the_better_reply_likelier():
    updater = learner(learning_rate=1e-4)
    [(better, _), (worse, _), *_] = updater.lessons()

    def lead():
        pair = [[Example(turn.prompt, turn.completion.ids)] for turn in (better, worse)]
        return torch.sub(*(updater.policy.logprobs("solver", each, 1.0).sum() for each in pair))

    before = lead()
    updater.update([(better, 1.0), (worse, -1.0)])
    assert lead() > before


@pytest.mark.parametrize(("half_life", "step", "rate"), [(None, 90, 1e-3), (10, 0, 1e-3), (10, 20, 2.5e-4)])
def test_the_learning_rate_halves_in_its_half_life(half_life, step, rate):
    updater = learner(learning_rate=1e-3, half_life=half_life)
    before = updater.flat()
    updater.update(updater.lessons(), step)
    # Adam's first step moves a weight by the learning rate, whatever the size of its gradient.
    assert (updater.flat() - before).abs().max().item() == pytest.approx(rate, rel=0.01)


@pytest.mark.parametrize(("momentum", "share"), [(0, 1), (0.9, 0.1 / 1.9)])
def test_without_momentum_an_opposite_lesson_takes_a_step_back_at_once(momentum, share):
    updater = learner(learning_rate=1e-6, momentum=momentum)
    lessons, start = updater.lessons(), updater.flat()
    updater.update(lessons)
    first = updater.flat() - start
    updater.update([(turn, -gain) for turn, gain in lessons])
    second = updater.flat() - start - first
    assert (-second @ first / (first @ first)).item() == pytest.approx(share, abs=0.02)


def test_kl_is_measured_from_the_starting_adapter_and_not_from_the_base():
    updater = learner(kl=0.1, learning_rate=0.005)
    adapters = updater.policy.adapters
    updater.update(updater.lessons())
    adapters.assign(starting("solver"), adapters.parameters("solver"))
    assert updater.update(updater.lessons())["solver"]["kl"] == pytest.approx(0, abs=1e-9)
    assert updater.update(updater.lessons())["solver"]["kl"] > 1e-4


def test_each_step_changes_its_own_adapter_only_also_after_a_reload():
    unbroken, updater = learner(), learner()
    for seed, role in enumerate(["solver", "auditor"] * 2):
        before = {name: updater.weights(name) for name in ROLES}
        updater.update(updater.lessons(role, seed=seed))
        assert [name for name in ROLES if updater.weights(name) != before[name]] == [role]
        unbroken.update(unbroken.lessons(role, seed=seed))
        if seed == 1:
            old, updater = updater, learner()
            updater.policy.from_files(list(ROLES), old.policy.to_files(list(ROLES)))
            for name in ROLES:
                updater.optimizers[name].from_bytes(old.optimizers[name].to_bytes())
    assert updater.policy.to_files(list(ROLES)) == unbroken.policy.to_files(list(ROLES))


def test_roles_that_share_an_adapter_make_one_step():
    updater = learner()
    lessons = updater.lessons("solver") + updater.lessons("auditor")
    shared = replace(updater, roles=dict.fromkeys(ROLES, ROLES["solver"]))
    assert list(shared.update(lessons)) == ["solver"]
