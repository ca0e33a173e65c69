"""The Delaunay triangulation, as triples of points."""

from typing import Any, ClassVar

import numpy as np

from ptr_fast.tasks import plane
from ptr_fast.tasks.example_file import padded
from ptr_fast.tasks.problem import trimmed


class Delaunay(plane.PlaneTask):
    network: ClassVar[dict[str, Any]] = {
        "input_size": 2,
        "hidden_size": 64,
        "encoder": "transformer",
        "layers": 4,
        "glimpses": 1,
        "end_token": True,
        "group_size": 3,
        "relative": 3,
    }
    minutes, learning_rate = 30.0, 5e-3
    training_sizes, items_a_batch = (3, 30), 400
    test_sizes, test_beam = (5, 10, 20, 50), 8
    most_items, skips_duplicates = 1000, True

    def answers(self, x: np.ndarray) -> np.ndarray:
        unit = self.normalised(x)
        triangles = padded([_triangles(points).ravel() for points in unit])
        triangles = triangles.reshape(len(x), triangles.shape[1] // 3, 3)
        # Rounding lifts points off their line, which Qhull answers with slivers.
        corners = unit[np.arange(len(x))[:, None, None], triangles]
        sides = corners - np.roll(corners, 1, 2)
        flat = np.abs(plane.cross(sides[:, :, 0], sides[:, :, 1])) <= _slack(x)[:, None] * np.abs(sides).max(
            (2, 3)
        )
        return trimmed(self.canonical(unit, np.where(flat[..., None], -1, triangles).reshape(len(x), -1)))

    def draw_size(self, rng: np.random.Generator, least: int, most: int) -> int:
        """Mostly small: the work for each triangle grows with n."""
        return int(least * ((most + 1) / least) ** rng.triangular(0, 0.5, 1))

    def canonical(self, x: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Each triangle anticlockwise from its leftmost corner. Those corners go from left to right, and the triangles
        of one corner turn about it anticlockwise, so that most share an edge with the one before."""
        x = x @ [[1, -plane.TILT], [plane.TILT, 1]]
        triangles, rows = answers.reshape(len(x), answers.shape[1] // 3, 3), np.arange(len(x))[:, None, None]
        corners = x[rows, triangles]
        turn = plane.cross(corners[:, :, 1] - corners[:, :, 0], corners[:, :, 2] - corners[:, :, 0])
        order = corners[..., 0].argmin(-1)[..., None] + np.where(turn < 0, -1, 1)[..., None] * np.arange(3)
        triangles = np.take_along_axis(triangles, order % 3, -1)
        first, second, _ = np.moveaxis(x[rows, triangles], 2, 0)
        angles = np.arctan2(*np.moveaxis(second - first, -1, 0)[::-1])
        order = np.lexsort((angles, first[..., 0], triangles[..., 0] < 0))
        return np.take_along_axis(triangles, order[..., None], 1).reshape(answers.shape)

    def as_stored(self, output: np.ndarray) -> np.ndarray:
        if len(output) % 3 or not np.diff(np.sort(output.reshape(-1, 3))).all():
            raise ValueError("the output must be triples of different positions")
        return output

    def ask(self, model: Any, x: np.ndarray, beam: int) -> np.ndarray:
        """A triangle that the model names twice counts once."""
        return trimmed(
            padded(
                [
                    np.array(list(_as_set(row).values()), np.int64).ravel()
                    for row in super().ask(model, x, beam)
                ]
            )
        )

    def is_right(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.array(
            [
                _as_set(a).keys() == _as_set(b).keys()
                or (
                    (a >= 0).sum() == (b >= 0).sum() and _is_delaunay(points, a[a >= 0].reshape(-1, 3), slack)
                )
                for points, slack, a, b in zip(self.normalised(x), _slack(x), found, right, strict=True)
            ]
        )

    def metrics(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> dict[str, float]:
        pairs = [(_as_set(a).keys(), _as_set(b).keys()) for a, b in zip(found, right, strict=True)]
        covered = [len(a & b) / len(b) if b else 1.0 for a, b in pairs]
        return super().metrics(x, found, right) | {"triangles_covered_percent": 100 * float(np.mean(covered))}

    def draw(self, axes: Any, x: np.ndarray, answer: np.ndarray) -> None:
        plane.draw_cycles(axes, x, answer)
        axes.set_aspect("equal")


def _triangles(points: np.ndarray) -> np.ndarray:
    from scipy import spatial

    try:
        found = spatial.Delaunay(points)
    except spatial.QhullError:  # they lie on one line
        return np.empty((0, 3), np.int64)
    if len(found.coplanar) and len(np.unique(found.simplices)) < len(np.unique(points, axis=0)):
        raise ValueError(
            "some points are too close together, for the size of the whole, to triangulate exactly"
        )
    return found.simplices


def _slack(x: np.ndarray) -> np.ndarray:
    """[B]: how far rounding may have moved a point, in the unit square's terms."""
    extent = np.ptp(x, axis=1).max(1)
    return 8 * np.finfo(float).eps * np.abs(x).max((1, 2)) / np.where(extent > 0, extent, 1)


def _as_set(answer: np.ndarray) -> dict[frozenset[int], list[int]]:
    return {frozenset(triple): triple for triple in answer[answer >= 0].reshape(-1, 3).tolist()}


def _is_delaunay(points: np.ndarray, triangles: np.ndarray, slack: float) -> bool:
    """Given the right number of triangles. Where four points share a circle, more than one answer is right."""
    b, c = (points[triangles[:, i]] - points[triangles[:, 0]] for i in (1, 2))
    turn = plane.cross(b, c)
    if (np.abs(turn) <= slack * np.maximum(np.abs(b), np.abs(c)).max(1)).any():
        return False
    normal = b * (c**2).sum(1, keepdims=True) - c * (b**2).sum(1, keepdims=True)
    centres = normal[:, ::-1] * (-1, 1) / (2 * turn[:, None])  # from the first corner
    others = points - points[triangles[:, :1]]
    inside = (
        2 * (others * centres[:, None]).sum(-1) - (others**2).sum(-1)
        > 8 * slack * np.hypot(*centres.T)[:, None]
    )
    # With empty circles, only triangles in one circle can overlap, and these then leave an edge open.
    turned = np.where(turn[:, None] < 0, triangles[:, ::-1], triangles)
    sides = {(t[i - 1], t[i]) for t in turned.tolist() for i in range(3)}
    outer = np.array([side for side in sides if side[::-1] not in sides])
    starts = points[outer[:, :1]]
    beyond = plane.cross(points[outer[:, 1:]] - starts, points - starts) < -slack
    return len(sides) == triangles.size and not inside.any() and not beyond.any()


_task = Delaunay()
predict, exact, evaluate, plot = _task.predict, _task.exact, _task.evaluate, _task.plot
