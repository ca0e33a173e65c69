"""A pointer network for tours of any size, in which every open city points at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ptr_fast.ops import additive_attention, additive_scores
from ptr_fast.ops.checks import check_count

CANDIDATES, EDGE_FEATURES, CITY_FEATURES = 12, 8, 5
_SLOTS = CANDIDATES + 1
_HEAD_SIZE, _POINTER_SIZE = 8, 16
_ROWS_AT_ONCE = 4096  # on a CPU, so that a layer's temporaries stay in the cache


class Graph(NamedTuple):
    """The n cities that still lack an edge, from one instance or many. Indices are int32 rows."""

    slots: Tensor  # [n, 1 + CANDIDATES]: the city itself, then its candidates, padded with -1
    way_back: Tensor  # [n, CANDIDATES]: the flat index of the same edge seen from its other end, else its own
    partner: Tensor  # [n]: the other end of the city's fragment; itself if it has no edge
    edge_features: Tensor  # [n, 1 + CANDIDATES, EDGE_FEATURES]; the network keeps its belief in the last
    city_features: Tensor  # [n, CITY_FEATURES]


class RoundPointer(nn.Module):
    """Gives each candidate edge the log-odds that it belongs to the best way to finish the tour.

    It has `stages` stages of `layers` attention layers. Each stage ends by pointing, and the next one sees the
    resulting probabilities as a feature of the edges.
    """

    def __init__(self, width: int = 48, heads: int = 4, stages: int = 3, layers: int = 4) -> None:
        super().__init__()
        self.config = {"width": width, "heads": heads, "stages": stages, "layers": layers}
        for name, count in self.config.items():
            check_count(name, count)
        self.from_edges = nn.Linear(_SLOTS * EDGE_FEATURES, width, bias=False)
        self.from_city = nn.Linear(CITY_FEATURES, width)
        self.from_beliefs = nn.ModuleList(nn.Linear(CANDIDATES, width, bias=False) for _ in range(stages - 1))
        self.stages = nn.ModuleList(
            nn.ModuleList(_Layer(width, heads) for _ in range(layers)) for _ in range(stages)
        )
        self.pointers = nn.ModuleList(_Pointer(width) for _ in range(stages))

    def forward(self, graph: Graph, check: Callable[[], None] = lambda: None) -> list[Tensor]:
        """Each stage's logits [n, CANDIDATES], -inf for padding. Without gradients it overwrites the graph's beliefs.

        `check` is called often, and may raise, to give up on a long pass.
        """
        state = self.from_edges(graph.edge_features.flatten(1)).add_(self.from_city(graph.city_features))
        logits: list[Tensor] = []
        stage: Any
        for index, (stage, pointer) in enumerate(zip(self.stages, self.pointers, strict=True)):
            if logits:
                beliefs = 2 * logits[-1].detach().sigmoid()
                edges = graph.edge_features.clone() if torch.is_grad_enabled() else graph.edge_features
                edges[:, 1:, -1] = beliefs
                graph = graph._replace(edge_features=edges)
                state = state + self.from_beliefs[index - 1](beliefs)
            for layer in stage:
                check()
                state = layer(state, graph, check)
            logits.append(pointer(state, graph) + (logits[-1] if logits else -2))
        return logits


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, heads * 3 * _HEAD_SIZE, bias=False)
        self.v = _uniform(1.2, heads, _HEAD_SIZE)
        self.feature_weight = _uniform(0.6, heads, EDGE_FEATURES, _HEAD_SIZE)
        self.mix = nn.Linear(2 * width + heads * (_HEAD_SIZE + EDGE_FEATURES), width)
        self.out = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, state: Tensor, graph: Graph, check: Callable[[], None]) -> Tensor:
        normal = _normalised(state)
        # A head's key and value lie side by side, so that reading a candidate takes few cache lines.
        query, key, value = self.project(normal).view(-1, self.heads, 3, _HEAD_SIZE).unbind(2)
        query, key, value = query.transpose(0, 1), key.transpose(0, 1), value.transpose(0, 1)

        def update(
            state: Tensor, own: Tensor, query: Tensor, slots: Tensor, edges: Tensor, partner: Tensor
        ) -> Tensor:
            context, weights = additive_attention(
                query.transpose(0, 1),
                key,
                value,
                self.v,
                candidates=slots,
                features=edges,
                feature_weight=self.feature_weight,
                need_weights=True,
            )
            assert weights is not None
            mean_edges = torch.bmm(weights.transpose(0, 1), edges).flatten(1)
            heard = torch.cat([own, normal.index_select(0, partner), *context, mean_edges], 1)
            return torch.addmm(state, self.mix(heard).relu_(), self.out.weight.T)

        return _by_rows(
            update,
            check,
            state,
            normal,
            query.transpose(0, 1),
            graph.slots,
            graph.edge_features,
            graph.partner,
        )


class _Pointer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 2 * _POINTER_SIZE)
        self.v = _uniform(0.17, _POINTER_SIZE)
        self.feature_weight = _uniform(0.6, EDGE_FEATURES, _POINTER_SIZE)

    def forward(self, state: Tensor, graph: Graph) -> Tensor:
        query, key = self.project(_normalised(state)).chunk(2, 1)
        scores = additive_scores(
            query,
            key,
            self.v,
            candidates=graph.slots[:, 1:],
            features=graph.edge_features[:, 1:],
            feature_weight=self.feature_weight,
        )
        return scores + scores.flatten().index_select(0, graph.way_back.flatten()).view_as(scores)


def _uniform(bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _normalised(state: Tensor) -> Tensor:
    """To a root mean square of 1, in half the calls that torch's rms_norm makes on a CPU."""
    norm = torch.linalg.vector_norm(state, dim=1, keepdim=True).clamp_min(1e-3)
    return (state / norm).mul_(state.shape[1] ** 0.5)


def _by_rows(
    update: Callable[..., Tensor], check: Callable[[], None], state: Tensor, *others: Tensor
) -> Tensor:
    """update(state, *others). Where that saves time and memory, it goes in chunks of rows and overwrites `state`."""
    if len(state) <= _ROWS_AT_ONCE or torch.is_grad_enabled():
        return update(state, *others)
    rows = _ROWS_AT_ONCE if state.is_cpu else 64 * _ROWS_AT_ONCE
    for chunks in zip(*(tensor.split(rows) for tensor in (state, *others)), strict=True):
        check()
        chunks[0].copy_(update(*chunks))
    return state
