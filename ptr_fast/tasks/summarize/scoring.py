"""ROUGE, from Google's rouge-score."""

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from ptr_fast.models.pointer_generator import PointerGenerator
from ptr_fast.tasks.summarize.corpus import read_pairs
from ptr_fast.tasks.summarize.text import first_sentence, tokenize
from ptr_fast.tasks.summarize.writing import predict

_KINDS = ["rouge1", "rouge2", "rougeL"]
_LATIN, _OTHER_LETTER = regex.compile(r"\p{Latin}"), regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)


class _AnyScript:
    """rouge-score's own tokenizer keeps only a to z and digits, and would give other scripts 0."""

    def tokenize(self, text: str) -> list[str]:
        return [token.strip().lower() for token in tokenize(text) if any(map(str.isalnum, token))]


@functools.cache
def _scorer(latin: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # takes a second, which writing summaries need not wait
    from rouge_score.tokenizers import DefaultTokenizer

    return RougeScorer(_KINDS, tokenizer=DefaultTokenizer(use_stemmer=True) if latin else _AnyScript())


def rouge(summaries: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Mean F1 in percent, with stemming."""
    scores = [
        _scorer(len(_LATIN.findall(reference)) >= len(_OTHER_LETTER.findall(reference))).score(
            reference, summary
        )
        for summary, reference in zip(summaries, references, strict=True)
    ]
    return {kind: 100 * float(np.mean([score[kind].fmeasure for score in scores])) for kind in _KINDS}


def repeated_bigrams(summaries: Sequence[str]) -> float:
    """The percentage of pairs of neighbouring words that their summary already had."""
    repeated = total = 0
    for words in map(_AnyScript().tokenize, summaries):
        bigrams = list(itertools.pairwise(words))
        repeated, total = repeated + len(bigrams) - len(set(bigrams)), total + len(bigrams)
    return 100 * repeated / max(total, 1)


def evaluate(
    model: PointerGenerator,
    data: str | os.PathLike[str],
    *,
    source_column: str = "source",
    summary_column: str = "summary",
    **decoding: Any,
) -> list[dict[str, Any]]:
    """A row for the model, and one for taking each source's first sentence. `decoding` goes to `predict`."""
    sources, references = zip(*read_pairs(data, source_column, summary_column), strict=True)
    summaries = predict(model, sources, verbose=True, **decoding)
    methods = {"model": [s.text for s in summaries], "first sentence": list(map(first_sentence, sources))}
    return [
        {
            "method": name,
            **rouge(texts, references),
            "repeated_bigrams": repeated_bigrams(texts),
            "pairs": len(texts),
        }
        for name, texts in methods.items()
    ]
