"""Tours of up to 100 cities for a step-by-step PointerNet, learned from near-optimal tours of synthetic instances."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ptr_fast.models import PointerNet
from ptr_fast.tasks.task import Task
from ptr_fast.tsp import solve_batch
from ptr_fast.tsp.pointer import into_unit_square

CITIES_PER_BATCH = 2000
VALIDATION_SEED = 2**40


def random_cities(rng: np.random.Generator, count: int, cities: int) -> np.ndarray:
    """[count, cities, 2] in the unit square. A third have part of their cities in clusters, or an oblong outline."""
    points = rng.random((count, cities, 2))
    centres = np.take_along_axis(rng.random((count, 4, 2)), rng.integers(4, size=(count, cities, 1)), 1)
    clusters = centres + rng.normal(size=points.shape) * rng.uniform(0.03, 0.2, (count, 1, 1))
    mixed = np.where(rng.random((count, cities, 1)) < rng.random((count, 1, 1)), clusters, points)
    mixed *= rng.uniform(0.4, 1, (count, 1, 2))
    return np.where(rng.random((count, 1, 1)) < 1 / 3, into_unit_square(mixed), points)


def canonical(points: np.ndarray, tours: np.ndarray) -> np.ndarray:
    """Each tour from its lower left city and anticlockwise, so that the model need not guess either."""
    x, y = np.moveaxis(np.take_along_axis(points, tours[..., None], 1), -1, 0)
    direction = np.where((x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(1) < 0, -1, 1)
    positions = (x + y).argmin(1)[:, None] + direction[:, None] * np.arange(tours.shape[1])
    return np.take_along_axis(tours, positions % tours.shape[1], 1)


def tour_lengths(points: np.ndarray, tours: np.ndarray) -> np.ndarray:
    visited = np.take_along_axis(points, tours[..., None], 1)
    return np.linalg.norm(visited - np.roll(visited, 1, 1), axis=-1).sum(1)


class TravellingSalesman(Task):
    def model(self) -> nn.Module:
        return PointerNet(2, 96, encoder="transformer", layers=4, heads=6, glimpses=1)

    def loss(self, model: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        cities = int(rng.integers(5, 101))
        points = random_cities(rng, CITIES_PER_BATCH // cities // 2, cities)
        tours = solve_batch(points, seed=int(rng.integers(2**62)))
        # Half a turn gives a second example from one search: it starts from the opposite corner.
        points, tours = (
            np.concatenate([points, points.max(1, keepdims=True) - points]),
            np.tile(tours, (2, 1)),
        )
        target = torch.from_numpy(canonical(points, tours)).to(device)
        return model(torch.from_numpy(points).float().to(device), target)

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        points = np.random.default_rng(VALIDATION_SEED).random((128, 50, 2))
        return points, tour_lengths(points, solve_batch(points))

    def validate(self, model: Any, device: torch.device) -> dict[str, float]:
        points, best = self._held_out
        tours = model.decode(torch.from_numpy(points).float().to(device)).indices.cpu().numpy()
        lengths = tour_lengths(points, tours)
        return {
            "greedy_gap_percent": float(100 * (lengths / best - 1).mean()),
            "length": float(lengths.mean()),
        }
