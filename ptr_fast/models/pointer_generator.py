"""The pointer-generator of See, Liu and Manning (2017), with coverage."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.models.lstm import LSTM
from ptr_fast.models.pointer_generator_step import END, UNKNOWN, Source, Step
from ptr_fast.nn.layers import CoverageAttention
from ptr_fast.ops import checks
from ptr_fast.ops.coverage import coverage_log_weights
from ptr_fast.ops.vocabulary import mixture_loss

FIRST_WORD, CASES = 2, 4
_MOST_REPEATS = 6
_NEVER = -1e30  # in place of -inf, whose logsumexp has no gradient


class Losses(NamedTuple):
    """Means over the target's tokens."""

    cross_entropy: Tensor
    coverage: Tensor  # the attention that went where earlier attention had been


class Generated(NamedTuple):
    """`n_best` above 1 adds a dimension after B."""

    tokens: Tensor  # [B, steps]: with END, then -1
    log_prob: Tensor  # [B]
    finished: Tensor  # [B]: False where max_length cut it off
    attention: Tensor | None  # [B, steps, S]


class PointerGenerator(nn.Module):
    """Writes a sequence by choosing words from its vocabulary or copying them from a source.

    Token 0 ends a sequence, 1 is an unknown word, and `words` follow. Higher tokens extend the vocabulary: each
    source numbers its other words from `vocabulary_size` on. -1 pads rows at their ends. `text` is any JSON that
    should be saved with the model.
    """

    def __init__(
        self,
        words: Sequence[str],
        embedding_size: int = 128,
        hidden_size: int = 256,
        *,
        attention_size: int | None = None,
        copy: bool = True,
        coverage: bool = True,
        dropout: float = 0.0,
        text: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        width, hidden = (
            checks.check_count("embedding_size", embedding_size),
            checks.check_count("hidden_size", hidden_size),
        )
        attention_size = 2 * hidden if attention_size is None else attention_size
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout is {dropout}, but must be at least 0 and below 1")
        self.words, self.text, self.vocabulary_size = list(words), dict(text or {}), FIRST_WORD + len(words)
        self.copy, self.coverage, self.dropout = bool(copy), bool(coverage), float(dropout)
        self.embedding = nn.Embedding(self.vocabulary_size, width)  # also the output layer
        self.case_embedding = nn.Embedding(CASES, width)
        self.repeat_embedding = nn.Embedding(_MOST_REPEATS, width)
        self.encoder = LSTM(width, hidden, bidirectional=True)
        self.to_hidden, self.to_cell = nn.Linear(2 * hidden, hidden), nn.Linear(2 * hidden, hidden)
        self.decoder = LSTM(width, hidden)
        self.attention = CoverageAttention(hidden, 2 * hidden, attention_size)
        self.output = nn.Linear(3 * hidden, width)
        if self.copy:
            self.read = nn.Linear(2 * hidden, width, bias=False)
            self.gate = nn.Linear(3 * hidden + width, 1)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        nn.init.normal_(self.case_embedding.weight, std=0.3)
        nn.init.normal_(self.repeat_embedding.weight, std=0.3)
        # So that coverage changes nothing until it is trained, however late that starts.
        nn.init.zeros_(self.attention.coverage_weight)

    @property
    def config(self) -> dict[str, Any]:
        return {
            "words": self.words,
            "embedding_size": self.embedding.embedding_dim,
            "hidden_size": self.decoder.hidden_size,
            "attention_size": self.attention.hidden_size,
            "copy": self.copy,
            "coverage": self.coverage,
            "dropout": self.dropout,
            "text": self.text,
        }

    def forward(
        self, source: Tensor, target: Tensor, case: Tensor | None = None, *, coverage: bool = True
    ) -> Losses:
        """source is [B, S], and target [B, T] with its END. case [B, S] sorts source words into CASES kinds.

        `coverage=False` leaves coverage out, for the early part of training. A target that can be neither chosen
        nor copied counts as the unknown word.
        """
        encoded, coverage = self._encode(source, case), coverage and self.coverage
        _check_tokens("target", target, len(source))
        target, real = target.long(), target >= 0
        inputs, states, log_weights = self._follow(encoded, target, coverage)
        weights = log_weights.exp()
        output, gate = self._heads(inputs, states, weights, encoded)
        known = target < self.vocabulary_size
        if gate is None:
            log_gate = torch.zeros_like(log_weights[..., 0])
            log_copied = log_gate + _NEVER
        else:
            places = target[..., None] == encoded.tokens[:, None]
            log_gate = functional.logsigmoid(gate).masked_fill(~known & places.any(-1), _NEVER)
            at_places = torch.where(places & encoded.real[:, None], log_weights, _NEVER)
            log_copied = functional.logsigmoid(-gate) + at_places.logsumexp(-1)
        rows = real.nonzero(as_tuple=True)
        chosen = target.masked_fill(~known, UNKNOWN)
        total = mixture_loss(
            output[rows], self.embedding.weight, chosen[rows], log_gate[rows], log_copied[rows]
        )
        repeated = total.new_zeros(())
        if coverage:
            repeated = (torch.minimum(weights[:, 1:], weights[:, :-1].cumsum(1)).sum(-1) * real[:, 1:]).sum()
        count = max(len(rows[0]), 1)
        return Losses(total / count, repeated / count)

    @torch.no_grad()
    def decode(
        self,
        source: Tensor,
        case: Tensor | None = None,
        *,
        beam: int = 4,
        n_best: int = 1,
        min_length: int = 1,
        max_length: int = 100,
        length_penalty: float = 1.0,
        block_ngrams: int = 0,
        need_weights: bool = False,
    ) -> Generated:
        """Beam search, which never writes the unknown word, nor any run of `block_ngrams` tokens twice."""
        beam, max_length = checks.check_count("beam", beam), checks.check_count("max_length", max_length)
        if checks.check_count("min_length", min_length, 0) > max_length:
            raise ValueError(f"min_length is {min_length}, but must be at most max_length, {max_length}")
        encoded = self._encode(source, case)
        step = Step(self, encoded, beam, min_length, checks.check_count("block_ngrams", block_ngrams, 0))
        found = ops.beam_search(
            step,
            step.first_state(),
            start=END,
            end=END,
            width=beam,
            max_steps=max_length,
            length_penalty=length_penalty,
            n_best=n_best,
        )
        attention = None
        if need_weights:
            results = found.indices.view(len(source), n_best, -1).unbind(1)
            attention = torch.stack([self._follow(encoded, each, self.coverage)[2] for each in results], 1)
            attention = attention.exp().squeeze(1) * (found.indices >= 0)[..., None]
        return Generated(found.indices, found.log_prob, found.finished, attention)

    @torch.no_grad()
    def copied_shares(self, source: Tensor, target: Tensor, case: Tensor | None = None) -> Tensor:
        """[B, T]: the share of each target token's probability that comes from copying."""
        encoded = self._encode(source, case)
        _check_tokens("target", target, len(source))
        inputs, states, log_weights = self._follow(encoded, target.long(), self.coverage)
        output, gate = self._heads(inputs, states, log_weights.exp(), encoded)
        if gate is None:
            return torch.zeros_like(log_weights[..., 0])
        log_probs = functional.linear(output, self.embedding.weight).log_softmax(-1)
        chosen = log_probs.gather(2, self._known(target)[..., None])[..., 0]
        copied = log_weights.masked_fill(target[..., None] != source[:, None], -math.inf).logsumexp(-1)
        shares = torch.where(target < self.vocabulary_size, (copied - chosen - gate).sigmoid(), 1.0)
        return shares.masked_fill(copied == -math.inf, 0)

    def _encode(self, source: Tensor, case: Tensor | None) -> Source:
        _check_tokens("source", source)
        source, real = source.long().contiguous(), source >= 0
        if not real[:, 0].all():
            raise ValueError(f"row {int(real[:, 0].int().argmin())} of source is empty")
        if source.max() >= self.vocabulary_size + source.shape[1]:
            raise ValueError(
                f"source holds token {int(source.max())}, but must number its own words from {self.vocabulary_size} on"
            )
        if case is None:
            case = torch.zeros_like(source)
        elif case.shape != source.shape or not ((case >= 0) & (case < CASES) | ~real).all():
            raise ValueError(f"case must have source's shape, {list(source.shape)}, and be 0 to {CASES - 1}")
        ordered, places = source.sort(dim=1, stable=True)
        first = torch.searchsorted(ordered, source)
        first_places, repeats = (
            places.gather(1, first),
            torch.searchsorted(ordered, source, right=True) - first,
        )
        inputs = (
            self._embed(source)
            + self.case_embedding(case.long() * real)
            + self.repeat_embedding(repeats.clamp_max(_MOST_REPEATS) - 1)
        )
        memory, last = self.encoder.run(self._drop(inputs), lengths=real.sum(1))
        hidden, cell = (torch.cat(state.unbind(), -1)[None] for state in last)
        start = self.to_hidden(hidden).tanh(), self.to_cell(cell)
        return Source(source, real, first_places, self._drop(memory), start)

    @property
    def _dropping(self) -> bool:
        return self.training and self.dropout > 0 and torch.is_grad_enabled()  # so never while decoding

    def _known(self, tokens: Tensor) -> Tensor:
        return tokens.long().masked_fill((tokens < 0) | (tokens >= self.vocabulary_size), UNKNOWN)

    def _embed(self, tokens: Tensor) -> Tensor:
        tokens = self._known(tokens)
        if self._dropping:  # words that hide teach the model to copy those it has never seen
            hiding = torch.rand(tokens.shape, device=tokens.device) < self.dropout / 3
            tokens = tokens.masked_fill(hiding & (tokens != END), UNKNOWN)
        return functional.layer_norm(self.embedding(tokens), [self.embedding.embedding_dim])

    def _drop(self, x: Tensor) -> Tensor:
        """The same units go at every step of a row."""
        if not self._dropping:
            return x
        return x * functional.dropout(torch.ones_like(x[:, :1]), self.dropout)

    def _decoder_inputs(self, previous: Tensor, source: Source) -> Tensor:
        """Each token comes with the encoder's states where it stands in the source (Gu and others, 2016).

        Unlike the last step's context these are known ahead, so training runs the decoder over all steps at once.
        """
        inputs = self._embed(previous)
        if self.copy:
            places = (previous[..., None] == source.tokens[:, None]).to(source.memory.dtype)
            inputs = inputs + self.read(places @ source.memory / places.sum(-1, keepdim=True).clamp_min(1))
        return self._drop(inputs)

    def _follow(self, source: Source, target: Tensor, coverage: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The decoder's inputs, its states and the log of its attention while it writes `target`."""
        previous = functional.pad(target[:, :-1].clamp_min(END), (1, 0), value=END)
        inputs = self._decoder_inputs(previous, source)
        states, layer = self.decoder.run(inputs, source.start)[0], self.attention
        query, key = layer.query_projection(states), layer.key_projection(source.memory)
        if not coverage:
            return inputs, states, ops.pointer_log_probs(query, key, layer.v, source.real[:, None])
        weight, lengths = layer.coverage_weight[0], source.real.sum(1)
        return inputs, states, coverage_log_weights(query, key, layer.v, weight, lengths)

    def _heads(
        self, inputs: Tensor, states: Tensor, weights: Tensor, source: Source
    ) -> tuple[Tensor, Tensor | None]:
        """What the embeddings are scored against, and the logit of p_gen."""
        seen = torch.cat([self._drop(states), weights.to(source.memory.dtype) @ source.memory], -1)
        gate = self.gate(torch.cat([seen, inputs], -1))[..., 0].to(weights.dtype) if self.copy else None
        return self._drop(self.output(seen)), gate


def _check_tokens(name: str, tokens: Tensor, batch: int | None = None) -> None:
    checks.check_tensor(name, tokens)
    checks.check_index_dtype(name, tokens.dtype)
    if tokens.ndim != 2 or not tokens.numel() or batch not in (None, len(tokens)):
        raise ValueError(
            f"{name} has shape {list(tokens.shape)}, but must be [{batch or 'B'}, tokens], and not empty"
        )
    if ((tokens[:, :-1] < 0) & (tokens[:, 1:] >= 0)).any():
        raise ValueError(f"{name} has padding before a token, but -1 may only end a row")
