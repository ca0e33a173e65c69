"""PointerNet in careful plain PyTorch, on the same weights: keys are projected once, and shared by beams."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import ptr_fast as pf

Scores = Callable[[Tensor, Tensor, Tensor], Tensor]


def all_at_once(query: Tensor, keys: Tensor, v: Tensor) -> Tensor:
    return (query[:, :, None] + keys[:, None]).tanh_() @ v


def plain_loss(model: Any, x: Tensor, target: Tensor, scores: Scores) -> Tensor:
    """Both LSTMs are torch's, each in one call."""
    (batch, n, _), slots = x.shape, model.encoder.lstm(x)[0]
    start = slots[None, :, -1].contiguous()
    if model.end is not None:
        slots = torch.cat([slots, model.end.expand(batch, 1, -1)], 1)
        target = functional.pad(target, (0, 1), value=-1).scatter(1, (target >= 0).sum(1, keepdim=True), n)
    fed = x.take_along_dim(target[:, :-1, None].clamp(0, n - 1), 1)
    hidden = model.decoder(torch.cat([model.first_input.expand(batch, 1, -1), fed], 1), (start, start))[0]
    chosen = target[..., None] == torch.arange(slots.shape[1])
    logits = scores(model.pointer.query(hidden), model.pointer.key(slots), model.pointer.v)
    logits = logits.masked_fill(chosen.cumsum(1) > chosen, -math.inf)
    return functional.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=-1)


class PlainDecoder:
    def __init__(self, model: pf.PointerNet, x: Tensor) -> None:
        self.model = model
        items, self.summary, self.inputs = model.encoder(x, None)
        self.glimpse_keys, self.pointer_keys = model.glimpse.key(items), model.pointer.key(items)

    def step(
        self, inputs: Tensor, state: tuple[Tensor, Tensor], visited: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """inputs and state have B * K rows; visited and the log-probabilities are [B, K, n]."""
        model = self.model

        def scores(layer: torch.nn.Module, keys: Tensor, query: Tensor) -> Tensor:
            return (layer.query(query)[:, :, None] + keys[:, None]).tanh_() @ layer.v

        state = torch.lstm_cell(inputs, state, *model.decoder.all_weights[0])
        hidden = state[0].unflatten(0, visited.shape[:2])
        weights = scores(model.glimpse, self.glimpse_keys, hidden).masked_fill(visited, -math.inf).softmax(-1)
        logits = (
            model.clip * scores(model.pointer, self.pointer_keys, hidden + weights @ self.glimpse_keys).tanh()
        )
        return logits.masked_fill(visited, -math.inf).log_softmax(-1), state

    def one_each(self, sample: bool) -> tuple[Tensor, Tensor]:
        batch, items, _ = self.inputs.shape
        rows, visited = (
            torch.arange(batch, device=self.inputs.device),
            self.inputs.new_zeros(batch, 1, items, dtype=torch.bool),
        )
        inputs, state, chosen, total = self.model.first_input.expand(batch, -1), (self.summary,) * 2, [], 0
        for _ in range(items):
            log_probs, state = self.step(inputs, state, visited)
            index = torch.multinomial(log_probs[:, 0].exp(), 1)[:, 0] if sample else log_probs[:, 0].argmax(1)
            total, inputs = total + log_probs[rows, 0, index], self.inputs[rows, index]
            visited = visited.scatter(2, index[:, None, None], True)
            chosen.append(index)
        return torch.stack(chosen, 1), total

    def beam(self, width: int) -> tuple[Tensor, Tensor]:
        batch, items, _ = self.inputs.shape
        rows, visited = (
            torch.arange(batch, device=self.inputs.device)[:, None],
            self.inputs.new_zeros(batch, 1, items, dtype=torch.bool),
        )
        inputs, state = self.model.first_input.expand(batch, -1), (self.summary,) * 2
        scores, chosen = self.summary.new_zeros(batch, 1), rows.new_zeros(batch, 1, 0)
        for _ in range(items):
            log_probs, state = self.step(inputs, state, visited)
            beams = scores.shape[1]
            scores, position = (scores[..., None] + log_probs).flatten(1).topk(min(width, beams * items))
            parent, index = position // items, position % items
            state = tuple(part[(rows * beams + parent).flatten()] for part in state)
            visited = visited[rows, parent].scatter_(2, index[..., None], True)
            chosen, inputs = (
                torch.cat([chosen[rows, parent], index[..., None]], 2),
                self.inputs[rows, index].flatten(0, 1),
            )
        return chosen[:, 0], scores[:, 0]
