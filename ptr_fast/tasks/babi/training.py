"""The task that the trainer runs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptr_fast.models.entity_memory import EntityMemory, includes
from ptr_fast.models.entity_memory_batch import RESERVED
from ptr_fast.tasks.babi.answering import count_errors
from ptr_fast.tasks.babi.encoding import Encoded, Encoder, stories_per_batch
from ptr_fast.tasks.babi.entities import nouns_in
from ptr_fast.tasks.babi.stories import Story, read_tasks
from ptr_fast.tasks.task import Task
from ptr_fast.tasks.word_vectors import read_word_vectors

BATCH_STORIES = 32
HELD_OUT = 10  # the last tenth of each task's stories
AUTOENCODER_SHARE = 0.2  # of the budget, in the described design


@dataclass
class Babi(Task):
    data: str | os.PathLike[str] | None = None
    tasks: Sequence[int] = ()  # all of them
    size: str | None = None
    design: str = "pointing"
    embeddings: str | os.PathLike[str] | None = None

    file_options = ("data", "embeddings")
    files_in_folders = "qa*_train.txt*"
    learning_rate = 6e-3
    weight_decay = 0.1

    def __post_init__(self) -> None:
        if self.data is None:
            raise ValueError("babi needs --data: a task file, a folder of them or their archive")
        self._learns_sentences_first = not includes(self.design, "gated")
        by_task = read_tasks(self.data, "train", self.tasks, self.size)
        if short := [name for name, stories in by_task.items() if len(stories) < 2]:
            raise ValueError(f"{short[0]} has one story, but training and validation each need one")
        self.minutes = min(max(1.0, len(by_task) / 4), 5.0)
        self._config = _vocabulary([story for stories in by_task.values() for story in stories])
        self._config["design"] = self.design
        self._encoder = Encoder(self._config)
        self._training: list[Encoded] = []
        self._validation: list[list[Encoded]] = []
        for stories in by_task.values():
            encoded = [self._encoder.encode(story) for story in stories]
            held_out = max(len(stories) // HELD_OUT, 1)
            self._training += encoded[:-held_out]
            self._validation.append(encoded[-held_out:])
        self._batch_size = stories_per_batch(self._training, BATCH_STORIES)

    def model(self) -> EntityMemory:
        if self.embeddings is None:
            return EntityMemory(**self._config)
        vectors, found = read_word_vectors(self.embeddings, self._config["words"])
        if not vectors[found].any():
            raise ValueError(f"{self.embeddings} has none of the stories' words")
        model = EntityMemory(**self._config, embedding_size=vectors.shape[1])
        scaled = torch.tensor(vectors[found] / np.sqrt(np.square(vectors[found]).mean()), dtype=torch.float32)
        model.embedding.weight.data[RESERVED:][torch.from_numpy(found)] = scaled
        return model

    def loss(self, model: Any, rng: np.random.Generator, device: torch.device) -> Tensor:
        training, size = self._training, self._batch_size
        epoch, batch = divmod(self.batch_number, len(training) // size)
        order = np.random.default_rng(epoch).permutation(len(training))
        stories = self._encoder.batch([training[i] for i in order[batch * size :][:size]]).to(device)
        if self._learns_sentences_first and self.done < AUTOENCODER_SHARE:
            return model.input.loss(model.embedding, stories.words)
        return model.loss(stories)

    def validate(self, model: Any, device: torch.device) -> dict[str, float]:
        counts = [count_errors(model, self._encoder, stories) for stories in self._validation]
        return {"error_percent": float(np.mean([100 * wrong / asked for wrong, asked in counts]))}


def _vocabulary(stories: list[Story]) -> dict[str, Any]:
    statements = {statement for story in stories for statement in story.statements}
    questions = [question for story in stories for question in story.questions]
    words = {word for sentence in statements | {q.sentence for q in questions} for word in sentence.words}
    return {
        "words": sorted(words | {item for question in questions for item in question.answer}),
        "nouns": sorted(nouns_in(statements)),
        "answer_length": max(len(question.answer) for question in questions),
    }
