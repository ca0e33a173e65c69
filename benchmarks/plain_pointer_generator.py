"""PointerGenerator in careful plain PyTorch, on the same weights.

Each LSTM runs over all steps in one call to torch's fastest kernel, projections are hoisted out of the loop, the
loss gathers only the target's probability, beams share their source's keys, and only the best words get a logarithm.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast.models.pointer_generator import END, UNKNOWN, PointerGenerator


def attend(query: Tensor, keys: Tensor, v: Tensor, real: Tensor, coverage: Any, weight: Tensor) -> Tensor:
    """query [B, K, A] and coverage [B, K, S] or None -> weights [B, K, S]."""
    total = query[:, :, None] + keys[:, None]
    if coverage is not None:
        total.addcmul_(coverage[..., None], weight)
    scores = (total.tanh() * v).sum(-1) if torch.compiler.is_compiling() else total.tanh_() @ v
    return scores.masked_fill(~real[:, None], -torch.inf).softmax(-1)


def chosen_log_probs(output: Tensor, table: Tensor, target: Tensor) -> Tensor:
    return -functional.cross_entropy(
        output.flatten(0, 1) @ table.T, target.flatten(), reduction="none"
    ).view_as(target)


def extended(logits: Tensor, p_gen: Tensor, weights: Tensor, source: Tensor, extra: int) -> Tensor:
    """The paper's equation 9, as probabilities [B, K, vocabulary + extra]."""
    generated = functional.pad(p_gen * logits.softmax(-1), (0, extra))
    return generated.scatter_add_(2, source[:, None].expand_as(weights), (1 - p_gen) * weights)


class PlainGenerator:
    """`wrap` is applied to the three functions above: pass torch.compile."""

    def __init__(
        self, model: PointerGenerator, wrap: Callable[[Any], Any] = lambda function: function
    ) -> None:
        self.model = model
        self.attend, self.chosen_log_probs, self.extended = map(wrap, (attend, chosen_log_probs, extended))

    def losses(self, source: Tensor, target: Tensor, case: Tensor) -> tuple[Tensor, Tensor]:
        model, layer, real = self.model, self.model.attention, target >= 0
        memory, state = self._encode(source, case)
        inputs = self._inputs(functional.pad(target[:, :-1].clamp_min(0), (1, 0), value=END), source, memory)
        states = _lstm(inputs, state, model.decoder.all_weights[0])[0]
        queries, keys = layer.query_projection(states), layer.key_projection(memory)
        coverage, steps, overlaps = torch.zeros_like(memory[:, None, :, 0]), [], []
        for query in queries.split(1, 1):
            steps.append(self._attend(query, keys, source, coverage))
            overlaps.append(torch.minimum(steps[-1], coverage).sum(-1))
            coverage = coverage + steps[-1]
        weights = torch.cat(steps, 1)
        output, p_gen = self._heads(inputs, states, weights, memory)
        probs = self.chosen_log_probs(output, model.embedding.weight, self._known(target)).exp()
        if model.copy:
            places = target[..., None] == source[:, None]
            only_copied = (target >= model.vocabulary_size) & places.any(-1)
            probs = p_gen[..., 0] * probs * ~only_copied + (1 - p_gen[..., 0]) * (weights * places).sum(-1)
        return -probs[real].log().mean(), torch.cat(overlaps, 1)[real].mean() * model.coverage

    def beam(self, source: Tensor, case: Tensor, width: int, steps: int) -> tuple[Tensor, Tensor]:
        """The best sequence of exactly `steps` words for each source, and its log-probability."""
        model, layer, batch = self.model, self.model.attention, len(source)
        memory, state = self._encode(source, case)
        keys, rows = layer.key_projection(memory), torch.arange(batch)[:, None]
        hidden, cell = (part[0, :, None].expand(-1, width, -1) for part in state)
        coverage = memory.new_zeros(batch, width, source.shape[1])
        scores = functional.pad(memory.new_zeros(batch, 1), (0, width - 1), value=-torch.inf)
        written = source.new_full((batch, width, 1), END)
        extra = max(0, int(source.max()) + 1 - model.vocabulary_size)
        logits = _scorer(model.embedding.weight, batch * width)
        for _ in range(steps):
            inputs = self._inputs(written[..., -1], source, memory)
            flat = torch.lstm_cell(
                inputs.flatten(0, 1),
                (hidden.flatten(0, 1), cell.flatten(0, 1)),
                *model.decoder.all_weights[0],
            )
            hidden, cell = (part.view(batch, width, -1) for part in flat)
            weights = self._attend(layer.query_projection(hidden), keys, source, coverage)
            output, p_gen = self._heads(inputs, hidden, weights, memory)
            probs = self.extended(logits(output), p_gen, weights, source.clamp_min(0), extra)
            probs[..., [END, UNKNOWN]] = 0
            best = probs.topk(width)
            scores, pick = (scores[..., None] + best.values.log()).flatten(1).topk(width)
            parents = rows, pick // width
            hidden, cell, coverage = hidden[parents], cell[parents], (coverage + weights)[parents]
            written = torch.cat([written[parents], best.indices.flatten(1).gather(1, pick)[..., None]], 2)
        return written[:, 0, 1:], scores[:, 0]

    def _known(self, tokens: Tensor) -> Tensor:
        return torch.where((tokens >= 0) & (tokens < self.model.vocabulary_size), tokens, UNKNOWN)

    def _embed(self, tokens: Tensor) -> Tensor:
        vectors = self.model.embedding(self._known(tokens))
        return functional.layer_norm(vectors, vectors.shape[-1:])

    def _encode(self, source: Tensor, case: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        model, lengths = self.model, (source >= 0).sum(1)
        repeats = (
            (source[..., None] == source[:, None]).sum(-1).clamp_max(model.repeat_embedding.num_embeddings)
        )
        x = (
            self._embed(source)
            + model.case_embedding(case.clamp_min(0))
            + model.repeat_embedding(repeats - 1)
        )
        if (lengths == source.shape[1]).all():  # packing would lose oneDNN's kernel
            memory, last = torch.nn.LSTM.forward(model.encoder, x)
        else:
            packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False)
            packed, last = torch.nn.LSTM.forward(model.encoder, packed)
            memory = torch.nn.utils.rnn.pad_packed_sequence(packed, True, total_length=x.shape[1])[0]
        hidden, cell = (part.transpose(0, 1).flatten(1)[None] for part in last)
        return memory.contiguous(), (model.to_hidden(hidden).tanh(), model.to_cell(cell))

    def _inputs(self, previous: Tensor, source: Tensor, memory: Tensor) -> Tensor:
        if not self.model.copy:
            return self._embed(previous)
        places = functional.normalize((previous[..., None] == source[:, None]).to(memory.dtype), 1, -1, eps=1)
        return self._embed(previous) + self.model.read(places @ memory)

    def _attend(self, query: Tensor, keys: Tensor, source: Tensor, coverage: Tensor) -> Tensor:
        layer, given = self.model.attention, coverage if self.model.coverage else None
        return self.attend(query, keys, layer.v, source >= 0, given, layer.coverage_weight[0])

    def _heads(
        self, inputs: Tensor, states: Tensor, weights: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        seen = torch.cat([states, weights @ memory], -1)
        p_gen = (
            self.model.gate(torch.cat([seen, inputs], -1)).sigmoid() if self.model.copy else seen.new_ones(1)
        )
        return self.model.output(seen), p_gen


def _scorer(table: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """x -> x @ tableᵀ, in the layout that torch multiplies fastest for that many rows."""
    if rows <= 8:
        return lambda x: (table @ x.flatten(0, 1).T).T.contiguous().unflatten(0, x.shape[:2])
    transposed = table.T.contiguous()
    return lambda x: x @ transposed


def _lstm(x: Tensor, state: tuple[Tensor, Tensor], weights: Any) -> Any:
    return torch.lstm(x, state, weights, True, 1, 0.0, True, False, True)
