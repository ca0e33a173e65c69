"""End tokens, groups, bearings and own choices, for PointerNet and the baselines."""

import copy
import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from tests.models.decoding import anything, points

POINTERS = [
    {"hidden_size": 18, "encoder": "bilstm", "layers": 2, "end_token": True},
    {"hidden_size": 13, "relative": 2, "glimpses": 1},
    {"hidden_size": 20, "encoder": "transformer", "layers": 1, "end_token": True, "relative": 1, "clip": 5},
    {
        "hidden_size": 35,
        "end_token": True,
        "group_size": 2,
        "groups_per_item": 1,
        "relative": 3,
        "glimpses": 2,
    },
    {"hidden_size": 8, "end_token": True, "group_size": 1, "groups_per_item": 1},
]
BASELINES = [
    {"items": 3},
    {"items": 3, "attention": True, "end_token": True},
    {"items": 3, "attention": True, "end_token": True, "group_size": 2, "groups_per_item": 1},
]


def make(config):
    model = pf.Seq2Seq(2, hidden_size=12, **config) if "items" in config else pf.PointerNet(2, **config)
    with torch.no_grad():  # an untrained model is close to uniform, and so full of near-ties
        for name, parameter in model.named_parameters():
            if name.startswith(("pointer", "glimpse", "output")):
                parameter *= 2.5
    return model


@pytest.fixture(params=POINTERS, ids=str)
def pointer(request, device):
    return make(request.param).to(device)


def every_sequence(config, n):
    if size := config["group_size"]:
        groups = list(itertools.permutations(range(n), size))
        counts = range(n * config["groups_per_item"] + 1)
        return [sum(chosen, ()) for count in counts for chosen in itertools.product(groups, repeat=count)]
    return [
        s
        for count in (range(n + 1) if config["end_token"] else [n])
        for s in itertools.permutations(range(n), count)
    ]


def as_target(sequences):
    width = max(map(len, sequences))
    return torch.tensor([[*sequence, *[-1] * (width - len(sequence))] for sequence in sequences])


def plain_log_likelihood(model, x, order, feed_own=False):
    """One instance in float64, one choice at a time, with none of the ops."""
    model, x, n = copy.deepcopy(model).cpu().double(), x.cpu().double(), len(x)
    config, size = model.config, model.config["group_size"]
    items, summary, inputs = model.encoder(x[None], None)
    slots = torch.cat([items[0], model.end[None]]) if config["end_token"] else items[0]
    state, fed, total = (summary[None], summary[None]), [], 0

    def seen(slot):
        parts = [torch.zeros(3, dtype=torch.float64)] * max(0, model.relative - len(fed))
        for item in fed[-model.relative :]:
            offset = x[slot if slot < n else fed[0]] - x[item]
            distance = math.hypot(*offset, 1e-7)
            parts.append(torch.tensor([*(offset / distance), math.log(distance) / 4]))
        return torch.cat(parts)

    def scores(layer, query, choices):
        sums = layer.query(query) + layer.key(slots[choices])
        if model.relative:
            sums = sums + torch.stack([seen(slot) for slot in choices]) @ layer.feature_weight
        return sums.tanh() @ layer.v

    for step, slot in enumerate([*order, n] if config["end_token"] else order):
        taken = order[step - step % size : step] if size else order[:step]
        full = size and step == n * size * config["groups_per_item"]
        choices = [item for item in range(n) if item not in taken and not full]
        choices += [n] * (config["end_token"] and not (size and step % size))
        hidden, state = model.decoder((inputs[0, fed[-1]] if fed else model.first_input)[None, None], state)
        query = hidden = hidden[0, 0]
        for _ in range(model.glimpses):
            query = hidden + scores(model.glimpse, query, choices).softmax(0) @ model.glimpse.key(
                slots[choices]
            )
        logits = scores(model.pointer, query, choices)
        logits = model.clip * logits.tanh() if model.clip else logits
        total = total + logits.log_softmax(0)[choices.index(slot)]
        fed.append(max(choices, key=lambda c: (c < n, logits[choices.index(c)])) if feed_own else slot)
    return total, model


@pytest.mark.parametrize("own", [0, 1])
def test_the_loss_and_its_gradients_match_plain_pytorch(pointer, own):
    x = points(pointer, 1, 7)
    order = [4, 1, 1, 6, 0, 4] if pointer.config["group_size"] else [4, 1, 6, 0, 3]
    found = pointer.loss(x, as_target([order]).to(x.device), own_choices=own)
    total, plain = plain_log_likelihood(pointer, x[0], order, own)
    expected = -total / (len(order) + pointer.config["end_token"])
    found.backward(), expected.backward()
    assert_close(found.cpu().double(), expected, atol=2e-5, rtol=0)
    for ours, theirs in zip(pointer.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad.cpu().double(), theirs.grad, atol=5e-5, rtol=1e-3)


def test_scheduled_sampling_mixes_the_two_ways_of_feeding():
    model = make(POINTERS[1])
    x = points(model, 1, 5).expand(4000, -1, -1)
    target = torch.tensor([(int(model.decode(x[:1]).indices[0, 0]) + i) % 5 for i in (1, 2)]).expand(4000, -1)
    teacher, mixed, own = (model.loss(x, target, own_choices=share).item() for share in (0, 0.3, 1))
    assert (mixed - teacher) / (own - teacher) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("allowed", [None, anything])
@pytest.mark.parametrize("config", POINTERS + BASELINES, ids=str)
def test_a_beam_as_wide_as_the_space_is_brute_force(config, device, allowed):
    model = make(config).to(device)
    x = points(model, 2, 3)
    every = as_target(every_sequence(model.config, 3)).to(device)
    exact, count = model.log_likelihood(x, every.expand(2, -1, -1)).detach(), len(every)
    assert_close(exact.exp().sum(1).cpu(), torch.ones(2))
    found = model.decode(x, beam=count + 2, n_best=count + 2, allowed=allowed)
    assert_close(found.log_prob[:, :count], exact.sort(descending=True).values, atol=1e-4, rtol=1e-5)
    assert_close(
        model.log_likelihood(x, found.indices[:, :count]), found.log_prob[:, :count], atol=1e-4, rtol=1e-5
    )
    assert (found.indices[:, count:] == -1).all() and (found.log_prob[:, count:] == -math.inf).all()
    assert torch.equal(model.decode(x, beam=count, allowed=allowed).indices, every[exact.argmax(1)])


@pytest.mark.parametrize(
    "options", [{}, {"beam": 5, "n_best": 3}, {"sample": True, "num_samples": 4, "temperature": 0.7}], ids=str
)
def test_both_loops_agree_on_mixed_lengths(pointer, options):
    x, lengths = points(pointer, 8, 10), [10, 0, 1, 2, 3, 7, 8, 9]
    x[4, 3:] = math.nan
    fast, slow = (
        pointer.decode(
            x, lengths, allowed=allowed, generator=torch.Generator(x.device).manual_seed(1), **options
        )
        for allowed in (None, anything)
    )
    assert torch.equal(fast.indices, slow.indices)
    assert_close(fast.log_prob, slow.log_prob, atol=1e-4, rtol=1e-5)
    again = pointer.log_likelihood(x, fast.indices, lengths, temperature=options.get("temperature", 1.0))
    real = fast.log_prob > -math.inf
    assert_close(again[real], fast.log_prob[real], atol=1e-4, rtol=1e-5)
    assert_close(
        pointer.log_likelihood(x[4:5, :3], fast.indices[4:5], temperature=options.get("temperature", 1.0)),
        again[4:5],
    )


@pytest.mark.parametrize("config", [POINTERS[3], BASELINES[1]], ids=str)
def test_samples_follow_the_distribution(config):
    model = make(config)
    x = points(model, 1, 3)
    drawn, counts = (
        model.decode(x, sample=True, num_samples=8000).indices[0].unique(dim=0, return_counts=True)
    )
    assert_close(counts / 8000, model.log_likelihood(x, drawn[None])[0].exp(), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "options", [{}, {"beam": 3}, {"sample": True}, {"allowed": anything}], ids=lambda o: str(*o)
)
@pytest.mark.parametrize("config", POINTERS, ids=str)
def test_tiny_inputs(config, options):
    model = make(config)
    for shape in [(0, 4), (2, 0), (2, 1), (2, 2)]:
        x = points(model, *shape)
        found = model.decode(x, **options)
        assert_close(found.log_prob, model.log_likelihood(x, found.indices), atol=1e-5, rtol=1e-5)


def test_targets_that_break_the_rules_are_impossible():
    model = make(POINTERS[3])
    x = points(model, 1, 2)
    half_a_group, repeat_inside, too_long, fine = model.log_likelihood(
        x, as_target([[0], [1, 1], [0, 1] * 3, [0, 1] * 2])[None]
    )[0]
    assert half_a_group == repeat_inside == too_long == -math.inf < fine
    with pytest.raises(IndexError, match="the end token is added here"):
        model.loss(x, torch.tensor([[0, 1, 2]]))


def test_allowed_can_hold_back_the_end():
    model = make(POINTERS[0])
    x = points(model, 5, 6)

    def exactly_four(chosen):
        return ((torch.arange(7) == 6) == (chosen.shape[2] == 4))[None, None]

    found = model.decode(x, beam=2, allowed=exactly_four)
    assert ((found.indices >= 0).sum(1) == 4).all()
    assert_close(model.log_likelihood(x, found.indices, allowed=exactly_four), found.log_prob)


@pytest.mark.parametrize("config", POINTERS + BASELINES, ids=str)
def test_checkpoints_and_autocast(config, tmp_path):
    model = make(config)
    x = points(model, 3, 3)
    found = model.decode(x, beam=2)
    pf.save(model, tmp_path / "model.safetensors")
    assert_close(pf.load(tmp_path).decode(x, beam=2), found, atol=0, rtol=0)
    with torch.autocast("cpu"):
        assert_close(model.log_likelihood(x, found.indices), found.log_prob, atol=0.2, rtol=0)
        assert model.loss(x, found.indices, own_choices=0.5).isfinite()


@pytest.mark.parametrize("given", [(torch.rand(1, 4, 2),), (torch.rand(2, 3, 2), [3, 2])])
def test_a_baseline_says_that_it_serves_one_size(given):
    with pytest.raises(ValueError, match="only inputs of exactly 3 items"):
        make(BASELINES[0]).decode(*given)
