import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf

both = pytest.mark.parametrize(("op", "blank"), [(pf.masked_softmax, 0), (pf.masked_log_softmax, -math.inf)])


@pytest.mark.parametrize(
    ("x", "dtype"), [([1, 2], torch.float16), ([-60000, 0], torch.float16), ([0, 200], torch.float32)]
)
def test_the_mask_comes_before_the_softmax(x, dtype, device):
    x, mask = torch.tensor(x, dtype=dtype, device=device), torch.tensor([True, False], device=device)
    assert pf.masked_softmax(x, mask).tolist() == [1, 0]
    assert pf.masked_log_softmax(x, mask).tolist() == [0, -math.inf]


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_non_finite_values(op, blank, dtype, device):
    rows = [
        [1, math.nan, 2],
        [1, math.inf, 2],
        [1, 5, 2],
        [math.nan, 0, 1],
        [-math.inf, 3, -math.inf],
        [math.inf, 0, 1],
    ]
    x = torch.tensor(rows, dtype=dtype, device=device, requires_grad=True)
    mask = torch.tensor([True, False, True], device=device).repeat(6, 1)
    mask[2] = False
    out = op(x, mask)
    out.backward(torch.tensor([1, math.nan, 3], device=device).expand(6, 3))
    assert (out[:, 1] == blank).all() and (x.grad[:, 1] == 0).all()
    assert_close(out[:2, ::2], op(x[:2, ::2]))
    assert x.grad[:2].isfinite().all()
    assert (out[[2, 4]] == blank).all() and (x.grad[[2, 4]] == 0).all()
    assert out[[3, 5], ::2].isnan().all()


@both
def test_a_million_wide(op, blank, device):
    x = torch.rand(2, 1_000_003)
    expected = x.double().softmax(-1) if blank == 0 else x.double().log_softmax(-1)
    assert_close(op(x.to(device)).cpu().double(), expected, atol=0, rtol=2e-6)


@both
def test_the_mask_is_left_alone_and_may_then_change(op, blank, device):
    x, mask = torch.randn(3, 4, device=device, requires_grad=True), torch.rand(3, 4, device=device) < 0.7
    before, above = mask.clone(), torch.randn(3, 4, device=device)
    out = op(x, mask)
    assert torch.equal(mask, before)
    mask.logical_not_()
    assert_close(torch.autograd.grad(out, x, above), torch.autograd.grad(op(x, before), x, above))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_value_is_read_and_rounded_as_torch_does(dtype, device):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).to(device)
    for other in (0, 0.37, -1e-7, 17):  # beam_step's one sum of a row comes back rounded
        addend = torch.full((len(every), 1), other, dtype=dtype, device=device)
        found = pf.beam_step(addend, every.view(-1, 1, 1), 1)[0][:, 0]
        normal = ~((every.float().abs() < 2e-38) & (every != 0))  # the kernels flush float32's denormals
        assert_close(found[normal], (every + addend[:, 0])[normal], atol=0, rtol=0, equal_nan=True)


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("slots", [1, 2, 11, 15, 70])
def test_many_rows_that_are_short_or_side_by_side(op, blank, dtype, slots, device):
    def layouts(x):
        return [x, x.mT.contiguous().mT, x.repeat_interleave(2, -1)[..., ::2]]

    x, above = (3 * torch.randn(2, 2, 83, slots, device=device)).to(dtype)
    mask = torch.rand(x.shape, device=device) < 0.7
    mask[:, 5], mask[0, 9], x[0, 9, 0], x[:, 5] = False, True, math.nan, math.inf
    masks = [*layouts(mask), mask[:, :1], mask[..., :1], None]
    for x_as_laid, keep in [(laid, keep) for laid in layouts(x) for keep in masks]:
        inputs = [x_as_laid.detach().requires_grad_(), x.double().requires_grad_()]
        outputs = [op(given, keep) for given in inputs]
        grads = [
            torch.autograd.grad(y, given, above.to(y))[0] for y, given in zip(outputs, inputs, strict=True)
        ]
        for ours, exact in (outputs, grads):
            tolerance = 2e-5 if dtype == torch.float32 else 1e-2
            assert_close(ours.double(), exact, atol=tolerance, rtol=tolerance, equal_nan=True)
        assert keep is None or (outputs[0].masked_select(~keep) == blank).all()


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("rows", [3, 8, 17, 33, 83])
def test_long_transposed_rows_give_the_bits_of_contiguous_ones(op, blank, dtype, rows, threads):
    threads(2)
    x, mask = torch.randn(3, 1001, rows).to(dtype).mT, torch.rand(3, rows, 1001) < 0.7
    assert torch.equal(op(x, mask), op(x.contiguous(), mask))
