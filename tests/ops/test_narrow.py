"""What random calls do not check of the kernel for narrow heads over a few candidates."""

import math

import pytest
import torch

import ptr_fast as pf


def call(rubbish, need_weights):
    """Key 0 and slot 1 are masked everywhere, and row 3 altogether."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 21, 8)
    features, weight, v = torch.randn(21, 5, 9), torch.randn(2, 9, 8), torch.randn(2, 8)
    candidates = torch.randint(21, (21, 5))
    mask = (candidates != 0)[None]
    candidates[:, 1] = candidates[3] = -1
    key[:, 0] = value[:, 0] = features[:, 1] = query[:, 3] = rubbish
    leaves = [t.clone().requires_grad_() for t in (query, key, value, v, weight)]
    options = {"features": features, "feature_weight": leaves[4], "candidates": candidates}
    context, _ = pf.additive_attention(*leaves[:4], mask, need_weights=need_weights, **options)
    return context, *torch.autograd.grad(context.square().sum(), leaves)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("rubbish", [math.nan, math.inf])
def test_what_is_masked_reaches_nothing(rubbish, need_weights):
    found = call(rubbish, need_weights)
    assert all(map(torch.equal, found, call(0.0, need_weights)))
    assert not found[0][:, 3].any() and all(result.any() for result in found)


@pytest.mark.parametrize("candidate", [-2, 20])
def test_a_candidate_out_of_range(candidate):
    candidates = torch.zeros(20, 4, dtype=torch.int32)
    candidates[19, 3] = candidate
    with pytest.raises(IndexError, match="candidates"):
        pf.additive_scores(torch.ones(20, 8), torch.ones(20, 8), torch.ones(8), candidates=candidates)


def test_nan_in_a_kept_key_shows():
    key = torch.ones(20, 8)
    key[7, 2] = math.nan
    candidates = torch.arange(20)[:, None]
    context, _ = pf.additive_attention(
        torch.ones(20, 8), key, torch.ones(20, 8), torch.ones(8), candidates=candidates
    )
    assert context.isnan().all(1).tolist() == [row == 7 for row in range(20)]
