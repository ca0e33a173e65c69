"""The sizes of See, Liu and Manning: 400 tokens in, 100 out, embeddings of 128, hidden 256, 50,000 words."""

import functools
from typing import Any

import pytest
import torch
from torch import Tensor

import ptr_fast as pf
from benchmarks.plain_pointer_generator import PlainGenerator
from ptr_fast.bench import OURS, Comparison

WORDS, SOURCE, TARGET = 50_000, 400, 100


def problem(batch: int) -> tuple[pf.PointerGenerator, dict[str, PlainGenerator], Tensor, Tensor]:
    model = pf.PointerGenerator([str(word) for word in range(WORDS - 2)], 128, 256)
    torch.nn.init.normal_(model.attention.coverage_weight)
    source = torch.randint(2, WORDS, (batch, SOURCE))
    source[:, ::20] = WORDS + torch.arange(SOURCE // 20)
    torch.compiler.reset()
    compiled = PlainGenerator(model, functools.partial(torch.compile, dynamic=False))
    return (
        model,
        {"eager": PlainGenerator(model), "compiled": compiled},
        source,
        torch.randint_like(source, 4),
    )


def test_training_step(compare: Any) -> None:
    model, peers, source, case = problem(16)
    target = torch.randint(2, WORDS, (16, TARGET))
    target[:, ::2] = source[:, :TARGET:2]

    def step(losses: Any) -> Any:
        cross_entropy, coverage = losses(source, target, case)
        return (
            cross_entropy,
            coverage,
            torch.autograd.grad(cross_entropy + coverage, list(model.parameters())),
        )

    contenders = {OURS: model} | {name: peer.losses for name, peer in peers.items()}
    steps = {name: functools.partial(step, losses) for name, losses in contenders.items()}
    compare("pointer-generator", Comparison("loss + backward", f"16×{SOURCE}→{TARGET}", steps))


@pytest.mark.parametrize("batch", [16, 1])
@torch.inference_mode()
def test_beam(compare: Any, batch: int) -> None:
    model, peers, source, case = problem(batch)
    contenders = {
        OURS: lambda: model.decode(source, case, beam=4, min_length=TARGET, max_length=TARGET).log_prob
    }
    contenders |= {
        name: lambda peer=peer: peer.beam(source, case, 4, TARGET)[1] for name, peer in peers.items()
    }
    compare("pointer-generator", Comparison("beam 4", f"{batch}×{SOURCE}→{TARGET}", contenders))
