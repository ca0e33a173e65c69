"""The twins that everything else is judged by, against the definitions written as loops."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf


@pytest.mark.parametrize("with_candidates", [False, True])
def test_additive_ops_follow_their_definitions(with_candidates):
    batch, heads, steps, keys, hidden, slots = 2, 3, 4, 6, 5, 3 if with_candidates else 6
    shapes = [
        (batch, heads, steps, hidden),
        (batch, heads, keys, hidden),
        (heads, hidden),
        (batch, 1, keys, 2),
    ]
    query, key, v, value = (torch.randn(shape).double() for shape in shapes)
    features, weight = torch.randn(batch, 1, steps, slots, 2).double(), torch.randn(heads, 2, hidden).double()
    bias, mask = torch.randn(steps, slots).double(), torch.rand(batch, 1, steps, slots) < 0.8
    candidates = torch.randint(-1, keys, (batch, 1, steps, slots)) if with_candidates else None
    target = torch.randint(-1, slots, (batch, heads, steps))
    extras = {"features": features, "feature_weight": weight, "candidates": candidates}
    options = {"clip": 3.0, "temperature": 0.5, "bias": bias, **extras}

    scores = pf.additive_scores(query, key, v, **extras)
    log_probs = pf.pointer_log_probs(query, key, v, mask, **options)
    context, weights = pf.additive_attention(query, key, value, v, mask, need_weights=True, **options)
    losses = pf.pointer_cross_entropy(
        query, key, v, target, mask, no_repeat=True, reduction="none", **options
    )

    for b, h in itertools.product(range(batch), range(heads)):
        taken = set()
        for t in range(steps):
            key_of = candidates[b, 0, t].tolist() if with_candidates else range(keys)
            terms = {}
            for s, k in enumerate(key_of):
                score = (
                    v[h] @ (query[b, h, t] + key[b, h, k] + features[b, 0, t, s] @ weight[h]).tanh()
                ).item()
                assert scores[b, h, t, s].item() == pytest.approx(score if k >= 0 else -math.inf)
                if k >= 0 and mask[b, 0, t, s]:
                    terms[s] = math.exp(3 * math.tanh(score) / 0.5 + bias[t, s])
            expected = torch.tensor(
                [terms[s] / sum(terms.values()) if s in terms else 0 for s in range(slots)],
                dtype=torch.float64,
            )
            assert_close(weights[b, h, t], expected)
            assert_close(log_probs[b, h, t], expected.log())
            assert_close(context[b, h, t], expected @ value[b, 0, list(key_of)])

            slot, terms = target[b, h, t].item(), {s: x for s, x in terms.items() if key_of[s] not in taken}
            loss = (
                0 if slot < 0 else math.log(sum(terms.values()) / terms[slot]) if slot in terms else math.inf
            )
            assert losses[b, h, t].item() == pytest.approx(loss)
            taken |= {key_of[slot]} if slot >= 0 else set()


def test_twins_pass_gradcheck_twice():
    inputs = [
        torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 4), (2, 5, 4), (2, 5, 2), (4,)]
    ]
    mask = torch.tensor([[[True, False, True, True, False]], [[False] * 5]])

    def context(*inputs):
        return pf.additive_attention(*inputs, mask, clip=2.0)[0]

    assert torch.autograd.gradcheck(context, inputs) and torch.autograd.gradgradcheck(context, inputs)


def test_beam_step_equals_a_sorted_list():
    scores, log_probs = torch.randint(-2, 0, (1, 3)).double(), torch.randint(-2, 0, (1, 3, 4)).double()
    ranked = sorted((-(scores[0, k] + log_probs[0, k, s]).item(), k, s) for k in range(3) for s in range(4))
    best, parent, token = (part[0].tolist() for part in pf.beam_step(scores, log_probs, 7))
    assert list(zip([-x for x in best], parent, token, strict=True)) == ranked[:7]
