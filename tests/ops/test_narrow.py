"""What random calls do not check of the kernel for narrow rows."""

import math

import pytest
import torch
from torch.testing import assert_close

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


ENDINGS = {
    "log_probs": lambda query, key, value, v, mask, target: pf.pointer_log_probs(query, key, v, mask, clip=3),
    "context": lambda query, key, value, v, mask, target: pf.additive_attention(query, key, value, v, mask)[
        0
    ],
    "weights": lambda query, key, value, v, mask, target: pf.additive_attention(
        query, key, value, v, mask, need_weights=True
    )[1],
    "loss": lambda query, key, value, v, mask, target: pf.pointer_cross_entropy(
        query, key, v, target, mask, reduction="none"
    ),
}
endings = pytest.mark.parametrize("ending", ENDINGS)


def tiny_rows():
    """A whole bundle of instances and a part of one, whose last tile is partial too."""
    torch.manual_seed(0)
    (query, key, value), v = torch.randn(3, 19, 3, 5), torch.randn(5)
    return query, key, value, v, torch.ones(19, 3, 3, dtype=torch.bool), torch.randint(1, 3, (19, 3))


def with_gradients(ending, arguments, above):
    leaves = [t.detach().requires_grad_() for t in arguments[:4]]
    out = ENDINGS[ending](*leaves, *arguments[4:])
    return out, *torch.autograd.grad(out, leaves, above.to(out), materialize_grads=True)


def gradient_for(ending):
    return torch.randn({"context": (19, 3, 5), "loss": (19, 3)}.get(ending, (19, 3, 3)))


@endings
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_what_is_masked_in_a_bundle_reaches_nothing(ending, dtype, device):
    def run(rubbish):
        query, key, value, v, mask, target = tiny_rows()
        above = gradient_for(ending)
        mask[..., 0] = mask[::4, 1] = False
        key[:, 0] = value[:, 0] = query[::4, 1] = above[::4, 1] = rubbish
        if ending in ("log_probs", "weights"):
            above[..., 0] = rubbish
        if ending == "loss":
            target[:, 2], query[:, 2], above[:, 2] = -1, rubbish, rubbish
        floats = [t.to(device, dtype) for t in (query, key, value, v)]
        return with_gradients(ending, [*floats, mask.to(device), target.to(device)], above)

    clean = run(0.0)
    assert clean[1].any()
    for rubbish in (math.nan, math.inf):
        assert_close(run(rubbish), clean, atol=0, rtol=0)


@endings
@pytest.mark.parametrize("poisoned", ["query", "key"])
def test_nan_shows_in_its_own_instance_alone(ending, poisoned, device):
    arguments = [t.to(device) for t in tiny_rows()]
    arguments[poisoned == "key"][::8, 0, 4] = math.nan
    for found in with_gradients(ending, arguments, gradient_for(ending))[:3]:
        assert found.isnan().flatten(1).any(1).tolist() == [instance % 8 == 0 for instance in range(19)]


@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x[:1].expand_as(x),
        lambda x: x[:, :1].expand_as(x),
        lambda x: x[:, :, :1].expand_as(x),
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x: x.mT.contiguous().mT,
        lambda x: torch.nn.functional.pad(x, (1, 2, 1, 1), value=math.nan)[..., 1:-1, 1:-2],
    ],
    ids=[
        "shared by the batch",
        "shared by the heads",
        "one key repeated",
        "heads first",
        "transposed",
        "cut out",
    ],
)
def test_a_bundle_of_keys_that_do_not_lie_end_to_end(layout, keys, device):
    query, key, v = (torch.randn(shape, device=device) for shape in ((7, 5, 2, 6), (7, 5, keys, 6), 6))
    key = layout(key).requires_grad_()

    def run(query, key, v):
        context, _ = pf.additive_attention(query, key, key, v)
        loss = context.square().sum() + pf.additive_scores(query, key, v).sum()
        return loss.float(), torch.autograd.grad(loss, key)[0].float()

    assert_close(run(query, key, v), run(query.double(), key.double(), v.double()), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("instances", [100, 112, 208])
@pytest.mark.parametrize("prepare", [pf.prepare_keys, lambda key: key], ids=["prepared", "plain"])
def test_threads_that_split_a_bundle_sum_its_gradient_over_steps(instances, prepare, threads):
    def run(query, key, v):
        keys = prepare(key.requires_grad_())
        for _ in range(3):
            query, _ = pf.additive_attention(query, keys, keys, v)
        return torch.autograd.grad(query.sum(), key)[0].float()

    threads(2)
    arguments = torch.randn(instances, 4, 6), torch.randn(instances, 4, 6), torch.randn(6)
    assert_close(run(*arguments), run(*(t.detach().double() for t in arguments)), atol=1e-4, rtol=0)
