import pytest
import torch
from torch.testing import assert_close

from ptr_fast.ops.coverage import coverage_log_weights


def by_definition(query, key, v, weight, lengths):
    out = query.new_full((*query.shape[:2], key.shape[1]), -torch.inf)
    for row, length in enumerate(lengths.tolist()):
        coverage = key.new_zeros(length, 1)
        for step in range(query.shape[1]):
            log_weights = (
                torch.tanh(query[row, step] + key[row, :length] + coverage * weight) @ v
            ).log_softmax(0)
            out[row, step, :length], coverage = log_weights, coverage + log_weights.exp()[:, None]
    return out


def problem(steps, keys, hidden, device="cpu"):
    shapes = (4, steps, hidden), (4, keys, hidden), (hidden,), (hidden,)
    floats = [torch.randn(shape, device=device) for shape in shapes]
    floats[2] *= 2 / hidden**0.5
    return [x.requires_grad_() for x in floats], torch.tensor([keys, 1, 0, (keys + 1) // 2], device=device)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 7, 5), (3, 16, 32), (9, 37, 50)], ids=str)
def test_values_and_gradients_equal_the_definition(sizes, device, threads):
    threads(2)
    floats, lengths = problem(*sizes, device)
    floats[1].data[1, 1:] = torch.nan  # past the length
    exact = [x.detach().double().requires_grad_() for x in floats]
    found, expected = coverage_log_weights(*floats, lengths), by_definition(*exact, lengths)
    assert_close(found, expected.float(), atol=2e-5, rtol=0)
    above = torch.randn_like(found)
    above[3, 1:] = 0  # as at a target's padding
    above[found.isinf()] = torch.nan
    grads = torch.autograd.grad(found, floats, above), torch.autograd.grad(expected, exact, above.double())
    for ours, theirs in zip(*grads, strict=True):
        assert_close(ours, theirs.float(), atol=2e-5 * max(1, theirs.abs().max().item()), rtol=0)


def test_second_derivatives():
    floats, lengths = problem(3, 5, 4)

    def curvature(function):
        (slope,) = torch.autograd.grad(
            function(*floats, lengths)[0].square().sum(), floats[0], create_graph=True
        )
        return torch.autograd.grad(slope.square().sum(), floats)

    assert_close(curvature(coverage_log_weights), curvature(by_definition), atol=1e-3, rtol=1e-3)
