"""Teaches a RoundPointer on its own decodings: whatever it has committed, the polish shows the best way to go on."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.tasks import cities
from ptr_fast.tasks.task import Task
from ptr_fast.tsp import rounds
from ptr_fast.tsp.search import solve_batch

CITIES = 500
OPEN_CITIES_A_STEP = 1536
LESSONS_AT_ONCE = 64
USES_OF_A_TOUR = 12  # each use is turned at random and decoded differently
TOURS_KEPT = 1000


@dataclass
class _Lesson:
    decoding: rounds.Decoding
    share: float  # of the missing edges, to commit in the next round


class LargeTravellingSalesman(Task):
    """The lessons under way are not part of a run's saved state: a resumed run begins new ones."""

    minutes = 70.0
    learning_rate = 3e-3

    def __init__(self) -> None:
        self._tours: deque[np.ndarray] = deque(maxlen=TOURS_KEPT)
        self._lessons: list[_Lesson] = []

    def model(self) -> nn.Module:
        return RoundPointer()

    def loss(self, model: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        lessons = self._draw_lessons(rng)
        decodings = [lesson.decoding for lesson in lessons]
        loss, logits = _loss(model, decodings, device)
        for lesson, its_logits in zip(lessons, logits.split([d.open_count for d in decodings]), strict=True):
            rounds.commit([lesson.decoding], its_logits, lesson.share)
            lesson.share = rng.uniform(0.1, 0.4)
        return loss

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """The first round's loss, which is steady, and the percent over the polish's tours, which is noisy."""
        decodings = [rounds.lesson(tour, seed) for seed, tour in enumerate(self._held_out)]
        loss, _ = _loss(model, decodings, device)
        rounds.decode(model, decodings[:6], (0.5, 0.3, 0.2))
        ratios = [
            _length(tour[d.order()]) / _length(tour)
            for tour, d in zip(self._held_out, decodings[:6], strict=False)
        ]
        return {"held_out_loss": loss.item(), "gap_percent": 100 * (float(np.mean(ratios)) - 1)}

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        rng = np.random.default_rng([0, 0, 1])
        return [_solved(rng) for _ in range(16)]

    def _draw_lessons(self, rng: np.random.Generator) -> list[_Lesson]:
        self._lessons = [lesson for lesson in self._lessons if lesson.decoding.open_count]
        while len(self._lessons) < LESSONS_AT_ONCE:
            if len(self._tours) < LESSONS_AT_ONCE or rng.random() < 1 / USES_OF_A_TOUR:
                self._tours.append(_solved(rng))
            tour = self._tours[rng.integers(len(self._tours))]
            self._lessons.append(
                _Lesson(rounds.lesson(tour, int(rng.integers(2**63))), rng.uniform(0.3, 0.6))
            )
        shuffled = [self._lessons[i] for i in rng.permutation(len(self._lessons))]
        so_far = np.cumsum([lesson.decoding.open_count for lesson in shuffled])
        return shuffled[: np.searchsorted(so_far, OPEN_CITIES_A_STEP) + 1]


def _loss(model: nn.Module, decodings: list[rounds.Decoding], device: torch.device) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the edges, summed over a city's candidates, and the last stage's logits."""
    counts = np.array([decoding.open_count for decoding in decodings])
    graph = rounds.describe(decodings, device)
    labels = rounds.label(decodings).to(device)
    stages = model(graph)
    real = graph.slots[:, 1:] >= 0
    losses = [
        functional.binary_cross_entropy_with_logits(logits.where(real, -30), labels, reduction="none").sum(1)
        for logits in stages
    ]
    # Late rounds have few cities and long edges.
    weights = torch.from_numpy(np.minimum(3, (CITIES / counts) ** 0.5).repeat(counts)).to(labels)
    return (losses[-1] + 0.15 * sum(losses[:-1])) @ weights / weights.sum(), stages[-1].detach()


def _solved(rng: np.random.Generator) -> np.ndarray:
    """A new instance's points, in the order of a near-optimal tour."""
    points = cities.mixed(rng, CITIES)
    return points[solve_batch(points[None], kicks_per_city=2.5, threads=1)[0]]


def _length(tour: np.ndarray) -> float:
    return float(np.linalg.norm(tour - np.roll(tour, 1, 0), axis=1).sum())
