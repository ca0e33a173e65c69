import sys

import pytest
import torch

import ptr_fast as pf
from ptr_fast.bench.comparison import peak_bytes

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the high-water mark in /proc")


def saved_bytes(call):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        result = call()
    assert result is not None
    return sum(storages.values())


def test_attention_and_cross_entropy_keep_only_their_inputs(device):
    query, key, v = (
        torch.randn(shape, device=device, requires_grad=True) for shape in [(300, 4), (300, 4), (4,)]
    )
    target = torch.randperm(300, device=device)
    assert saved_bytes(lambda: pf.additive_attention(query, key, key, v, dropout_p=0.1)) < 20_000
    assert saved_bytes(lambda: pf.pointer_cross_entropy(query, key, v, target, no_repeat=True)) < 20_000


def test_steps_with_features_keep_nothing_as_large_as_the_keys(device):
    key, v, weight = (
        torch.randn(shape, device=device, requires_grad=True) for shape in [(4, 32, 64), (64,), (1, 64)]
    )

    def loop():
        coverage = key.new_zeros(4, 32, 1)
        for query in key.new_ones(50, 4, 64):
            _, weights = pf.additive_attention(
                query, key, key, v, need_weights=True, features=coverage, feature_weight=weight
            )
            coverage = coverage + weights[..., None]
        return coverage

    assert saved_bytes(loop) < 50 * key.nbytes / 10


@on_linux
def test_peak_is_near_the_scores_not_the_hidden_tensor(threads):
    threads(2)
    query, key, v = (
        torch.randn(shape, requires_grad=True) for shape in [(8, 512, 256), (8, 512, 256), (256,)]
    )
    assert peak_bytes(lambda: pf.additive_scores(query, key, v).sum().backward(), query.device) < 60e6


@on_linux
def test_cross_entropy_never_holds_the_scores(threads):
    threads(2)
    query, key, v = (torch.randn(shape, requires_grad=True) for shape in [(6000, 8), (6000, 8), (8,)])
    target = torch.randperm(6000)
    step = lambda: pf.pointer_cross_entropy(query, key, v, target, no_repeat=True).backward()  # noqa: E731
    assert peak_bytes(step, query.device) < 6000 * 6000


def test_broadcast_keys_are_not_copied_for_their_gradient(threads):
    threads(2)
    query, key, v = (
        torch.randn(shape, requires_grad=True) for shape in [(2, 200, 1, 128), (2, 1, 1000, 128), (128,)]
    )
    assert (peak_bytes(lambda: pf.additive_scores(query, key, v).sum().backward(), query.device) or 0) < 40e6


@pytest.mark.slow
def test_more_than_two_to_the_31_scores():
    query, key = torch.randn(2**15 + 3, 1).bfloat16(), torch.randn(2**16, 1).bfloat16()
    scores = pf.additive_scores(query, key, torch.ones(1).bfloat16())
    assert scores.numel() > 2**31
    torch.testing.assert_close(scores[-4:], (query[-4:].float() + key.float().T).tanh().bfloat16())
