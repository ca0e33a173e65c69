"""Calls so small that the Python around the kernel is most of their cost."""

from typing import Any

import pytest

from ptr_fast.bench import kernels

both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@both_passes
@pytest.mark.parametrize(
    "op", ["additive_scores", "pointer_log_probs", "additive_attention", "pointer_cross_entropy"]
)
def test_additive(compare: Any, op: str, backward: bool) -> None:
    compare("small calls", kernels.named(op, (2, 1, 5, 8), backward, compiled=False), rounds=21)


@both_passes
@pytest.mark.parametrize("op", ["masked_softmax", "masked_log_softmax"])
def test_softmax(compare: Any, op: str, backward: bool) -> None:
    compare("small calls", kernels.named(op, (4, 10), backward, compiled=False), rounds=21)


def test_masked_sample(compare: Any) -> None:
    compare("small calls", kernels.named("masked_sample", (4, 10)), rounds=21)


def test_beam_step(compare: Any) -> None:
    compare("small calls", kernels.named("beam_step", (2, 3, 10)), rounds=21)
