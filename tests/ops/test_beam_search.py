import dataclasses
import itertools
import math
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf

END = 0


def table_model(table):
    """log_probs from table[instance, token before last, last token], with nested state."""

    def step(tokens, state):
        instance, (before,) = state["instance"], state["history"]
        return table[instance, before, tokens], {**state, "history": [tokens]}

    batch = len(table)
    return step, {"instance": torch.arange(batch), "history": [torch.ones(batch).long()], "note": "shared"}


def rescore(table, tokens):
    padded = [1, 1, *tokens]
    return sum(table[tuple(padded[i : i + 3])].item() for i in range(len(tokens)))


def unpadded(row):
    return [token for token in row.tolist() if token >= 0]


@pytest.mark.parametrize("penalty", [0.0, 1.0, -0.5])
def test_a_wide_beam_finds_the_best_finished_sequences(penalty):
    table = torch.randn(3, 3, 3, 3).log_softmax(-1)
    found = pf.beam_search(
        *table_model(table), start=1, width=81, max_steps=5, end=END, length_penalty=penalty, n_best=4
    )
    every = [[*body, END] for length in range(5) for body in itertools.product([1, 2], repeat=length)]
    for instance in range(3):
        best = sorted(every, key=lambda tokens: -rescore(table[instance], tokens) / len(tokens) ** penalty)[
            :4
        ]
        assert [unpadded(row) for row in found.indices[instance]] == best
        assert_close(
            found.log_prob[instance], torch.tensor([rescore(table[instance], tokens) for tokens in best])
        )
    assert found.finished.all()
    assert_close(found.score, found.log_prob / (found.indices >= 0).sum(-1) ** penalty)


@pytest.mark.parametrize("end", [None, END])
def test_width_one_is_greedy(end):
    table = torch.randn(20, 4, 4, 4).log_softmax(-1)
    found = pf.beam_search(*table_model(table), start=1, width=1, max_steps=6, end=end, length_penalty=1.0)
    for instance in range(20):
        tokens = [1, 1]
        while len(tokens) < 8 and tokens[-1] != end:
            tokens.append(table[instance, tokens[-2], tokens[-1]].argmax().item())
        assert unpadded(found.indices[instance]) == tokens[2:]
        assert found.finished[instance] == (tokens[-1] == end)


def test_state_follows_the_survivors():
    table = torch.rand(1, 4, 4, 4).log_softmax(-1)
    table[0, 1, 1] = torch.tensor([0, 0, 0.6, 0.4]).log()
    table[0, 1, 2] = torch.tensor([0.25] * 4).log()
    table[0, 1, 3] = torch.tensor([0.5, 0.5, 0, 0]).log()
    found = pf.beam_search(*table_model(table), start=1, width=2, max_steps=4, n_best=2)
    assert found.indices[0, :, 0].tolist() == [3, 3]
    assert_close(
        found.log_prob[0], torch.tensor([rescore(table[0], row.tolist()) for row in found.indices[0]])
    )


def test_unfinished_and_missing_results_are_flagged():
    table = torch.zeros(1, 4, 4, 4)
    table[0, 1, 1, END], table[0, 1, 1, 2], table[0, 1, 2, 3], table[0, 2, 3, END] = 0.7, 0.3, 1, 1

    def search(steps):
        return pf.beam_search(*table_model(table.log()), start=1, width=3, max_steps=steps, end=END, n_best=3)

    for steps, second, finished in [(9, [2, 3, END], True), (2, [2, 3], False)]:
        found = search(steps)
        assert [unpadded(row) for row in found.indices[0]] == [[END], second, []]
        assert found.finished.tolist() == [[True, finished, False]]
        assert_close(found.log_prob[0], torch.tensor([math.log(0.7), math.log(0.3), -math.inf]))


def test_log_probabilities_are_differentiable():
    table = torch.randn(1, 3, 3, 3, requires_grad=True)
    found = pf.beam_search(*table_model(table), start=1, width=2, max_steps=3)
    found.log_prob.backward()
    assert (table.grad * table).sum().item() == pytest.approx(found.log_prob.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_best": 3}, "n_best is 3"),
        ({"end": 5}, "end is 5"),
        ({"state": (torch.zeros(2), torch.zeros(1, 2))}, "first dimension must be 2"),
        (
            {"state": SimpleNamespace(cache=[(torch.zeros(1, 2),)])},
            "SimpleNamespace, whose tensors cannot follow",
        ),
        ({"step": lambda tokens, state: (torch.zeros(3), state)}, r"must return \[2, tokens\]"),
    ],
)
def test_mistakes_are_named(change, message):
    call = {"step": lambda tokens, state: (torch.zeros(len(tokens), 3), state), "state": None} | change
    with pytest.raises((TypeError, ValueError), match=message):
        pf.beam_search(**call, start=0, width=2, max_steps=2)


def test_a_dataclass_follows_the_beams():
    @dataclasses.dataclass(frozen=True, slots=True)
    class State:
        inner: dict

    table = torch.randn(3, 4, 4, 4).log_softmax(-1)
    step, state = table_model(table)

    def wrapped(tokens, state):
        log_probs, inner = step(tokens, state.inner)
        return log_probs, State(inner)

    options = {"start": 1, "width": 3, "max_steps": 6}
    assert_close(pf.beam_search(wrapped, State(state), **options), pf.beam_search(step, state, **options))
