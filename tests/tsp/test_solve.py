import itertools
import math

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ptr_fast import tsp
from ptr_fast.tsp import network

REPEAT = {"points_or_instance": [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]}


def uniform(cities, seed=0, dimensions=2):
    return np.random.default_rng(seed).random((cities, dimensions))


def edges_of(order, closed=True):
    order = list(order)
    return {frozenset(pair) for pair in itertools.pairwise(order + order[:closed])}


def brute_force(matrix, closed=True, start=None, fixed=()):
    orders = np.array(list(itertools.permutations(range(len(matrix)))))
    if start is not None:
        orders = orders[orders[:, 0] == start]
    here, there = (orders, np.roll(orders, -1, 1)) if closed else (orders[:, :-1], orders[:, 1:])
    allowed = np.ones(len(orders), dtype=bool)
    for a, b in fixed:
        allowed &= ((here == a) & (there == b) | (here == b) & (there == a)).any(1)
    return matrix[here, there].sum(1)[allowed].min()


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("kind", ["euclidean", "cityblock", "chebyshev", "space", "grid", "matrix"])
def test_small_instances_match_brute_force(kind, closed):
    rng = np.random.default_rng(1)
    for cities, has_start in itertools.product(range(1, 9), [False, True]):
        points = (
            rng.integers(3, size=(cities, 2))
            if kind == "grid"
            else rng.random((cities, 2 + (kind == "space")))
        )
        metric = kind if kind in ("cityblock", "chebyshev") else "euclidean"
        matrix, arguments = cdist(points, points, metric), {"points_or_instance": points, "metric": metric}
        if kind == "matrix":
            lower = np.tril(rng.integers(-5, 50, (cities, cities)), -1)
            matrix = lower + lower.T
            arguments = {"distances": matrix}
        start = int(rng.integers(cities)) if has_start else None
        fixed = [rng.permutation(cities)[:2]] if cities > 2 and rng.random() < 0.5 else []
        tour = tsp.solve(**arguments, closed=closed, start=start, fixed_edges=fixed)
        assert sorted(tour.order) == list(range(cities))
        assert start is None or tour.order[0] == start
        assert {frozenset(edge) for edge in fixed} <= edges_of(tour.order, closed)
        assert tour.length == pytest.approx(brute_force(matrix, closed, start, fixed))


@pytest.mark.parametrize("options", [{}, {"polish": False}, {"time_limit": 600}, {"time_limit": 0}])
@pytest.mark.parametrize(
    ("points", "length"),
    [([(5, 5)], 0), ([(0, 0), (3, 4)], 10), ([(0, 0), (3, 0), (0, 4)], 12), ([(2, 2)] * 4, 0)],
)
def test_trivial_instances_end_at_once(points, length, options):
    tour = tsp.solve(points, **options)
    assert (sorted(tour.order), tour.length) == (list(range(len(points))), length)


def test_duplicates_and_the_unit_square():
    assert tsp.solve([(0, 0), (0, 0), (1, 0), (1, 1)]).length == pytest.approx(2 + math.sqrt(2))
    assert tsp.solve([(0, 0), (0.3, 0.3), (0.3, 0), (0, 0.3)]).length == pytest.approx(1.2)


@pytest.mark.parametrize(("scale", "offset"), [(1000, 500), (1e-200, 0), (1e200, 0), (1, -1e6)])
@pytest.mark.parametrize("cities", [6, 120])
def test_units_do_not_matter(cities, scale, offset):
    points = uniform(cities)
    plain, moved = tsp.solve(points), tsp.solve(scale * points + offset)
    assert moved.order.tolist() == plain.order.tolist()
    assert moved.length / scale == pytest.approx(plain.length)


def test_degenerate_layouts_reach_their_known_optima():
    rng = np.random.default_rng(0)
    along = rng.permutation(300)
    assert tsp.solve(np.outer(along, [3, 4])).length == pytest.approx(2 * 5 * 299)
    assert tsp.solve(np.outer(along, [0, 1]), closed=False).length == 299
    grid = rng.permutation(np.mgrid[:20, :20].reshape(2, -1).T)
    assert tsp.solve(np.repeat(grid, 30, axis=0)).length == 400
    corners = np.repeat([(0, 0), (1, 1), (0, 1), (1, 0), (2, 0), (2, 1)], 40, axis=0)
    clusters = corners + 1e-9 * rng.random(corners.shape)
    assert tsp.solve(clusters).length == pytest.approx(6)
    assert tsp.solve(distances=cdist(clusters, clusters)).length == pytest.approx(6)


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("penalty", [1e15, 2.0**63, 1e30])
def test_huge_penalties_do_not_drown_the_other_distances(penalty, closed):
    points = uniform(40)
    matrix = cdist(points, points)
    best = tsp.solve(points, closed=closed).length
    assert tsp.solve(
        distances=np.where(matrix > 0.6, penalty, matrix), closed=closed
    ).length == pytest.approx(best)


def test_penalties_that_differ_keep_their_order():
    rng = np.random.default_rng(0)
    for _ in range(10):
        lower = np.tril(rng.integers(1, 50, (7, 7)) + 10**12 * (rng.random((7, 7)) < 0.7), -1)
        assert tsp.solve(distances=lower + lower.T).length == brute_force(lower + lower.T)


@pytest.mark.parametrize("closed", [True, False])
def test_a_matrix_in_which_a_few_cities_are_nearest_to_all(closed):
    points, service = uniform(300), 1000 * uniform(300, seed=1)[:, 0]
    matrix = cdist(points, points) + service + service[:, None]
    tour = tsp.solve(distances=matrix, polish=False, closed=closed, start=7, fixed_edges=[(5, 6)])
    assert tour.order[0] == 7 and frozenset((5, 6)) in edges_of(tour.order.tolist(), closed)
    assert sorted(tour.order) == list(range(300))


@pytest.mark.parametrize("place", [(51.5, 0), (0, 103), (42, -90), (85, 0), (-17, 180)])
def test_a_town_is_no_harder_on_the_sphere_than_on_a_map(place, monkeypatch):
    north_east = (uniform(3000) - 0.5) / 100
    places = place + north_east / (1, math.cos(math.radians(place[0])))
    monkeypatch.setattr(network, "_DEFAULT_CITIES", ())
    on_sphere = tsp.solve(places, metric="haversine", polish=False).order
    on_map = tsp.solve(north_east, polish=False)
    assert on_map.instance.length(on_sphere) < 1.05 * on_map.length


def test_one_far_city_does_not_spoil_the_quickest_start():
    points = np.concatenate([uniform(10_000), [(1e7, 1e7)]])
    order = tsp.solve(points, time_limit=0).order
    assert tsp.Instance(points[:-1]).length(order[order < 10_000]) < 1.5 * 0.7124 * 100


def test_many_fixed_trips_from_one_depot():
    points = uniform(400)
    points[:200] = 0.5
    fixed = np.arange(400).reshape(2, 200).T
    tour = tsp.solve(points, fixed_edges=fixed)
    assert {frozenset(edge) for edge in fixed.tolist()} <= edges_of(tour.order.tolist())
    assert tour.length < 1.2 * np.linalg.norm(points - 0.5, axis=1).sum()


@pytest.mark.parametrize("name", ["gr17", "att48", "berlin52", "gr96", "brg180", "a280", "pcb442", "pr1002"])
def test_default_is_near_the_published_optimum(shared, optima, name):
    assert optima[name] <= tsp.solve(shared / "tsplib" / f"{name}.tsp").length <= 1.0005 * optima[name]


def test_a_seed_gives_one_tour_on_any_number_of_threads(set_threads):
    # A grid has so many shortest tours that any difference in the search shows.
    grid = np.mgrid[:16, :16].reshape(2, -1).T
    orders = []
    for threads, seed in [(1, 5), (3, 5), (3, 6)]:
        set_threads(threads)
        orders.append(tsp.solve(grid, seed=seed).order.tolist())
    assert orders[0] == orders[1] != orders[2]


def test_regions_keep_fixed_edges_and_the_start_of_a_path():
    cities = 12_500
    points = uniform(cities)
    points[:1000] = points[:1000] / 20 + 1.1
    pairs = np.column_stack([np.arange(cities), KDTree(points).query(points, 2)[1][:, 1]])
    fixed = np.array([(a, b) for a, b in pairs[1::9] if pairs[b, 1] == a and b > a] + [(3, 7000)])
    tour = tsp.solve(points, closed=False, start=0, fixed_edges=fixed)
    assert tour.order[0] == 0
    assert {frozenset(edge) for edge in fixed.tolist()} <= edges_of(tour.order.tolist(), closed=False)
    assert tour.length == pytest.approx(np.linalg.norm(np.diff(points[tour.order], axis=0), axis=1).sum())
    # Uniform tours tend to 0.7124 √(n · area). The far cluster and the long fixed edge add about 1.5.
    assert tour.length < 1.01 * 0.7124 * (math.sqrt(11_500) + math.sqrt(1000) / 20) + 2


@pytest.mark.parametrize("seconds", [0, 0.05, 0.3])
def test_a_search_cut_short_still_gives_a_tour(seconds):
    tour = tsp.solve(uniform(40_000), time_limit=seconds, fixed_edges=[(5, 6)])
    assert frozenset((5, 6)) in edges_of(tour.order.tolist())
    assert tour.length == tour.instance.length(tour.order) < 1.5 * 0.7124 * 200
    assert seconds > 0 or tour.stages[0].name == "space-filling curve"


def test_stages_and_no_polish():
    points = uniform(300)
    rough, polished = tsp.solve(points, polish=False), tsp.solve(points)
    assert [stage.name for stage in polished.stages] == ["greedy edges", "polish"]
    assert "polish" not in [stage.name for stage in rough.stages]
    assert polished.length <= rough.length < 0.95 * polished.stages[0].length


def test_a_given_tour_and_candidates():
    points = uniform(200)
    points[150] = points[20]
    given = np.arange(200)
    assert tsp.solve(points, initial_tour=given, polish=False).order.tolist() == given.tolist()
    nearest = KDTree(points).query(points, 9)[1]
    tour = tsp.solve(points, initial_tour=given, candidates=nearest)
    assert tour.stages[0] == ("given tour", tour.instance.length(given))
    assert tour.length == pytest.approx(tsp.solve(points).length, rel=1e-3)
    # With nothing to try, only chance can improve on greedy edges.
    assert tsp.solve(points, candidates=np.full((200, 3), -1)).length > tour.length


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_tensors(dtype):
    corners = torch.tensor([[0, 3, 3, 0], [0, 4, 0, 4]], dtype=dtype, requires_grad=dtype.is_floating_point)
    assert tsp.solve(corners.T).length == 14


def test_a_computed_matrix_may_be_a_little_asymmetric():
    points = uniform(40)
    matrix = (cdist(points, points) * (1 + 1e-7 * uniform(40, dimensions=40))).astype(np.float32)
    np.fill_diagonal(matrix, np.inf)
    assert tsp.solve(distances=matrix).length == pytest.approx(tsp.solve(points).length)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points_or_instance": None}, "no cities"),
        ({"points_or_instance": np.empty((0, 2))}, "no cities"),
        ({"points_or_instance": [(0, 0), (1, math.nan)]}, "NaN or infinite, but city 1"),
        ({"points_or_instance": np.broadcast_to(0.0, (10**9, 2))}, "limit of 10,000,000"),
        ({"points_or_instance": np.zeros((5, 5))}, "distances="),
        ({"points_or_instance": [(-1e308, 0), (1e308, 0)]}, "too large"),
        ({"points_or_instance": None, "distances": [[0, 1], [2, 0]]}, r"asymmetric .* \[0, 1\] is 1"),
        ({"points_or_instance": None, "distances": [[0, math.nan], [1, 0]]}, "NaN"),
        ({"points_or_instance": [(120, 10)], "metric": "haversine"}, "swapped"),
        ({"metric": "road"}, "unknown metric"),
        ({"start": 6}, "start holds city 6"),
        ({"time_limit": math.nan}, "time limit"),
        ({"fixed_edges": [(0, 1), (0, 2), (0, 3)]}, "more than two fixed edges"),
        ({"fixed_edges": [(0, 1), (1, 2), (2, 0)]}, "close a loop"),
        ({"fixed_edges": [(0, 3)], "initial_tour": range(6)}, "leaves out a fixed edge"),
        ({"start": 2, "closed": False, "initial_tour": range(6)}, "another start"),
        (REPEAT | {"fixed_edges": [(0, 2)], "initial_tour": [0, 4, 2, 1, 3]}, "leaves out a fixed edge"),
        (REPEAT | {"start": 2, "closed": False, "initial_tour": [4, 2, 0, 1, 3]}, "another start"),
        ({"initial_tour": [0, 1, 2, 3, 4, 4]}, "omits 5"),
        ({"candidates": np.full((6, 2), 6)}, "candidates holds city 6"),
    ],
)
def test_bad_input_is_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        tsp.solve(**({"points_or_instance": uniform(6)} | arguments))


@pytest.mark.parametrize("cities", [1, 2, 3, 4, 7])
def test_batches_match_brute_force(cities):
    points = uniform(20 * cities).reshape(20, cities, 2)
    fixed = np.full((20, 2, 2), -1)
    fixed[::2, 1] = (0, cities - 1) if cities > 1 else -1
    tours = tsp.solve_batch(points, kicks_per_city=5, fixed_edges=fixed)
    assert tours.dtype == np.int64 and (tours[:, 0] == 0).all()
    for item, order in enumerate(tours):
        best = brute_force(
            cdist(points[item], points[item]), fixed=[edge for edge in fixed[item] if edge[0] >= 0]
        )
        assert tsp.Instance(points[item]).length(order) == pytest.approx(best)


def test_batches_are_near_optimal_on_any_number_of_threads():
    points = uniform(16 * 50).reshape(16, 50, 2)
    tours = tsp.solve_batch(points, threads=1)
    np.testing.assert_array_equal(tours, tsp.solve_batch(points, threads=3))
    ratios = [
        tsp.Instance(item).length(order) / tsp.solve(item).length
        for item, order in zip(points, tours, strict=True)
    ]
    assert 1 - 1e-9 < np.mean(ratios) < 1.002


def test_batches_refuse_bad_input():
    with pytest.raises(ValueError, match="shape"):
        tsp.solve_batch(uniform(5))
    with pytest.raises(ValueError, match="NaN"):
        tsp.solve_batch(np.full((2, 5, 2), np.nan))
    with pytest.raises(ValueError, match="close a loop"):
        tsp.solve_batch(np.zeros((4, 5, 2)), fixed_edges=[[(0, 1), (1, 2), (2, 0)]] * 4, threads=2)
