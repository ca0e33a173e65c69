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
