"""Random calls of the float32 CPU kernels that only the models use."""

import copy

import torch
from torch import Tensor

from ptr_fast.models import PointerNet
from ptr_fast.ops.coverage import coverage_log_weights
from ptr_fast.ops.lstm import lstm
from ptr_fast.ops.vocabulary import WordScorer, mixture_loss
from ptr_fast.verify.cases import Draws, Maker
from ptr_fast.verify.judge import Case, largest


def _tolerance(exact: Tensor) -> float:
    return 2e-5 * max(largest(exact), 1)


def _sizes(draw: Draws, *most: int) -> list[int]:
    return [max(draw.size(each), 1) for each in most]


def _lstm_case(seed: int, dtype: torch.dtype) -> Case:
    def run(x: Tensor, hidden: Tensor, memory: Tensor, lengths: Tensor | None, **weights: Tensor) -> object:
        each_direction = list(zip(*weights.values(), weights["bias"], strict=True))
        return lstm(x, each_direction, hidden, memory, lengths)

    draw = Draws(seed)
    batch, steps, inputs, size, directions = _sizes(draw, 40, 8, 40, 70, 2)
    arguments = {
        "x": draw.floats([batch, steps, inputs], dtype),
        "hidden": draw.floats([directions, batch, size], dtype),
        "memory": draw.floats([directions, batch, size], dtype),
        "lengths": draw.integers(0, steps + 1, [batch]) if draw.chance(0.5) else None,
        "weight": draw.floats([directions, 4 * size, inputs], dtype, inputs**-0.5),
        "recurrent": draw.floats([directions, 4 * size, size], dtype, size**-0.5),
        "bias": draw.floats([directions, 4 * size], dtype),
    }
    return Case(run, arguments, _tolerance, True)


def _coverage_case(seed: int, dtype: torch.dtype) -> Case:
    draw = Draws(seed)
    batch, steps, keys, hidden = _sizes(draw, 4, 6, 60, 70)
    arguments = {
        "query": draw.floats([batch, steps, hidden], dtype),
        "key": draw.floats([batch, keys, hidden], dtype),
        "v": draw.floats([hidden], dtype, hidden**-0.5),
        "weight": draw.floats([hidden], dtype),
        "lengths": draw.integers(0, keys + 1, [batch]),
    }
    return Case(coverage_log_weights, arguments, _tolerance, True)


def _vocabulary_case(seed: int, dtype: torch.dtype) -> Case:
    def run(x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor) -> object:
        with torch.no_grad():
            log_probs = WordScorer(table, len(x), 0)(x, log_gate)
        return mixture_loss(x, table, target, log_gate, log_other), log_probs

    draw = Draws(seed)
    rows, words, width = _sizes(draw, 250, 600, 70)
    arguments = {
        "x": draw.floats([rows, width], dtype),
        "table": draw.floats([words, width], dtype, width**-0.5),
        "target": draw.integers(0, words, [rows]),
        "log_gate": -draw.floats([rows], dtype).abs(),
        "log_other": -draw.floats([rows], dtype, 5).abs(),
    }
    return Case(run, arguments, _tolerance, True)


def _decode_case(seed: int, dtype: torch.dtype) -> Case:
    """Rounding may change which sequence wins, so the decoder's score is held to a teacher-forced one."""
    draw = Draws(seed)
    batch, items, hidden, beam = _sizes(draw, 6, 12, 40, 6)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = PointerNet(2, hidden, glimpses=draw.randrange(2), relative=draw.randrange(2))

    @torch.no_grad()
    def run(x: Tensor) -> Tensor:
        network = copy.deepcopy(model).to(x.dtype)
        found = network.decode(x, beam=beam)
        return found.log_prob - network.log_likelihood(x, found.indices)

    return Case(run, {"x": draw.floats([batch, items, 2], dtype)}, lambda _: 1e-5 * items, frozen={"x"})


MODEL_CASES: dict[str, Maker] = {
    "lstm": _lstm_case,
    "coverage": _coverage_case,
    "vocabulary": _vocabulary_case,
    "decode": _decode_case,
}
