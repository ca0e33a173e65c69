"""Enough features and keys to fill, and overfill, the tiles in which the kernels work on them."""

import pytest
import torch

import ptr_fast as pf
from ptr_fast.verify.judge import Case, worst_error


@pytest.mark.parametrize("frozen", [set(), {"features"}, {"feature_weight"}], ids=str)
@pytest.mark.parametrize(
    ("batch", "steps", "keys", "hidden", "count"),
    [(3, 1, 37, 64, 7), (1, 1, 601, 128, 32), (2, 5, 21, 21, 4)],
)
def test_against_float64(device, batch, steps, keys, hidden, count, frozen):
    arguments = {
        "query": torch.randn(batch, steps, hidden),
        "key": torch.randn(batch, keys, hidden),
        "v": torch.randn(hidden) / hidden,
        "mask": torch.rand(batch, steps, keys) < 0.8,
        "features": torch.randn(batch, steps, count, keys).mT,
        "feature_weight": torch.randn(hidden, count).t() / count,
    }
    error, where = worst_error(Case(pf.pointer_log_probs, arguments, lambda _: 2e-6, frozen=frozen), device)
    assert error <= 1, where
