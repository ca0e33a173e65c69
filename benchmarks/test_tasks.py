"""Training the paper's LSTM PointerNet, and decoding with an end token, against the same models in plain PyTorch."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.nn import functional

import ptr_fast as pf
from benchmarks.plain_pointer_net import all_at_once, plain_loss
from ptr_fast.bench import OURS, Comparison
from ptr_fast.tasks import task_named
from ptr_fast.tasks.task import on_device


def step_by_step(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    """Smaller tensors, which the allocator can reuse."""
    return torch.stack([(one[:, None] + keys).tanh_() @ v for one in query.unbind(1)], 1)


def for_the_compiler(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    return ((query[:, :, None] + keys[:, None]).tanh() * v).sum(-1)


@pytest.mark.parametrize(
    ("name", "batch", "n", "hidden"),
    [
        ("hull", 128, 50, 128),
        ("tsp", 128, 50, 128),
        ("hull", 128, 50, 256),
        ("tsp", 128, 50, 256),
        ("tsp", 37, 21, 72),
    ],
)
def test_training_step(compare: Any, name: str, batch: int, n: int, hidden: int) -> None:
    task = task_named(
        name, sizes=[n], batch_size=batch, encoder="lstm", hidden_size=hidden, glimpses=0, relative=0
    )
    model, (x, target) = task.model(), on_device(task.batch(np.random.default_rng(0)), torch.device("cpu"))

    def step(loss_of: Callable[[Any], Tensor]) -> Callable[[], Tensor]:
        own = copy.deepcopy(model)
        adam = torch.optim.Adam(own.parameters(), 1e-6, fused=True)

        def run() -> Tensor:
            adam.zero_grad()
            loss = loss_of(own)
            loss.backward()
            adam.step()
            return loss.detach()

        return run

    compiled = torch.compile(for_the_compiler, dynamic=False)
    contenders = {
        OURS: step(lambda own: own.loss(x, target)),
        "eager": step(lambda own: plain_loss(own, x, target, all_at_once)),
        "eager, by steps": step(lambda own: plain_loss(own, x, target, step_by_step)),
        "compiled": step(lambda own: plain_loss(own, x, target, compiled)),
    }
    compare("task training", Comparison(name, f"{batch}×{n}×{hidden}", contenders))


def plain_hulls(model: Any, x: Tensor) -> Tensor:
    (batch, n, _), pointer = x.shape, model.pointer
    items, summary, inputs = model.encoder(x, None)
    keys, rows = pointer.key(torch.cat([items, model.end.expand(batch, 1, -1)], 1)), torch.arange(batch)
    fed, state, sums = model.first_input.expand(batch, -1), (summary, summary), keys
    taken, ended, chosen = torch.zeros(batch, n + 1), torch.zeros(batch, dtype=torch.bool), []
    while not ended.all():
        state = torch.lstm_cell(fed, state, *model.decoder.all_weights[0])
        index = ((sums + pointer.query(state[0])[:, None]).tanh_() @ pointer.v + taken).argmax(1)
        ended |= index == n
        chosen.append(index.masked_fill(ended, -1))
        index = index.clamp_max(n - 1)
        x = x if len(chosen) > 1 else torch.cat([x, x[rows, index][:, None]], 1)
        fed, taken[rows, index], offsets = inputs[rows, index], -math.inf, x - x[rows, index][:, None]
        squared = offsets.square().sum(-1, keepdim=True) + 1e-14
        sums = keys + torch.cat([offsets * squared.rsqrt(), squared.log() / 8], -1) @ pointer.feature_weight
    return functional.pad(torch.stack(chosen, 1), (0, n - len(chosen)), value=-1)


@pytest.mark.parametrize(("batch", "n"), [(1, 50), (128, 50), (16, 300)])
@torch.inference_mode()
def test_hull_decoding(compare: Any, batch: int, n: int) -> None:
    model, x = pf.load("hull"), torch.rand(batch, n, 2)
    contenders = {OURS: lambda: model.decode(x).indices, "plain PyTorch": lambda: plain_hulls(model, x)}
    compare("task decoding", Comparison("hull, greedy", f"{batch}×{n}", contenders))
