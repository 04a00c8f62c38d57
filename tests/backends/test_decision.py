"""The decision head, against plain transformers and numpy."""

import numpy as np
import torch

from counterplay.backends import decision
from counterplay.core.sampling import Written


def test_features_are_the_base_models_own(bench, kind):
    made = bench(kind)
    replies = [
        Written((5, 6, 7, *reply, 20, 21), 3, 3 + len(reply)) for reply in [(8, 9, 10), (8, 11), (8, 9, 10)]
    ]
    found = made.policy.sampler.features([*replies, Written((30, 31, 32), 1, 2)])
    for (tokens, start, end), row in zip(replies, found, strict=False):
        with torch.no_grad():
            output = made.plain(None)(input_ids=torch.tensor([tokens]), output_hidden_states=True)
        hidden = output.hidden_states[1][0]  # of two layers
        logprobs = output.logits[0].log_softmax(-1)[range(start - 1, end - 1), tokens[start:end]]
        summaries = [logprobs.mean(), torch.log(1 - logprobs.sum()), np.log(end - start)]
        expected = torch.cat([hidden[start:end].mean(0), hidden[-1], torch.tensor(summaries).float()])
        assert torch.allclose(row, expected, atol=1e-4)


def test_the_fit_is_ridge_regression_on_the_latest_replies(monkeypatch):
    monkeypatch.setattr(decision, "WINDOW", 30)
    rng = np.random.default_rng(0)
    features, gains = rng.normal(5, [0.1, 1, 10, 1, 1, 2, 3], (40, 7)), rng.normal(size=40)
    features[:, 1] = 2  # a feature that never varies says nothing
    window = {}
    for part in np.split(np.arange(40), 4):
        window = decision.remember(window, torch.tensor(features[part]), torch.tensor(gains[part]))
    head = decision.Head.from_bytes(decision.fit(window["features"], window["gains"]).to_bytes())

    useful = np.delete(features, 1, axis=1)
    scales = useful[10:].std(0) / np.array([1, 1, 1, *[decision.SUMMARY_SCALE] * 3])
    penalty = np.hstack([np.diag(np.sqrt(decision.SHRINKAGE * 30) * scales), np.zeros((6, 1))])
    inputs = np.hstack([useful, np.ones((40, 1))])
    weights = np.linalg.lstsq(np.vstack([inputs[10:], penalty]), [*gains[10:], *[0] * 6])[0]
    assert np.allclose(head.gains(torch.tensor(features)), inputs @ weights)
