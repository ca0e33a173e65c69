"""Randomly drawn sizes of every layer and of the models, against careful eager PyTorch on the same weights."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor

import ptr_fast as pf
from benchmarks import plain_layers, sweep
from benchmarks.plain_pointer_generator import PlainGenerator
from benchmarks.plain_pointer_net import PlainDecoder, all_at_once, plain_loss
from ptr_fast.bench import OURS, Comparison, kernels
from ptr_fast.models.lstm import LSTM

LAYERS = [
    "AdditiveAttention",
    "Pointer",
    "Glimpse",
    "CoverageAttention",
    "LocationAwareAttention",
    "TanhDotAttention",
]


def race(name: str, shape: str, model: Any, runs: list[Callable[[], Tensor]], backward: bool) -> Comparison:
    def contender(run: Callable[[], Tensor]) -> Tensor:
        with torch.set_grad_enabled(backward):
            result = run()
        if backward:
            model.zero_grad()
            result.sum().backward()
        return result.detach()

    contenders = {who: partial(contender, run) for who, run in zip((OURS, "eager"), runs, strict=True)}
    return Comparison(name + " + backward" * backward, shape, contenders)


def layer(name: str, shape: list[int], looped: bool, backward: bool, given: kernels.Inputs) -> Comparison:
    batch, steps, keys, width = shape
    module = getattr(pf.nn, name)(*[width] * 3 * (name != "TanhDotAttention"), dtype=given.dtype)
    one_by_one = looped or steps == 1
    queries = list(given.normal(steps, batch, width)) if one_by_one else [given.normal(batch, steps, width)]
    memory, mask = (
        given.normal(batch, keys, width, scale=width**-0.5).requires_grad_(),
        given.mask(batch, keys),
    )

    def run(way: Callable[..., Tensor]) -> Tensor:
        memory.grad = None
        return way(module, queries, memory, mask)

    runs = [partial(run, way) for way in (plain_layers.with_layer, plain_layers.in_plain_pytorch)]
    notes = ", step by step" * (len(queries) > 1) + ", strided" * given.strided + f", {given.kept:.0%} kept"
    return race(name, kernels.label(shape, given.dtype) + notes, module, runs, backward)


def lstm(shape: list[int], backward: bool) -> Comparison:
    model, x = LSTM(*shape[2:]), torch.randn(shape[:3])
    return race(
        "LSTM", kernels.label(shape), model, [lambda: model.outputs(x), lambda: model(x)[0]], backward
    )


def pointer_net(shape: list[int], backward: bool) -> Comparison:
    batch, width, cities, hidden = shape
    x = torch.rand(batch, cities, 2)
    if backward:
        model, target = pf.PointerNet(2, hidden), torch.rand(batch, cities).argsort()
        runs = [lambda: model.loss(x, target), lambda: plain_loss(model, x, target, all_at_once)]
        return race("PointerNet loss", kernels.label((batch, cities, hidden)), model, runs, True)
    model = pf.PointerNet(2, hidden, glimpses=1, clip=10.0)
    runs = [
        lambda: model.decode(x, beam=width).log_prob,
        lambda: (PlainDecoder(model, x).beam(width) if width > 1 else PlainDecoder(model, x).one_each(False))[
            1
        ],
    ]
    return race(f"PointerNet, beam {width}", kernels.label((batch, cities, hidden)), model, runs, False)


def pointer_generator(shape: list[int], words: int, backward: bool) -> Comparison:
    batch, steps, keys, hidden = shape
    model = pf.PointerGenerator([str(word) for word in range(words)], hidden // 2, hidden)
    torch.nn.init.normal_(model.attention.coverage_weight)
    source, target = (torch.randint(2, words, (batch, length)) for length in (keys, steps))
    peer, case = PlainGenerator(model), torch.randint_like(source, 4)
    if backward:
        runs = [lambda losses=losses: sum(losses(source, target, case)) for losses in (model, peer.losses)]
    else:
        runs = [
            lambda: model.decode(source, case, beam=4, min_length=steps, max_length=steps).log_prob,
            lambda: peer.beam(source, case, 4, steps)[1],
        ]
    name = "PointerGenerator" + (" loss" if backward else ", beam 4")
    return race(name, f"{kernels.label(shape)}, {words} words", model, runs, backward)


def draw(rng: random.Random) -> sweep.Case:
    kind, backward = rng.choice([*LAYERS, "LSTM", "PointerNet", "PointerGenerator"]), rng.random() < 0.5
    while True:
        if kind in LAYERS:
            shape = sweep.random_shape(rng, (1280, rng.choice([1, 100]), 4000, 1280), 1e7)
            given = kernels.Inputs(
                dtype=rng.choice([torch.float32] * 4 + [torch.bfloat16, torch.float16]),
                kept=rng.choice([0.9, 0.9, 0.5, 0.05]),
                strided=rng.random() < 0.2,
            )
            build = partial(layer, kind, shape, rng.random() < 0.5, backward, given)
            # Without instructions for them, torch's half-precision products are a hundred times slower.
            cost = (
                shape[0]
                * (shape[1] + shape[2])
                * shape[3] ** 2
                * (1 if given.dtype == torch.float32 else 100)
            )
            cost += (
                math.prod(shape) * 3000 * (kind == "LocationAwareAttention" and given.dtype != torch.float32)
            )
        elif kind == "LSTM":
            shape = sweep.random_shape(rng, (1280, 500, 1280, 1280), 1e9)
            build, cost = partial(lstm, shape, backward), 4 * shape[0] * shape[1] * sum(shape[2:]) * shape[3]
        elif kind == "PointerNet":
            shape = sweep.random_shape(rng, (1280, 1 if backward else rng.choice([1, 128]), 1000, 1280), 1e7)
            build, cost = (
                partial(pointer_net, shape, backward),
                math.prod(shape) * (20 * shape[2] + 16 * shape[3]),
            )
        else:
            shape, words = (
                sweep.random_shape(rng, (160, 100, 4000, 1024), 1e7),
                round(50 * 2000 ** rng.random()),
            )
            build = partial(pointer_generator, shape, words, backward)
            cost = 200 * math.prod(shape) + shape[0] * shape[3] * (
                16 * shape[2] * shape[3] + 4 * shape[1] * words
            )
        if shape[-1] >= 8 and shape[-2] >= 2 and cost <= 3e9:
            return sweep.Case(
                lambda compiled, build=build: build(), math.prod(shape), rng.choice([1, 2]), kind
            )


@pytest.fixture(scope="module")
def timed() -> list[tuple[float, sweep.Case]]:
    return sweep.worst_first(sweep.drawn(270, draw), doubtful=1.1)


def test_each_kind(publish: Any, timed: Any) -> None:
    groups = defaultdict(list)
    for gain, case in sorted(timed, key=lambda each: each[1].kind):
        groups[case.kind].append(gain)
    publish("model sweep summary", sweep.summary(groups))


@pytest.mark.parametrize("rank", range(sweep.PUBLISHED))
def test_worst(compare: Any, timed: Any, rank: int) -> None:
    with sweep.built(timed[rank][1], compiled=False) as comparison:
        compare("model sweep", comparison, rounds=15)
