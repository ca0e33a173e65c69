"""The LSTM of every model here."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn


class LSTM(nn.LSTM):
    """Reads its inputs directly: a linear embedding in front would only repeat its input weights."""

    def __init__(
        self, input_size: int, hidden_size: int, layers: int = 1, bidirectional: bool = False
    ) -> None:
        super().__init__(input_size, hidden_size, layers, batch_first=True, bidirectional=bidirectional)
        # torch scales these by the hidden size, which leaves a few coordinates too faint to learn from.
        bound = math.sqrt(3 / input_size)
        for weights in self.all_weights[: 1 + bidirectional]:
            nn.init.uniform_(weights[0], -bound, bound)

    def outputs(self, x: Tensor, start: Tensor | None = None, *, lengths: Tensor | None = None) -> Tensor:
        """Every step's hidden state. `start` [B, H] is both the first hidden state and the first memory."""
        first = None if start is None else start.expand(len(self.all_weights), -1, -1)
        return self.run(x, None if first is None else (first, first), lengths=lengths)[0]

    def run(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None, *, lengths: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """As nn.LSTM's forward. Row b ends after lengths[b] steps, at least one, and has zero outputs from there."""
        dtype = self.all_weights[0][0].dtype
        if state is not None:
            state = state[0].to(dtype).contiguous(), state[1].to(dtype).contiguous()
        if x.is_cuda and torch.is_grad_enabled():
            self.training = True  # cuDNN has no backward pass otherwise; without dropout nothing else changes
        # Under autocast, torch's LSTM fails on processors without bfloat16 instructions.
        with torch.autocast("cpu", enabled=False):
            if lengths is None:
                return self(x.to(dtype), state)
            packed = rnn.pack_padded_sequence(x.to(dtype), lengths.cpu(), True, enforce_sorted=False)
            packed, state = self(packed, state)
        assert state is not None
        return rnn.pad_packed_sequence(packed, True, total_length=x.shape[1])[0], state
