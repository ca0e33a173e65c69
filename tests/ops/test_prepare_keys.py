"""Prepared keys sum their gradient in place. The sum belongs to one backward call, and starts from zero in each."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf


class Loop:
    def __init__(self, device, prepare, wrap=lambda step: step):
        torch.manual_seed(0)
        self.key, self.query, self.v = (
            torch.randn(s).to(device).requires_grad_() for s in [(2, 7, 9), (2, 9), (9,)]
        )
        self.keys = pf.prepare_keys(self.key * 1) if prepare else self.key * 1
        self.states = [self.query]
        for index in range(4):
            step = lambda state: pf.additive_attention(state, self.keys, self.keys, self.v)[0]  # noqa: E731
            self.states.append((wrap(step) if index % 2 else step)(self.states[-1]))
        self.loss = self.states[-1].square().sum()


def once(loop):
    loop.loss.backward()


def twice(loop):
    loop.loss.backward(retain_graph=True)
    loop.states[2].sum().backward()


def partial_first(loop):
    torch.autograd.grad(loop.loss, loop.query, retain_graph=True)
    loop.loss.backward()


def after_an_exception(loop):
    hook = loop.states[2].register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loop.loss.backward(retain_graph=True, inputs=[loop.key])
    hook.remove()
    loop.loss.backward()


def with_another_use(loop):
    (loop.loss + getattr(loop.keys, "key", loop.keys).sin().sum()).backward()


def with_more_values_than_keys(loop):
    values = torch.linspace(0, 1, 42, device=loop.v.device).view(3, 2, 7, 1)
    (
        loop.loss + pf.additive_attention(loop.query[None, :, None], loop.keys, values, loop.v)[0].sum()
    ).backward()


def second_derivative(loop):
    (grad,) = torch.autograd.grad(loop.loss, loop.key, create_graph=True)
    grad.square().sum().backward()


@pytest.mark.parametrize(
    "use",
    [
        once,
        twice,
        partial_first,
        after_an_exception,
        with_another_use,
        with_more_values_than_keys,
        second_derivative,
    ],
)
def test_gradients_equal_those_of_plain_keys(use, device):
    prepared, plain = Loop(device, True), Loop(device, False)
    use(prepared), use(plain)
    assert_close((prepared.key.grad, prepared.v.grad), (plain.key.grad, plain.v.grad), atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_steps(reentrant, device):
    torch.manual_seed(0)
    key, query, v = (torch.randn(s).to(device).requires_grad_() for s in [(2, 7, 9), (2, 9), (9,)])

    def steps(query, key, inner):
        keys = pf.prepare_keys(key)
        for _ in range(3):
            query = inner(lambda state: pf.additive_attention(state, keys, keys, v)[0], query)
        return query

    def plainly(function, *inputs):
        return function(*inputs)

    def checkpointed(function, *inputs):
        return checkpoint(function, *inputs, use_reentrant=reentrant)

    grads = []
    for outer, inner in [(plainly, plainly), (checkpointed, plainly), (plainly, checkpointed)]:
        key.grad = None
        outer(lambda query, key, inner=inner: steps(query, key, inner), query, key).square().sum().backward()
        grads.append(key.grad)
    assert_close(grads[1:], grads[:1] * 2)


def test_no_sum_outlives_its_backward_call(device):
    loop = Loop(device, True)
    torch.autograd.grad(loop.loss, loop.query)
    assert not loop.keys._sums._sums


def test_prepared_keys_are_a_snapshot(device):
    query, key, v = (torch.randn(s).to(device) for s in [(2, 9), (2, 7, 9), (9,)])
    keys, expected = pf.prepare_keys(key), [pf.additive_scores(scale * query, key, v) for scale in (1, 100)]
    key += 1
    assert_close([pf.additive_scores(scale * query, keys, v) for scale in (1, 100)], expected)


def test_many_steps_over_large_values_that_are_also_keys():
    """The 64th deferred step settles them all, in the very call that opens the keys' sum."""
    memory, key, v, queries = (
        torch.randn(4, 512, 256),
        torch.randn(4, 512, 4),
        torch.randn(256) / 16,
        torch.randn(64, 4, 256),
    )

    def gradient(prepare):
        leaf = memory.clone().requires_grad_()
        values = prepare(leaf)
        total = pf.additive_attention(queries[0], values, values, v)[0].sum()
        for query in queries[1:]:
            total = total + pf.additive_attention(query[:, :4], key, values, v[:4])[0].sum()
        return torch.autograd.grad(total, leaf)

    assert_close(gradient(pf.prepare_keys), gradient(lambda leaf: leaf))
