"""What the trainer needs to know of a task."""

import dataclasses
import json
import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


class Task(ABC):
    """If a subclass is a dataclass, its fields are its options: a run stores them, and resumes only with the same."""

    minutes = 20.0  # the default budget
    learning_rate = 3e-3
    weight_decay = 0.02  # of the matrices

    # A run resumes only if these options' files, and those of any option that is a Path, have the same content.
    file_options: ClassVar[tuple[str, ...]] = ()
    files_in_folders: ClassVar[str] = "*.txt"

    stored_config: dict[str, Any] | None = None  # on resuming, the trainer sets this to the model's own

    # The trainer sets these before each loss.
    done = 0.0  # the share of the budget that is spent
    batch_number = 0  # counts the batches of all steps and processes

    @abstractmethod
    def model(self) -> nn.Module:
        """A new model that `ptr_fast.save` can write."""

    @abstractmethod
    def loss(self, model: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        """The loss on one batch. All chance comes from `rng` or torch's generator, so that a run can be resumed."""

    @abstractmethod
    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Metrics on held-out data. The model with the lowest first one is kept."""


class BatchedTask(Task):
    """A task whose batches do not depend on the model, so that worker processes can make them ahead."""

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> Any:
        """Arrays, or any nest of them."""

    @abstractmethod
    def batch_loss(self, model: Any, batch: Any) -> Tensor:
        """The loss on a batch whose arrays have become tensors on the model's device."""

    def loss(self, model: nn.Module, rng: np.random.Generator, device: torch.device) -> Tensor:
        return self.batch_loss(model, on_device(self.batch(rng), device))


def on_device(batch: Any, device: torch.device) -> Any:
    return pytree.tree_map_only(
        (np.ndarray, Tensor), lambda array: torch.as_tensor(array, device=device), batch
    )


def options_of(task: Any) -> dict[str, Any]:
    """As they come back from JSON."""

    def spelt(value: Any) -> str:
        return os.path.abspath(value) if isinstance(value, os.PathLike) else type(value).__name__

    fields = dataclasses.fields(task) if dataclasses.is_dataclass(task) else ()
    return json.loads(json.dumps({f.name: getattr(task, f.name) for f in fields if f.init}, default=spelt))
