"""The task for the trainer."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptr_fast.models.pointer_generator import FIRST_WORD, PointerGenerator
from ptr_fast.ops.checks import check_count
from ptr_fast.tasks.summarize.corpus import Lexicon, Pair, log, read_pairs, split_off
from ptr_fast.tasks.summarize.writing import LONGEST_SOURCE, LONGEST_SUMMARY, check_range
from ptr_fast.tasks.task import Task
from ptr_fast.tasks.word_vectors import read_word_vectors

_VALIDATION_PAIRS = 500
_BATCHES_SORTED_TOGETHER = 50


@dataclass
class Summarization(Task):
    data: str | os.PathLike[str] | None = None
    valid: str | os.PathLike[str] | None = None
    source_column: str = "source"
    summary_column: str = "summary"
    max_source_length: int = 400
    max_summary_length: int = 100
    vocabulary_size: int = 6000
    word_vectors: str | os.PathLike[str] | None = None
    embedding_size: int | None = None
    hidden_size: int = 128
    attention_size: int | None = None
    copy: bool = True
    coverage: bool = True
    coverage_from: float = 0.0
    coverage_weight: float = 1.0
    dropout: float = 0.2
    batch_size: int = 32
    learning_rate: float = 4e-3
    weight_decay = 0.1
    file_options = ("data", "valid", "word_vectors")

    def __post_init__(self) -> None:
        if self.data is None:
            raise ValueError("summarize learns from your own pairs of texts: give them with --data FILE")
        check_range("max_source_length", self.max_source_length, LONGEST_SOURCE)
        check_range("max_summary_length", self.max_summary_length, LONGEST_SUMMARY)
        check_count("vocabulary_size", self.vocabulary_size)
        check_count("batch_size", self.batch_size)
        if not 0 <= self.coverage_from < 1:
            raise ValueError(
                f"coverage_from is {self.coverage_from}, but must be a share of the budget, below 1"
            )
        if not (0 <= self.coverage_weight < math.inf and 0 < self.learning_rate < math.inf):
            raise ValueError("learning_rate must be a positive number, and coverage_weight not negative")
        self._epoch: tuple[int, list[np.ndarray]] = -1, []

    @cached_property
    def _corpus(self) -> "_Corpus":
        return _Corpus(self)

    def model(self) -> PointerGenerator:
        corpus, width = self._corpus, self.embedding_size
        if self.word_vectors is not None:
            vectors, found = read_word_vectors(self.word_vectors, [word.strip() for word in corpus.words])
            if not vectors.any():
                raise ValueError(f"{self.word_vectors} has a vector for none of the vocabulary's words")
            if width not in (None, vectors.shape[1]):
                raise ValueError(
                    f"embedding_size is {width}, but the word vectors have {vectors.shape[1]} numbers"
                )
            log.warning(f"{self.word_vectors}: found {found.sum()} of the vocabulary's {len(found)} words")
            width = vectors.shape[1]
        model = PointerGenerator(
            corpus.words,
            128 if width is None else width,
            self.hidden_size,
            attention_size=self.hidden_size if self.attention_size is None else self.attention_size,
            copy=self.copy,
            coverage=self.coverage,
            dropout=self.dropout,
            text=corpus.settings,
        )
        if self.word_vectors is not None:
            # At the length that new embeddings have, because they are the output layer too.
            given = torch.from_numpy(vectors[found])
            model.embedding.weight.data[FIRST_WORD:][torch.from_numpy(found)] = (
                given / given.norm(dim=1).mean()
            )
        return model

    def loss(self, model: Any, rng: np.random.Generator, device: torch.device) -> Tensor:
        corpus = self._corpus
        epoch, place = divmod(self.batch_number, math.ceil(len(corpus.training) / self.batch_size))
        if self._epoch[0] != epoch:
            self._epoch = epoch, self._batches(epoch)
        batch = corpus.lexicon.batch([corpus.training[row] for row in self._epoch[1][place]], device)
        losses = model(*batch, coverage=self.done >= self.coverage_from)
        return losses.cross_entropy + self.coverage_weight * losses.coverage

    def _batches(self, epoch: int) -> list[np.ndarray]:
        """Every pair once, beside others of about its length."""
        lengths = np.array([len(pair.source) for pair in self._corpus.training])
        rng, size, batches = np.random.default_rng(epoch), self.batch_size, []
        order, stretch = rng.permutation(len(lengths)), size * _BATCHES_SORTED_TOGETHER
        for rows in np.split(order, range(stretch, len(order), stretch)):
            batches += np.split(rows[np.argsort(lengths[rows], kind="stable")], range(size, len(rows), size))
        return [batches[i] for i in rng.permutation(len(batches))]

    def validate(self, model: Any, device: torch.device) -> dict[str, float]:
        """The loss always counts coverage, so that a model from before `coverage_from` has no advantage."""
        corpus, totals, count = self._corpus, np.zeros(2), 0
        for first in range(0, len(corpus.validation), self.batch_size):
            batch = corpus.lexicon.batch(corpus.validation[first : first + self.batch_size], device)
            tokens = int((batch.target >= 0).sum())
            totals, count = totals + [tokens * float(loss) for loss in model(*batch)], count + tokens
        cross_entropy, coverage = totals / count
        return {
            "validation_loss": cross_entropy + self.coverage_weight * coverage,
            "cross_entropy": cross_entropy,
        }


class _Corpus:
    def __init__(self, task: Summarization) -> None:
        assert task.data is not None
        columns = task.source_column, task.summary_column
        records = read_pairs(task.data, *columns)
        if task.valid is None:
            records, held_out = split_off(records, _VALIDATION_PAIRS)
        else:
            given = read_pairs(task.valid, *columns)
            held_out = given[:: math.ceil(len(given) / (2 * _VALIDATION_PAIRS))]
        self.lexicon = Lexicon()
        pairs = self.lexicon.pairs(records + held_out, task.max_source_length, task.max_summary_length)
        self.training: list[Pair] = pairs[: len(records)]
        self.validation = sorted(pairs[len(records) :], key=lambda pair: len(pair.source))
        self.lexicon.close()
        self.words = self.lexicon.vocabulary(self.training, task.vocabulary_size, task.copy)
        self.lexicon.use(self.words)
        lengths = [len(pair.summary) for pair in self.training]
        openings = [summary.lstrip()[0] for _, summary in records]
        repeating = np.mean([_repeats_a_trigram(pair.summary.tolist()) for pair in self.training])
        self.settings = {
            "max_source_length": task.max_source_length,
            "min_length": min(lengths),
            "max_length": math.ceil(1.25 * np.quantile(lengths, 0.99)) + 2,
            "block_ngrams": 3 if repeating < 0.1 else 0,
            "capitalize": sum(map(str.isupper, openings)) > 4 * sum(map(str.islower, openings)),
        }


def _repeats_a_trigram(tokens: list[int]) -> bool:
    return len(set(zip(tokens, tokens[1:], tokens[2:], strict=False))) < len(tokens) - 2
