"""The improved input and generalisation modules: an entity's state holds a gated link to each other entity."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.entity_memory_batch import PADDING, UNKNOWN, Memory, Stories

REACH = 10  # words further from an entity than this count as equally far
WORD_DROPOUT = 0.02
NAME_DROPOUT = 0.2
MAX_LOGIT = 30.0


class RoleInput(nn.Module):
    """Reads a sentence from its start, and from the place of each entity in it. The entities' own words are hidden."""

    def __init__(self, embedding_size: int, hidden_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(embedding_size, hidden_size, bias=False)
        self.offsets = nn.Embedding(2 * REACH + 1, hidden_size)
        self.norm = nn.LayerNorm(hidden_size)

    def forward(self, embedding: nn.Embedding, stories: Stories) -> tuple[Tensor, Tensor]:
        """The sentences [N, hidden], and the role of each entity in them, in the order of `positions >= 0`."""
        words = stories.words
        present = words != PADDING
        if self.training:
            words = words.masked_fill(torch.rand(words.shape, device=words.device) < WORD_DROPOUT, UNKNOWN)
        sentence, rank = (functional.pad(stories.positions, (1, 0)) >= 0).nonzero(as_tuple=True)
        origin = functional.pad(stories.positions, (1, 0))[sentence, rank]
        view, place = present[sentence].nonzero(as_tuple=True)
        offset = (place - origin[view]).clamp(-REACH, REACH) + REACH
        terms = self.project(embedding(words[sentence[view], place])) * (1 + self.offsets(offset))
        views = self.norm(terms.new_zeros(len(sentence), terms.shape[1]).index_add(0, view, terms))
        return views[rank == 0], views[rank > 0]


class GatedLinks(nn.Module):
    """Each statement rewrites the links of its entities, by gates that depend on their roles in it.

    With `i` and `j` entities of the statement and `x` any entity, in each channel:
        carried[i, x] = sum over j of share[i, j] * link[j, x]       the shares add up to less than 1
        link[i, j] = (1 - gate[i, j]) * carried[i, j] + gate[i, j] * value[i, j]
        link[i, x] = carried[i, x]                                   for the others
    """

    def __init__(
        self, embedding_size: int, hidden_size: int, channels: int, *, recency: bool, copying: bool
    ) -> None:
        super().__init__()
        self.recency, self.copying = recency, copying
        self.owner = nn.Linear(hidden_size, hidden_size)
        self.other = nn.Linear(hidden_size, hidden_size, bias=False)
        self.itself = nn.Parameter(torch.randn(hidden_size))
        self.gates = nn.Linear(hidden_size, 3 * channels)
        self.keep = nn.Parameter(torch.linspace(0, 4, channels))  # from short memories to long ones
        self.name = nn.Linear(embedding_size, hidden_size, bias=False)
        self.own_link = nn.Linear(channels, hidden_size)

    def forward(self, embedding: nn.Embedding, roles: Tensor, stories: Stories) -> Memory:
        links = functional.embedding(stories.latest, self._read(roles, stories).flatten(1))
        links = links.unflatten(2, (stories.latest.shape[1], -1))
        names = stories.name[stories.latest]
        if self.training:
            names = names.masked_fill(torch.rand(names.shape, device=names.device) < NAME_DROPOUT, UNKNOWN)
        vectors = self.name(embedding(names)) + self.own_link(links.diagonal(dim1=1, dim2=2).mT)
        return Memory(vectors, links, None)

    def _read(self, roles: Tensor, stories: Stories) -> Tensor:
        """The links that each mention leaves, [1 + M, E, channels]."""
        named = stories.positions >= 0
        paired = named[:, :, None] & named[:, None]
        statement, i, j = paired[stories.statement].nonzero(as_tuple=True)
        pair = _numbered(paired)[stories.statement[statement], i, j]
        share, gate, value = (x.index_select(0, pair) for x in self._gates(roles, named, paired))

        owner, other = stories.mentions[statement, i], stories.mentions[statement, j]
        blank = value.new_zeros(len(stories.slot), stories.latest.shape[1], value.shape[1])
        written = blank.index_put((owner, stories.slot[other]), gate * value)
        kept = (blank + 1).index_put((owner, stories.slot[other]), 1 - gate)
        wave_starts = statement.new_tensor([0, *accumulate(stories.wave_sizes)])
        waves = list(pairwise(torch.searchsorted(statement.contiguous(), wave_starts).tolist()))
        weights = share[:, None] * kept.index_select(0, owner)
        return _Propagate.apply(written, weights, stories.previous[other], owner, waves)

    def _gates(self, roles: Tensor, named: Tensor, paired: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Share, gate and value for each pair of entities in each distinct sentence."""
        sentence, i, j = paired.nonzero(as_tuple=True)
        role = _numbered(named)
        owner, other, same = role[sentence, i], role[sentence, j], (i == j)[:, None]
        hidden = self.owner(roles).index_select(0, owner) + self.other(roles).index_select(0, other)
        logits = self.gates((hidden + same * self.itself).relu()).to(self.keep.dtype)  # undoes autocast
        share, gate, value = logits.chunk(3, 1)
        if self.recency:
            # A softmax over the statement's entities and one more choice, of logit 0: to forget.
            odds = (share + torch.where(same, self.keep, -2)).clamp_max(MAX_LOGIT).exp()
            odds = odds if self.copying else odds * same
            share = odds / odds.new_ones(len(roles), odds.shape[1]).index_add(0, owner, odds)[owner]
        else:
            share = same.expand_as(share).to(share.dtype)
        return share, gate.sigmoid(), value.tanh()


def _numbered(mask: Tensor) -> Tensor:
    """For each True, its row in `mask.nonzero()`."""
    return mask.flatten().cumsum(0).view_as(mask) - 1


class _Propagate(torch.autograd.Function):
    """`rows[target] += weights * rows[source]`, one wave after another.

    This is a sparse triangular solve, so its gradient is the same loop run backwards. Autograd would copy all rows
    in each wave.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weights: Tensor, source: Tensor, target: Tensor, waves: list[tuple[int, int]]
    ) -> Tensor:
        rows = _sweep(rows, weights, source, target, waves)
        ctx.save_for_backward(rows, weights, source, target)
        ctx.waves = waves
        return rows

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, source, target = ctx.saved_tensors
        gradient = _sweep(gradient, weights, target, source, ctx.waves[::-1])
        return gradient, gradient.index_select(0, target).mul_(rows.index_select(0, source)), None, None, None


def _sweep(
    rows: Tensor, weights: Tensor, source: Tensor, target: Tensor, waves: list[tuple[int, int]]
) -> Tensor:
    rows = rows.clone(memory_format=torch.contiguous_format)
    for start, end in waves:
        rows.index_add_(
            0, target[start:end], rows.index_select(0, source[start:end]).mul_(weights[start:end])
        )
    return rows
