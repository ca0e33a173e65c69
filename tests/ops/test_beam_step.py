import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.ops import reference


@pytest.mark.parametrize("width", [1, 5, 70, 700])
@pytest.mark.parametrize("kind", ["random", "equal", "rising", "one row", "few"])
def test_hard_orders(kind, width, device):
    scores, log_probs = torch.zeros(2, 6), torch.randn(2, 6, 3001)
    if kind == "equal":
        log_probs = torch.where(log_probs > 0, 0.0, -0.0)
    elif kind == "rising":
        log_probs = torch.arange(6 * 3001.0).view(1, 6, -1).expand(2, -1, -1)
    elif kind == "one row":
        scores[:, 1:] = -1e9
    elif kind == "few":
        log_probs[log_probs < 3] = -math.inf
    found = pf.beam_step(scores.to(device), log_probs.to(device), width)
    assert_close(found, reference.beam_step(scores, log_probs, width), atol=0, rtol=0, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nan_shows_unless_its_beam_or_token_is_impossible(dtype, device):
    scores = torch.tensor([[0, -math.inf], [0, -1], [math.nan, 0]], dtype=dtype, device=device)
    log_probs = torch.tensor([-1, -math.inf], dtype=dtype, device=device).repeat(3, 2, 1)
    log_probs[:2, 1, 1] = math.nan
    best, parent, token = pf.beam_step(scores, log_probs, 3)
    expected = [[-1, -math.inf, -math.inf], [math.nan, -1, -2], [math.nan, -1, -math.inf]]
    assert_close(best, best.new_tensor(expected), equal_nan=True)
    assert parent.tolist() == [[0, -1, -1], [1, 0, 1], [0, 1, -1]]
    assert token.tolist() == [[0, -1, -1], [1, 0, 0], [0, 0, -1]]


@pytest.mark.parametrize(("beams", "tokens"), [(3, 1), (4, 5), (30, 11), (120, 12), (40, 24), (9, 49)])
@pytest.mark.parametrize(
    "odd",
    [[0.0, -0.0], [-math.inf], [math.inf, -math.inf], [math.nan, math.inf], [3e38, -3e38, -1e9]],
    ids=str,
)
def test_short_rows_with_ties_and_extremes(beams, tokens, odd, device):
    def draw(*shape):
        # Each instance has another share of odd values, from none to all.
        chosen = torch.rand(5, *shape) < torch.tensor([0, 0.03, 0.3, 0.9, 1]).view(5, *[1] * len(shape))
        return torch.tensor(odd)[torch.randint(len(odd), chosen.shape)].where(
            chosen, torch.randn(chosen.shape)
        )

    scores, log_probs = draw(beams).round(), draw(beams, tokens)
    for width in (1, 7, 100):
        found = pf.beam_step(scores.to(device), log_probs.to(device), width)
        expected = reference.beam_step(scores, log_probs, width)
        assert_close(found, expected, atol=0, rtol=0, equal_nan=True, check_device=False)
