import copy
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ptr_fast.models.lstm import LSTM
from ptr_fast.ops import dispatch
from ptr_fast.ops.lstm import lstm


def problem(batch=5, steps=6, inputs=3, size=9, layers=1, both=True, started=True, ragged=True):
    model = LSTM(inputs, size, layers, both)
    x, lengths = torch.randn(batch, steps, inputs), None
    if ragged:
        lengths = torch.randint(steps + 1, (batch,))
        x[torch.arange(steps) >= lengths[:, None]] = torch.nan
    state = tuple(torch.randn(layers * (1 + both), batch, size, requires_grad=True) for _ in range(2))
    return model, x.requires_grad_(), state if started else None, lengths


def row_by_row(model, x, state, lengths):
    """torch's own LSTM on each row's real steps."""
    zeros = x.new_zeros(len(model.all_weights), len(x), model.hidden_size)
    rows = []
    for row, length in enumerate([x.shape[1]] * len(x) if lengths is None else lengths.tolist()):
        last = tuple(part[:, row] for part in state or (zeros, zeros))
        out = x.new_zeros(0, model.hidden_size * (1 + model.bidirectional))
        if length:
            out, last = nn.LSTM.forward(model, x[row, :length], last)
        rows.append((nn.functional.pad(out, (0, 0, 0, x.shape[1] - length)), *last))
    out, hidden, memory = zip(*rows, strict=True)
    return torch.stack(out), (torch.stack(hidden, 1), torch.stack(memory, 1))


def ours(model, x, state, lengths):
    return model.run(x, state, lengths=lengths)


def results(run, model, x, state, lengths, used=(0, 1, 2), twice=False):
    out, last = run(model, x, state, lengths)
    outputs, leaves = [out, *last], [x, *(state or ()), *model.parameters()]
    loss = sum((outputs[i] * torch.arange(outputs[i].numel()).sin().view_as(outputs[i])).sum() for i in used)
    loss = loss + x[:0].sum()
    grads = torch.autograd.grad(loss, leaves, create_graph=twice, materialize_grads=True)
    if twice:
        grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), leaves)
    return [*outputs, *grads]


def assert_right(run, model, x, state, lengths, tolerance=5e-6, **options):
    exact = copy.deepcopy(model).double(), x.double(), state and tuple(part.double() for part in state)
    expected = results(row_by_row, *exact, lengths, **options)
    for got, wanted in zip(results(run, model, x, state, lengths, **options), expected, strict=True):
        scale = float(wanted.detach().abs().max().clamp_min(1)) if wanted.numel() else 1
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("name", [name for name in dispatch.instruction_sets() if "emulated" not in name])
def test_random_layers_match_float64(name):
    pick = random.Random(0).choice
    with dispatch.instruction_set(name):
        for _ in range(30):
            sizes = (
                pick([1, 2, 3, 7, 8, 27, 53]),
                pick([1, 2, 5]),
                pick([1, 2, 19]),
                pick([1, 7, 16, 24, 33, 70]),
            )
            case = problem(*sizes, pick([1, 1, 2]), *(pick([False, True]) for _ in range(3)))
            assert_right(ours, *case, used=pick([(0, 1, 2), (0,), (1,), (2,)]))


@pytest.mark.parametrize("sizes", [(1, 60), (3, 60), (2, 0), (120, 40)])
def test_long_and_empty_sequences(sizes):
    assert_right(ours, *problem(*sizes))


def test_empty_batch():
    model, x, state, lengths = problem(batch=0)
    out, _ = ours(model, x, state, lengths)
    out.sum().backward()
    assert out.shape == (0, 6, 18)
    assert not model.weight_hh_l0.grad.any()


def test_any_strides():
    model, x, state, lengths = problem()
    x, lengths = x.mT.contiguous().mT, lengths.int().repeat_interleave(2)[::2]
    assert_right(ours, model, x, (state[0][:, :1].expand_as(state[0]), state[1]), lengths)


@pytest.mark.parametrize("started", [False, True])
def test_the_path_of_other_devices(started):
    model, x, state, lengths = problem(layers=2, started=started)
    lengths[0] = 0
    assert_right(LSTM._run_in_torch, model, x, state, lengths)


def test_float64_and_half_precision():
    model, x, state, lengths = problem()
    assert_right(ours, model.double(), x.double(), tuple(part.double() for part in state), lengths, 1e-12)
    assert_right(ours, model.bfloat16(), x, state, lengths, 2**-7)
    assert model.outputs(x).dtype == torch.bfloat16


def test_autocast_changes_nothing():
    for case in problem(), problem(120, 40), problem(1, 2, size=400, ragged=False):
        with torch.autocast("cpu"):
            assert_right(ours, *case)


def test_second_derivatives():
    assert_right(ours, *problem(), twice=True)


def test_a_start_that_is_both_states_has_second_derivatives():
    def run(using):
        return lambda model, x, state, lengths: using(model, x, (state[0], state[0]), lengths)

    model, x, state, lengths = problem()
    leaf = state[0]
    found = []
    for using in (ours, row_by_row):
        (grad,) = torch.autograd.grad(run(using)(model, x, state, lengths)[0].sum(), leaf, create_graph=True)
        found.append((grad, *torch.autograd.grad(grad.square().sum(), leaf)))
    torch.testing.assert_close(*found)


def test_torch_func():
    model, x, _, lengths = problem()
    each = torch.func.vmap(torch.func.grad(lambda row, n: model.outputs(row[None], lengths=n[None]).sum()))
    torch.testing.assert_close(
        each(x, lengths), *torch.autograd.grad(model.outputs(x, lengths=lengths).sum(), x)
    )


@pytest.mark.parametrize("fullgraph", [True, False])
def test_compile(fullgraph):
    layer = torch.compile(lstm, backend="aot_eager", fullgraph=True, dynamic=True)

    def run(model, x, state, lengths):
        out, *last = layer(x, model.all_weights, *state, lengths)
        return out, last

    assert_right(run if fullgraph else torch.compile(ours, backend="aot_eager"), *problem())


def test_checkpointing_and_inference_give_the_same_bits():
    case = problem(batch=30, size=40)
    plain = results(ours, *case)
    again = results(lambda *given: checkpoint(ours, *given, use_reentrant=False), *case)
    assert all(map(torch.equal, plain, again))
    with torch.inference_mode():
        assert torch.equal(ours(*case)[0], plain[0])


def test_nan_stays_in_its_row():
    model, x, _, _ = problem(ragged=False, both=False)
    x.detach()[1, 2, 0] = torch.nan
    spoilt = model.outputs(x).isnan()
    assert spoilt[1, 2:].all()
    assert spoilt.sum() == spoilt[1, 2:].sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": torch.tensor([1, 2, 3, 4, 7])}, "from 0 to 6"),
        ({"lengths": torch.tensor([-1, 2, 3, 4, 5])}, "from 0 to 6"),
        ({"lengths": torch.tensor([1])}, r"must be \[5\]"),
        ({"x": torch.zeros(5, 6, 4)}, r"must be \[B, T, 3\]"),
        ({"start": torch.zeros(4, 9)}, r"must be \[2, 5, 9\]"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        LSTM(3, 9, bidirectional=True).outputs(**{"x": torch.zeros(5, 6, 3), **change})
