"""Every op against float64, within the promised bounds. soak.py is the long run."""

import os

import pytest
import torch

from ptr_fast.ops import dispatch
from ptr_fast.verify import CASES, MODEL_CASES, Case, worst_error
from tests.ops import soak

SEEDS = int(os.environ.get("PTR_FAST_CASES", "120"))


@pytest.mark.parametrize("dtype", dispatch.KERNEL_DTYPES, ids=str)
@pytest.mark.parametrize("op", CASES)
def test_random_calls(op, dtype, device, threads):
    for seed in range(SEEDS if dtype == torch.float32 else SEEDS // 4):
        threads(3 if seed % 3 == 0 else 1)
        share, where = worst_error(CASES[op](seed, dtype), device)
        assert share <= 1, f"case {seed}: {where}"


@pytest.mark.parametrize("kernel", MODEL_CASES)
def test_random_calls_of_the_models_kernels(kernel, threads):
    for seed in range(SEEDS // 4):
        threads(1 + seed % 3)
        share, where = worst_error(MODEL_CASES[kernel](seed, torch.float32))
        assert share <= 1, f"case {seed}: {where}"


def test_the_judge_notices_a_small_error():
    def slightly_wrong(x):
        return x * (1.00001 if dispatch.has_kernels(x) else 1)

    assert worst_error(Case(slightly_wrong, {"x": torch.ones(3)}, lambda _: 1e-6))[0] > 1


def test_the_long_run_resumes_and_remembers_failures(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        soak, "failure", lambda op, seed, device: seen.append(seed) or (seed == 3 and "wrong")
    )
    options = ["--ops", "beam_step", "--state", str(tmp_path / "state.json"), "--cases"]
    assert [soak.main([*options, count]) for count in ("2", "5", "6")] == [False, True, True]
    assert seen == [0, 1, 2, 3, 4, 5]
