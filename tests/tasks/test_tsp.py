from pathlib import Path

import pytest

import ptr_fast as pf

TSPLIB = Path(__file__).parents[3] / "shared/data/tsplib"


@pytest.mark.skipif(not TSPLIB.exists(), reason="needs TSPLIB")
@pytest.mark.parametrize(("name", "optimum"), [("berlin52", 7542), ("eil76", 538)])
def test_the_network_alone_is_within_ten_percent(name, optimum):
    assert pf.tsp.solve(TSPLIB / f"{name}.tsp", model="tsp", beam=128, polish=False).length < 1.1 * optimum
