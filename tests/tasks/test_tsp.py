from pathlib import Path

import numpy as np
import pytest

import ptr_fast as pf
from ptr_fast.tasks import tsp

TSPLIB = Path(__file__).parents[3] / "shared/data/tsplib"


def test_every_spelling_of_a_tour_has_one_canonical_form():
    points = np.array([[1, 1], [0, 0], [0, 1], [1, 0]], float)
    spellings = np.array(
        [np.roll(order, shift) for order in ([1, 3, 0, 2], [2, 0, 3, 1]) for shift in range(4)]
    )
    assert tsp.canonical(np.tile(points, (8, 1, 1)), spellings).tolist() == [[1, 3, 0, 2]] * 8


def test_the_shipped_model_is_small_and_good():
    assert (Path(pf.__file__).parent / "weights/tsp.safetensors").stat().st_size < 2e6
    assert tsp.TravellingSalesman().validate(pf.load("tsp"), "cpu")["greedy_gap_percent"] < 4


@pytest.mark.skipif(not TSPLIB.exists(), reason="needs TSPLIB")
@pytest.mark.parametrize(("name", "optimum"), [("berlin52", 7542), ("eil76", 538)])
def test_the_network_alone_is_within_ten_percent(name, optimum):
    assert pf.tsp.solve(TSPLIB / f"{name}.tsp", model="tsp", beam=128, polish=False).length < 1.1 * optimum
