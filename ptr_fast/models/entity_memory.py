"""A memory network that keeps one state for each entity of a story, after Wang and others (2016)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.entity_memory_batch import ANCHORS, PADDING, RESERVED, Memory, Stories
from ptr_fast.models.entity_memory_described import Autoencoder, Reconstruction
from ptr_fast.models.entity_memory_links import GatedLinks, RoleInput
from ptr_fast.ops.attend import additive_attention, additive_scores
from ptr_fast.ops.checks import check_count

# Each adds one change to the one before it.
DESIGNS = ("described", "end-to-end", "gated", "recency", "copying", "pointing")


def includes(design: str, change: str) -> bool:
    if design not in DESIGNS:
        raise ValueError(f"design is {design!r}, but must be one of: {', '.join(DESIGNS)}")
    return DESIGNS.index(design) >= DESIGNS.index(change)


class Retrieved(NamedTuple):
    feature: Tensor  # [Q, hidden]
    entities: Tensor  # [Q, E, hidden] as they relate to the question
    trails: Tensor | None  # [Q, E, hops * (channels + 1)] the links from what each hop found
    attention: Tensor  # [Q, hops, E]


class Prediction(NamedTuple):
    length: Tensor  # [Q, A] log-probabilities of an answer of 1 to A words
    words: Tensor  # [Q, A, words] log-probabilities, in one softmax with `slots`
    slots: Tensor  # [Q, A, E]
    attention: Tensor  # [Q, hops, E]
    reconstruction_loss: Tensor | None


class OutputFeature(nn.Module):
    """Retrieves entities over several hops, and folds each into the feature vector with a GRU."""

    def __init__(self, hidden_size: int, channels: int | None, hops: int) -> None:
        super().__init__()
        self.queries = nn.ModuleList(nn.Linear(hidden_size, hidden_size) for _ in range(hops))
        self.key = nn.Linear(hidden_size, hidden_size, bias=False)
        self.v = nn.Parameter(torch.randn(hops, hidden_size) * 2 / hidden_size**0.5)
        self.fold = nn.GRUCell(hidden_size, hidden_size)
        if channels:
            self.relate = nn.Linear(ANCHORS * (channels + 1), hidden_size)
            self.ask = nn.Linear(hidden_size, 2 * hidden_size)
            self.start = nn.Linear((ANCHORS + 2) * hidden_size, hidden_size)
            self.follow = nn.ParameterList(_feature_weight(channels + 1, hidden_size) for _ in range(hops))

    def forward(self, question: Tensor, memory: Memory, stories: Stories) -> Retrieved:
        seen, links = stories.latest > 0, memory.links
        feature, entities = question, memory.vectors
        trails: list[Tensor] = []
        attention: list[Tensor] = []
        if links is not None:
            anchors = functional.one_hot(stories.anchors + 1, seen.shape[1] + 1)[..., 1:].to(links.dtype)
            from_anchors = _trails(anchors, links)
            scale, shift = self.ask(question)[:, None].chunk(2, 2)
            entities = (
                entities + self.relate(from_anchors.transpose(1, 2).flatten(2)) * (1 + 3 * scale) + shift
            )
            entities = entities.relu() * seen[..., None]
            total = entities.sum(1) / 8  # a mean, which is all that attention gives, cannot count
            feature = self.start(torch.cat([question, (anchors @ entities).flatten(1), total], 1)).tanh()
            trails.append(from_anchors[:, 0])
        keys = self.key(entities)
        for hop, query in enumerate(self.queries):
            along = {"features": trails[-1], "feature_weight": self.follow[hop]} if trails else {}
            found, weights = additive_attention(
                query(feature), keys, entities, self.v[hop], seen, need_weights=True, **along
            )
            assert weights is not None
            feature = self.fold(found, feature)
            attention.append(weights)
            if links is not None:
                trails.append(_trails(weights[:, None].to(links.dtype), links)[:, 0])
        return Retrieved(
            feature, entities, torch.cat(trails[1:], 2) if trails else None, torch.stack(attention, 1)
        )


def _trails(focus: Tensor, links: Tensor) -> Tensor:
    """Weights [Q, n, E] -> [Q, n, E, channels + 1]: the weighted mean link to each entity, and its own weight."""
    return torch.cat([(focus @ links.flatten(2)).unflatten(2, links.shape[2:]), focus[..., None]], 3)


def _feature_weight(features: int, hidden_size: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(features, hidden_size) * 2 / features**0.5)


class Response(nn.Module):
    """Picks the answer's length, then each word by a softmax over the vocabulary and, if it points, the entities."""

    def __init__(self, words: int, hidden_size: int, answer_length: int, trail_size: int | None) -> None:
        super().__init__()
        self.points = trail_size is not None
        self.length = nn.Linear(hidden_size, answer_length)
        self.places = nn.Linear(hidden_size, answer_length * hidden_size)
        self.word = nn.Linear(hidden_size, words)
        if trail_size is not None:
            self.key = nn.Linear(hidden_size, hidden_size, bias=False)
            self.follow = _feature_weight(trail_size, hidden_size)
            self.v = nn.Parameter(torch.randn(hidden_size) * 2 / hidden_size**0.5)

    def forward(self, retrieved: Retrieved, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        places = self.places(retrieved.feature).unflatten(1, (self.length.out_features, -1))
        words = self.word(places.relu()).float()
        words[..., :RESERVED] = -torch.inf
        slots = words.new_full((*places.shape[:2], seen.shape[1]), -torch.inf)
        if self.points and retrieved.trails is not None:
            keys = self.key(retrieved.entities) + retrieved.trails @ self.follow
            slots = torch.where(seen[:, None], additive_scores(places, keys, self.v).float(), slots)
        words, slots = torch.cat([words, slots], 2).log_softmax(2).split([words.shape[2], slots.shape[2]], 2)
        return self.length(retrieved.feature).float().log_softmax(1), words, slots


class EntityMemory(nn.Module):
    """`words` is the vocabulary, and `nouns` those of its words that name entities."""

    def __init__(
        self,
        words: Sequence[str],
        nouns: Sequence[str],
        *,
        answer_length: int = 1,
        embedding_size: int = 32,
        hidden_size: int = 64,
        channels: int = 24,
        hops: int = 3,
        design: str = "pointing",
    ) -> None:
        super().__init__()
        sizes = {
            "answer_length": answer_length,
            "embedding_size": embedding_size,
            "hidden_size": hidden_size,
            "channels": channels,
            "hops": hops,
        }
        self.config: dict[str, Any] = {
            "words": list(words),
            "nouns": list(nouns),
            **{name: check_count(name, size) for name, size in sizes.items()},
            "design": design,
        }
        end_to_end, gated, recency, copying, pointing = (includes(design, change) for change in DESIGNS[1:])
        self.embedding = nn.Embedding(RESERVED + len(words), embedding_size)
        self.input: Autoencoder | RoleInput
        self.generalisation: Reconstruction | GatedLinks
        if not gated:
            self.input = Autoencoder(
                RESERVED + len(words), embedding_size, hidden_size, end_to_end=end_to_end
            )
            self.generalisation = Reconstruction(embedding_size, hidden_size, end_to_end=end_to_end)
        else:
            self.input = RoleInput(embedding_size, hidden_size)
            self.generalisation = GatedLinks(
                embedding_size, hidden_size, channels, recency=recency, copying=copying
            )
        self.output_feature = OutputFeature(hidden_size, channels if gated else None, hops)
        trail_size = hops * (channels + 1) if pointing else None
        self.response = Response(RESERVED + len(words), hidden_size, answer_length, trail_size)

    def forward(self, stories: Stories) -> Prediction:
        sentences, meanings = self.input(self.embedding, stories)
        memory = self.generalisation(self.embedding, meanings, stories)
        retrieved = self.output_feature(sentences[stories.question], memory, stories)
        length, words, slots = self.response(retrieved, stories.latest > 0)
        return Prediction(length, words, slots, retrieved.attention, memory.loss)

    def loss(self, stories: Stories) -> Tensor:
        """Minus the mean log-probability of the answers, plus the described design's reconstruction error."""
        prediction = self(stories)
        loss = -log_likelihood(prediction, stories).mean()
        return loss if prediction.reconstruction_loss is None else loss + prediction.reconstruction_loss


def log_likelihood(prediction: Prediction, stories: Stories) -> Tensor:
    """[Q]. A word that names an entity may be either said or pointed at."""
    given = stories.answer_words != PADDING
    question, place = given.nonzero(as_tuple=True)
    slot = stories.answer_slots[given]
    said = prediction.words[question, place, stories.answer_words[given]]
    pointed = prediction.slots[question, place, slot].masked_fill(slot < 0, -torch.inf)
    length = prediction.length.gather(1, given.sum(1, keepdim=True) - 1)[:, 0]
    return length.index_add(0, question, torch.stack([said, pointed]).logsumexp(0))
