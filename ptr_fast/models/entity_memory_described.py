"""The input and generalisation modules as Wang and others (2016) describe them.

Answers train neither, unless `end_to_end` is set.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.models.entity_memory_batch import PADDING, Memory, Stories

DESCENT_STEPS = 3
DAMPING = 0.01
NAME_SCALE = 0.2  # leaves the states room for what the story says


class Autoencoder(nn.Module):
    """One LSTM turns a sentence into a vector, from which another must write the sentence again."""

    def __init__(self, words: int, embedding_size: int, hidden_size: int, *, end_to_end: bool) -> None:
        super().__init__()
        self.end_to_end = end_to_end
        self.encoder = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        self.decoder = nn.LSTM(hidden_size, hidden_size, batch_first=True)
        self.spell = nn.Linear(hidden_size, words)

    def forward(self, embedding: nn.Embedding, stories: Stories) -> tuple[Tensor, Tensor]:
        """The sentences [N, hidden], twice: they are also what the generalisation module reads."""
        sentences = self._encode(embedding, stories.words).to(embedding.weight.dtype)
        sentences = sentences if self.end_to_end else sentences.detach()
        return sentences, sentences

    def loss(self, embedding: nn.Embedding, words: Tensor) -> Tensor:
        decoded, _ = self.decoder(self._encode(embedding, words)[:, None].expand(-1, words.shape[1], -1))
        return functional.cross_entropy(self.spell(decoded).flatten(0, 1), words.flatten())

    def _encode(self, embedding: nn.Embedding, words: Tensor) -> Tensor:
        last = (words != PADDING).sum(1) - 1
        return self.encoder(embedding(words))[0][torch.arange(len(words), device=words.device), last]


class Reconstruction(nn.Module):
    """A GRU reads a statement's entities and must give its vector. Gradient descent moves the states until it does."""

    def __init__(self, embedding_size: int, hidden_size: int, *, end_to_end: bool) -> None:
        super().__init__()
        self.end_to_end = end_to_end
        self.reader = nn.GRUCell(embedding_size, hidden_size)  # cuDNN's GRU has no second derivative
        self.project = nn.Linear(embedding_size, hidden_size)

    def forward(self, embedding: nn.Embedding, sentences: Tensor, stories: Stories) -> Memory:
        through = self.end_to_end and torch.is_grad_enabled()
        states = NAME_SCALE * embedding(stories.name)  # of each mention, once its wave has passed
        states = states if through else states.detach()
        targets, waves = sentences[stories.statement], stories.wave_sizes
        for mentions, target in zip(stories.mentions.split(waves), targets.split(waves), strict=True):
            previous, real = stories.previous[mentions], mentions > 0
            # Gradients stop at the statement before: through a whole story's descents they overflow.
            moved = torch.where(previous[..., None] > 0, states.detach()[previous], states[mentions])
            for _ in range(DESCENT_STEPS):
                moved = self._descend(moved, real, target, through)
            states[mentions[real]] = moved[real]
        errors = self._error(states[stories.mentions], stories.mentions > 0, targets.detach())
        return Memory(self.project(states[stories.latest]), None, errors.sum() / max(len(errors), 1))

    @torch.enable_grad()
    def _descend(self, states: Tensor, real: Tensor, target: Tensor, through: bool) -> Tensor:
        """Polyak's step size, which needs no tuning to the scale of the embeddings."""
        error = self._error(states.requires_grad_(), real, target)
        (slope,) = torch.autograd.grad(error.sum(), states, create_graph=through)
        moved = states - (error / (slope.square().sum((1, 2)) + DAMPING))[:, None, None] * slope
        return moved if through else moved.detach()

    def _error(self, states: Tensor, real: Tensor, target: Tensor) -> Tensor:
        """Taken after each entity. Were only the last counted, the names would do, and states would learn little."""
        read, error = torch.zeros_like(target), target.new_zeros(len(target))
        for state, counts in zip(states.unbind(1), real.unbind(1), strict=True):
            read = self.reader(state, read)
            error = error + counts * (read - target).square().sum(1) / 2
        return error
