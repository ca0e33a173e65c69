"""A problem whose answer is a sequence of positions in its input: its data, its metrics, and asking a model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ptr_fast.files import PLOT_SUFFIXES, atomic_path, checked_suffix
from ptr_fast.models import PointerNet
from ptr_fast.models.index_model import IndexModel
from ptr_fast.ops.checks import check_count
from ptr_fast.tasks.example_file import Examples, read_examples
from ptr_fast.tsp.instance import as_numbers
from ptr_fast.tsp.pointer import check_beam

TEST_SEED = 2**41
_ITEMS_AT_ONCE = 2**16


class Problem(ABC):
    """Inputs are [B, n, d]. Answers are [B, T], 0-based and padded with -1."""

    network: ClassVar[dict[str, Any]]  # PointerNet's arguments, input_size among them
    test_sizes: ClassVar[Sequence[int]] = (10,)
    test_beam: ClassVar[int] = 1
    most_items: ClassVar[int] = 10_000
    skips_duplicates: ClassVar[bool] = False  # whether the model sees only the first of equal items

    @abstractmethod
    def answers(self, x: np.ndarray) -> np.ndarray:
        """The right answers, each in the form that the model is to learn."""

    def inputs(self, rng: np.random.Generator, count: int, n: int) -> np.ndarray:
        """Test inputs, and training inputs unless `varied_inputs` is defined."""
        return rng.random((count, n, self.network["input_size"]))

    def varied_inputs(self, rng: np.random.Generator, count: int, n: int) -> np.ndarray:
        return self.inputs(rng, count, n)

    def normalised(self, x: np.ndarray) -> np.ndarray:
        """What the model sees. It must have the same answers."""
        return x

    def canonical(self, x: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """One form for all answers that mean the same."""
        return answers

    def as_stored(self, output: np.ndarray) -> np.ndarray:
        """An answer from what follows "output" in a file."""
        return output

    def is_right(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> np.ndarray:
        found, right = (self.canonical(self.normalised(x), a) for a in equally_wide(found, right))
        return (found == right).all(1)

    def metrics(self, x: np.ndarray, found: np.ndarray, right: np.ndarray) -> dict[str, float]:
        """Training keeps the model with the lowest first one."""
        accuracy = 100 * float(self.is_right(x, found, right).mean())
        return {"error_percent": 100 - accuracy, "accuracy_percent": accuracy}

    def draw(self, axes: Any, x: np.ndarray, answer: np.ndarray) -> None:
        """One instance x [n, d] with an answer as `predict` gives it."""
        axes.plot(x[answer], marker=".")

    def predict(self, model: IndexModel, inputs: Any, beam: int = 1) -> list[np.ndarray]:
        """The model's answer for each of inputs [B, n, d]: 0-based positions, [groups, size] if it points in groups."""
        return self._unpadded(self.ask(model, self._checked(inputs), beam))

    def exact(self, inputs: Any) -> list[np.ndarray]:
        """The right answers, in the shape of `predict`'s."""
        x = self._checked(inputs)
        return self._unpadded(
            self._by_first_names(x, self.answers(x)) if x.size else np.empty((len(x), 0), np.int64)
        )

    def evaluate(
        self,
        model: IndexModel,
        *,
        data: str | os.PathLike[str] | None = None,
        sizes: int | Sequence[int] | None = None,
        count: int | None = None,
        beam: int | None = None,
        seed: int = 0,
    ) -> list[dict[str, float]]:
        """A row of metrics for each size: on the file `data`, or on `count` fresh instances of each of `sizes`."""
        beam = self.test_beam if beam is None else beam
        if data is not None and (sizes is not None or count is not None):
            raise ValueError("give either a data file, or sizes and a count")
        if data is None:
            count = 1000 if count is None else check_count("count", count)
            sizes = [sizes] if isinstance(sizes, int) else sizes
            sizes = sizes or ([model.config["items"]] if "items" in model.config else self.test_sizes)
            tests = [
                self.fresh_examples([TEST_SEED, check_count("seed", seed, 0), n], count, n) for n in sizes
            ]
        else:
            tests = self.read(data)
        return [
            {
                "n": x.shape[1],
                "instances": len(x),
                "beam": beam,
                **self.score(model, x, right, beam),
            }
            for x, right in tests
        ]

    def plot(self, path: str | os.PathLike[str], points: Any, answer: Any, title: str = "") -> None:
        """Draws the model's answer for one instance [n, d] beside the exact one."""
        from matplotlib.figure import Figure

        checked_suffix(path, PLOT_SUFFIXES)
        x = self._checked(np.asarray(points)[None])
        figure = Figure(figsize=(10, 5), layout="constrained")
        panels = {"model": np.asarray(answer, np.int64), "exact": self.exact(x)[0]}
        for axes, name in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels, strict=True):
            self.draw(axes, x[0], panels[name])
            axes.set_title(name)
        figure.suptitle(title, parse_math=False)
        with atomic_path(path) as draft:
            figure.savefig(draft)

    def fresh_examples(self, seed: Sequence[int], count: int, n: int) -> Examples:
        self._check_size(check_count("a size", n))
        if count * n > 10**8:
            raise ValueError(
                f"{count:,} instances of {n:,} items are too many: the product may be at most 10⁸"
            )
        x = self.inputs(np.random.default_rng(list(seed)), count, n)
        return Examples(x, self.answers(x))

    def read(self, path: str | os.PathLike[str]) -> list[Examples]:
        """The examples in a file, by size."""

        def answer(output: np.ndarray, n: int) -> np.ndarray:
            output = self.as_stored(output)
            if not self.network.get("end_token") and sorted(output.tolist()) != list(range(n)):
                raise ValueError(f"the output must name each of the {n} items once")
            return output

        return read_examples(path, self.network["input_size"], answer)

    def score(self, model: IndexModel, x: np.ndarray, right: np.ndarray, beam: int) -> dict[str, float]:
        found = self.ask(model, x, beam)
        return self.metrics(x, self._by_first_names(x, found), self._by_first_names(x, right))

    def ask(self, model: IndexModel, x: np.ndarray, beam: int) -> np.ndarray:
        self.check_fits(model)
        self._check_size(x.shape[1])
        beam = check_beam(beam, x.shape[1])
        if x.size == 0:
            return np.empty((len(x), 0), np.int64)
        at_once = max(1, _ITEMS_AT_ONCE // (x.shape[1] * max(1, beam // 16)))
        parts = [self._ask_part(model, x[i : i + at_once], beam) for i in range(0, len(x), at_once)]
        return trimmed(np.concatenate(parts))

    def check_fits(self, model: Any) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"model is a {type(model).__name__}, but must be a network, as from pf.load")
        wanted = {"end_token": False, "group_size": None, **self.network}
        names = ("input_size", "end_token", "group_size")
        if not isinstance(model, IndexModel) or any(model.config[name] != wanted[name] for name in names):
            needs = ", ".join(f"{name}={wanted[name]}" for name in names)
            raise ValueError(f"the model was made for another task: this one needs a PointerNet with {needs}")

    def _ask_part(self, model: IndexModel, x: np.ndarray, beam: int) -> np.ndarray:
        order, lengths = (
            _distinct_first(x) if self.skips_duplicates and isinstance(model, PointerNet) else (None, None)
        )
        x = self.normalised(x if order is None else np.take_along_axis(x, order[..., None], 1))
        indices, log_prob = self._decode(model, torch.from_numpy(x).to(model.first_input), beam, lengths)
        if not log_prob.isfinite().all():
            raise ValueError("the model gives no answer a finite probability; its weights may hold NaN")
        found = indices.cpu().numpy()
        return found if order is None else _renumbered(found, order)

    def _decode(self, model: IndexModel, x: Tensor, beam: int, lengths: Any) -> tuple[Tensor, Tensor]:
        return model.decode(x, lengths, beam=beam)

    def _by_first_names(self, x: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return _renumbered(answers, _first_equal(x)) if self.skips_duplicates else answers

    def _unpadded(self, answers: np.ndarray) -> list[np.ndarray]:
        shape = (-1, self.network["group_size"]) if self.network.get("group_size") else -1
        return [row[row >= 0].reshape(shape) for row in answers]

    def _checked(self, inputs: Any) -> np.ndarray:
        x, size = np.array(as_numbers(inputs, "inputs"), np.float64), self.network["input_size"]
        if x.ndim != 3 or x.shape[2] != size:
            raise ValueError(f"inputs has shape {list(x.shape)}, but must be [B, n, {size}]")
        if not (np.abs(x) < 1e300).all():
            raise ValueError("inputs cannot be NaN, infinite or beyond 1e300")
        self._check_size(x.shape[1])
        return x

    def _check_size(self, n: int) -> None:
        if n > self.most_items:
            raise ValueError(f"there are {n:,} items, but this task takes at most {self.most_items:,}")


def equally_wide(*answers: np.ndarray) -> list[np.ndarray]:
    width = max(a.shape[-1] for a in answers)
    return [np.concatenate([a, np.full((*a.shape[:-1], width - a.shape[-1]), -1)], -1) for a in answers]


def trimmed(answers: np.ndarray) -> np.ndarray:
    return answers[..., : (answers >= 0).sum(-1).max(initial=0)]


def _first_equal(x: np.ndarray) -> np.ndarray:
    """[B, n]: where each item's value first occurs."""
    by_value = np.lexsort(np.moveaxis(x, -1, 0))
    ranked = np.take_along_axis(x, by_value[..., None], 1)
    is_new = (ranked != np.roll(ranked, 1, 1)).any(-1)
    first = np.empty_like(by_value)
    run_starts = np.maximum.accumulate(is_new * np.arange(x.shape[1]), 1)
    np.put_along_axis(first, by_value, np.take_along_axis(by_value, run_starts, 1), 1)
    return first


def _distinct_first(x: np.ndarray) -> tuple[Any, Any]:
    """An order [B, n] that moves repeats to the back and keeps the rest as it is, and how many stay; or Nones."""
    repeats = _first_equal(x) != np.arange(x.shape[1])
    return (repeats.argsort(1, kind="stable"), (~repeats).sum(1)) if repeats.any() else (None, None)


def _renumbered(answers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.where(answers < 0, -1, np.take_along_axis(numbers, answers, 1))
