import itertools

import numpy as np
import pytest
import torch

import ptr_fast as pf
from ptr_fast import tsp


@pytest.fixture
def untrained():
    torch.manual_seed(0)
    return pf.PointerNet(2, 16).eval()


def uniform(cities):
    return np.random.default_rng(cities).random((cities, 2))


@pytest.mark.parametrize(("closed", "start"), [(True, None), (True, 2), (False, None), (False, 2)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "haversine"])
def test_a_beam_that_holds_every_tour_gives_the_shortest(untrained, metric, closed, start):
    instance = tsp.Instance(60 * uniform(5), metric=metric)
    orders = [order for order in itertools.permutations(range(5)) if start in (None, order[0])]
    tour = tsp.solve(instance, model=untrained, beam=120, polish=False, closed=closed, start=start)
    assert [stage.name for stage in tour.stages] == ["pointer network, beam 120"]
    assert start in (None, tour.order[0])
    assert tour.length == pytest.approx(min(instance.length(order, closed=closed) for order in orders))


def test_without_polish_every_edge_is_the_networks(untrained):
    points = uniform(30)
    points = (points - points.min(0)) / np.ptp(points, axis=0).max()
    decoded = untrained.decode(torch.tensor(points[None], dtype=torch.float32)).indices[0]
    instance = tsp.Instance(1000 * points + 500)
    rough, polished = (tsp.solve(instance, model=untrained, polish=polish) for polish in (False, True))
    assert rough.length == pytest.approx(instance.length(decoded))
    assert polished.stages[0] == rough.stages[0] and polished.length < rough.length


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("points", [[(1, 1)], [(0, 0), (3, 4)], [(0, 0), (3, 0), (0, 4)], [(2, 2)] * 4])
def test_trivial_instances(untrained, points, closed):
    tour = tsp.solve(points, model=untrained, beam=8, closed=closed)
    assert tour.length == tsp.solve(points, closed=closed).length


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fixed_edges": [(0, 1)]}, "fixed edges"),
        ({"distances": 1 - np.eye(6)}, "no matrix"),
        ({"initial_tour": range(6)}, "not both"),
        ({"beam": 0}, "beam"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_what_a_network_cannot_do_is_refused(untrained, arguments, message):
    with pytest.raises(ValueError, match=message):
        tsp.solve(uniform(6), model=untrained, **arguments)


@pytest.mark.parametrize(
    ("cities", "arguments", "start"),
    [
        (100, {}, "pointer network, beam 128"),
        (10, {"beam": 4}, "pointer network, beam 4"),
        (101, {"model": "tsp"}, "pointer network, beam 1"),
        (101, {}, "network"),
        (10, {"fixed_edges": [(0, 1)]}, "greedy edges"),
    ],
)
def test_the_choice_of_start(cities, arguments, start):
    assert tsp.solve(uniform(cities), polish=False, **arguments).stages[0].name == start
