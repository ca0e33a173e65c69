import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.ops.sample import sample_at

precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@precisions
@pytest.mark.parametrize("padding", [0, 37])
def test_extreme_draws_never_land_on_masked_positions(dtype, padding, device):
    logits = torch.tensor([-math.inf, 10, -10, -math.inf], dtype=dtype, device=device)
    logits = torch.nn.functional.pad(logits, (padding, padding), value=-math.inf)
    uniform = torch.tensor([0, 1 - 2**-53], dtype=torch.float64, device=device)
    first, last = (sample_at(logits.expand(2, -1), None, uniform)[0] - padding).tolist()
    assert first == 1 and last in (1, 2)
    assert set((pf.masked_sample(logits.expand(20_000, -1))[0] - padding).tolist()) <= {1, 2}


@precisions
def test_frequencies(dtype, device):
    logits, mask = torch.randn(21, dtype=dtype).to(device), (torch.rand(21) < 0.7).to(device)
    index, log_prob = pf.masked_sample(logits.expand(100_000, -1), mask[None])
    expected = logits.masked_fill(~mask, -math.inf).softmax(0)
    assert_close(index.bincount(minlength=21).to(dtype) / 100_000, expected, atol=0.005, rtol=0)
    assert_close(log_prob, expected.log()[index])


@precisions
def test_empty_and_nan_rows(dtype, device):
    logits = torch.tensor(
        [[1, 2, 3], [5, 1, math.nan], [math.nan, 0, math.inf]], dtype=dtype, device=device
    ).requires_grad_()
    mask = torch.tensor([[0, 0, 0], [0, 1, 1], [0, 1, 0]], device=device).bool()
    index, log_prob = pf.masked_sample(logits, mask)
    assert index.tolist() == [-1, 1, 1]
    assert_close(log_prob, log_prob.new_tensor([-math.inf, math.nan, 0]), equal_nan=True)
    mask.fill_(True)
    log_prob.sum().backward()
    assert (logits.grad[::2] == 0).all()


def test_a_generator_repeats_its_draws(device):
    logits = torch.randn(50, 50, device=device)
    first, second = (
        pf.masked_sample(logits, generator=torch.Generator(device).manual_seed(3)) for _ in range(2)
    )
    assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("draw", [0, 1 - 2**-53])
def test_extreme_draws_in_many_short_rows(draw, transposed, device):
    logits, mask = torch.rand(7, 83).T if transposed else torch.rand(83, 7), torch.rand(83, 7) < 0.4
    mask[5], mask[6, 2:4] = False, True
    logits[~mask] = logits[6, 3] = math.nan
    uniform = torch.full((83,), draw, dtype=torch.float64)
    index, log_prob = sample_at(logits.to(device), mask.to(device), uniform.to(device))
    kept = [row.nonzero().flatten().tolist() or [-1] for row in mask]
    assert index.tolist() == [slots[-1 if draw and row != 6 else 0] for row, slots in enumerate(kept)]
    expected = logits.masked_fill(~mask, -math.inf).log_softmax(1)[range(83), index.cpu()]
    assert_close(log_prob.cpu(), expected.where(mask.any(1), -math.inf), equal_nan=True)


def test_a_draw_near_one_is_not_rounded_up_to_it():
    logits, uniform = (
        torch.tensor([0.0, -80.0]).expand(16, 2),
        torch.full((16,), 1 - 2e-8, dtype=torch.float64),
    )
    assert not sample_at(logits, None, uniform)[0].any()
