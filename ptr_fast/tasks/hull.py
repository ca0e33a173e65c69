"""The convex hull, as an open anticlockwise cycle of its corners."""

from typing import Any, ClassVar

import numpy as np

from ptr_fast.tasks import plane
from ptr_fast.tasks.example_file import padded
from ptr_fast.tsp.pointer import into_unit_square


class Hull(plane.PlaneTask):
    network: ClassVar[dict[str, Any]] = {
        "input_size": 2,
        "hidden_size": 64,
        "encoder": "transformer",
        "layers": 1,
        "end_token": True,
        "relative": 1,
    }
    minutes, learning_rate = 5.0, 6e-3
    training_sizes, items_a_batch, validation_size = (2, 50), 2048, 50
    test_sizes, test_beam = (5, 10, 50, 200, 500), 8
    skips_duplicates = True
    turns = 4  # Qhull takes as long as learning from its answer

    def answers(self, x: np.ndarray) -> np.ndarray:
        # Scaled but not shifted, so that Qhull knows how coarsely the coordinates were rounded.
        scaled = x / np.abs(x).max(1, keepdims=True, initial=1e-300)
        return self.canonical(self.normalised(x), padded([_corners(points) for points in scaled]))

    def varied_inputs(self, rng: np.random.Generator, count: int, n: int) -> np.ndarray:
        """Also outlines, whose corners are many and blunt, and lattices and lines, whose points are collinear."""
        x, kind = plane.mixed_points(rng, count, n), rng.random(count)
        for row in np.flatnonzero(kind < 0.15):
            angles, radii = rng.uniform(0, 2 * np.pi, n), 1 - rng.random(n) * 10 ** rng.uniform(-2.5, 0)
            x[row] = (np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None]) @ rng.normal(
                size=(2, 2)
            )
        for row in np.flatnonzero(kind > 0.88):
            height = int(rng.integers(1, 13))
            cells = rng.choice(int(n * rng.uniform(1, 3)) + height, n, replace=False)
            x[row] = np.stack([cells // height, cells % height + rng.integers(-1, 2) * (cells // height)], 1)
            x[row] = x[row, :, :: rng.choice([-1, 1])]
        return x

    def normalised(self, x: np.ndarray) -> np.ndarray:
        """Stretching either axis keeps the corners."""
        return np.concatenate([into_unit_square(x[..., :1]), into_unit_square(x[..., 1:])], -1)

    def canonical(self, x: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return plane.anticlockwise_from_left(x, answers, plane.TILT)

    def as_stored(self, output: np.ndarray) -> np.ndarray:
        return plane.opened(output)

    def is_right(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Equal points count as one."""
        found, right = (self.canonical(self.normalised(x), cycles) for cycles in (found, right))
        pairs = zip(x, found, right, strict=True)
        return np.array([np.array_equal(points[a[a >= 0]], points[b[b >= 0]]) for points, a, b in pairs])

    def metrics(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> dict[str, float]:
        """As in the paper, the area is that of the polygons that do not cross themselves."""
        unit = self.normalised(x)
        simple = np.array(
            [not _crosses_itself(p[cycle[cycle >= 0]]) for p, cycle in zip(unit, found, strict=True)]
        )
        covered, whole = (np.abs(plane.signed_areas(unit, cycles))[simple] for cycles in (found, right))
        shares = np.divide(covered, whole, out=np.ones(len(whole)), where=whole > 0)
        return super().metrics(x, found, right) | {
            "area_percent": 100 * float(shares.sum() / max(1, len(shares))),
            "self_crossing_percent": 100 * float(1 - simple.mean()),
        }

    def draw(self, axes: Any, x: np.ndarray, answer: np.ndarray) -> None:
        plane.draw_cycles(axes, x, answer[None])
        axes.scatter(*x[answer].T, s=50, facecolor="none", edgecolor="#c53030")


def _corners(points: np.ndarray) -> np.ndarray:
    from scipy.spatial import ConvexHull, QhullError

    if len(points) < 2:
        return np.arange(len(points))
    try:
        return ConvexHull(points).vertices
    except QhullError:  # they lie on one line
        along = points[:, np.ptp(points, axis=0).argmax()]
        return np.unique([along.argmin(), along.argmax()])


def _crosses_itself(corners: np.ndarray) -> bool:
    ends = np.roll(corners, -1, 0)
    start_side, end_side = (
        plane.cross((ends - corners)[:, None], p - corners[:, None]) for p in (corners, ends)
    )
    straddles = start_side * end_side < 0
    return bool((straddles & straddles.T).any())


_task = Hull()
predict, exact, evaluate, plot = _task.predict, _task.exact, _task.evaluate, _task.plot
