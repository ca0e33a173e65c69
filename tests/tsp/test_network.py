"""`solve` with the network that decodes in rounds."""

import itertools
import math
import signal

import numpy as np
import pytest
import torch

import ptr_fast as pf
from ptr_fast import tsp
from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.tsp import network, search


def uniform(n, seed=0):
    return np.random.default_rng(seed).random((n, 2))


def names(tour):
    return [stage.name for stage in tour.stages]


def edges_of(order):
    return {frozenset(edge) for edge in itertools.pairwise([*order, order[0]])}


@pytest.fixture(scope="module")
def shipped():
    return pf.load("tsp-large")


def test_without_polish_the_network_decodes_and_then_improves():
    points = uniform(1500)
    tour = tsp.solve(points, polish=False)
    assert names(tour) == ["network", "regions decoded again"]
    assert tour.length == tour.instance.length(tour.order) == tour.stages[1].length < tour.stages[0].length
    # Greedy edges are some 15% over.
    assert tour.length < 1.035 * tsp.solve(points, time_limit=None).length


def test_a_published_optimum(shared, optima):
    assert tsp.solve(shared / "tsplib" / "pcb442.tsp", polish=False).length < 1.04 * optima["pcb442"]


def test_the_weights_matter():
    torch.manual_seed(0)
    points = uniform(300)
    untrained = tsp.solve(points, polish=False, model=RoundPointer(stages=1, layers=1))
    assert untrained.stages[0].length > 1.1 * tsp.solve(points, polish=False).stages[0].length


def test_a_seed_gives_one_tour_in_any_units():
    points = np.round(uniform(200) * 2**20)
    first, second = (tsp.solve(p, polish=False, seed=5) for p in (points, (points + 2**22) * 2.0**-200))
    assert first.order.tolist() == second.order.tolist()


def test_the_polish_takes_over(shipped):
    tour = tsp.solve(uniform(400), model=shipped)
    assert names(tour) == ["network", "polish"]
    assert tour.length == pytest.approx(tsp.solve(uniform(400)).length, rel=2e-3)


@pytest.mark.parametrize(
    "points, expected",
    [
        ([(1, 2)], 0),
        ([(0, 0), (3, 4)], 10),
        ([(0, 0), (3, 0), (0, 4)], 12),
        ([(0, 0), (0, 0), (1, 0), (1, 1)], 2 + math.sqrt(2)),
        ([(7, 7)] * 30, 0),
        ([(i * 7 % 40, 0) for i in range(40)], 78),
    ],
)
def test_degenerate_instances(shipped, points, expected):
    assert tsp.solve(points, model=shipped, polish=False).length == pytest.approx(expected)
    assert len(tsp.solve(points, model=shipped, polish=False, closed=False, start=0).order) == len(points)


@pytest.mark.parametrize("closed, start", [(True, 17), (False, 17), (False, None)])
def test_routes_and_fixed_edges(closed, start):
    points = uniform(150)
    points[[4, 60]] = points[3]
    fixed = [(3, 4), (4, 90), (17, 20)]
    options = {"closed": closed, "start": start, "fixed_edges": fixed}
    tour = tsp.solve(points, polish=False, **options)
    assert names(tour)[0] == "network" and start in (None, tour.order[0])
    assert set(map(frozenset, fixed)) <= edges_of(tour.order.tolist())
    assert (
        tour.length
        == tour.instance.length(tour.order, closed=closed)
        < 1.1 * tsp.solve(points, **options).length
    )


def test_places_all_over_the_globe():
    u, v = uniform(300).T
    places = np.stack([np.degrees(np.arcsin(2 * u - 1)), 360 * v - 180], 1)
    rough, polished = (tsp.solve(places, metric="haversine", polish=polish) for polish in (False, True))
    assert names(rough)[0] == "network" and rough.length < 1.04 * polished.length


def test_when_the_default_leaves_the_network_out():
    assert names(tsp.solve(uniform(20_000), polish=False, time_limit=0.05))[0] != "network"
    assert names(tsp.solve(np.random.default_rng(0).random((200, 3)), polish=False)) == ["greedy edges"]


def test_a_decoding_cut_short_still_gives_a_tour(shipped):
    tour = tsp.solve(uniform(5000), model=shipped, time_limit=0, fixed_edges=[(5, 6)])
    assert names(tour) == ["network, cut short"] and frozenset((5, 6)) in edges_of(tour.order.tolist())
    assert tour.length == tour.instance.length(tour.order) < 1.5 * 0.7124 * math.sqrt(5000)


def test_ctrl_c_delivers_a_tour(monkeypatch):
    monkeypatch.setattr(search, "wait", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(tsp.Interrupted) as caught:
        tsp.solve(uniform(20_000), polish=False, time_limit=3600)
    assert sorted(caught.value.tour.order) == list(range(20_000))


def test_a_generous_limit_ends_early(shipped, monkeypatch):
    monkeypatch.setattr(network, "_IDLE_PASSES", 3)
    assert (
        names(tsp.solve(uniform(30), model=shipped, polish=False, time_limit=3600))[-1]
        == "regions decoded again"
    )


def test_what_the_network_cannot_take(shipped):
    with pytest.raises(ValueError, match="two coordinates"):
        tsp.solve(distances=1 - np.eye(5), model=shipped)
    with pytest.raises(ValueError, match="no beam"):
        tsp.solve(uniform(9), model=shipped, beam=4)
