import csv
from pathlib import Path

import pytest
import torch

SHARED = Path(__file__).absolute().parents[3] / "shared" / "data"


@pytest.fixture
def shared():
    if not (SHARED / "tsplib").is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return SHARED


@pytest.fixture
def optima(shared):
    with (shared / "tsplib" / "optima.csv").open() as file:
        return {row["name"]: int(row["optimum"]) for row in csv.DictReader(file)}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="cities.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
