import copy
import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from tests.models.decoding import anything, points

CONFIGS = [
    {"hidden_size": 16},
    {"hidden_size": 37, "glimpses": 1, "clip": 10.0},
    {"hidden_size": 20, "glimpses": 2, "encoder": "transformer", "layers": 1},
]


def make(config, sharpness=6):
    model = pf.PointerNet(3, **config)
    with torch.no_grad():  # an untrained model is close to uniform, and so full of near-ties
        for name, parameter in model.named_parameters():
            if name.startswith(("pointer", "glimpse")):
                parameter *= sharpness**0.5
    return model


@pytest.fixture(params=CONFIGS, ids=str)
def model(request, device):
    return make(request.param).to(device)


def plain_log_likelihood(model, x, order):
    """One instance in float64, with none of the ops."""
    model = copy.deepcopy(model).cpu().double()
    items, summary, inputs = model.encoder(x[None].cpu().double(), None)
    state, current, total, remaining = (
        (summary[None], summary[None]),
        model.first_input,
        0,
        list(range(len(x))),
    )

    def scores(layer, query):
        return torch.tanh(layer.query(query) + layer.key(items[0, remaining])) @ layer.v

    for item in order:
        hidden, state = model.decoder(current[None, None], state)
        query = hidden = hidden[0, 0]
        for _ in range(model.glimpses):
            query = hidden + scores(model.glimpse, query).softmax(0) @ model.glimpse.key(items[0, remaining])
        logits = scores(model.pointer, query)
        logits = model.clip * logits.tanh() if model.clip else logits
        total = total + logits.log_softmax(0)[remaining.index(item)]
        remaining.remove(item)
        current = inputs[0, item]
    return total, model


def test_log_likelihood_and_its_gradients_match_plain_pytorch(model):
    x, order = points(model, 1, 7), torch.randperm(7)
    found = model.log_likelihood(x, order[None].to(x.device))[0]
    expected, plain = plain_log_likelihood(model, x[0], order.tolist())
    found.backward(), expected.backward()
    assert_close(found.cpu().double(), expected, atol=1e-4, rtol=0)
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad.cpu().double(), theirs.grad, atol=2e-4, rtol=1e-3)


def test_evaluation_mode_has_the_same_gradients(device):
    model = make(CONFIGS[0]).to(device)
    x, order = points(model, 1, 4), torch.randperm(4, device=device)[None]
    grads = [
        torch.autograd.grad(model.train(mode).loss(x, order), list(model.parameters()))
        for mode in (True, False)
    ]
    assert_close(*grads)


@pytest.mark.parametrize("allowed", [None, anything])
def test_a_beam_as_wide_as_the_space_is_brute_force(model, allowed):
    x = points(model, 2, 5)
    orders = torch.tensor(list(itertools.permutations(range(5))), device=x.device)
    exact = model.log_likelihood(x, orders.expand(2, -1, -1)).detach()
    assert_close(exact.exp().sum(1).cpu(), torch.ones(2))
    found = model.decode(x, beam=125, n_best=125, allowed=allowed)
    assert_close(found.log_prob[:, :120], exact.sort(descending=True).values, atol=1e-4, rtol=1e-5)
    assert torch.equal(found.indices[:, 0], orders[exact.argmax(1)])
    assert all(len(set(map(tuple, rows[:120].tolist()))) == 120 for rows in found.indices)
    assert (found.indices[:, 120:] == -1).all() and (found.log_prob[:, 120:] == -math.inf).all()


def test_width_one_is_greedy(model):
    x, order = points(model, 1, 5), []
    for _ in range(5):
        rest = [item for item in range(5) if item not in order]
        order.append(max(rest, key=lambda item: plain_log_likelihood(model, x[0], [*order, item])[0].item()))
    assert model.decode(x).indices.tolist() == [order]


@pytest.mark.parametrize(
    "options", [{}, {"beam": 5, "n_best": 3}, {"sample": True, "num_samples": 7, "temperature": 0.7}], ids=str
)
def test_both_loops_agree_and_report_the_teacher_forced_probability(model, options):
    x, lengths = points(model, 15, 19), [19, 0, 1, 2, 3, *range(10, 20)]
    results = []
    for allowed in (None, anything):
        generator = torch.Generator(x.device).manual_seed(1)
        results.append(model.decode(x, lengths, allowed=allowed, generator=generator, **options))
    fast, slow = results
    assert torch.equal(fast.indices, slow.indices)
    assert_close(fast.log_prob, slow.log_prob, atol=1e-4, rtol=1e-5)
    again = model.log_likelihood(x, fast.indices, lengths, temperature=options.get("temperature", 1.0))
    real = fast.log_prob > -math.inf
    assert_close(again[real], fast.log_prob[real], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("beam", [1, 4])
def test_mixed_lengths_equal_each_instance_alone(model, beam):
    x = points(model, 2, 5)
    x[0, 3:] = math.nan
    together = model.decode(x, [3, 5], beam=beam)
    for row, length in enumerate([3, 5]):
        alone = model.decode(x[row : row + 1, :length], beam=beam)
        assert together.indices[row].tolist() == alone.indices[0].tolist() + [-1] * (5 - length)
        assert_close(together.log_prob[row], alone.log_prob[0], atol=1e-5, rtol=1e-5)
    model.loss(x, together.indices, [3, 5]).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_samples_follow_the_distribution(device):
    model = make(CONFIGS[1], sharpness=2).to(device)
    x = points(model, 1, 3)
    orders, counts = (
        model.decode(x, sample=True, num_samples=20_000).indices[0].unique(dim=0, return_counts=True)
    )
    assert_close(counts / 20_000, model.log_likelihood(x, orders[None])[0].exp(), atol=0.015, rtol=0)


@pytest.mark.parametrize("allowed", [None, anything])
@pytest.mark.parametrize("options", [{}, {"beam": 3}, {"sample": True}], ids=str)
@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (2, 1), (2, 2), (2, 3)], ids=str)
def test_tiny_inputs(model, shape, options, allowed):
    x = points(model, *shape)
    found = model.decode(x, allowed=allowed, **options)
    assert found.indices.sort().values.tolist() == [list(range(shape[1]))] * shape[0]
    assert_close(found.log_prob, model.log_likelihood(x, found.indices), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"beam": 3}, {"sample": True}], ids=str)
def test_allowed_constrains_the_order(options):
    model, items = make(CONFIGS[1]), torch.arange(6)
    x = points(model, 4, 6)

    def in_turns(chosen):
        return (items % 2 == chosen.shape[2] % 2)[None, None]

    alternating = model.decode(x, allowed=in_turns, **options)
    assert_close(model.log_likelihood(x, alternating.indices, allowed=in_turns), alternating.log_prob)
    assert (alternating.indices % 2 == items % 2).all()
    ascending = lambda chosen: items == (chosen[..., -1:] + 1 if chosen.shape[2] else torch.zeros(1, 1, 1))  # noqa: E731
    forced = model.decode(x, allowed=ascending, **options)
    assert (forced.indices == items).all() and (forced.log_prob == 0).all()
    stuck = model.decode(x, allowed=lambda _: (items < 3)[None, None], **options)
    assert (stuck.indices == -1).all() and (stuck.log_prob == -math.inf).all()


@pytest.mark.parametrize("sharpness", [1e-4, 400, 1e5])
def test_native_loop_in_every_form_of_the_kernel(device, sharpness):
    model = make({"hidden_size": 33}, sharpness).to(device)
    x = points(model, 3, 9)
    found = model.decode(x, sample=True)
    expected = torch.stack(
        [plain_log_likelihood(model, *pair)[0] for pair in zip(x, found.indices.tolist(), strict=True)]
    )
    assert_close(found.log_prob.cpu().double(), expected, atol=1e-4 * max(1, sharpness**0.5), rtol=0)


def test_nan_input_shows_as_nan_and_spares_the_others(model):
    x = points(model, 2, 6)
    x[0, 2, 1] = math.nan
    for options in ({}, {"beam": 3}, {"sample": True}):
        found = model.decode(x, **options)
        assert found.log_prob.isnan().tolist() == [True, False]
        assert found.indices.sort().values.tolist() == [list(range(6))] * 2


def test_impossible_and_ignored_targets():
    model = make(CONFIGS[1])
    x = points(model, 1, 4)
    score = lambda *target: model.log_likelihood(x, torch.tensor([target]), [3]).item()  # noqa: E731
    assert score(0, 0) == score(3) == -math.inf
    assert score(2, -1, 0) == pytest.approx(score(2, 0))
    with pytest.raises(IndexError, match="target holds 4"):
        score(4)


@pytest.mark.parametrize("config", CONFIGS, ids=str)
def test_other_precisions(config):
    model = make(config, sharpness=1)
    x = points(model, 3, 6)
    found = model.decode(x, beam=2)
    with torch.autocast("cpu"):
        assert model.decode(x).log_prob.dtype == torch.float32
        assert_close(model.log_likelihood(x, found.indices), found.log_prob, atol=0.2, rtol=0)
    assert_close(
        model.double().decode(x.double(), beam=2).log_prob.float(), found.log_prob, atol=1e-4, rtol=0
    )
    assert_close(model.bfloat16().decode(x.bfloat16(), beam=2).log_prob, found.log_prob, atol=0.5, rtol=0)


def test_results_do_not_depend_on_the_thread_count(threads):
    model = make(CONFIGS[1])
    x, results = points(model, 29, 23), []
    for count in (1, 3):
        threads(count)
        torch.manual_seed(0)
        results.append((model.decode(x, beam=3).indices, model.decode(x, sample=True, num_samples=5).indices))
    assert_close(*results)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.decode(x[0]), r"x has shape \[4, 3\], but must be \[B, n, 3\]"),
        (lambda m, x: m.decode(x.double()), "x is torch.float64"),
        (lambda m, x: m.decode(x, [5, 1]), "lengths run from 1 to 5"),
        (lambda m, x: m.decode(x, [1]), r"lengths has shape \[1\]"),
        (lambda m, x: m.decode(x, beam=10**12), "too many"),
        (lambda m, x: m.decode(x, beam=0), "beam is 0"),
        (lambda m, x: m.decode(x, beam=2, n_best=3), "n_best is 3"),
        (lambda m, x: m.decode(x, beam=2, sample=True), "either"),
        (lambda m, x: m.decode(x, allowed=lambda _: torch.ones(4)), "allowed must return"),
        (lambda m, x: m.loss(x, torch.zeros(2, 4)), "target is torch.float32"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(pf.PointerNet(3, 8), torch.rand(2, 4, 3))


def test_functional_call():
    model, other, target = make(CONFIGS[1]), make(CONFIGS[1]), torch.rand(2, 4).argsort()
    x = points(model, 2, 4)
    assert_close(torch.func.functional_call(model, dict(other.state_dict()), (x, target)), other(x, target))
