"""Tokens as numbers: the training pairs, the vocabulary that they give, and batches."""

import logging
import os
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ptr_fast.models.pointer_generator import END, FIRST_WORD
from ptr_fast.tasks.summarize.records import Record, read_records
from ptr_fast.tasks.summarize.text import case_of, is_blank, opens_sentence, tokenize

log = logging.getLogger("ptr_fast")

_COMMON = 3  # a word in fewer pairs stays unknown, so that training has unknown words to copy


class Pair(NamedTuple):
    """Numbers from a `Lexicon`."""

    source: np.ndarray
    summary: np.ndarray
    whole: bool = True  # False if the summary was cut, and so has no end to learn


class Batch(NamedTuple):
    source: Tensor
    target: Tensor
    case: Tensor


def read_pairs(path: str | os.PathLike[str], source_column: str, summary_column: str) -> list[Record]:
    records = read_records(path, [source_column, summary_column])
    pairs = [record for record in records if not any(map(is_blank, record))]
    if not pairs:
        raise ValueError(f"{path}: no record has both a source and a summary; {len(records)} are empty")
    if len(pairs) < len(records):
        log.warning(
            f"{path}: skipped {len(records) - len(pairs)} of {len(records)} records with an empty text"
        )
    return pairs


def split_off(pairs: list[Record], most: int) -> tuple[list[Record], list[Record]]:
    """About one pair in twenty for validation, chosen by its source so that no source is on both sides."""
    sources = sorted({source for source, _ in pairs}, key=lambda text: (zlib.crc32(text.encode()), text))
    if len(sources) < 2:
        raise ValueError("training needs at least two different sources, or a file for validation")
    held_out = set(sources[: min(most, max(1, len(sources) // 20))])
    return [p for p in pairs if p[0] not in held_out], [p for p in pairs if p[0] in held_out]


class Lexicon:
    """Numbers every spelling that it meets. Spellings that differ only in case are one word."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.spellings: list[str] = []

    def numbers(self, tokens: Sequence[str]) -> np.ndarray:
        known = self._numbers
        return np.array([known.setdefault(token, len(known)) for token in tokens], np.int32)

    def pairs(self, records: Sequence[Record], longest_source: int, longest_summary: int) -> list[Pair]:
        pairs, cut_sources = [], 0
        for source, summary in tqdm(records, "reading", disable=None, leave=False, delay=2):
            read, written = tokenize(source, longest_source + 1), tokenize(summary, longest_summary + 1)
            cut_sources += len(read) > longest_source
            whole = len(written) <= longest_summary
            pairs.append(
                Pair(self.numbers(read[:longest_source]), self.numbers(written[:longest_summary]), whole)
            )
        report_cut(cut_sources, len(pairs), "sources", longest_source, "--max-source-length")
        cut_summaries = sum(not pair.whole for pair in pairs)
        report_cut(cut_summaries, len(pairs), "summaries", longest_summary, "--max-summary-length")
        return pairs

    def close(self) -> None:
        """Call this after the last new spelling, and before what follows."""
        self.spellings = list(self._numbers)
        words: dict[str, int] = {}
        self._words = np.array([words.setdefault(s.lower(), len(words)) for s in self.spellings], np.int64)
        self._cases = np.array([case_of(s) for s in self.spellings], np.int64)

    def vocabulary(self, pairs: Sequence[Pair], size: int, copy: bool) -> list[str]:
        """The words that most pairs use, each in its usual spelling."""
        words, count = self._words, len(self.spellings)
        in_pairs, needed, spelt = np.zeros(count), np.zeros(count), np.zeros(count)
        opens = np.array([opens_sentence(spelling) for spelling in self.spellings])
        for source, summary, _ in pairs:
            in_pairs[words[np.concatenate([source, summary])]] += 1
            needed[np.setdiff1d(words[summary], words[source]) if copy else words[summary]] += 1
            for text in (source, summary):
                spelt[text] += 1e-3
                spelt[text[1:][~opens[text[:-1]]]] += 1
        usual = {words[number]: self.spellings[number] for number in np.argsort(spelt, kind="stable")}
        ranked = np.argsort(-(in_pairs + needed), kind="stable")
        return [usual[word] for word in ranked[(in_pairs[ranked] >= _COMMON) | (needed[ranked] > 0)][:size]]

    def use(self, vocabulary: Sequence[str]) -> None:
        """Makes `batch` number words as a model with that vocabulary does."""
        tokens = {word.lower(): token for token, word in enumerate(vocabulary, FIRST_WORD)}
        self._size = FIRST_WORD + len(vocabulary)
        self._tokens = np.array([tokens.get(s.lower(), -1) for s in self.spellings], np.int64)

    def batch(self, pairs: Sequence[Pair], device: torch.device) -> Batch:
        rows = []
        for source, summary, whole in pairs:
            both = np.concatenate([source, summary])
            tokens, words = self._tokens[both], self._words[both]
            extra: dict[int, int] = {}  # in order of appearance, so the source's come first
            unknown = tokens < 0
            tokens[unknown] = [
                extra.setdefault(word, self._size + len(extra)) for word in words[unknown].tolist()
            ]
            target = np.append(tokens[len(source) :], END) if whole else tokens[len(source) :]
            rows.append(map(torch.from_numpy, (tokens[: len(source)], target, self._cases[source])))
        return Batch(*(pad_sequence(list(column), True, -1).to(device) for column in zip(*rows, strict=True)))


def report_cut(count: int, total: int, what: str, limit: int, flag: str) -> None:
    if count:
        log.warning(f"truncated {count} of {total} {what} to their first {limit} tokens; {flag} changes that")
