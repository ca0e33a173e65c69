import pytest
import torch
from torch.testing import assert_close

from ptr_fast.ops import vocabulary


def by_definition(x, table, target, log_gate, log_other):
    chosen = (x @ table.T).softmax(-1)[torch.arange(len(x)), target]
    return -(log_gate.exp() * chosen + log_other.exp()).log().sum()


def problem(rows, words, device="cpu"):
    x, table, log_gate, log_other = (
        torch.randn(shape, device=device) for shape in ((rows, 6), (words, 6), rows, rows)
    )
    log_other[:1] = -torch.inf
    floats = [each.requires_grad_() for each in (x, table, log_gate, log_other)]
    return floats, torch.randint(words, (rows,), device=device)


@pytest.mark.parametrize(("rows", "words"), [(0, 5), (1, 1), (23, 37), (3, 301)])
def test_loss_and_gradients_equal_the_definition(rows, words, device, monkeypatch):
    monkeypatch.setitem(vocabulary._LOGITS_AT_ONCE, device.type, 200)
    floats, target = problem(rows, words, device)
    exact = [x.detach().double().requires_grad_() for x in floats]
    found = vocabulary.mixture_loss(*floats[:2], target, *floats[2:])
    expected = by_definition(*exact[:2], target, *exact[2:])
    assert_close(found, expected.float())
    wanted = [grad.float() for grad in torch.autograd.grad(3 * expected, exact)]
    for _ in range(2):
        assert_close(torch.autograd.grad(3 * found, floats, retain_graph=True), wanted, atol=2e-5, rtol=1e-5)


def test_second_derivatives():
    floats, target = problem(4, 9)

    def curvature(function):
        (slope,) = torch.autograd.grad(
            function(*floats[:2], target, *floats[2:]), floats[0], create_graph=True
        )
        return torch.autograd.grad(slope.square().sum(), floats)

    assert_close(curvature(vocabulary.mixture_loss), curvature(by_definition), atol=1e-4, rtol=1e-4)


def test_log_softmax_in_place_stays_inside_a_slice(device):
    whole = torch.randn(5, 45, device=device)
    expected = torch.cat([whole[:, :37].log_softmax(-1), whole[:, 37:]], 1)
    vocabulary.log_softmax_(whole[:, :37])
    assert_close(whole, expected)
