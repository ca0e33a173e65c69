"""A few queries take a kernel, and many take torch's products."""

import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf


def by_definition(query, key, value, mask):
    weights = (query @ key.mT).tanh().masked_fill(~mask, -math.inf).softmax(-1)
    return weights @ value


@pytest.mark.parametrize("rubbish", [0.5, math.nan, math.inf, 3e38])
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("shared", [False, True], ids=["own values", "key is value"])
@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 700, 67), (3, 5, 8), (32, 33, 20), (40, 9, 13)])
def test_equals_the_definition_whatever_padding_holds(
    queries, keys, width, shared, prepared, rubbish, device, threads
):
    threads(2)
    mask = (torch.arange(keys) < torch.tensor([keys, 2, keys - 1])[:, None]).to(device)
    clean = [torch.randn(3, width, rows, device=device).mT * width**-0.25 for rows in (queries, keys, keys)]
    clean[0][1] *= 40  # products with the padding overflow
    dirty = [clean[0], *(each.masked_fill(~mask[..., None], rubbish) for each in clean[1:])]
    ours, exact = (
        [each.to(dtype, copy=True).requires_grad_() for each in given[: 3 - shared]]
        for given, dtype in ((dirty, torch.float32), (clean, torch.float64))
    )
    layer = pf.nn.TanhDotAttention()
    if prepared:
        found = layer(ours[0], layer.prepare_keys(*ours[1:], mask=mask))[0]
    else:
        found = layer(*ours, mask=mask[:, None])[0]
    expected, above = by_definition(*exact[:2], exact[-1], mask[:, None]), torch.randn_like(found)
    results = found, *torch.autograd.grad(found, ours, above)
    for result, wanted in zip(
        results, (expected, *torch.autograd.grad(expected, exact, above.double())), strict=True
    ):
        assert_close(result.double(), wanted, atol=2e-5 * max(1, wanted.abs().max().item()), rtol=0)


def test_second_derivatives():
    query, key = (torch.randn(2, rows, 6, requires_grad=True) for rows in (2, 5))
    mask = torch.tensor([True, True, False, True, True]).expand(2, 1, 5)

    def curvature(context):
        (slope,) = torch.autograd.grad(context.square().sum(), key, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (query, key))

    found = pf.nn.TanhDotAttention()(query, key, mask=mask)[0]
    assert_close(curvature(found), curvature(by_definition(query, key, key, mask)), atol=1e-4, rtol=1e-4)


def test_a_kept_product_that_overflows_is_not_masked():
    key, value = torch.tensor([[[-1e20], [0.0]]]), torch.ones(1, 2, 1, requires_grad=True)
    pf.nn.TanhDotAttention()(torch.tensor([[1e20]]), key, value)[0].backward(torch.ones(1, 1))
    assert_close(value.grad.flatten(), torch.tensor([-1.0, 0.0]).softmax(0))


@pytest.mark.parametrize("queries", [4, 40])
def test_masks_may_outnumber_the_inputs_and_change_afterwards(queries):
    query, key = (torch.randn(1, rows, 8, requires_grad=True) for rows in (queries, 5))
    mask = (torch.rand(3, queries, 5) < 0.5) | (torch.arange(5) == 0)
    found, expected = pf.nn.TanhDotAttention()(query, key, mask=mask)[0], by_definition(query, key, key, mask)
    mask.fill_(True)
    assert_close(*((out, torch.autograd.grad(out.sum(), (query, key))) for out in (found, expected)))
