"""Faults that users of similar software have met, each on its smallest input and by every way in."""

import itertools
import json
import math
import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.bench.comparison import peak_bytes
from ptr_fast.cli.main import main

SOLVERS = {
    "default": {},
    "time limit": {"time_limit": 600},
    "default start": {"polish": False},
    "greedy network": {"model": "tsp", "polish": False},
    "beam": {"model": "tsp", "beam": 24, "polish": False},
    "beam and polish": {"model": "tsp", "beam": 24},
    "rounds": {"model": "tsp-large", "polish": False},
    "rounds and polish": {"model": "tsp-large"},
}
FEW_CITIES = [([(5, 5)], 0), ([(0, 0), (3, 4)], 10), ([(0, 0), (3, 0), (0, 4)], 12)]
SMALL_SQUARE = [(0, 0), (0.3, 0.3), (0.3, 0), (0, 0.3)]
REPEATS = [([(0, 0), (0, 0), (1, 0), (1, 1)], 2 + math.sqrt(2)), ([(2, 2)] * 4, 0)]


def promptly(call, *arguments, **options):
    """A call that hangs fails its test, and leaves the others to run."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(call(*arguments, **options))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(timeout=120)


def leaves(device, *shapes):
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("solver", SOLVERS)
def test_few_repeated_and_close_cities_get_their_optimum_from_every_solver(solver):
    for points, length in [*FEW_CITIES, *REPEATS, (SMALL_SQUARE, 1.2)]:
        tour = promptly(pf.tsp.solve, points, **SOLVERS[solver])
        assert sorted(tour.order) == list(range(len(points))) and tour.length == pytest.approx(length)


@pytest.mark.parametrize("cities", [1, 2, 3])
def test_no_decoder_or_search_hangs_under_four_cities(cities):
    x = torch.rand(1, cities, 2)
    everything = torch.ones(1, 1, 1, dtype=torch.bool)
    orders = [
        promptly(model.decode, x, allowed=allowed, **options).indices[0]
        for model in (pf.PointerNet(2, 8), pf.Seq2Seq(2, cities, 8))
        for allowed in (None, lambda _: everything)
        for options in ({}, {"beam": 8}, {"sample": True})
    ]
    orders += [
        promptly(pf.tsp.solve_batch, x)[0],
        promptly(pf.tasks.tsp.exact, x)[0],
        promptly(pf.tsp.solve, x[0], closed=False, start=0).order,
        promptly(pf.tsp.solve, distances=1 - np.eye(cities)).order,
    ]
    assert all(sorted(order.tolist()) == list(range(cities)) for order in orders)


def test_a_small_square_in_a_file_is_not_rounded(tmp_path, capsys):
    np.savetxt(tmp_path / "square.csv", SMALL_SQUARE, "%g", ",", header="x,y", comments="")
    assert main(["tsp", str(tmp_path / "square.csv"), "--json"]) == 0
    tour = json.loads(capsys.readouterr().out)
    assert tour["length"] == pytest.approx(1.2)
    assert abs(tour["order"].index(0) - tour["order"].index(1)) == 2  # no diagonal is an edge


@pytest.mark.parametrize("solver", [name for name in SOLVERS if "polish" in SOLVERS[name]])
def test_a_network_gives_the_same_tour_in_other_units(solver):
    points = np.random.default_rng(0).random((6, 2))
    plain, moved = (pf.tsp.solve(p, **SOLVERS[solver]) for p in (points, 1000 * points + 500))
    assert moved.order.tolist() == plain.order.tolist() and moved.length == pytest.approx(1000 * plain.length)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_mask_of_three_cities_edited_after_each_step(prepared, device):
    pointer, (queries, cities) = pf.nn.Pointer(4, 2, 8, device=device), leaves(device, (3, 1, 4), (1, 3, 2))

    def gradients(passed):
        keys = pointer.prepare_keys(cities) if prepared else cities
        mask, total = torch.ones(1, 3, dtype=torch.bool, device=device), 0
        for query, city in zip(queries, [1, 2, 0], strict=True):
            total = total + pointer(query, keys, passed(mask))[0, city]
            mask[0, city] = False
        return torch.autograd.grad(total, [queries, cities, *pointer.parameters()])

    assert_close(gradients(lambda mask: mask), gradients(torch.clone), atol=0, rtol=0)


def test_a_fully_masked_row_outside_the_loss(device):
    query, key, value, v = inputs = leaves(device, (2, 4), (2, 2, 4), (2, 2, 3), (4,))
    mask = torch.tensor([[True, True], [False, False]], device=device)
    outputs = [
        *pf.additive_attention(query, key, value, v, mask, need_weights=True),
        pf.masked_softmax(pf.additive_scores(query, key, v), mask),
        pf.pointer_log_probs(query, key, v, mask).exp(),
    ]
    gradients = torch.autograd.grad(sum(output[0, 0] for output in outputs), inputs)
    assert all(tensor.isfinite().all() for tensor in [*outputs, *gradients])
    assert not any(output[1].any() for output in outputs)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["key", "value"])
def test_the_second_of_two_keys_is_masked_and_not_finite(where, poison, device):
    inputs = dict(
        zip(["query", "key", "value", "v"], leaves(device, (1, 4), (1, 2, 4), (1, 2, 3), (4,)), strict=True)
    )
    mask = torch.tensor([[True, False]], device=device)

    def results(filling):
        inputs[where].data[0, 1] = filling
        context, weights = pf.additive_attention(**inputs, mask=mask, need_weights=True)
        return [context, weights, *torch.autograd.grad(context.sum(), list(inputs.values()))]

    assert_close(results(poison), results(0.0))


@pytest.mark.parametrize(
    ("scores", "dtype"), [([1, 2], torch.float16), ([-60000, 0], torch.float16), ([0, 200], torch.float32)]
)
def test_fused_attention_masks_before_its_softmax(scores, dtype, device):
    # A saturated tanh makes each key's score its own entry of v.
    v, key = torch.tensor(scores).to(device, dtype), 20 * torch.eye(2).to(device, dtype)[None]
    query, mask = torch.zeros_like(v)[None], torch.tensor([[True, False]], device=device)
    assert_close(pf.additive_scores(query, key, v)[0], v, atol=1e-4, rtol=0)
    assert pf.additive_attention(query, key, key, v, mask, need_weights=True)[1].tolist() == [[1, 0]]
    assert pf.pointer_log_probs(query, key, v, mask).tolist() == [[0, -math.inf]]


def test_the_search_goes_on_until_both_of_two_results_end():
    end, following = 0, torch.tensor([[1, 0, 0, 0], [0.7, 0, 0.3, 0], [0, 0, 0, 1], [1, 0, 0, 0]]).log()

    def step(tokens, state):
        return following[tokens], state

    for steps, second in [(9, [2, 3, end]), (2, [2, 3])]:
        found = pf.beam_search(step, torch.zeros(1), start=1, width=2, max_steps=steps, end=end, n_best=2)
        assert [row[row >= 0].tolist() for row in found.indices[0]] == [[end], second]
        assert found.finished.tolist() == [[True, second[-1] == end]]


def test_a_beam_of_exactly_120_holds_every_order_of_five_cities(device):
    found = pf.PointerNet(2, 8).to(device).decode(torch.rand(1, 5, 2).to(device), beam=120, n_best=120)
    assert sorted(map(tuple, found.indices[0].tolist())) == list(itertools.permutations(range(5)))
    assert found.log_prob.exp().sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the high-water mark in /proc")
def test_scores_of_8_mib_take_little_more(threads):
    threads(2)
    query, key, v = torch.randn(8, 512, 256), torch.randn(8, 512, 256), torch.randn(256)
    pf.additive_scores(query[:1], key[:1], v)  # pages the code in
    assert peak_bytes(lambda: pf.additive_scores(query, key, v), query.device) < 3 * 8 * 2**20
