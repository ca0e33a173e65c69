"""A wrong argument raises first, naming itself, what came and what fits."""

import numpy as np
import pytest
import torch

import ptr_fast as pf

GOOD = {
    "query": torch.ones(2, 3, 4),
    "key": torch.ones(2, 5, 4),
    "value": torch.ones(2, 5, 6),
    "v": torch.ones(4),
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.ones(2, 3, 7)}, r"query has shape \[2, 3, 7\], but must be \[..., T, 4\]"),
        ({"query": torch.ones(3, 3, 4)}, r"query has shape \[3, 3, 4\].*broadcast"),
        ({"query": torch.ones(4)}, "query has shape"),
        ({"query": [1.0]}, "query is a list"),
        ({"query": torch.ones(2, 3, 4).long()}, "query is torch.int64"),
        ({"key": torch.ones(4)}, r"key has shape \[4\]"),
        ({"key": np.ones((2, 5, 4))}, "key .*must be a torch.Tensor"),
        ({"key": torch.ones(2, 5, 4).half()}, "key is torch.float16, but must be torch.float32"),
        ({"key": torch.ones(2, 5, 4).double()}, "key is torch.float64"),
        ({"key": torch.ones(2, 5, 4, device="meta")}, "key is on meta, but must be on cpu"),
        ({"v": torch.ones(4, 1)}, r"v has shape \[4, 1\]"),
        ({"v": torch.ones(3, 4)}, r"v has shape \[3, 4\]"),
        ({"v": None}, "v is None"),
        ({"value": torch.ones(2, 4, 6)}, r"value has shape \[2, 4, 6\], but must be \[..., 5, D\]"),
        ({"value": None}, "value is a NoneType"),
        ({"mask": torch.ones(2, 5).bool()}, r"write `mask\[:, None\]`"),
        ({"mask": torch.ones(3, 5).bool()}, r"write `mask\[None\]`"),
        ({"mask": torch.ones(2, 1, 5)}, "mask is torch.float32, but must be bool"),
        ({"mask": torch.ones(2, 2, 5).bool()}, "each size must be 1 or"),
        ({"bias": torch.ones(2, 5)}, r"bias has shape \[2, 5\]"),
        ({"features": torch.ones(2, 3, 5, 2)}, "together"),
        (
            {"features": torch.ones(2, 3, 4, 2), "feature_weight": torch.ones(2, 4)},
            r"must be \[..., T, 5, 2\]",
        ),
        (
            {"features": torch.ones(2, 3, 5, 2), "feature_weight": torch.ones(4, 2)},
            "feature_weight has shape",
        ),
        ({"candidates": torch.ones(2, 3, 2)}, "candidates is torch.float32"),
        ({"candidates": torch.full((2, 3, 2), 5)}, "candidates holds 5, but its indices must be from 0 to 4"),
        ({"candidates": torch.full((2, 3, 2), -2)}, "candidates holds -2"),
        (
            {"query": torch.ones(2, 4), "candidates": torch.ones(2, 1, 3).long()},
            r"write `candidates.squeeze\(-2\)`",
        ),
        (
            {"query": torch.ones(2, 1, 4), "candidates": torch.ones(2, 3).long()},
            r"write `candidates.unsqueeze\(-2\)`",
        ),
        ({"temperature": 0}, "temperature is 0"),
        ({"temperature": torch.tensor(2.0)}, "temperature is tensor"),
        ({"clip": -1}, "clip is -1"),
        ({"dropout_p": 2}, "dropout_p is 2"),
    ],
)
def test_additive_attention(change, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        pf.additive_attention(**GOOD | change)


def cross_entropy(target, **options):
    return pf.pointer_cross_entropy(GOOD["query"], GOOD["key"], GOOD["v"], target, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cross_entropy(torch.full((2, 3), 5)), "target holds 5"),
        (lambda: cross_entropy(torch.full((2, 3), 2**40), no_repeat=True), "target holds 1099511627776"),
        (lambda: cross_entropy(torch.zeros(2).long()), r"target has shape \[2\], but must be \[2, 3\]"),
        (lambda: cross_entropy(torch.zeros(2, 3).long(), reduction="avg"), "reduction is 'avg'"),
        (lambda: pf.masked_softmax(torch.ones(2, 3), torch.ones(3).bool()), r"mask\[None\]"),
        (lambda: pf.masked_softmax(torch.ones(2, 3), torch.ones(2, 3).byte()), "mask != 0"),
        (lambda: pf.masked_softmax(torch.ones(2, 3), dim=2), "dim is 2"),
        (lambda: pf.masked_softmax(torch.ones([2] * 10)), "at most 8 leading dimensions"),
        (lambda: pf.masked_sample(torch.ones(2).long()), "logits is torch.int64"),
        (lambda: pf.masked_softmax(torch.ones(2, dtype=torch.cfloat).conj().imag), "resolve_neg"),
        (lambda: pf.prepare_keys(torch.ones(2)), r"key has shape \[2\]"),
        (
            lambda: pf.beam_step(torch.ones(2, 3), torch.ones(2, 4, 5), 2),
            r"scores has shape \[2, 3\], but must be \[2, 4\]",
        ),
        (lambda: pf.beam_step(torch.ones(2, 3), torch.ones(2, 3, 5), 0), "width is 0"),
    ],
)
def test_other_ops(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call()


def test_an_index_out_of_range_on_a_worker_thread(threads):
    threads(2)
    candidates = torch.zeros(4000, 8).long()
    candidates[-1, -1] = 9
    with pytest.raises(IndexError, match="candidates holds 9"):
        pf.additive_scores(torch.ones(4000, 64), torch.ones(9, 64), torch.ones(64), candidates=candidates)
