"""Labels and metrics against brute force and the paper's files."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from ptr_fast.tasks import plane, task_named
from ptr_fast.tasks.held_karp import optimal_tours

VINYALS = Path(__file__).parents[3] / "shared/data/vinyals"
SQUARE = np.array([[[0, 0], [1, 0], [1, 1], [0, 1], [0.5, 0.25]]], float)


@pytest.mark.parametrize("n", range(1, 8))
def test_held_karp_equals_brute_force(n):
    x = np.random.default_rng(n).random((5, n, 2))
    orders = np.array([(0, *rest) for rest in itertools.permutations(range(1, n))])
    tours = optimal_tours(x)
    assert (np.sort(tours) == np.arange(n)).all()
    best = [np.linalg.norm(p[orders] - p[np.roll(orders, 1, 1)], axis=-1).sum(1).min() for p in x]
    np.testing.assert_allclose(plane.cycle_lengths(x, tours), best)


@pytest.mark.parametrize("n", [2, 3, 9, 30])
def test_training_hulls_turn_left_around_every_point(n):
    for points, hull in zip(*task_named("hull").examples(np.random.default_rng(n), 200, n), strict=True):
        corners = points[hull[hull >= 0]]
        sides = np.roll(corners, -1, 0) - corners
        assert (plane.cross(sides[:, None], points - corners[:, None]) > -1e-12).all()
        assert len(corners) < 3 or (plane.cross(sides, np.roll(sides, -1, 0)) > 1e-12).all()
        assert hull[0] == (points @ (1, plane.TILT)).argmin()


def test_training_triangles_are_those_with_empty_circles():
    for points, answer in zip(*task_named("delaunay").examples(np.random.default_rng(0), 10, 7), strict=True):
        lifted, empty = np.c_[points, (points**2).sum(1), np.ones(7)], set()
        for triple in itertools.combinations(range(7), 3):
            heights = lifted[:, [0, 1, 3]] @ np.linalg.solve(
                lifted[np.ix_(triple, [0, 1, 3])], lifted[triple, 2]
            )
            if (lifted[:, 2] > heights - 1e-12).all():
                empty.add(triple)
        assert sorted(map(tuple, np.sort(answer[answer >= 0].reshape(-1, 3)).tolist())) == sorted(empty)


def test_every_spelling_of_a_cycle_has_one_canonical_form():
    spellings = np.array(
        [[*np.roll(order, shift), -1] for order in ([0, 1, 2, 3], [3, 2, 1, 0]) for shift in range(4)]
    )
    assert task_named("hull").canonical(SQUARE.repeat(8, 0), spellings).tolist() == [[0, 1, 2, 3, -1]] * 8


def test_hull_metrics():
    found = np.array([[2, 1, 0, 3], [0, 1, 2, -1], [0, 2, 1, 3], [1, 2, 3, 0]])
    metrics = task_named("hull").metrics(SQUARE.repeat(4, 0), found, np.array([[0, 1, 2, 3]] * 4))
    expected = {
        "error_percent": 50,
        "accuracy_percent": 50,
        "area_percent": 250 / 3,
        "self_crossing_percent": 25,
    }
    assert metrics == pytest.approx(expected)


def test_either_diagonal_of_a_square_is_delaunay_but_not_both():
    task = task_named("delaunay")
    found = np.array([[0, 1, 2, 0, 2, 3], [1, 3, 0, 1, 2, 3], [0, 1, 2, 0, 1, 3], [0, 1, 2, -1, -1, -1]])
    x, right = SQUARE[:, :4].repeat(4, 0), found[[0] * 4]
    assert task.is_right(x, found, right).tolist() == [True, True, False, False]
    assert task.metrics(x, found, right)["triangles_covered_percent"] == 50
    x[:, 0] += 0.01
    assert task.is_right(x, found, right).tolist() == [True, False, False, False]


@pytest.mark.parametrize(("step", "offset"), [(0.1, (1000, 1300)), (0.001, 43.55)])
def test_rounded_coordinates_give_no_slivers(step, offset):
    task, lattice = (
        task_named("delaunay"),
        np.array([[(i + j, j - i) for i in range(4) for j in range(4)]], float),
    )
    x = lattice * step + offset
    assert len(task.exact(x)[0]) == 18 and len(task.exact(x[:, :4])[0]) == 0
    assert task.is_right(x, task.answers(lattice), task.answers(x)).all()


def test_degenerate_inputs_have_exact_answers():
    line = np.array([[[1, 2], [3, 6], [0, 0], [2, 4]]])
    assert task_named("hull").exact(line)[0].tolist() == [2, 1]
    assert task_named("hull").exact(np.ones((1, 3, 2)))[0].tolist() == [0]
    assert task_named("delaunay").exact(line)[0].shape == (0, 3)


@pytest.mark.skipif(not VINYALS.exists(), reason="needs the paper's data")
def test_our_labels_equal_the_papers():
    hull, tsp = task_named("hull"), task_named("tsp")
    ((x, theirs),) = hull.read(VINYALS / "convex_hull_5_test.txt")
    assert len(x) == 1000 and hull.is_right(x, hull.answers(x), theirs).all()
    ((x, theirs),) = tsp.read(VINYALS / "tsp_10_test_exact.txt")
    np.testing.assert_allclose(plane.cycle_lengths(x, tsp.answers(x)), plane.cycle_lengths(x, theirs))
