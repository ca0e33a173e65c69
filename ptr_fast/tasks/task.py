"""What the trainer needs to know of a task."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn


class Task(ABC):
    minutes = 20.0  # the default budget
    learning_rate = 3e-3

    @abstractmethod
    def model(self) -> nn.Module:
        """A new model that `ptr_fast.save` can write."""

    @abstractmethod
    def loss(self, model: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        """The loss on one batch. All chance comes from `rng` or torch's generator, so that a run can be resumed."""

    @abstractmethod
    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Metrics on held-out data. The model with the lowest first one is kept."""
