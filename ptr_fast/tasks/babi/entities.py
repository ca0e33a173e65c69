"""Words, and the rule that finds a sentence's entities."""

import re
import unicodedata
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

MAX_WORDS = 200  # in a sentence
ARTICLES = frozenset({"a", "an", "the"})
PRONOUNS = frozenset({"he", "she", "it", "they", "him", "her", "them"})
_OF_TIME = frozenset({"this", "that", "last", "next", "every"})  # "this morning" is no entity
_CLOSED_CLASSES = """
    about above after at before behind below by down following for from in inside into near of off on onto out outside
    over to under up with
    and but either neither nor or so
    am are did do does had has have is was were
    how what when where which who why
    away back no not too
"""
_OPENERS = "afterwards again also finally first here later meanwhile now then there today tomorrow yesterday"
FUNCTION_WORDS = ARTICLES | PRONOUNS | _OF_TIME | frozenset(f"{_CLOSED_CLASSES} {_OPENERS}".split())
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_IS = re.compile(  # "where's" and "Ann's in", but not "Ann's cup"
    r"\b(what|where|who|he|she|it|\w+(?=['’]s (?:an?|at|either|in|no|not|the) ))['’]s\b", re.IGNORECASE
)
_NOT = re.compile(r"n['’]t\b", re.IGNORECASE)
_ANNOTATION = re.compile(r"\[([^\[\]]*)\]")

Span = tuple[int, int]


class Sentence(NamedTuple):
    spellings: tuple[str, ...]
    words: tuple[str, ...]  # in lower case
    annotated: tuple[Span, ...]


@lru_cache(maxsize=2**16)
def parse_sentence(text: str) -> Sentence:
    spellings: list[str] = []
    annotated = []
    for index, piece in enumerate(_ANNOTATION.split(unicodedata.normalize("NFC", text))):
        if "[" in piece or "]" in piece:
            raise ValueError(f"a square bracket has no partner in {text[:80]!r}")
        start = len(spellings)
        spellings += _WORD.findall(_NOT.sub(" not", _IS.sub(r"\1 is", piece)))
        if index % 2 and len(spellings) > start:
            start += len(spellings) > start + 1 and spellings[start].lower() in ARTICLES
            annotated.append((start, len(spellings)))
    if len(spellings) > MAX_WORDS:
        raise ValueError(f"a sentence has {len(spellings):,} words, but the limit is {MAX_WORDS}")
    return Sentence(tuple(spellings), tuple(word.lower() for word in spellings), tuple(annotated))


def nouns_in(statements: Iterable[Sentence]) -> set[str]:
    """The words that open a statement, close one, follow an article or have a capital, but for function words."""
    statements, openers = set(statements), _OPENERS.split()
    nouns = names_in(statements)
    for words in {statement.words for statement in statements}:
        for index, word in enumerate(words):
            before = words[index - 1] if index else None
            is_adverb = word.endswith("ly") and before not in FUNCTION_WORDS
            opens = before is None or (index == 1 and before in openers)
            placed = opens or before in ARTICLES or (index == len(words) - 1 and not is_adverb)
            if placed and before not in _OF_TIME and not _is_relation(words, index + 1):
                nouns.add(word)
    return nouns - FUNCTION_WORDS


def names_in(sentences: Iterable[Sentence]) -> set[str]:
    return {word.lower() for s in sentences for word in s.spellings[1:] if word.istitle()} - FUNCTION_WORDS


def names_of_subjects(statements: Iterable[Sentence], sentences: Iterable[Sentence]) -> set[str]:
    """Words that open a statement and have a capital among lower-case words: names, even if spelled like "will"."""
    in_lower_case = (s for s in sentences if any(word.islower() for word in s.spellings))
    return names_in(in_lower_case) & {statement.words[0] for statement in statements}


def spans_by_rule(sentence: Sentence, nouns: Container[str]) -> list[Span]:
    """Each noun is an entity. It takes in further ones after an article ("box of nails") or in a name ("New York")."""
    words, spans, start = sentence.words, [], 0
    while start < len(words):
        end = start + 1
        has_article = start > 0 and words[start - 1] in ARTICLES
        describes_noun = has_article and end < len(words) and words[end] in nouns  # "the north tower"
        if words[start] in nouns or describes_noun:
            while end < len(words):
                following = end + (words[end] == "of" and end + 1 < len(words))
                is_name = sentence.spellings[start].istitle() and sentence.spellings[following].istitle()
                if words[following] not in nouns or not (has_article or is_name):
                    break
                end = following + 1
            spans.append((start, end))
        start = end
    return spans


def spans_of_names(sentence: Sentence, names: Container[tuple[str, ...]]) -> list[Span]:
    """The sentence's own annotations, and where `names` occur between them, the longest first."""
    words, marked, spans, start = sentence.words, dict(sentence.annotated), [], 0
    while start < len(words):
        stop = min((mark for mark in marked if mark > start), default=len(words))
        ends = (end for end in range(stop, start, -1) if words[start:end] in names)
        end = marked.get(start) or next(ends, None)
        if end:
            spans.append((start, end))
        start = end or start + 1
    return spans


def _is_relation(words: tuple[str, ...], end: int) -> bool:
    """As "left" is in "to the left of the square"."""
    return words[end : end + 1] == ("of",) and not ARTICLES.isdisjoint(words[end + 1 : end + 2])
