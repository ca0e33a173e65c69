"""Text to tokens and back.

A word is a token. So is any other character, together with the spaces around it, which lets "-" differ from " - "
and an opening quote from a closing one. Scripts that put no spaces between words go a character at a time.
"""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = rf"[\w--{_UNSPACED}]"
_WORD = regex.compile(rf"{_LETTER}+(?:(?<=\d)[.,](?=\d){_LETTER}+)*", regex.V1)
_PIECE = regex.compile(rf"({_WORD.pattern})|(\X)", regex.V1)
_CHUNK = regex.compile(r"[^\s\p{Cc}\u200b]+")
_INVISIBLE = regex.compile(r"\x1b\[[\d;]*m|[\xad\ufeff]")  # terminal colours, soft hyphens and stray BOMs
_SENTENCE_END = regex.compile(r"(?<=[.!?।؟]['\"”’)]*)\s+(?=\P{Ll})|(?<=[。！？])")
_CLOSING, _OPENING = frozenset(".,;:!?)]"), frozenset("([")  # attached even where a text sets them apart


def tokenize(text: str, limit: int | None = None) -> list[str]:
    tokens = list(itertools.islice(_tokens(unicodedata.normalize("NFC", _INVISIBLE.sub("", text))), limit))
    for edge in (0, -1) if tokens else ():
        if tokens[edge].strip()[:1].isalpha():  # no space stands beyond the text's ends
            tokens[edge] = tokens[edge].rstrip() if edge else tokens[edge].lstrip()
    return tokens


def _tokens(text: str) -> Iterator[str]:
    for match in _CHUNK.finditer(text):
        chunk = match[0]
        if chunk.isascii() and chunk.isalnum():
            yield chunk
            continue
        for piece in _PIECE.finditer(chunk):
            before = piece[2] and piece.start() == 0 and chunk not in _CLOSING
            after = piece[2] and piece.end() == len(chunk) and chunk not in _OPENING
            yield (" " if before else "") + piece[0] + (" " if after else "")


def is_blank(text: str) -> bool:
    return _CHUNK.search(_INVISIBLE.sub("", text)) is None


def detokenize(tokens: Sequence[str]) -> str:
    parts, may_follow = [], False
    for token in tokens:
        word = is_word(token)
        parts.append((" " if may_follow and (word or token.startswith(" ")) else "") + token.strip(" "))
        may_follow = word or token.endswith(" ")
    return "".join(parts)


def is_word(token: str) -> bool:
    return _WORD.match(token) is not None


def case_of(token: str) -> int:
    """0 for lower case, 1 for a capital first, 2 for other capitals, 3 for a digit."""
    if any(map(str.isdigit, token)):
        return 3
    return 0 if token == token.lower() else 1 if token[1:] == token[1:].lower() else 2


def opens_sentence(previous: str | None) -> bool:
    """Whether a capital after this token says nothing about the word."""
    return previous is None or previous in (". ", "! ", "? ")


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.strip(), maxsplit=1)[0]
