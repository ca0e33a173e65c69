"""Points in the plane, and cycles through them, [B, T] padded with -1."""

from typing import Any, ClassVar

import numpy as np

from ptr_fast.tasks.example_file import Examples
from ptr_fast.tasks.pointing import PointingTask
from ptr_fast.tsp.pointer import into_unit_square

TILT = 0.3137  # x + TILT · y orders points from left to right without the ties that a lattice has in x


class PlaneTask(PointingTask):
    """Its answers stay right when the points are turned, so each serves several examples."""

    turns: ClassVar[int] = 2  # half turns, or 4 for quarter turns

    def varied_inputs(self, rng: np.random.Generator, count: int, n: int) -> np.ndarray:
        return mixed_points(rng, count, n)

    def normalised(self, x: np.ndarray) -> np.ndarray:
        return into_unit_square(x)

    def examples(self, rng: np.random.Generator, count: int, n: int) -> Examples:
        x, answers = super().examples(rng, -(-count // self.turns), n)
        x = np.concatenate([x, x.max(1, keepdims=True) - x])
        if self.turns == 4:
            x = np.concatenate([x, self.normalised(x[..., ::-1] * (1, -1))])
        return Examples(x[:count], self.canonical(x, np.tile(answers, (self.turns, 1)))[:count])


def mixed_points(rng: np.random.Generator, count: int, n: int) -> np.ndarray:
    """[count, n, 2] in the unit square. A third have part of their points in clusters, or an oblong outline."""
    points = rng.random((count, n, 2))
    centres = np.take_along_axis(rng.random((count, 4, 2)), rng.integers(4, size=(count, n, 1)), 1)
    clusters = centres + rng.normal(size=points.shape) * rng.uniform(0.03, 0.2, (count, 1, 1))
    mixed = np.where(rng.random((count, n, 1)) < rng.random((count, 1, 1)), clusters, points)
    mixed *= rng.uniform(0.4, 1, (count, 1, 2))
    return np.where(rng.random((count, 1, 1)) < 1 / 3, into_unit_square(mixed), points)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def edges(points: np.ndarray, cycles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each edge starts and ends, [B, T, 2]. Padding gives edges of no length at the first point."""
    starts = np.take_along_axis(points, np.where(cycles < 0, cycles[:, :1], cycles)[..., None], 1)
    return starts, np.roll(starts, -1, 1)


def cycle_lengths(points: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    return np.hypot(*np.moveaxis(np.subtract(*edges(points, cycles)), -1, 0)).sum(1)


def signed_areas(points: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    return cross(*edges(points, cycles)).sum(1) / 2


def anticlockwise_from_left(points: np.ndarray, cycles: np.ndarray, tilt: float) -> np.ndarray:
    """Each cycle from its least x + tilt · y, so that a model need guess neither start nor direction."""
    if cycles.size == 0:
        return cycles
    start = (edges(points, cycles)[0] @ (1, tilt)).argmin(1)
    direction, steps = np.where(signed_areas(points, cycles) < 0, -1, 1), np.arange(cycles.shape[1])
    positions = (start[:, None] + direction[:, None] * steps) % (cycles >= 0).sum(1, keepdims=True).clip(1)
    return np.where(cycles < 0, -1, np.take_along_axis(cycles, positions, 1))


def opened(cycle: np.ndarray) -> np.ndarray:
    """A file's cycle without the return to its start."""
    cycle = cycle[:-1] if len(cycle) > 1 and cycle[0] == cycle[-1] else cycle
    if len(cycle) == 0 or len(set(cycle.tolist())) < len(cycle):
        raise ValueError("the output is empty or repeats a position, so it is no cycle")
    return cycle


def draw_cycles(axes: Any, points: np.ndarray, cycles: np.ndarray) -> None:
    from matplotlib.collections import PolyCollection

    axes.add_collection(PolyCollection(list(points[cycles]), facecolor="#2b6cb022", edgecolor="#2b6cb0"))
    axes.scatter(*points.T, s=12 if len(points) < 300 else 2, color="black", zorder=2)
    axes.locator_params(nbins=5)
