"""The pointer network of Vinyals, Fortunato and Jaitly (2015), with the glimpses and clipping of Bello and others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.encoders import Encoded, LSTMEncoder, TransformerEncoder
from ptr_fast.models.lstm import LSTM
from ptr_fast.ops import additive_attention, checks, pointer_cross_entropy, prepare_keys
from ptr_fast.ops import decode as decoding
from ptr_fast.ops.attend import first_steps
from ptr_fast.ops.dispatch import autocast_dtype

Lengths = Tensor | Sequence[int] | None


class Decoded(NamedTuple):
    """Shapes are for one result; `n_best` or `num_samples` above 1 add a dimension after B."""

    indices: Tensor  # [B, n]: positions in the input, -1 past the end
    log_prob: Tensor  # [B]: -inf, with no indices, where there is no such result


class _Attention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size, bias=False)
        self.v = nn.Parameter(torch.empty(size).uniform_(-(size**-0.5), size**-0.5))

    def over(self, items: Tensor) -> decoding.Attention:
        return decoding.Attention(self.query.weight, self.query.bias, self.v, self.key(items))


class PointerNet(nn.Module):
    """Orders the items of each input by pointing at one after another.

    encoder is "lstm" or "transformer", with `layers` layers (1 or 3 by default) and, for a transformer, `heads` heads.
    Before pointing, the decoder attends to the open items `glimpses` times. clip bounds the logits by clip * tanh.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int = 128,
        *,
        encoder: str = "lstm",
        glimpses: int = 0,
        clip: float | None = None,
        layers: int | None = None,
        heads: int = 4,
    ) -> None:
        super().__init__()
        if encoder not in ("lstm", "transformer"):
            raise ValueError(f"encoder is {encoder!r}, but must be 'lstm' or 'transformer'")
        self.input_size = checks.check_count("input_size", input_size)
        hidden_size, heads = (
            checks.check_count("hidden_size", hidden_size),
            checks.check_count("heads", heads),
        )
        layers = (1 if encoder == "lstm" else 3) if layers is None else checks.check_count("layers", layers)
        self.glimpses, self.clip = checks.check_count("glimpses", glimpses, 0), checks.check_clip(clip)
        self._architecture = {
            "input_size": self.input_size,
            "hidden_size": hidden_size,
            "encoder": encoder,
            "layers": layers,
            "heads": heads,
        }
        self.encoder = (
            LSTMEncoder(input_size, hidden_size, layers)
            if encoder == "lstm"
            else TransformerEncoder(input_size, hidden_size, layers, heads)
        )
        self.first_input = nn.Parameter(torch.empty(self.encoder.decoder_input_size).uniform_(-1, 1))
        self.decoder = LSTM(self.encoder.decoder_input_size, hidden_size)
        self.glimpse = _Attention(hidden_size) if glimpses else None
        self.pointer = _Attention(hidden_size)

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**self._architecture, "glimpses": self.glimpses, "clip": self.clip or None}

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
        allowed: decoding.Allowed | None = None,
        generator: torch.Generator | None = None,
    ) -> Decoded:
        """A permutation of the first `lengths` items of each row of x [B, n, input_size]: greedy, by beam, or sampled.

        `allowed(chosen)` narrows each step's choices further. It gets the indices so far, [B, beams or samples, step],
        and returns a bool mask [B, beams or samples, n]. A sequence with nothing allowed is dropped.
        """
        beam, n_best = checks.check_count("beam", beam), checks.check_count("n_best", n_best)
        num_samples, temperature = (
            checks.check_count("num_samples", num_samples),
            checks.check_temperature(temperature),
        )
        if n_best > beam:
            raise ValueError(f"n_best is {n_best}, but must be at most beam, {beam}")
        if (sample and beam > 1) or (not sample and num_samples > 1):
            raise ValueError("use either beam and n_best, or sample=True and num_samples")
        encoded, lengths, _ = self._encode(x, lengths)
        weight_ih, weight_hh, bias_ih, bias_hh = self._cell_parameters()
        network = decoding.Network(
            encoded.decoder_inputs,
            self.first_input,
            encoded.summary,
            torch.cat([weight_ih, weight_hh], 1),
            bias_ih + bias_hh,
            self.pointer.over(encoded.items),
            None if self.glimpse is None else self.glimpse.over(encoded.items),
            self.glimpses,
            checks.check_clip(self.clip),
            lengths,
        )
        width, results = (num_samples, num_samples) if sample else (beam, n_best)
        indices, log_prob = decoding.decode(
            network, width, sample=sample, temperature=temperature, allowed=allowed, generator=generator
        )
        chosen = slice(results) if results > 1 else 0
        return Decoded(indices[:, chosen].contiguous(), log_prob[:, chosen].contiguous())

    def log_likelihood(
        self,
        x: Tensor,
        target: Tensor,
        lengths: Lengths = None,
        *,
        temperature: float = 1.0,
        allowed: decoding.Allowed | None = None,
    ) -> Tensor:
        """The log-probability [B] with which `decode` draws target [B, T], or [B, K] for targets [B, K, T].

        Entries of -1 are ignored. A target that repeats an item or points into the padding has -inf.
        """
        encoded, _, real = self._encode(x, lengths)
        self._check_target(target, x)
        several = target.ndim == 3
        target = target.long() if several else target.long()[:, None]
        if 0 in target.shape or x.shape[1] == 0:
            log_probs = self.first_input[:0].sum().expand(target.shape[:2])
        else:
            # Ignored entries go to the end, where they cannot change what the decoder reads.
            # Before torch 2.6, CUDA cannot sort bools.
            target = target.gather(-1, (target < 0).byte().sort(dim=-1, stable=True).indices)
            log_probs = -self._teacher_forced(encoded, target, real, temperature, allowed).sum(-1)
        return log_probs if several else log_probs[:, 0]

    def loss(self, x: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        """The mean cross-entropy of the target's steps, with the earlier targets fed to the decoder."""
        return -self.log_likelihood(x, target, lengths).sum() / torch.count_nonzero(target >= 0).clamp_min(1)

    def forward(self, x: Tensor, target: Tensor, lengths: Lengths = None) -> Tensor:
        """`loss`, under the name that DistributedDataParallel and torch.compile wrap."""
        return self.loss(x, target, lengths)

    def _cell_parameters(self) -> list[Tensor]:
        return [
            getattr(self.decoder, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]

    def _teacher_forced(
        self,
        encoded: Encoded,
        target: Tensor,
        real: Tensor | None,
        temperature: float,
        allowed: decoding.Allowed | None,
    ) -> Tensor:
        """Each step's cross-entropy, for target [B, K, T]."""
        (batch, sequences, steps), items = target.shape, encoded.items.shape[1]
        # Row 0 of the table is the first input.
        table = torch.cat([self.first_input.expand(batch, 1, -1), encoded.decoder_inputs], 1)
        previous = functional.pad(target[..., :-1] + 1, (1, 0)).clamp(0, items).view(batch, -1, 1)
        inputs = table.gather(1, previous.expand(-1, -1, table.shape[-1])).view(batch * sequences, steps, -1)
        start = encoded.summary.repeat_interleave(sequences, 0)
        hidden = self.decoder.outputs(inputs, start).unflatten(0, (batch, sequences))

        mask, query = None if real is None else real[:, None, None], hidden
        if self.glimpse is not None:
            open_items = (
                first_steps(target, items)[:, :, None] >= torch.arange(steps, device=target.device)[:, None]
            )
            open_items = open_items if mask is None else open_items & mask
            keys = prepare_keys(self.glimpse.key(encoded.items)[:, None])
            for _ in range(self.glimpses):
                query = (
                    hidden
                    + additive_attention(self.glimpse.query(query), keys, keys, self.glimpse.v, open_items)[0]
                )
        if allowed is not None:
            every = target.new_ones(batch, sequences, items, dtype=torch.bool)
            choices = torch.stack(
                [decoding.narrowed(every, allowed, target[..., :t]) for t in range(steps)], 2
            )
            mask = choices if mask is None else choices & mask
        return pointer_cross_entropy(
            self.pointer.query(query),
            self.pointer.key(encoded.items)[:, None],
            self.pointer.v,
            target,
            mask,
            no_repeat=True,
            reduction="none",
            clip=self.clip,
            temperature=temperature,
        )

    def _encode(self, x: Tensor, lengths: Lengths) -> tuple[Encoded, Tensor | None, Tensor | None]:
        """Also returns the lengths as a tensor and the mask of real items, both None without lengths."""
        self._check_input(x)
        if x.shape[1] == 0:  # an LSTM refuses empty sequences
            items, summary, inputs = self.encoder(functional.pad(x, (0, 0, 0, 1)), None)
            return Encoded(items[:, :0], summary, inputs[:, :0]), None, None
        if lengths is None:
            return self.encoder(x, None), None, None
        lengths = _checked_lengths(lengths, x)
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        return self.encoder(torch.where(real[..., None], x, 0), real), lengths, real

    def _check_input(self, x: Tensor) -> None:
        checks.check_floats("x", x)
        if x.ndim != 3 or x.shape[2] != self.input_size:
            raise ValueError(f"x has shape {list(x.shape)}, but must be [B, n, {self.input_size}]")
        checks.check_device("x", x.device, "the model", self.first_input.device)
        if x.dtype != self.first_input.dtype and autocast_dtype(x) is None:
            raise TypeError(f"x is {x.dtype}, but must be {self.first_input.dtype} like the model")

    @staticmethod
    def _check_target(target: Tensor, x: Tensor) -> None:
        checks.check_tensor("target", target)
        checks.check_index_dtype("target", target.dtype)
        checks.check_device("target", target.device, "x", x.device)
        if target.ndim not in (2, 3) or target.shape[0] != x.shape[0]:
            raise ValueError(
                f"target has shape {list(target.shape)}, but must be [{len(x)}, T] or [{len(x)}, K, T]"
            )


def _checked_lengths(given: Tensor | Sequence[int], x: Tensor) -> Tensor:
    lengths, (batch, items, _) = torch.as_tensor(given), x.shape
    if lengths.shape != (batch,):
        raise ValueError(f"lengths has shape {list(lengths.shape)}, but must be [{batch}]")
    if batch:
        checks.check_index_dtype("lengths", lengths.dtype)
    # Reading them anywhere else would wait for the device, or break the graph.
    if lengths.is_cpu and not torch.compiler.is_compiling() and ((lengths < 0) | (lengths > items)).any():
        raise ValueError(
            f"lengths run from {int(lengths.min())} to {int(lengths.max())}, but must be from 0 to {items}"
        )
    return lengths.to(x.device, torch.int64)
