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


@pytest.mark.parametrize(("rows", "words"), [(0, 5), (1, 1), (23, 37), (3, 301), (215, 200)])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_loss_and_gradients_equal_the_definition(rows, words, as_on_a_gpu, device, monkeypatch, threads):
    threads(2)
    monkeypatch.setattr(vocabulary, "_LOGITS_AT_ONCE", 600)
    if as_on_a_gpu:
        monkeypatch.setattr(vocabulary, "_natively", vocabulary._block_by_block)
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


@pytest.mark.parametrize(("rows", "words", "width"), [(1, 1, 1), (4, 64, 64), (17, 301, 340)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_word_scorer(rows, words, width, dtype, device, threads):
    threads(2)
    x, table, log_gate, _ = (each.detach().to(dtype) for each in problem(rows, words, device)[0])
    scorer = vocabulary.WordScorer(table, rows, width)
    scorer(x, log_gate).zero_()
    found = scorer(x, log_gate)
    expected = (x.double() @ table.double().T).log_softmax(-1) + log_gate[:, None]
    assert_close(found[:, :words], expected.to(dtype))
    assert found.shape[1] >= width and (found[:, words:] == -torch.inf).all()


def test_a_target_out_of_range_is_refused():
    (x, table, *rest), target = problem(3, 5)
    with pytest.raises(IndexError, match="below 5"):
        vocabulary.mixture_loss(x, table, target + 5, *rest)
