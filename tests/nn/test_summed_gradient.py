import gc
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf
from ptr_fast.ops.summed_gradient import RepeatedArgument


def steps(wrap, queries, key, v):
    return sum(pf.additive_scores(query, wrap(key), v).square().sum() for query in queries)


def edited_between_loops(wrap, queries, leaf, v):
    key = leaf * 1
    steps(wrap, queries, key, v)
    steps(wrap, queries, key.mul_(3), v).backward()


def edited_behind_autograd(wrap, queries, leaf, v):
    steps(wrap, queries, leaf, v).backward()
    leaf.data.mul_(2)
    steps(wrap, queries, leaf, v).backward()


def alternating(wrap, queries, leaf, v):
    keys = [leaf * 2, leaf * 3]
    sum(steps(wrap, queries, keys[i % 2], v) for i in range(4)).backward()


def partial_then_whole(wrap, queries, leaf, v):
    with torch.no_grad():
        steps(wrap, queries, leaf, v)
    total = steps(wrap, queries, leaf, v)
    torch.autograd.grad(total, v, retain_graph=True)
    total.backward(retain_graph=True)
    total.backward()


def checkpointed(wrap, queries, leaf, v):
    for reentrant in (False, True):
        key = leaf * 2
        sum(checkpoint(steps, wrap, queries, key, v, use_reentrant=reentrant) for _ in range(2)).backward()


@pytest.mark.parametrize(
    "scenario", [edited_between_loops, edited_behind_autograd, alternating, partial_then_whole, checkpointed]
)
def test_gradients_are_those_of_plain_tensors(scenario):
    queries, key, v = torch.randn(3, 2, 8), torch.randn(2, 5, 8), torch.randn(8, requires_grad=True)
    ours, plain = key.clone().requires_grad_(), key.clone().requires_grad_()
    scenario(RepeatedArgument(), queries, ours, v)
    scenario(lambda tensor: tensor, queries, plain, v)
    torch.testing.assert_close(ours.grad, plain.grad, rtol=1e-5, atol=1e-4)


def test_the_graph_goes_when_the_tensor_does():
    wrap, leaf = RepeatedArgument(), torch.randn(2, 5, 8, requires_grad=True)
    wrap(leaf.sin())
    watch = weakref.ref(leaf)
    del leaf
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_large_values_over_many_steps(agree, autocast):
    """Their gradient is deferred, which must mix with steps that add theirs at once."""

    def run(prepare, attend, queries, key, value, v):
        mask, keys, values = torch.arange(512) < torch.tensor([[512], [300]]), prepare(key), prepare(value)
        steps = [(query, 10.0 if i % 30 == 29 else None) for i, query in enumerate(queries)]
        return [attend(query, keys, values, v, mask, clip=clip, temperature=0.5)[0] for query, clip in steps]

    def plain(query, key, value, v, mask, clip, temperature):
        scores = (query[:, None] + key).tanh() @ v
        logits = (clip * scores.tanh() if clip else scores) / temperature
        return [(logits.masked_fill(~mask, -torch.inf).softmax(-1)[:, None] @ value)[:, 0]]

    agree(
        lambda _, *a: run(pf.prepare_keys, pf.additive_attention, *a),
        lambda _, *a: run(lambda tensor: tensor, plain, *a),
        [torch.randn(70, 2, 8), torch.randn(2, 512, 8), torch.randn(2, 512, 512), torch.randn(8) / 3],
        autocast=autocast,
    )


def test_a_masked_large_value_has_no_gradient_even_beside_nan():
    value, mask = torch.randn(2, 512, 512, requires_grad=True), (torch.arange(512) < 300)[None]
    context, _ = pf.additive_attention(
        torch.randn(2, 8), torch.randn(2, 512, 8), pf.prepare_keys(value), torch.randn(8), mask
    )
    context.backward(torch.full_like(context, torch.nan))
    assert value.grad[:, :300].isnan().all() and not value.grad[:, 300:].any()
