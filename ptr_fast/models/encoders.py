"""Encoders for PointerNet. Each takes x [B, n, input_size] with zeroed padding, and a mask of the real items."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.lstm import LSTM


class Encoded(NamedTuple):
    items: Tensor  # [B, n, H]: what keys are made from
    summary: Tensor  # [B, H]: the decoder's first state
    decoder_inputs: Tensor  # [B, n, decoder_input_size]: what the decoder reads after choosing an item


def encoder_named(
    name: str, input_size: int, hidden_size: int, layers: int, heads: int
) -> "LSTMEncoder | TransformerEncoder":
    if name == "transformer":
        return TransformerEncoder(input_size, hidden_size, layers, heads)
    if name not in ("lstm", "bilstm"):
        raise ValueError(f"encoder is {name!r}, but must be 'lstm', 'bilstm' or 'transformer'")
    return LSTMEncoder(input_size, hidden_size, layers, bidirectional=name == "bilstm")


class LSTMEncoder(nn.Module):
    """With two directions, each has half of the hidden units."""

    def __init__(self, input_size: int, hidden_size: int, layers: int, bidirectional: bool) -> None:
        super().__init__()
        if bidirectional and hidden_size % 2:
            raise ValueError(f"hidden_size is {hidden_size}, but must be even for two directions")
        self.lstm = LSTM(input_size, hidden_size // (1 + bidirectional), layers, bidirectional)
        self.decoder_input_size = input_size

    def forward(self, x: Tensor, real: Tensor | None) -> Encoded:
        lengths = None if real is None else real.sum(1).clamp_min(1)
        # Going forward only, padding does no harm, and reading the lengths would wait for a GPU.
        items = self.lstm.outputs(x, lengths=lengths if x.is_cpu or self.lstm.bidirectional else None)
        last = (
            items[:, -1]
            if lengths is None
            else items.take_along_dim(lengths[:, None, None] - 1, 1).squeeze(1)
        )
        if self.lstm.bidirectional:
            last = torch.cat([last[:, : self.lstm.hidden_size], items[:, 0, self.lstm.hidden_size :]], 1)
        return Encoded(items, last, x)


class TransformerEncoder(nn.Module):
    """Self-attention with no positions, so the order of the items does not matter."""

    def __init__(self, input_size: int, hidden_size: int, layers: int, heads: int) -> None:
        super().__init__()
        if hidden_size % heads:
            raise ValueError(f"hidden_size is {hidden_size}, but must be a multiple of heads, {heads}")
        self.embed = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(_TransformerLayer(hidden_size, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(hidden_size)
        self.decoder_input_size = hidden_size

    def forward(self, x: Tensor, real: Tensor | None) -> Encoded:
        # An empty instance attends to its padding, which keeps it finite.
        visible = None if real is None else real | ~real[:, :1]
        items = self.embed(x)
        for layer in self.layers:
            items = layer(items, None if visible is None else visible[:, None, None])
        items = self.norm(items)
        if visible is None:
            return Encoded(items, items.mean(1), items)
        return Encoded(items, (items * visible[..., None]).sum(1) / visible.sum(1, keepdim=True), items)


class _TransformerLayer(nn.Module):
    """Written out because torch's own layer holds all n² attention weights in inference."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.merge = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.ReLU(inplace=True), nn.Linear(2 * size, size)
        )

    def forward(self, items: Tensor, visible: Tensor | None) -> Tensor:
        query, key, value = (
            part.transpose(1, 2) for part in self.project(items).unflatten(-1, (3, self.heads, -1)).unbind(2)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, visible)
        items = items + self.merge(attended.transpose(1, 2).flatten(2))
        return items + self.feed_forward(items)
