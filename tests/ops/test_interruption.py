"""Calls that would take many minutes answer a signal, and leave the kernels usable."""

import signal

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf


def cross_entropy():
    query, key = torch.randn(1, 1, 64).expand(1, 10**6, -1), torch.randn(1, 10**5, 64)
    pf.pointer_cross_entropy(query, key, key[0, 0], torch.zeros(1, 10**6, dtype=torch.int64))


def decoding():
    pf.PointerNet(2, 16, glimpses=2000).decode(torch.rand(2, 10_000, 2))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("call", [cross_entropy, decoding])
def test_a_signal_ends_a_long_call(call, count, threads):
    threads(count)
    x = torch.randn(8, 50, 64)
    expected = pf.additive_scores(x, x, x[0, 0])
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert_close(pf.additive_scores(x, x, x[0, 0]), expected, atol=0, rtol=0)
