"""The LSTM of every model here."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from ptr_fast.ops.lstm import check_inputs, count_steps, lstm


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
        """As nn.LSTM's forward, but row b ends after lengths[b] steps and has zero outputs from there."""
        weights, directions = self.all_weights, 1 + self.bidirectional
        first = state or (None, None)
        check_inputs(x, weights[0][0], (len(weights), self.hidden_size), first[0], first[1], lengths)
        if (
            x.numel()
            and self._torch_is_faster(x, lengths)
            and not torch._C._are_functorch_transforms_active()
        ):
            return self._run_in_torch(x, state, lengths)
        last = []
        for begin in range(0, len(weights), directions):
            layer = slice(begin, begin + directions)
            hidden, memory = (t if t is None else t[layer] for t in first)
            x, hidden, memory = lstm(x, weights[layer], hidden, memory, lengths)
            last.append((hidden, memory))
        hiddens, memories = zip(*last, strict=True)
        return x, (torch.cat(hiddens), torch.cat(memories))

    def _torch_is_faster(self, x: Tensor, lengths: Tensor | None) -> bool:
        """The kernel packs the weights first, and its threads share out rows. Wide layers are better served by
        sharing weights, unless they have many rows or would need packed sequences.
        """
        if not x.is_cpu:
            return True
        if lengths is not None or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return False
        rows, size, threads = len(x) * (1 + self.bidirectional), self.hidden_size, torch.get_num_threads()
        return size > 768 or (size > 384 and rows < 4 * threads) or (size > 192 and rows < threads)

    def _run_in_torch(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None, lengths: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        dtype = self.all_weights[0][0].dtype
        if state is not None:
            state = state[0].to(dtype).contiguous(), state[1].to(dtype).contiguous()
        if torch.is_grad_enabled():
            self.training = True  # cuDNN has no backward pass otherwise; without dropout nothing else changes
        if lengths is None:
            # Under autocast, torch's LSTM fails on processors without bfloat16 instructions.
            with torch.autocast("cpu", enabled=False):
                return self(x.to(dtype), state)
        count_steps(x, lengths)
        # Packing refuses an empty row, so that takes one step on zeros, which is then undone.
        some = (lengths > 0).to(x.device)[:, None]
        x = x.to(dtype).where(some[..., None], 0)
        packed = rnn.pack_padded_sequence(x, lengths.cpu().clamp_min(1), True, enforce_sorted=False)
        packed, last = self(packed, state)
        out = rnn.pad_packed_sequence(packed, True, total_length=x.shape[1])[0]
        hidden, memory = state or (0, 0)
        return out.where(some[..., None], 0), (last[0].where(some, hidden), last[1].where(some, memory))
