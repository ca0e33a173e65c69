"""Tours of up to 100 cities for a step-by-step PointerNet."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ptr_fast.tasks import plane
from ptr_fast.tasks.example_file import Examples
from ptr_fast.tasks.held_karp import MOST_CITIES, optimal_tours
from ptr_fast.tasks.pointing import REINFORCED
from ptr_fast.tsp import solve_batch


class TravellingSalesman(plane.PlaneTask):
    network: ClassVar[dict[str, Any]] = {
        "input_size": 2,
        "hidden_size": 96,
        "encoder": "transformer",
        "layers": 4,
        "heads": 6,
        "glimpses": 1,
    }
    training_sizes, items_a_batch = (5, 100), 2000
    validation_size, validation_count = 50, 128
    test_sizes, test_beam = (10, 20, 50), 128

    def answers(self, x: np.ndarray) -> np.ndarray:
        """Optimal up to 11 cities, and the local search's above."""
        x = self.normalised(x)
        return self.canonical(x, optimal_tours(x) if x.shape[1] <= MOST_CITIES else solve_batch(x))

    def examples(self, rng: np.random.Generator, count: int, n: int) -> Examples:
        if self.method in REINFORCED:  # lengths need no labels
            return Examples(
                self.normalised(self.varied_inputs(rng, count, n)), np.empty((count, 0), np.int64)
            )
        return super().examples(rng, count, n)

    def canonical(self, x: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return plane.anticlockwise_from_left(x, answers, 1)

    def as_stored(self, output: np.ndarray) -> np.ndarray:
        return plane.opened(output)

    def cost(self, x: Tensor, found: Tensor, right: Tensor) -> Tensor:
        visited = x[:, None].take_along_dim(found[..., None], 2)
        return (visited - visited.roll(1, 2)).norm(dim=-1).sum(-1)

    def metrics(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> dict[str, float]:
        ours, best = plane.cycle_lengths(x, found), plane.cycle_lengths(x, right)
        ratios = np.divide(ours, best, out=np.ones(len(x)), where=best > 0)
        return {
            "gap_percent": 100 * float(ratios.mean() - 1),
            "length": float(ours.mean()),
            "reference_length": float(best.mean()),
        }

    def draw(self, axes: Any, x: np.ndarray, answer: np.ndarray) -> None:
        plane.draw_cycles(axes, x, answer[None])
        axes.set_aspect("equal")

    def _decode(self, model: Any, x: Tensor, beam: int, lengths: Any) -> tuple[Tensor, Tensor]:
        """The shortest tour in the beam."""
        tours, log_prob = model.decode(x, beam=beam, n_best=beam)
        tours, log_prob = tours.view(len(x), beam, -1), log_prob.view(len(x), beam)
        best = self.cost(x, tours.clamp_min(0), tours).masked_fill(~log_prob.isfinite(), torch.inf).argmin(1)
        return tours[range(len(x)), best], log_prob[range(len(x)), best]


_task = TravellingSalesman()
predict, exact, evaluate, plot = _task.predict, _task.exact, _task.evaluate, _task.plot
