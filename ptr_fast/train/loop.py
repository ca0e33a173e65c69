"""The training loop."""

import math
import os
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import torch
from tqdm import tqdm

from ptr_fast.models.checkpoint import MODEL_FILE, check_savable, read_file, save
from ptr_fast.ops.checks import check_count
from ptr_fast.ops.dispatch import usable_device
from ptr_fast.tasks.task import Task, options_of
from ptr_fast.train.optimizers import optimizers_for
from ptr_fast.train.report import write_report
from ptr_fast.train.state import STATE_FILE, Progress, digests_of, load_state, save_state, state_in
from ptr_fast.train.step import Stepper
from ptr_fast.train.team import joined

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
    autocast: bool | None = None,
    accumulate: int | None = None,
    workers: int | None = None,
) -> dict[str, float]:
    """Trains for `minutes` or for `steps`, and returns the last metrics. The best model is `out`/model.safetensors.

    The run is saved every minute. `resume` goes on from there, with the run's own seed and, unless given, its budget,
    `autocast` (bfloat16) and `accumulate` (batches a step, in each process). `workers` processes make the batches of
    a BatchedTask: by default none on CPU, where training has the cores. Under torchrun, all but the first process
    return no metrics.
    """
    if not isinstance(task, Task):
        raise TypeError(f"task is {task!r}, but must be a Task object, such as pf.tasks.hull.Hull()")
    if minutes is not None and (steps is not None or not 0 < minutes < math.inf):
        raise ValueError("give either a positive number of minutes or a number of steps")
    steps = None if steps is None else check_count("steps", steps)
    accumulate = None if accumulate is None else check_count("accumulate", accumulate)
    seed, device, folder = check_count("seed", seed, 0), usable_device(device), Path(out)
    if workers is None:
        workers = 0 if device.type == "cpu" else min(8, (os.cpu_count() or 1) - 1)
    workers = check_count("workers", workers, 0)
    if resume:
        task.stored_config = read_file(state_in(folder))[0].get("config")
    elif any((folder / name).exists() for name in (STATE_FILE, MODEL_FILE)):
        raise FileExistsError(f"{folder} already holds a run; resume it, or choose another folder")

    with joined(device) as team:
        torch.manual_seed(seed % 2**63)
        model = task.model().to(team.device)
        check_savable(model)
        optimizers = optimizers_for(model, task.learning_rate, task.weight_decay)
        progress = Progress(
            type(task).__name__, seed, task.minutes, None, options=options_of(task), digests=digests_of(task)
        )
        with _locked(folder) if team.leads else nullcontext():
            if resume:
                progress = load_state(folder / STATE_FILE, progress, model, optimizers)
            if minutes or steps:
                progress.minutes, progress.steps = minutes, steps
            progress.accumulate = accumulate or progress.accumulate
            progress.autocast = progress.autocast if autocast is None else bool(autocast)
            _finish(Stepper(task, model, optimizers, progress, team, workers), folder)
    return progress.history[-1] if team.leads and progress.history else {}


def _locked(folder: Path) -> AbstractContextManager[Any]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(f"another process is training in {folder}") from None


def _finish(stepper: Stepper, folder: Path) -> None:
    progress, team = stepper.progress, stepper.team
    began, saved_at = time.monotonic() - progress.seconds, progress.seconds
    look = {
        "bar_format": "{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        "disable": None if team.leads else True,
    }
    with tqdm(total=1.0, initial=min(progress.done, 1), **look) as bar:
        while progress.done < 1:
            # The processes share one clock, so that they agree on the learning rate and on when to stop.
            loss, progress.seconds = team.mean(stepper(), time.monotonic() - began)
            progress.step, progress.loss_sum = progress.step + 1, progress.loss_sum + loss
            if not team.leads:
                continue
            bar.update(min(progress.done, 1) - bar.n)
            save_is_due = progress.done >= 1 or progress.seconds - saved_at >= SECONDS_BETWEEN_SAVES
            interval = progress.steps and max(progress.steps // VALIDATIONS, 50)
            if progress.done >= 1 or (progress.step % interval == 0 if interval else save_is_due):
                _validate(stepper, folder)
                bar.set_postfix(progress.history[-1])
                save_is_due = True
            if save_is_due or progress.step == 1:  # a folder with a model always has a state to resume
                save_state(folder / STATE_FILE, progress, stepper.model, stepper.optimizers)
                saved_at = progress.seconds


def _validate(stepper: Stepper, folder: Path) -> None:
    progress, model = stepper.progress, stepper.model.eval()
    with torch.no_grad():
        metrics = {name: float(x) for name, x in stepper.task.validate(model, stepper.team.device).items()}
    loss = progress.loss_sum / (progress.step - (progress.history[-1]["step"] if progress.history else 0))
    progress.history.append({"step": progress.step, "seconds": progress.seconds, "loss": loss, **metrics})
    progress.loss_sum = 0.0
    name, value = next(iter(metrics.items()))
    if progress.best is None or math.isnan(progress.best) or value <= progress.best:
        progress.best = value
        save(model, folder / MODEL_FILE)
    write_report(folder, progress.history, name)
