"""Properties of the packed layout, on seeded random sequences over a small alphabet."""

import random

import pytest
import torch

from counterplay.backends.packing import pack

CPU = torch.device("cpu")


def cases():
    rng = random.Random(0)

    def tokens(least, most):
        return tuple(rng.choices((0, 1, 2), k=rng.randint(least, most)))

    for _ in range(150):
        prompts = [tokens(1, 8) for _ in range(rng.randint(1, 5))]
        pairs = [(rng.choice(prompts), tokens(0, 6)) for _ in range(rng.randint(1, 14))]
        sequences, stems = [prompt + reply for prompt, reply in pairs], [len(prompt) for prompt, _ in pairs]
        width, budget = rng.choice((0, 6, 20, 10**9)), rng.choice((1, 10, 30, 200))
        yield sequences, width, budget, list(pack(sequences, stems, width, budget, CPU))


CASES = list(cases())


def test_each_sequence_is_laid_out_once_with_its_own_positions():
    for sequences, _, _, batches in CASES:
        assert sorted(index for batch in batches for index in batch.paths) == list(range(len(sequences)))
        for batch in batches:
            for index, path in batch.paths.items():
                assert tuple(batch.ids_BL.flatten()[path].tolist()) == sequences[index]
                assert batch.positions_BL.flatten()[path].tolist() == list(range(len(path)))


def test_a_token_sees_its_own_past_and_nothing_else():
    for batch in (batch for *_, batches in CASES for batch in batches):
        visible = torch.block_diag(*batch.visible_BLL())
        assert visible.diagonal().all(), "a token that sees nothing makes NaN"
        for path in batch.paths.values():
            for depth, place in enumerate(path):
                assert visible[place].nonzero()[:, 0].tolist() == path[: depth + 1].tolist()


def test_branches_cover_the_batch_in_order_and_see_what_the_mask_does():
    for batch in (batch for *_, batches in CASES for batch in batches):
        pasts = [
            path[: end + 1].tolist()
            for size, path in batch.branches()
            for end in range(len(path) - size, len(path))
        ]
        assert [past[-1] for past in pasts] == list(range(batch.ids_BL.numel()))
        for path in batch.paths.values():
            assert [pasts[place] for place in path] == [path[: n + 1].tolist() for n in range(len(path))]


def test_only_a_sequence_that_is_too_long_alone_passes_the_budget():
    for _, _, budget, batches in CASES:
        for batch in batches:
            assert batch.ids_BL.numel() <= max(budget, *map(len, batch.paths.values()))


def test_plain_rows_never_branch():
    for batch in (batch for _, width, _, batches in CASES if width == 0 for batch in batches):
        for path in batch.paths.values():
            assert (path % batch.ids_BL.shape[1]).tolist() == list(range(len(path)))


def test_given_room_each_distinct_prefix_is_computed_once():
    for sequences, *_ in CASES:
        [batch] = pack(sequences, [1] * len(sequences), 10**9, 10**9, CPU)
        assert batch.ids_BL.numel() == len({s[: n + 1] for s in sequences for n in range(len(s))})


@pytest.mark.parametrize("width", [4, 10**9])
def test_a_group_that_fits_the_budget_is_not_split(width):
    sequences = [(prompt,) * 10 + (reply,) * 3 for prompt in (1, 2) for reply in (5, 6, 7)]
    batches = pack(sequences, [10] * 6, width, 35, CPU)
    assert [batch.ids_BL.shape for batch in batches] == [(1, 19), (1, 19)]


def test_short_rows_are_not_padded_to_a_far_longer_one():
    sequences = [(1,) * 50, (2,) * 5, (3,) * 4]
    assert [batch.ids_BL.shape for batch in pack(sequences, [1] * 3, 0, 200, CPU)] == [(1, 50), (2, 5)]
