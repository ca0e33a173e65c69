"""One step of training: its batches, their gradients and the update."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ptr_fast.tasks.task import BatchedTask, Task, on_device
from ptr_fast.train.optimizers import learning_rate_factor
from ptr_fast.train.state import Progress
from ptr_fast.train.team import Team

Place = tuple[int, int]  # a step, and a batch's number within it


def _seeded(seed: int, place: Place) -> tuple[np.random.Generator, int]:
    """A batch's generator, and a seed for torch's."""
    rng = np.random.default_rng([seed, *place])
    return rng, int(rng.integers(2**63))


class _Batches(Dataset):
    def __init__(self, task: BatchedTask, seed: int) -> None:
        self.task, self.seed = task, seed

    def __getitem__(self, place: Place) -> Any:
        rng, torch_seed = _seeded(self.seed, place)
        torch.default_generator.manual_seed(torch_seed + 1)
        return self.task.batch(rng)


class _Loss(nn.Module):
    """A task may call any of the model's methods, but DistributedDataParallel only sees `forward`."""

    def __init__(self, task: Task, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.task, self.model, self.device = task, model, device

    def forward(self, rng: np.random.Generator, batch: Any) -> Tensor:
        if isinstance(self.task, BatchedTask):
            return self.task.batch_loss(self.model, on_device(batch, self.device))
        return self.task.loss(self.model, rng, self.device)


class Stepper:
    """A batch depends only on the seed and its place, so two processes do what one does with `accumulate=2`."""

    def __init__(
        self,
        task: Task,
        model: nn.Module,
        optimizers: list[torch.optim.Optimizer],
        progress: Progress,
        team: Team,
        workers: int,
    ) -> None:
        self.task, self.model, self.optimizers, self.progress, self.team = (
            task,
            model,
            optimizers,
            progress,
            team,
        )
        self.loss: Any = _Loss(task, model, team.device)
        if team.size > 1:
            self.loss = nn.parallel.DistributedDataParallel(self.loss, find_unused_parameters=True)
        self.parts = range(team.rank * progress.accumulate, (team.rank + 1) * progress.accumulate)
        self.batches: Iterator[Any] = itertools.repeat(None)
        if isinstance(task, BatchedTask):
            places = ((step, part) for step in itertools.count(progress.step) for part in self.parts)
            source = _Batches(task, progress.seed)
            if workers:
                source[0, 0]  # reads the task's files once, and here, where an error is one line
            self.batches = iter(DataLoader(source, batch_size=None, sampler=places, num_workers=workers))

    def __call__(self) -> float:
        """Returns the mean loss of this process's batches."""
        progress = self.progress
        self.model.train().zero_grad()
        loss = float(sum(self._add_gradient(part) for part in self.parts))
        if not math.isfinite(loss):
            raise ValueError(
                f"the loss is {loss} at step {progress.step}; does an answer break the model's rules, "
                "such as by a repeat? The last saved state is unharmed"
            )
        if not nn.utils.clip_grad_norm_(self.model.parameters(), 1.0).isfinite():
            raise ValueError(
                f"the gradient is not finite at step {progress.step}; the last saved state is unharmed"
            )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.task.learning_rate * learning_rate_factor(progress.step, progress.done)
            optimizer.step()
        return loss

    def _add_gradient(self, part: int) -> Tensor:
        progress, batch = self.progress, next(self.batches)
        rng, torch_seed = _seeded(progress.seed, (progress.step, part))
        torch.manual_seed(torch_seed)
        self.task.done = progress.done
        self.task.batch_number = progress.step * self.team.size * progress.accumulate + part
        with self.loss.no_sync() if self.team.size > 1 and part != self.parts[-1] else nullcontext():
            with (
                torch.autocast(self.team.device.type, torch.bfloat16) if progress.autocast else nullcontext()
            ):
                loss = self.loss(rng, batch) / progress.accumulate
            loss.backward()
        return loss.detach()
