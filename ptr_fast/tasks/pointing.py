"""Training a model on a Problem: from its answers, or by REINFORCE."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models import PointerNet, Seq2Seq, load
from ptr_fast.ops.checks import check_count
from ptr_fast.tasks.example_file import Examples
from ptr_fast.tasks.problem import Problem, trimmed
from ptr_fast.tasks.task import BatchedTask

ARCHITECTURES = ("pointer", "seq2seq", "seq2seq-attention")
SUPERVISED = ("teacher", "own", "scheduled")
REINFORCED = ("rollout", "shared")
SHARED_SAMPLES = 8
VALIDATION_SEED = 2**40
_NETWORK_OPTIONS = ("encoder", "hidden_size", "layers", "glimpses", "relative")


@dataclass
class PointingTask(Problem, BatchedTask):
    """A subclass gives `network` and `answers`. Options left at None take the task's own values."""

    sizes: Sequence[int] | None = None  # one n, or the least and the most
    data: str | os.PathLike[str] | None = None  # a file of examples, in place of fresh ones
    method: str = "teacher"
    architecture: str = "pointer"
    encoder: str | None = None
    hidden_size: int | None = None
    layers: int | None = None
    glimpses: int | None = None
    relative: int | None = None
    batch_size: int | None = None
    rate: float | None = None  # the learning rate
    start_from: str | os.PathLike[str] | None = None  # a checkpoint to go on from

    training_sizes: ClassVar[tuple[int, int]] = (5, 10)
    items_a_batch: ClassVar[int] = 1024
    validation_size: ClassVar[int] = 10
    validation_count: ClassVar[int] = 500

    def __init_subclass__(cls) -> None:
        """Makes an option that a subclass sets in its body the default, which a dataclass would overwrite."""
        if defaults := {field.name: Any for field in fields(PointingTask) if field.name in vars(cls)}:
            cls.__annotations__ = defaults | cls.__annotations__
            dataclass(cls)

    def __post_init__(self) -> None:
        self.sizes = [self.sizes] if isinstance(self.sizes, int) else self.sizes
        self.data = None if self.data is None else Path(self.data)
        self.start_from = None if self.start_from is None else os.fspath(self.start_from)
        for name, known in (("method", SUPERVISED + REINFORCED), ("architecture", ARCHITECTURES)):
            if getattr(self, name) not in known:
                raise ValueError(f"{name} is {getattr(self, name)!r}, but must be one of: {', '.join(known)}")
        if self.sizes is not None:
            if self.data is not None:
                raise ValueError("give either a data file or sizes")
            if len(self.sizes) not in (1, 2) or check_count("a size", self.sizes[0]) > self.sizes[-1]:
                raise ValueError(f"sizes is {list(self.sizes)}, but must be one n, or the least and the most")
            self._check_size(self.sizes[-1])
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.rate is not None and not 0 < self.rate < 10:
            raise ValueError(f"rate is {self.rate}, but must be a positive learning rate, below 10")
        # The full rate would undo much of what a trained model knows.
        self.learning_rate = self.rate or self.learning_rate / (1 if self.start_from is None else 30)

    def cost(self, x: Tensor, found: Tensor, right: Tensor) -> Tensor:
        """What REINFORCE lowers: [B, K] for found [B, K, T]. By default, the number of wrong steps."""
        right = functional.pad(right, (0, found.shape[-1] - right.shape[-1]), value=-1)
        return (found != right[:, None]).sum(-1).float()

    def model(self) -> nn.Module:
        given = {name: getattr(self, name) for name in _NETWORK_OPTIONS if getattr(self, name) is not None}
        if self.start_from is not None and self.stored_config is not None:
            return (Seq2Seq if "items" in self.stored_config else PointerNet)(**self.stored_config)
        if self.start_from is not None:
            if given or self.architecture != "pointer":
                raise ValueError("a model to start from brings its own architecture; leave those options out")
            self.check_fits(model := load(self.start_from))
            return model
        network = self.network | given
        if self.architecture == "pointer":
            if network.get("encoder") != self.network.get("encoder") and self.layers is None:
                network.pop("layers", None)
            size = check_count("hidden_size", network.get("hidden_size", 128))
            network["heads"] = next(heads for heads in (network.get("heads", 4), 4, 1) if size % heads == 0)
            return PointerNet(**network)
        if unused := given.keys() - {"hidden_size"}:
            raise ValueError(f"a sequence-to-sequence model has no option {', '.join(sorted(unused))}")
        least, most = self._size_range
        if least != most:
            raise ValueError(
                f"a sequence-to-sequence model serves only the n it is trained on, but n runs from {least} to {most}"
            )
        kept = ("input_size", "hidden_size", "end_token", "group_size", "groups_per_item")
        attention = self.architecture == "seq2seq-attention"
        return Seq2Seq(items=most, attention=attention, **{k: network[k] for k in kept if k in network})

    def batch(self, rng: np.random.Generator) -> Any:
        if self.data is None:
            n = self.draw_size(rng, *self._size_range)
            x, answers = self.examples(rng, self._count_for(n), n)
        else:
            groups = self._split[0]
            counts = np.array([len(group.x) for group in groups])
            x, answers = groups[rng.choice(len(groups), p=counts / counts.sum())]
            rows = rng.integers(len(x), size=self._count_for(x.shape[1]))
            x = self.normalised(x[rows])
            answers = self.canonical(x, answers[rows])
        return x.astype(np.float32), trimmed(answers)

    def draw_size(self, rng: np.random.Generator, least: int, most: int) -> int:
        return int(rng.integers(least, most + 1))

    def examples(self, rng: np.random.Generator, count: int, n: int) -> Examples:
        """Training inputs as the model sees them, with their answers."""
        x = self.normalised(self.varied_inputs(rng, count, n))
        return Examples(x, self.answers(x))

    def batch_loss(self, model: Any, batch: Any) -> Tensor:
        x, right = batch
        if self.method in SUPERVISED:
            return model.loss(
                x, right, own_choices={"teacher": 0, "own": 1, "scheduled": self.done}[self.method]
            )
        samples = SHARED_SAMPLES if self.method == "shared" else 1
        drawn = model.decode(x, sample=True, num_samples=samples).indices.view(len(x), samples, -1)
        costs = self.cost(x, drawn, right)
        if self.method == "shared":
            baseline = costs.mean(1, keepdim=True)
        else:
            baseline = self.cost(x, model.decode(x).indices[:, None], right)
        return ((costs - baseline) * model.log_likelihood(x, drawn)).mean()

    def validate(self, model: Any, device: torch.device) -> dict[str, float]:
        rows = [self.score(model, x, right, 1) for x, right in self._held_out]
        weights = [len(x) for x, _ in self._held_out]
        return {name: float(np.average([row[name] for row in rows], weights=weights)) for name in rows[0]}

    def _count_for(self, n: int) -> int:
        items = self.items_a_batch // (4 if self.method == "shared" else 1)
        return self.batch_size or min(256, max(2, items // n))

    @property
    def _size_range(self) -> tuple[int, int]:
        sizes = (
            (self.sizes or self.training_sizes) if self.data is None else [x.shape[1] for x, _ in self._file]
        )
        return sizes[0], sizes[-1]

    @cached_property
    def _file(self) -> list[Examples]:
        return self.read(self.data or "")

    @cached_property
    def _split(self) -> tuple[list[Examples], list[Examples]]:
        """The file's examples for training, and a tenth of them, or `validation_count`, held out."""
        counts = [len(x) for x, _ in self._file]
        if sum(counts) < 2:
            raise ValueError(f"{self.data} holds one example, but training and validation need one each")
        held = np.random.default_rng(0).permutation(sum(counts)) < np.clip(
            sum(counts) // 10, 1, self.validation_count
        )
        masks = np.split(held, np.cumsum(counts)[:-1])

        def where(wanted: bool) -> list[Examples]:
            pairs = zip(self._file, masks, strict=True)
            return [Examples(x[m == wanted], a[m == wanted]) for (x, a), m in pairs if wanted in m]

        return where(False), where(True)

    @cached_property
    def _held_out(self) -> list[Examples]:
        if self.data is not None:
            return self._split[1]
        n = int(np.clip(self.validation_size, *self._size_range))
        return [self.fresh_examples([VALIDATION_SEED], self.validation_count, n)]
