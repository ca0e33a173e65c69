"""Summaries as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from ptr_fast.models.pointer_generator import END, FIRST_WORD, PointerGenerator
from ptr_fast.ops.checks import check_count
from ptr_fast.tasks.summarize.corpus import Lexicon, Pair, log, report_cut
from ptr_fast.tasks.summarize.text import case_of, detokenize, opens_sentence, tokenize

LONGEST_SOURCE, LONGEST_SUMMARY, WIDEST_BEAM = 20_000, 2_000, 256
_BEAM_ROWS, _SOURCE_TOKENS = 256, 20_000  # in one batch
_DEFAULTS = {
    "max_source_length": 400,
    "min_length": 1,
    "max_length": 100,
    "block_ngrams": 3,
    "capitalize": False,
}


@dataclass
class Summary:
    text: str = ""
    finished: bool = True  # False if max_length cut it off
    truncated: bool = False  # whether the source was longer than the model reads
    tokens: list[str] = field(default_factory=list)
    source_tokens: list[str] = field(default_factory=list)  # these three only with `explain`
    attention: np.ndarray | None = None  # [tokens, source tokens]
    copied: np.ndarray | None = None  # [tokens]: the share of each one's probability that came from copying


def predict(
    model: PointerGenerator,
    sources: Sequence[str],
    *,
    beam: int = 4,
    min_length: int | None = None,
    max_length: int | None = None,
    length_penalty: float = 1.0,
    block_ngrams: int | None = None,
    max_source_length: int | None = None,
    explain: bool = False,
    verbose: bool = False,
) -> list[Summary]:
    """One summary for each source; an empty source gets an empty one. What is None defaults to the model's own.

    `verbose` shows progress, and logs what was skipped, truncated or cut off.
    """
    if isinstance(sources, str):
        raise TypeError("sources is one string, but must be a list of them")
    own = settings_of(model)
    longest = own["max_source_length"] if max_source_length is None else max_source_length
    check_range("max_source_length", longest, LONGEST_SOURCE)
    check_range("beam", beam, WIDEST_BEAM)
    if max_length is None:
        max_length = own["max_length"] + max(0, (min_length or 0) - own["min_length"])
    check_range("max_length", max_length, 2 * LONGEST_SUMMARY)
    if min_length is None:
        min_length = min(own["min_length"], max_length // 2 + 1)

    lexicon, summaries, pairs = Lexicon(), [], {}
    for row, source in enumerate(sources):
        tokens = tokenize(source, longest + 1)
        summaries.append(Summary(truncated=len(tokens) > longest))
        if tokens:
            pairs[row] = Pair(lexicon.numbers(tokens[:longest]), lexicon.numbers([]))
    lexicon.close()
    lexicon.use(model.words)
    order = sorted(pairs, key=lambda row: len(pairs[row].source))
    size = 1 if explain else max(1, min(_BEAM_ROWS // beam, _SOURCE_TOKENS // longest))
    for first in tqdm(range(0, len(order), size), disable=None if verbose else True, leave=False, delay=2):
        rows = order[first : first + size]
        batch = lexicon.batch([pairs[row] for row in rows], model.embedding.weight.device)
        found = model.decode(
            batch.source,
            batch.case,
            beam=beam,
            min_length=min_length,
            max_length=max_length,
            length_penalty=length_penalty,
            block_ngrams=own["block_ngrams"] if block_ngrams is None else block_ngrams,
            need_weights=True,
        )
        assert found.attention is not None
        attention = found.attention.float().cpu().numpy()
        copied = model.copied_shares(batch.source, found.tokens, batch.case) if explain else None
        for i, row in enumerate(rows):
            summary, spellings = summaries[row], [lexicon.spellings[n] for n in pairs[row].source]
            written = [token for token in found.tokens[i].tolist() if token > END]
            weights = attention[i, : len(written), : len(spellings)]
            summary.tokens = _spelt(written, weights, batch.source[i].tolist(), spellings, model)
            summary.text, summary.finished = detokenize(summary.tokens), bool(found.finished[i])
            if copied is not None:
                summary.source_tokens, summary.attention = spellings, weights
                summary.copied = copied[i, : len(written)].float().cpu().numpy()
    if verbose:
        _report(summaries, len(sources) - len(pairs), longest)
    return summaries


def settings_of(model: PointerGenerator) -> dict[str, Any]:
    """What training learnt about the texts."""
    if not isinstance(model, PointerGenerator):
        raise ValueError(
            f"the model is a {type(model).__name__}; `ptr-fast train summarize` makes one that summarises"
        )
    return _DEFAULTS | model.text


def check_range(name: str, value: int, most: int) -> None:
    if check_count(name, value) > most:
        raise ValueError(f"{name} is {value}, but must be at most {most}")


def _report(summaries: Sequence[Summary], empty: int, max_source_length: int) -> None:
    if empty:
        log.warning(
            f"skipped {empty} of {len(summaries)} records with an empty text; their summaries are empty"
        )
    report_cut(
        sum(s.truncated for s in summaries),
        len(summaries),
        "sources",
        max_source_length,
        "--max-source-length",
    )
    if stuck := sum(not summary.finished and not summary.tokens for summary in summaries):
        log.warning(
            f"{stuck} of {len(summaries)} summaries are empty, because the model ran out of words that it may "
            "write; lower --min-length, or give --block-ngrams 0"
        )
    if unfinished := sum(not summary.finished for summary in summaries) - stuck:
        log.warning(
            f"{unfinished} of {len(summaries)} summaries were cut off; --max-length allows longer ones"
        )


def _spelt(
    written: list[int],
    attention: np.ndarray,
    source: list[int],
    spellings: list[str],
    model: PointerGenerator,
) -> list[str]:
    """A word of the source is spelt as where the model looked most, unless a sentence's start gave it its capital."""
    places: dict[int, list[int]] = {}
    for place in range(len(spellings)):
        places.setdefault(source[place], []).append(place)
    tokens: list[str] = []
    capitalize = settings_of(model)["capitalize"]
    for token, weights in zip(written, attention, strict=True):
        telling = [
            place
            for place in places.get(token, [])
            if case_of(spellings[place]) != 1 or not opens_sentence(spellings[place - 1] if place else None)
        ]
        # A full stop that is copied with the words on both sides may be that of "U.S. law" or "Dr. Long".
        before = written[max(0, len(tokens) - 2) : len(tokens)]
        running = [
            place
            for place in (places.get(token, []) if len(before) == 2 and tokens[-1] == ". " else [])
            if source[max(0, place - 2) : place] == before
        ]
        if running:
            tokens.append(spellings[max(running, key=weights.__getitem__)])
            continue
        if not telling and token < model.vocabulary_size:
            spelling = model.words[token - FIRST_WORD]
        else:
            spelling = spellings[max(telling or places[token], key=weights.__getitem__)]
        if capitalize and spelling.islower() and opens_sentence(tokens[-1] if tokens else None):
            spelling = spelling.capitalize()
        tokens.append(spelling)
    return tokens
