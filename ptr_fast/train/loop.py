"""The training loop."""

import math
import os
import time
from pathlib import Path

import filelock
import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from ptr_fast.models.checkpoint import MODEL_FILE, check_savable, save
from ptr_fast.ops.checks import check_count
from ptr_fast.ops.dispatch import usable_device
from ptr_fast.tasks.task import Task
from ptr_fast.train.optimizers import learning_rate_factor, optimizers_for
from ptr_fast.train.report import write_report
from ptr_fast.train.state import Progress, load_state, save_state

STATE_FILE = "state.safetensors"
SECONDS_BETWEEN_SAVES = 60
VALIDATIONS = 20  # with a budget of steps, where the clock must not decide which model is kept


def train(
    task: Task,
    out: str | os.PathLike[str],
    *,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> dict[str, float]:
    """Trains for `minutes` or for `steps`, and returns the last metrics. The best model is `out`/model.safetensors.

    The run is saved every minute. `resume` goes on from there, with the run's own seed and, unless given, its budget.
    """
    if minutes is not None and (steps is not None or not 0 < minutes < math.inf):
        raise ValueError("give either a positive number of minutes or a number of steps")
    steps = None if steps is None else check_count("steps", steps)
    seed, device, folder = check_count("seed", seed, 0), usable_device(device), Path(out)
    if resume and not (folder / STATE_FILE).exists():
        raise FileNotFoundError(f"{folder} holds no run to resume")
    if not resume and any((folder / name).exists() for name in (STATE_FILE, MODEL_FILE)):
        raise FileExistsError(f"{folder} already holds a run; resume it, or choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(f"another process is training in {folder}") from None

    with lock:
        torch.manual_seed(seed % 2**63)
        model = task.model().to(device)
        check_savable(model)
        optimizers = optimizers_for(model, task.learning_rate)
        progress = Progress(type(task).__name__, seed, task.minutes, None)
        if resume:
            progress = load_state(folder / STATE_FILE, progress.task, model, optimizers)
        if minutes or steps:
            progress.minutes, progress.steps = minutes, steps
        _Run(task, model, optimizers, progress, folder, device).finish()
    return progress.history[-1]


class _Run:
    def __init__(
        self,
        task: Task,
        model: nn.Module,
        optimizers: list[torch.optim.Optimizer],
        progress: Progress,
        folder: Path,
        device: torch.device,
    ) -> None:
        self.task, self.model, self.optimizers = task, model, optimizers
        self.progress, self.folder, self.device = progress, folder, device

    def finish(self) -> None:
        progress, losses = self.progress, []
        began, saved_at = time.monotonic() - progress.seconds, progress.seconds
        bar_format = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1.0, initial=min(progress.done, 1), bar_format=bar_format, disable=None) as bar:
            while progress.done < 1:
                losses.append(self._step())
                progress.step, progress.seconds = progress.step + 1, time.monotonic() - began
                bar.update(min(progress.done, 1) - bar.n)
                save_is_due = progress.done >= 1 or progress.seconds - saved_at >= SECONDS_BETWEEN_SAVES
                interval = progress.steps and max(progress.steps // VALIDATIONS, 50)
                if progress.done >= 1 or (progress.step % interval == 0 if interval else save_is_due):
                    self._validate(sum(losses) / len(losses))
                    bar.set_postfix(progress.history[-1])
                    losses, save_is_due = [], True
                if save_is_due:
                    save_state(self.folder / STATE_FILE, progress, self.model, self.optimizers)
                    saved_at = progress.seconds

    def _step(self) -> float:
        progress = self.progress
        rng = np.random.default_rng([progress.seed, progress.step])
        torch.manual_seed(int(rng.integers(2**63)))
        self.model.train().zero_grad()
        loss = self.task.loss(self.model, rng, self.device)
        loss.backward()
        if not nn.utils.clip_grad_norm_(self.model.parameters(), 1.0).isfinite():
            raise ValueError(
                f"the gradient is not finite at step {progress.step}; the last saved state is unharmed"
            )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.task.learning_rate * learning_rate_factor(progress.step, progress.done)
            optimizer.step()
        return loss.item()

    def _validate(self, loss: float) -> None:
        progress = self.progress
        with torch.no_grad():
            metrics = {k: float(x) for k, x in self.task.validate(self.model.eval(), self.device).items()}
        progress.history.append({"step": progress.step, "seconds": progress.seconds, "loss": loss, **metrics})
        name, value = next(iter(metrics.items()))
        if progress.best is None or math.isnan(progress.best) or value <= progress.best:
            progress.best = value
            save(self.model, self.folder / MODEL_FILE)
        write_report(self.folder, progress.history, name)
