"""A training step of the entity memory, forward and backward, with fused attention and with plain PyTorch's."""

import random
from collections.abc import Callable
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor

from ptr_fast.bench import OURS, Comparison, kernels
from ptr_fast.models import entity_memory
from ptr_fast.tasks.babi.encoding import Encoder
from ptr_fast.tasks.babi.stories import parse_task

QUESTIONS = 5


def scored(sums: Tensor, v: Tensor) -> Tensor:
    """In the spelling that is faster in each mode."""
    return (sums.tanh() * v).sum(-1) if torch.compiler.is_compiling() else sums.tanh() @ v


def plain_scores(query: Tensor, key: Tensor, v: Tensor) -> Tensor:
    return scored(query[:, :, None] + key[:, None], v)


def plain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    v: Tensor,
    mask: Tensor,
    *,
    features: Tensor,
    feature_weight: Tensor,
    need_weights: bool,
) -> tuple[Tensor, Tensor]:
    scores = scored(query[:, None] + key + features @ feature_weight, v)
    weights = scores.masked_fill(~mask, -torch.inf).softmax(1)
    return (weights[:, None] @ value)[:, 0], weights


def story(rng: random.Random, statements: int, entities: int) -> str:
    lines = []
    for count in range(1, statements + 1):
        person, place = f"P{rng.randrange(entities // 2)}", f"room{rng.randrange(entities // 2)}"
        lines.append(f"{person} went to the {place}.")
        if count % (statements // QUESTIONS) == 0:
            lines.append(f"Where is {person}?\t{place}")
    return "".join(f"{number} {line}\n" for number, line in enumerate(lines, 1))


@pytest.mark.parametrize("shape", [(32, 10, 10), (32, 70, 14), (8, 100, 50)], ids=kernels.label)
def test_step(compare: Any, shape: tuple[int, int, int]) -> None:
    rng, (count, statements, entities) = random.Random(0), shape
    nouns = [f"{kind}{number}" for kind in ("p", "room") for number in range(entities // 2)]
    model = entity_memory.EntityMemory(
        [*nouns, "is", "the", "to", "went", "where"], nouns
    ).eval()  # no dropout
    encoder, text = Encoder(model.config), "".join(story(rng, statements, entities) for _ in range(count))
    stories = encoder.batch([encoder.encode(each) for each in parse_task(text)])

    def step_with(attention: Callable[..., Any], scores: Callable[..., Any]) -> Callable[[], Any]:
        def step() -> Any:
            with mock.patch.multiple(entity_memory, additive_attention=attention, additive_scores=scores):
                loss = model.loss(stories)
            return loss, torch.autograd.grad(loss, list(model.parameters()))

        return step

    contenders = {
        OURS: step_with(entity_memory.additive_attention, entity_memory.additive_scores),
        "eager": step_with(plain_attention, plain_scores),
        "compiled": step_with(
            kernels.compiled_afresh(plain_attention), kernels.compiled_afresh(plain_scores)
        ),
    }
    compare("entity memory", Comparison("training step", kernels.label(shape), contenders), rounds=25)


@pytest.mark.parametrize("shape", [(160, 14), (40, 50)], ids=kernels.label)
def test_hop(compare: Any, shape: tuple[int, int]) -> None:
    hidden, links = 64, 25
    shapes = [
        (shape[0], hidden),
        (*shape, hidden),
        (*shape, hidden),
        (hidden,),
        (*shape, links),
        (links, hidden),
    ]
    inputs = [(torch.randn(each) / 4).requires_grad_() for each in shapes]
    *operands, features, feature_weight = inputs
    mask, upstream = torch.ones(shape, dtype=torch.bool), (torch.randn(shapes[0]), torch.randn(shape))

    def hop_with(attention: Callable[..., Any]) -> Callable[[], Any]:
        def hop() -> Any:
            found = attention(
                *operands, mask, features=features, feature_weight=feature_weight, need_weights=True
            )
            return found, torch.autograd.grad(found, inputs, upstream)

        return hop

    contenders = {
        OURS: hop_with(entity_memory.additive_attention),
        "eager": hop_with(plain_attention),
        "compiled": hop_with(kernels.compiled_afresh(plain_attention)),
    }
    compare("entity memory", Comparison("one hop's attention", kernels.label(shape), contenders), rounds=25)
