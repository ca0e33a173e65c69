"""Putting questions to a trained model."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ptr_fast.models.entity_memory import EntityMemory, Prediction
from ptr_fast.tasks.babi.encoding import Encoded, Encoder, stories_per_batch
from ptr_fast.tasks.babi.stories import parse_typed, read_tasks

BATCH_STORIES = 64


class Answer(NamedTuple):
    text: str  # the items of a list are joined by commas
    hops: list[dict[str, float]]  # the weight of each entity, heaviest first
    unknown_words: list[str]
    absent_entities: list[str]  # named in the question, but not in the story


def ask(model: EntityMemory, story: str, question: str) -> Answer:
    """Answers a question about the text `story`."""
    encoder, parsed = _encoder_of(model), parse_typed(story, question)
    encoded = encoder.encode(parsed)
    if not encoded.entities:
        raise ValueError("no entity was found in the story; put each in square brackets")
    prediction = _predict(model, encoder, [encoded])
    text = ",".join(encoded.entities.get(item, item) for item in encoder.decode(prediction, [encoded])[0])
    hops = [
        dict(sorted(zip(encoded.entities.values(), weights, strict=True), key=lambda pair: -pair[1]))
        for weights in prediction.attention[0].tolist()
    ]
    sentences = [*parsed.statements, parsed.questions[0].sentence]
    unknown = {
        word: spelling
        for sentence in sentences
        for word, spelling in zip(sentence.words, sentence.spellings, strict=True)
        if word not in encoder.ids
    }
    return Answer(text, hops, list(unknown.values()), encoded.absent)


def evaluate(
    model: EntityMemory, data: str | os.PathLike[str], tasks: Sequence[int] = (), size: str | None = None
) -> list[dict[str, Any]]:
    """A row for each task's test file and, if there are several, one for their mean. A list must be right in order."""
    encoder = _encoder_of(model)
    rows: list[dict[str, Any]] = []
    for name, stories in read_tasks(data, "test", tasks, size).items():
        wrong, asked = count_errors(model, encoder, [encoder.encode(story) for story in stories])
        rows.append({"task": name, "questions": asked, "error_percent": 100 * wrong / asked})
    if len(rows) > 1:
        asked = sum(row["questions"] for row in rows)
        mean = sum(row["error_percent"] for row in rows) / len(rows)
        rows.append({"task": "mean", "questions": asked, "error_percent": mean})
    return rows


def count_errors(model: EntityMemory, encoder: Encoder, stories: Sequence[Encoded]) -> tuple[int, int]:
    """How many questions the model gets wrong, and how many there are."""
    size = stories_per_batch(stories, BATCH_STORIES)
    batches = (stories[start : start + size] for start in range(0, len(stories), size))
    given = [answer for batch in batches for answer in encoder.decode(_predict(model, encoder, batch), batch)]
    right = [answer for story in stories for answer in story.answers]
    return sum(a != b for a, b in zip(given, right, strict=True)), len(right)


@torch.inference_mode(False)  # the described design takes gradients to read a story
@torch.no_grad()
def _predict(model: EntityMemory, encoder: Encoder, stories: Sequence[Encoded]) -> Prediction:
    was_training = model.training
    try:
        return model.eval()(encoder.batch(stories).to(model.embedding.weight.device))
    finally:
        model.train(was_training)


def _encoder_of(model: EntityMemory) -> Encoder:
    if not isinstance(model, EntityMemory):
        raise ValueError(
            f"the model is a {type(model).__name__}, but stories need one from `ptr-fast train babi`"
        )
    return Encoder(model.config)
