"""Stories as the entity memory reads them.

A mention is one entity in one statement. Mentions are numbered from 1, and 0 stands for none. The memory keeps the
state that each mention left, so one reading of a story serves all of its questions.
"""

from typing import NamedTuple

import torch
from torch import Tensor

PADDING, UNKNOWN, PLACEHOLDER = 0, 1, 2  # the vocabulary's words follow
RESERVED = 3
ANCHORS = 2  # how many of a question's entities the search starts from


class Stories(NamedTuple):
    """N distinct sentences, T statements, M mentions and Q questions, with up to K entities a sentence and E a story.

    Statements are sorted into waves. Those of one wave share no entity, and depend on earlier waves only.
    """

    words: Tensor  # [N, L]
    positions: Tensor  # [N, K] where each entity stands in `words`, or -1
    statement: Tensor  # [T] a row of `words`
    mentions: Tensor  # [T, K]
    wave_sizes: list[int]
    slot: Tensor  # [1 + M] the entity's number in its story
    name: Tensor  # [1 + M] its word
    previous: Tensor  # [1 + M] its mention before this one
    question: Tensor  # [Q] a row of `words`
    latest: Tensor  # [Q, E] each entity's last mention before the question
    anchors: Tensor  # [Q, ANCHORS] the slots of the entities that the question names, or -1
    answer_words: Tensor  # [Q, A] PADDING after the end
    answer_slots: Tensor  # [Q, A] the entity that each answer word names, or -1

    def to(self, device: torch.device) -> "Stories":
        return Stories(*(field.to(device) if isinstance(field, Tensor) else field for field in self))  # type: ignore[arg-type]


class Memory(NamedTuple):
    """The entities' states at the moment of each question."""

    vectors: Tensor  # [Q, E, hidden]
    links: Tensor | None  # [Q, E, E, channels] what each entity knows of each other one
    loss: Tensor | None  # of the reconstruction
