"""A run's state in one safetensors file, from which it goes on as if it had never stopped."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ptr_fast.models.checkpoint import read_file, write_file
from ptr_fast.tasks.task import Task, options_of

STATE_FILE = "state.safetensors"


@dataclass
class Progress:
    task: str
    seed: int
    minutes: float | None  # the budget is one of these two
    steps: int | None
    step: int = 0
    seconds: float = 0.0
    best: float | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    loss_sum: float = 0.0  # since the last validation
    options: dict[str, Any] = field(default_factory=dict)  # the task's
    digests: dict[str, str] = field(default_factory=dict)  # of the options that are files or folders
    accumulate: int = 1
    autocast: bool = False

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        return self.step / self.steps if self.steps else self.seconds / 60 / (self.minutes or 1)


def save_state(
    path: Path, progress: Progress, model: nn.Module, optimizers: list[torch.optim.Optimizer]
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    names: dict[Any, str] = {parameter: name for name, parameter in model.named_parameters()}
    for optimizer in optimizers:
        for parameter, state in optimizer.state.items():
            tensors |= {f"optimizer/{names[parameter]}/{key}": tensor for key, tensor in state.items()}
    write_file(path, {"progress": asdict(progress), "config": model.config}, tensors)


def state_in(folder: Path) -> Path:
    if not (folder / STATE_FILE).exists():
        raise FileNotFoundError(f"{folder} holds no run to resume")
    return folder / STATE_FILE


def digests_of(task: Task) -> dict[str, str]:
    digests = {}
    for name in options_of(task):
        value = getattr(task, name)
        is_path = isinstance(value, os.PathLike) or (name in task.file_options and value is not None)
        if is_path and (os.path.isfile(value) or os.path.isdir(value)):
            files, digest = [Path(value), *sorted(Path(value).rglob(task.files_in_folders))], hashlib.sha256()
            for file in filter(Path.is_file, files):
                with file.open("rb") as stream:
                    while chunk := stream.read(2**24):
                        digest.update(chunk)
            digests[name] = digest.hexdigest()
    return digests


def stored_options(folder: Path, task: str) -> dict[str, Any]:
    path = state_in(folder)
    return _progress_in(read_file(path)[0], path, task).options


def _progress_in(header: dict[str, Any], path: Path, task: str) -> Progress:
    if "progress" not in header:
        raise ValueError(f"{path} is not a training state")
    progress = Progress(**header["progress"])
    if progress.task != task:
        raise ValueError(f"{path.parent} holds a run of {progress.task}, not of {task}")
    return progress


def load_state(
    path: Path, wanted: Progress, model: nn.Module, optimizers: list[torch.optim.Optimizer]
) -> Progress:
    """Refuses a run whose task, options or model differ from those `wanted`."""
    header, tensors = read_file(path)
    progress = _progress_in(header, path, wanted.task)
    for name, value in progress.options.items():
        if name in progress.digests and name in wanted.digests:
            if wanted.digests[name] != progress.digests[name]:
                raise ValueError(
                    f"{wanted.options[name]} is not the {name} that the run in {path.parent} began with"
                )
            progress.options[name] = wanted.options[name]  # it may have moved
        elif wanted.options.get(name, value) != value:
            raise ValueError(f"{path.parent} holds a run with {name} {value!r}, not {wanted.options[name]!r}")
    config = json.loads(json.dumps(model.config))
    for name, value in header.get("config", {}).items():
        if config.get(name) != value:
            raise ValueError(
                f"{path.parent} holds a model with another {name}; has the task or its data changed?"
            )

    def under(prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)
        }

    model.load_state_dict(under("model/"))
    names: dict[Any, str] = {parameter: name for name, parameter in model.named_parameters()}
    for optimizer in optimizers:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        states = {i: state for i, p in enumerate(parameters) if (state := under(f"optimizer/{names[p]}/"))}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
    return progress
