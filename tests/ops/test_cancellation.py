"""Calls that plain float32 gets wrong, held to the fixed bounds with no allowance for PyTorch's own error."""

import pytest
import torch

import ptr_fast as pf


def scores_and_gradients(tensors, candidates, device, dtype):
    query, key, v, features, weight = (t.to(device, dtype, copy=True) for t in tensors)
    leaves = [t.requires_grad_() for t in (query, key, v, weight)]
    candidates = None if candidates is None else candidates.to(device)
    scores = pf.additive_scores(
        query, key, v, features=features, feature_weight=weight, candidates=candidates
    )
    return [t.detach().cpu().double() for t in (scores, *torch.autograd.grad(scores.sum(), leaves))]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(("hidden", "count"), [(1, 2), (3, 9), (20, 17)])
@pytest.mark.parametrize("size", [30, 1000])
@pytest.mark.parametrize("offset", [0, 8], ids=["steep", "nearly saturated"])
def test_large_features_that_cancel(device, narrow, hidden, count, size, offset):
    steps, slots = 19, 5
    weight, v = torch.randn(count, hidden), torch.randn(hidden) / hidden
    per_query, per_key = size * torch.randn(steps, 1, count), size * torch.randn(slots, count)
    query, key = offset + torch.randn(steps, hidden) / 2 - per_query[:, 0] @ weight, -per_key @ weight
    tensors = query, key, v, per_query + per_key, weight
    candidates = torch.arange(slots).expand(steps, slots) if narrow else None
    found = scores_and_gradients(tensors, candidates, device, torch.float32)
    exact = scores_and_gradients(tensors, candidates, "cpu", torch.float64)
    assert (found[0] - exact[0]).abs().max() <= 1e-6 * v.abs().sum()
    for ours, wanted in zip(found[1:], exact[1:], strict=True):
        assert (ours - wanted).abs().max() <= 2e-5 * wanted.abs().max().clamp_min(1 if offset else 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("function", [pf.masked_softmax, pf.masked_log_softmax])
@pytest.mark.parametrize("dim", [0, 1])
def test_half_softmax_gradients_are_rounded_once(device, dtype, function, dim):
    x, above, mask = torch.randn(30, 12).to(dtype), torch.randn(30, 12).to(dtype), torch.rand(30, 12) < 0.8

    def gradient(x):
        return torch.autograd.grad(function(x.requires_grad_(), mask.to(x.device), dim), x, above.to(x))[
            0
        ].cpu()

    exact, found = gradient(x.double()), gradient(x.to(device)).double()
    assert ((found - exact).abs() <= (exact.to(dtype).double() - exact).abs() + 2e-6).all()


@pytest.mark.parametrize("function", [pf.masked_softmax, pf.masked_log_softmax])
def test_half_softmax_compiles_and_has_second_derivatives(function):
    x, above = torch.randn(2, 4, 6).half()

    def twice(x):
        (grad,) = torch.autograd.grad(
            function(x.requires_grad_()).square(), x, above.to(x), create_graph=True
        )
        return torch.autograd.grad(grad.square().sum(), x)[0].double()

    exact = twice(x.double())
    torch.testing.assert_close(twice(x), exact, rtol=0, atol=0.01 * float(exact.abs().max()))
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert torch.equal(*(torch.autograd.grad(f(x), x, above)[0] for f in (function, compiled)))
