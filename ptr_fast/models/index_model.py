"""What PointerNet and its baselines share: an encoder, an LSTM decoder, and sequences of positions in the input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.encoders import Encoded, LSTMEncoder, TransformerEncoder
from ptr_fast.models.lstm import LSTM
from ptr_fast.ops import checks
from ptr_fast.ops.decode_rules import Allowed, Rules, narrowed
from ptr_fast.ops.decode_steps import Decoder, Search, decode_by_steps, own_choices, search_for
from ptr_fast.ops.dispatch import autocast_dtype
from ptr_fast.ops.lstm import count_steps

Lengths = Tensor | Sequence[int] | None


class Decoded(NamedTuple):
    """Shapes are for one result; `n_best` or `num_samples` above 1 add a dimension after B."""

    indices: Tensor  # [B, steps]: positions in the input, -1 past the end
    log_prob: Tensor  # [B]: -inf, with no indices, where there is no such result


class Instances(NamedTuple):
    x: Tensor  # [B, n, input_size], with zeroed padding
    encoded: Encoded
    lengths: Tensor  # [B]
    real: Tensor | None  # [B, n], absent where all are full


class IndexModel(nn.Module, ABC):
    def __init__(
        self, input_size: int, hidden_size: int, encoder: LSTMEncoder | TransformerEncoder, rules: Rules
    ) -> None:
        super().__init__()
        self.input_size, self.rules, self.encoder = input_size, rules, encoder
        self.first_input = nn.Parameter(
            torch.empty(encoder.decoder_input_size).uniform_(-1, 1)
        )  # the begin token
        self.decoder = LSTM(encoder.decoder_input_size, hidden_size)

    @torch.no_grad()
    def decode(
        self,
        x: Tensor,
        lengths: Lengths = None,
        *,
        beam: int = 1,
        n_best: int = 1,
        sample: bool = False,
        num_samples: int = 1,
        temperature: float = 1.0,
        allowed: Allowed | None = None,
        generator: torch.Generator | None = None,
    ) -> Decoded:
        """Points into the first `lengths` items of each row of x [B, n, input_size]: greedy, by beam, or sampled.

        `allowed(chosen)` narrows each step's choices further. It gets the indices so far, [B, beams or samples, step],
        and returns a bool mask [B, beams or samples, n], with one more column for an end token. A sequence with
        nothing allowed is dropped.
        """
        self._check_input(x)
        search = search_for(x, self.rules, beam, n_best, sample, num_samples, temperature, allowed, generator)
        indices, log_prob = self._search(self._encode(x, lengths), search)
        return Decoded(indices.squeeze(1).contiguous(), log_prob.squeeze(1).contiguous())

    def log_likelihood(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Lengths = None,
        *,
        temperature: float = 1.0,
        allowed: Allowed | None = None,
    ) -> Tensor:
        """The log-probability [B] with which `decode` draws target [B, T], or [B, K] for targets [B, K, T].

        Entries of -1 are ignored, and the end token is added here. A target that `decode` cannot draw has -inf.
        """
        return self._log_likelihood(x, target, lengths, temperature, allowed, 0.0)

    def loss(self, x: Tensor, target: Tensor, lengths: Lengths = None, *, own_choices: float = 0.0) -> Tensor:
        """The mean cross-entropy of the target's steps.

        The decoder reads the previous target or, with probability `own_choices`, the item that it liked best there.
        """
        if not 0 <= own_choices <= 1:
            raise ValueError(f"own_choices is {own_choices}, but must be a probability")
        log_probs = self._log_likelihood(x, target, lengths, 1.0, None, own_choices)
        steps = torch.count_nonzero(target >= 0) + self.rules.end_token * log_probs.numel()
        return -log_probs.sum() / steps.clamp_min(1)

    def forward(self, x: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        """`loss`, under the name that DistributedDataParallel and torch.compile wrap."""
        return self.loss(x, target, lengths)

    @property
    @abstractmethod
    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @abstractmethod
    def _stepwise(self, instances: Instances, temperature: float) -> Decoder: ...

    @abstractmethod
    def _cross_entropies(
        self,
        instances: Instances,
        hidden: Tensor,
        target: Tensor,
        fed: Tensor,
        mask: Tensor | None,
        temperature: float,
    ) -> Tensor:
        """[B, K, T] for target [B, K, T], from the decoder's states after `fed`. `mask` adds to the rules."""

    def _search(self, instances: Instances, search: Search) -> tuple[Tensor, Tensor]:
        return decode_by_steps(self._stepwise(instances, search.temperature), search)

    def _cell(self) -> tuple[Tensor, Tensor]:
        weight_ih, weight_hh, bias_ih, bias_hh = (
            getattr(self.decoder, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        return torch.cat([weight_ih, weight_hh], 1), bias_ih + bias_hh

    def _log_likelihood(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Lengths,
        temperature: float,
        allowed: Allowed | None,
        own: float,
    ) -> Tensor:
        self._check_input(x)
        _check_target(target, x)
        instances, several, items = self._encode(x, lengths), target.ndim == 3, x.shape[1]
        if own and several:
            raise ValueError(f"target has shape {list(target.shape)}, but must be [B, T] with own_choices")
        target = target.long() if several else target.long()[:, None]
        # Ignored entries go to the end, where they cannot change what the decoder reads.
        # Before torch 2.6, CUDA cannot sort bools.
        target = target.gather(-1, (target < 0).byte().sort(dim=-1, stable=True).indices)
        fed = target[..., :-1]
        if self.rules.end_token:
            fed, target = target, _with_end(target, items)
        if 0 in target.shape or items == 0:
            log_probs = self.first_input[:0].sum().expand(target.shape[:2])
            return log_probs if several else log_probs[:, 0]
        mask = None
        if allowed is not None:
            every = target.new_ones(*target.shape[:2], items + self.rules.end_token, dtype=torch.bool)
            mask = torch.stack([narrowed(every, allowed, fed[..., :t]) for t in range(target.shape[2])], 2)
        if own:
            with torch.no_grad():
                instead = (torch.rand(fed.shape, device=x.device) < own) & (fed >= 0)
                fed = own_choices(self._stepwise(instances, temperature), fed[:, 0], instead[:, 0])[:, None]
        hidden = self._states_after(instances.encoded, fed)
        log_probs = -self._cross_entropies(instances, hidden, target, fed, mask, temperature).sum(-1)
        return log_probs if several else log_probs[:, 0]

    def _states_after(self, encoded: Encoded, fed: Tensor) -> Tensor:
        """[B, K, T + 1, H]: after the begin token, and after each of fed [B, K, T]."""
        (batch, sequences, steps), items = fed.shape, encoded.items.shape[1]
        # Row 0 of the table is the begin token.
        table = torch.cat([self.first_input.expand(batch, 1, -1), encoded.decoder_inputs], 1)
        previous = functional.pad(fed + 1, (1, 0)).clamp(0, items).view(batch, -1, 1)
        inputs = table.gather(1, previous.expand(-1, -1, table.shape[-1])).view(
            batch * sequences, steps + 1, -1
        )
        start = encoded.summary.repeat_interleave(sequences, 0)
        used = (fed >= 0).sum(-1).flatten() + 1 if self.rules.end_token and fed.is_cpu else None
        return self.decoder.outputs(inputs, start, lengths=used).unflatten(0, (batch, sequences))

    def _encode(self, x: Tensor, lengths: Lengths) -> Instances:
        batch, items, _ = x.shape
        if lengths is not None and items:
            lengths = _checked_lengths(lengths, x)
            real = torch.arange(items, device=x.device) < lengths[:, None]
            x = torch.where(real[..., None], x, 0)
            return Instances(x, self.encoder(x, real), lengths, real)
        if items:
            encoded = self.encoder(x, None)
        else:  # an LSTM refuses empty sequences
            states, summary, inputs = self.encoder(functional.pad(x, (0, 0, 0, 1)), None)
            encoded = Encoded(states[:, :0], summary, inputs[:, :0])
        return Instances(x, encoded, torch.full((batch,), items, device=x.device), None)

    def _check_input(self, x: Tensor) -> None:
        checks.check_floats("x", x)
        if x.ndim != 3 or x.shape[2] != self.input_size:
            raise ValueError(f"x has shape {list(x.shape)}, but must be [B, n, {self.input_size}]")
        checks.check_device("x", x.device, "the model", self.first_input.device)
        if x.dtype != self.first_input.dtype and autocast_dtype(x) is None:
            raise TypeError(f"x is {x.dtype}, but must be {self.first_input.dtype} like the model")


def checked_rules(end_token: bool, group_size: int | None, groups_per_item: int) -> Rules:
    if group_size is not None and not end_token:
        raise ValueError("group_size needs end_token=True, as nothing else would end the sequence")
    size = 0 if group_size is None else checks.check_count("group_size", group_size)
    return Rules(bool(end_token), size, checks.check_count("groups_per_item", groups_per_item))


def _with_end(target: Tensor, items: int) -> Tensor:
    """target [B, K, T], its -1s last, with the end token's slot after the last item."""
    if target.is_cpu and not torch.compiler.is_compiling() and (target >= items).any():
        raise IndexError(
            f"target holds {int(target.max())}, but there are {items} items; the end token is added here"
        )
    target = target.masked_fill(target >= items, items + 1)  # elsewhere the kernels answer with NaN
    return functional.pad(target, (0, 1), value=-1).scatter(-1, (target >= 0).sum(-1, keepdim=True), items)


def _check_target(target: Tensor, x: Tensor) -> None:
    checks.check_tensor("target", target)
    checks.check_index_dtype("target", target.dtype)
    checks.check_device("target", target.device, "x", x.device)
    if target.ndim not in (2, 3) or target.shape[0] != x.shape[0]:
        raise ValueError(
            f"target has shape {list(target.shape)}, but must be [{len(x)}, T] or [{len(x)}, K, T]"
        )


def _checked_lengths(given: Tensor | Sequence[int], x: Tensor) -> Tensor:
    lengths, batch = torch.as_tensor(given), len(x)
    if lengths.shape != (batch,):
        raise ValueError(f"lengths has shape {list(lengths.shape)}, but must be [{batch}]")
    if batch:
        checks.check_index_dtype("lengths", lengths.dtype)
    # Reading them anywhere else would wait for the device, or break the graph.
    if lengths.is_cpu and not torch.compiler.is_compiling():
        count_steps(x, lengths)  # raises for a length out of range
    return lengths.to(x.device, torch.int64)
