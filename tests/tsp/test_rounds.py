"""The graph, the commits and the labels of decoding in rounds, against NumPy and brute force."""

import itertools

import numpy as np
import pytest
import torch

from ptr_fast.models import round_pointer
from ptr_fast.models.round_pointer import CANDIDATES, RoundPointer
from ptr_fast.tasks import cities
from ptr_fast.tsp import rounds, solve_batch

CPU = torch.device("cpu")


def length(tour):
    return np.linalg.norm(tour - np.roll(tour, 1, 0), axis=1).sum()


def solved(n, seed=0):
    points = np.random.default_rng(seed).random((n, 2))
    return points[solve_batch(points[None], kicks_per_city=3)[0]]


def test_the_graph_describes_the_points():
    points = solved(200)
    graph = rounds.describe([rounds.lesson(points, 0)], CPU)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    slots = graph.slots.numpy()
    assert (slots[:, :3] == distances.argsort(1)[:, :3]).all()
    lengths = np.take_along_axis(distances, slots[:, 1:], 1)
    assert (np.diff(lengths) > 0).all()
    relative = lengths / lengths[:, :5].mean(1, keepdims=True)
    np.testing.assert_allclose(graph.edge_features[:, 1:, 1], np.log(relative + 0.05), atol=1e-5)
    # The directions are turned and perhaps mirrored, which keeps the angles between them.
    true = (points[slots[:, 1:]] - points[:, None]) / lengths[..., None]
    seen = graph.edge_features[:, 1:, 4:6].numpy()
    np.testing.assert_allclose(seen @ seen[0].T, true @ true[0].T, atol=1e-5)
    for city, slot in itertools.product(range(200), range(CANDIDATES)):
        other = slots[city, slot + 1]
        back = slots[other, 1:].tolist()
        expected = (other, back.index(city)) if city in back else (city, slot)
        assert divmod(graph.way_back[city, slot].item(), CANDIDATES) == expected


def test_committing_the_labels_rebuilds_the_teachers_tour():
    lesson = rounds.lesson(solved(150), 0)
    while lesson.open_count:
        graph = rounds.describe([lesson], CPU)
        assert (graph.partner[graph.partner] == torch.arange(lesson.open_count)).all()
        assert not (graph.slots[:, 1:] == graph.partner[:, None]).any()
        rounds.commit([lesson], 100 * rounds.label([lesson]), 0.3)
    assert set(np.diff(lesson.order()) % 150) in ({1}, {149})


@pytest.mark.parametrize("seed", range(5))
def test_after_a_wrong_commit_the_labels_show_the_best_way_on(seed):
    points = solved(8, seed)
    lesson = rounds.lesson(points, 0)
    slots = rounds.describe([lesson], CPU).slots[:, 1:]
    logits = torch.zeros(slots.shape)
    logits[0] = 100.0 * (slots[0] == 4)
    rounds.commit([lesson], logits, 0)
    while lesson.open_count:
        rounds.describe([lesson], CPU)
        rounds.commit([lesson], 100 * rounds.label([lesson], kicks_per_city=20), 0.3)
    best = min(length(points[[0, 4, *rest]]) for rest in itertools.permutations([1, 2, 3, 5, 6, 7]))
    assert length(points[lesson.order()]) == pytest.approx(best)


@pytest.mark.parametrize("logit", [float("nan"), float("inf"), -float("inf")])
def test_any_logits_give_a_tour(logit):
    lesson = rounds.lesson(solved(40), 0)
    for _ in range(40):
        rounds.commit([lesson], torch.full(rounds.describe([lesson], CPU).way_back.shape, logit), 0.2)
    assert lesson.open_count == 0 and sorted(lesson.order()) == list(range(40))


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = RoundPointer(width=16, heads=2, stages=2, layers=1)
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, -0.4, 0.4)
    return model


def test_kernels_and_chunks_agree_with_float64(model, monkeypatch):
    monkeypatch.setattr(round_pointer, "_ROWS_AT_ONCE", 100)
    tours = [np.random.default_rng(n).random((n, 2)) for n in (5, 300)]
    graph = rounds.describe([rounds.lesson(tour, 0) for tour in tours], CPU)
    with_gradients = model(graph)[-1]
    with torch.no_grad():
        in_chunks = model(graph._replace(edge_features=graph.edge_features.clone()))[-1]
        alone = model(rounds.describe([rounds.lesson(tours[0], 0)], CPU))[-1]
    exact = model.double()(type(graph)(*(t.double() if t.is_floating_point() else t for t in graph)))[-1]
    for found in (with_gradients, in_chunks, alone):
        torch.testing.assert_close(found.double(), exact[: len(found)], atol=1e-4, rtol=0)
    assert (exact.isfinite() == (graph.slots[:, 1:] >= 0)).all()


@pytest.mark.parametrize("kind", [cities.uniform, cities.clustered, cities.lattice, cities.drill_board])
def test_synthetic_instances_have_distinct_cities(kind):
    for seed in range(5):
        points = kind(np.random.default_rng(seed), 300)
        assert np.unique(points, axis=0).shape == (300, 2) and np.isfinite(points).all()
