"""The processes of a run: one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed


class Team(NamedTuple):
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Only the first process validates, writes and prints."""
        return self.rank == 0

    def mean(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(sums)
        return (sums / self.size).tolist()


@contextmanager
def joined(device: torch.device) -> Iterator[Team]:
    starts_group = distributed.is_torchelastic_launched() and not distributed.is_initialized()
    if starts_group:
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        if distributed.is_initialized():
            yield Team(distributed.get_rank(), distributed.get_world_size(), device)
        else:
            yield Team(0, 1, device)
    finally:
        if starts_group:
            distributed.destroy_process_group()
