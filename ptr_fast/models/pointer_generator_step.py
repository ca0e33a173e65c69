"""PointerGenerator's decoding step.

A step is bound by memory traffic, so whatever is linear in the encoder's states is applied to them once, ahead.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.ops.vocabulary import WordScorer

if TYPE_CHECKING:
    from ptr_fast.models.pointer_generator import PointerGenerator

END, UNKNOWN = 0, 1  # END also starts the decoder


class Source(NamedTuple):
    tokens: Tensor  # [B, S]
    real: Tensor  # [B, S]
    first_places: Tensor  # [B, S]: where the same word first stands
    memory: Tensor  # [B, S, 2H]
    start: tuple[Tensor, Tensor]  # the decoder's first state, [1, B, H] each


class _State(NamedTuple):
    hidden: Tensor
    cell: Tensor
    coverage: Tensor
    written: Tensor  # [rows, steps]: with the END that starts it


class Step:
    """For `beam_search`. A source's beams are its queries, so they share its keys."""

    def __init__(
        self, model: "PointerGenerator", source: Source, beam: int, min_length: int, block_ngrams: int
    ) -> None:
        self.model, self.source, self.min_length, self.block_ngrams = model, source, min_length, block_ngrams
        key = model.attention.key_projection(source.memory)
        self.keys = key if model.coverage else ops.prepare_keys(key)
        tokens, (batch, length) = source.tokens.masked_fill(~source.real, UNKNOWN), source.tokens.shape
        self.tokens = tokens[:, None].expand(batch, beam, length)
        width = int(tokens.max()) + 1 if model.copy else 0
        self.scorer = WordScorer(model.embedding.weight, batch * beam, width)
        self.log_probs = self.scorer.log_probs

        # The output layer and, as its last row, the gate: their parts for the state, the context and the input.
        hidden = model.decoder.hidden_size
        weight: Tensor = model.output.weight
        self.bias: Tensor = model.output.bias
        if model.copy:
            gate, self.from_input = model.gate.weight[:, : 3 * hidden], model.gate.weight[0, 3 * hidden :]
            weight, self.bias = torch.cat([weight, gate]), torch.cat([self.bias, model.gate.bias])
            reads = model.read(source.memory)
            places = source.first_places[..., None].expand_as(reads)
            self.reads = torch.zeros_like(reads).scatter_reduce_(1, places, reads, "mean", include_self=False)
        self.from_state, self.values = (
            weight[:, :hidden].contiguous(),
            functional.linear(source.memory, weight[:, hidden:]),
        )

    def first_state(self) -> _State:
        hidden, cell = self.source.start
        coverage = self.log_probs.new_zeros(self.source.real.shape)
        return _State(hidden[0], cell[0], coverage, self.source.tokens[:, :0])

    def __call__(self, previous: Tensor, state: _State) -> tuple[Tensor, _State]:
        model, beams = self.model, self.tokens.shape[:2]
        inputs = model._embed(previous)
        if model.copy:
            found, place = (previous.view(*beams, 1) == self.source.tokens[:, None]).max(-1, keepdim=True)
            inputs = inputs + (found * self.reads.take_along_dim(place, 1)).flatten(0, 1)
        hidden, cell = torch.lstm_cell(inputs, (state.hidden, state.cell), *model.decoder.all_weights[0])
        weights = self._attend(hidden.unflatten(0, beams), state.coverage.unflatten(0, beams))
        context = (weights.to(self.values.dtype) @ self.values).flatten(0, 1)
        output = functional.linear(hidden, self.from_state, self.bias) + context
        if model.copy:
            self._mix(output[:, :-1], (output[:, -1] + inputs @ self.from_input).to(weights.dtype), weights)
        else:
            self.scorer(output, output.new_zeros(len(output)))
        written = torch.cat([state.written, previous[:, None]], 1)
        self._forbid(written[:, 1:])
        return self.log_probs, _State(hidden, cell, state.coverage + weights.flatten(0, 1), written)

    def _attend(self, states: Tensor, coverage: Tensor) -> Tensor:
        layer, covered = self.model.attention, self.model.coverage
        log_weights = ops.pointer_log_probs(
            layer.query_projection(states),
            self.keys,
            layer.v,
            self.source.real[:, None],
            features=coverage[..., None].to(layer.v.dtype) if covered else None,
            feature_weight=layer.coverage_weight if covered else None,
        )
        return log_weights.to(coverage.dtype).exp()

    def _mix(self, output: Tensor, gate: Tensor, weights: Tensor) -> None:
        """Fills log_probs. Only the source's words need the logarithm of a sum."""
        beams, places = weights.shape[:2], self.source.first_places[:, None].expand_as(weights)
        log_probs = self.scorer(output, functional.logsigmoid(gate)).unflatten(0, beams)
        copied = torch.zeros_like(weights).scatter_add_(2, places, weights).gather(2, places)
        log_copied = functional.logsigmoid(-gate).view(*beams, 1) + copied.log()
        log_probs.scatter_(2, self.tokens, torch.logaddexp(log_probs.gather(2, self.tokens), log_copied))

    def _forbid(self, written: Tensor) -> None:
        self.log_probs[:, UNKNOWN] = -math.inf
        length, size = written.shape[1], self.block_ngrams
        if length < self.min_length:
            self.log_probs[:, END] = -math.inf
        if 0 < size <= length:
            runs = written.unfold(1, size, 1)
            begun_again = (runs[..., :-1] == written[:, None, length - size + 1 :]).all(-1)
            self.log_probs.scatter_(1, torch.where(begun_again, runs[..., -1], UNKNOWN), -math.inf)
