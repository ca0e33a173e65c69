"""From stories to the tensors that the model reads, and from its prediction back to words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ptr_fast.models.entity_memory import Prediction, includes
from ptr_fast.models.entity_memory_batch import ANCHORS, PADDING, PLACEHOLDER, RESERVED, UNKNOWN, Stories
from ptr_fast.tasks.babi.entities import (
    PRONOUNS,
    Sentence,
    names_in,
    names_of_subjects,
    nouns_in,
    spans_by_rule,
    spans_of_names,
)
from ptr_fast.tasks.babi.stories import Story

MAX_ENTITIES = 500  # in a story
MAX_LINKS = 2_000_000  # that a story's statements write and its questions read


class _Frame(NamedTuple):
    """A sentence with its entities found."""

    words: tuple[int, ...]
    entities: dict[str, int]  # name -> position
    spellings: list[str]  # of the names


@dataclass
class Encoded:
    """One story. The arrays are as in `Stories`, with `mention_table` holding slot, name and previous."""

    entities: dict[str, str]  # name -> spelling, in the order of the slots
    absent: list[str]  # entities that only the questions name
    answers: list[tuple[str, ...]]
    statement: np.ndarray
    wave: np.ndarray
    mentions: np.ndarray
    mention_table: np.ndarray
    question: np.ndarray
    latest: np.ndarray
    anchors: np.ndarray
    answer_words: np.ndarray
    answer_slots: np.ndarray
    pairs: int  # of entities in a statement


def stories_per_batch(stories: Sequence[Encoded], most: int) -> int:
    """Fewer than `most` where the stories are so large that a batch of them would need too much memory."""
    sizes = [(len(story.entities), story.pairs, len(story.answers)) for story in stories]
    largest = _links(*map(max, zip(*sizes, strict=True)))
    return max(1, min(most, len(stories), MAX_LINKS // max(largest, 1)))


def _links(entities: int, pairs: int, questions: int) -> int:
    return entities * (pairs + questions * entities)


class Encoder:
    """Encodes stories for the model with this config. It keeps each distinct sentence once."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.words: list[str] = config["words"]
        self.ids = {word: RESERVED + index for index, word in enumerate(self.words)}
        self.nouns, self.hides_names = frozenset(config["nouns"]), includes(config["design"], "gated")
        self._rows: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}
        self._sentences: list[tuple[tuple[int, ...], tuple[int, ...]]] = []

    def encode(self, story: Story) -> Encoded:
        frames, asked = self._frames(story)
        entities: dict[str, str] = {}
        for spelling in (spelling for frame in frames for spelling in frame.spellings):
            if spelling.islower() or spelling.lower() not in entities:  # a capital may only open the sentence
                entities[spelling.lower()] = spelling
        slots = {name: slot for slot, name in enumerate(entities)}
        pairs = sum(len(frame.entities) ** 2 for frame in frames)
        links = _links(len(slots), pairs, len(asked))
        if len(slots) > MAX_ENTITIES or links > MAX_LINKS:
            raise ValueError(
                f"a story has {len(slots):,} entities and needs {links:,} links; "
                f"the limits are {MAX_ENTITIES} and {MAX_LINKS:,}"
            )

        latest, wave_of = [0] * len(slots), [0] * len(slots)
        moments = {question.after for question in story.questions}
        latest_at = {0: latest.copy()}
        statements, waves, mentions, table = [], [], [], []
        for count, frame in enumerate(frames, 1):
            if frame.entities:
                statements.append(self._row(frame))
                waves.append(max(wave_of[slots[name]] for name in frame.entities))
                for name in frame.entities:
                    slot = slots[name]
                    table.append((slot, self.ids.get(name.rpartition(" ")[2], UNKNOWN), latest[slot]))
                    latest[slot], wave_of[slot] = len(table), waves[-1] + 1
                mentions.append([latest[slots[name]] for name in frame.entities])
            if count in moments:
                latest_at[count] = latest.copy()

        def slots_seen(names: Sequence[str], after: int) -> list[int]:
            return [slots[name] if name in slots and latest_at[after][slots[name]] else -1 for name in names]

        questions = story.questions
        anchors = [
            slots_seen(list(f.entities)[:ANCHORS], q.after) for f, q in zip(asked, questions, strict=True)
        ]
        return Encoded(
            entities,
            [spelling for frame in asked for spelling in frame.spellings if spelling.lower() not in slots],
            [question.answer for question in questions],
            np.array(statements, np.int64),
            np.array(waves, np.int64),
            _padded(mentions, 0),
            _padded(table, 0, 3),
            np.array([self._row(frame) for frame in asked], np.int64),
            _padded([latest_at[question.after] for question in questions], 0),
            _padded(anchors, -1, ANCHORS),
            _padded([[self.ids.get(word, UNKNOWN) for word in q.answer] for q in questions], PADDING),
            _padded([slots_seen(q.answer, q.after) for q in questions], -1),
            pairs,
        )

    def batch(self, stories: Sequence[Encoded]) -> Stories:
        def joined(field: str) -> np.ndarray:
            return np.concatenate([getattr(story, field) for story in stories])

        offsets = np.cumsum([0] + [len(story.mention_table) for story in stories])

        def renumbered(parts: list[np.ndarray]) -> np.ndarray:
            mentions = _stacked(parts, 0)
            return mentions + (mentions > 0) * np.repeat(offsets[:-1], [len(part) for part in parts])[:, None]

        wave = joined("wave")
        order = wave.argsort(kind="stable")
        rows, row_of = np.unique(
            np.concatenate([joined("statement")[order], joined("question")]), return_inverse=True
        )
        words, positions = zip(*(self._sentences[row] for row in rows), strict=True)
        table = np.pad(joined("mention_table"), [(1, 0), (0, 0)])
        arrays = {
            "words": _padded(words, PADDING),
            "positions": _padded(positions, -1),
            "statement": row_of[: len(wave)],
            "mentions": renumbered([story.mentions for story in stories])[order],
            "slot": table[:, 0],
            "name": table[:, 1],
            "previous": np.append(0, renumbered([story.mention_table[:, 2:] for story in stories])),
            "question": row_of[len(wave) :],
            "latest": renumbered([story.latest for story in stories]),
            "anchors": joined("anchors"),
            "answer_words": _stacked([story.answer_words for story in stories], PADDING),
            "answer_slots": _stacked([story.answer_slots for story in stories], -1),
        }
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Stories(wave_sizes=np.bincount(wave).tolist(), **tensors)

    def decode(self, prediction: Prediction, stories: Sequence[Encoded]) -> list[tuple[str, ...]]:
        """The likeliest answer to each question, in lower case. Saying a word and pointing at it count together."""
        lengths = (prediction.length.argmax(1) + 1).tolist()
        said, pointed = prediction.words.exp().cpu().numpy(), prediction.slots.exp().cpu().numpy()
        answers: list[tuple[str, ...]] = []
        for story in stories:
            names, rows = list(story.entities), slice(len(answers), len(answers) + len(story.answers))
            as_words = said[rows][..., [self.ids.get(name, UNKNOWN) for name in names]]
            options = [*names, *self.words]
            chances = np.concatenate([pointed[rows, :, : len(names)] + as_words, said[rows, :, RESERVED:]], 2)
            for choices, length in zip(chances.argmax(2).tolist(), lengths[rows], strict=True):
                answers.append(tuple(options[choice] for choice in choices[:length]))
        return answers

    def _frames(self, story: Story) -> tuple[list[_Frame], list[_Frame]]:
        """The statements and the questions."""
        sentences = [*story.statements, *(question.sentence for question in story.questions)]
        annotated = {s.words[start:end] for s in story.statements for start, end in s.annotated}
        unknown = {word for sentence in sentences for word in sentence.words if word not in self.ids}
        nouns = self.nouns
        if names := names_of_subjects(story.statements, sentences) - nouns:
            nouns = nouns | names
        if unknown:
            nouns = nouns | (unknown & (nouns_in(story.statements) | names_in(sentences)))

        def frame_of(sentence: Sentence) -> _Frame:
            if annotated:
                return self._frame(sentence, spans_of_names(sentence, annotated))
            return self._frame(sentence, sentence.annotated or spans_by_rule(sentence, nouns))

        frames, antecedent = [], None
        for statement in story.statements:
            frame = frame_of(statement)
            if PRONOUNS.isdisjoint(statement.words):
                antecedent = frame
            elif antecedent:
                frame = _together(antecedent, frame)
            frames.append(frame)
        return frames, [frame_of(question.sentence) for question in story.questions]

    def _frame(self, sentence: Sentence, spans: Sequence[tuple[int, int]]) -> _Frame:
        ids = [self.ids.get(word, UNKNOWN) for word in sentence.words]
        words, entities, spellings, done = [], {}, [], 0
        for start, end in spans:
            words += ids[done:start]
            spellings.append(" ".join(sentence.spellings[start:end]))
            entities[spellings[-1].lower()] = len(words)
            words += [PLACEHOLDER] if self.hides_names else ids[start:end]
            done = end
        return _Frame((*words, *ids[done:]), entities, spellings)

    def _row(self, frame: _Frame) -> int:
        sentence = (frame.words, tuple(frame.entities.values()))
        if sentence not in self._rows:
            self._rows[sentence] = len(self._sentences)
            self._sentences.append(sentence)
        return self._rows[sentence]


def _together(first: _Frame, second: _Frame) -> _Frame:
    """Two sentences read as one, which leaves the model to learn what a pronoun in the second stands for."""
    later = {name: len(first.words) + position for name, position in second.entities.items()}
    return _Frame(first.words + second.words, first.entities | later, first.spellings + second.spellings)


def _padded(rows: Sequence[Sequence[int]], fill: int, width: int = 1) -> np.ndarray:
    width = max([width, *map(len, rows)])
    return np.array([[*row, *[fill] * (width - len(row))] for row in rows], np.int64).reshape(-1, width)


def _stacked(parts: Sequence[np.ndarray], fill: int) -> np.ndarray:
    """Tables of different widths, one under another."""
    stacked = np.full((sum(map(len, parts)), max(part.shape[1] for part in parts)), fill)
    row = 0
    for part in parts:
        stacked[row : row + len(part), : part.shape[1]] = part
        row += len(part)
    return stacked
