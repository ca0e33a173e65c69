"""Sorting numbers in ascending order."""

from typing import Any, ClassVar

import numpy as np

from ptr_fast.tasks.pointing import PointingTask
from ptr_fast.tsp.pointer import into_unit_square


class Sort(PointingTask):
    network: ClassVar[dict[str, Any]] = {
        "input_size": 1,
        "hidden_size": 32,
        "encoder": "transformer",
        "layers": 1,
        "relative": 1,
    }
    minutes, learning_rate = 1.0, 1e-2
    training_sizes, validation_size = (2, 50), 50
    test_sizes, test_beam = (10, 50, 200), 8

    def answers(self, x: np.ndarray) -> np.ndarray:
        return x[..., 0].argsort(kind="stable")

    def varied_inputs(self, rng: np.random.Generator, count: int, n: int) -> np.ndarray:
        """Also with long tails, and with repeats."""
        x, kind = rng.random((count, n, 1)), rng.random((count, 1, 1))
        skewed = x ** rng.uniform(1, 4, (count, 1, 1)) * rng.choice([-1, 1], (count, 1, 1))
        return np.where(kind < 0.4, skewed, np.where(kind < 0.45, (x * 2 * n).round(), x))

    def normalised(self, x: np.ndarray) -> np.ndarray:
        return into_unit_square(x)

    def is_right(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Equal numbers may come in any order."""
        return (np.take_along_axis(x[..., 0], found, 1) == np.take_along_axis(x[..., 0], right, 1)).all(1)


_task = Sort()
predict, exact, evaluate, plot = _task.predict, _task.exact, _task.evaluate, _task.plot
