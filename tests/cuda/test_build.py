"""What a build does where its CUDA kernels cannot run."""

import os

import pytest
import torch

import ptr_fast as pf
from ptr_fast.ops import dispatch

BUILT = pf.build_info()["cuda"]


@pytest.mark.skipif(
    not os.environ.get("PTR_FAST_TEST_EXTENSION", "").endswith("cuda"), reason="make test-cuda-build"
)
def test_the_full_build_has_its_architectures_and_runs_on_the_cpu():
    assert BUILT == ["sm_75", "sm_80", "sm_90", "compute_90"]
    query, key, v = torch.randn(4, 8), torch.randn(5, 8), torch.randn(8)
    torch.testing.assert_close(pf.additive_scores(query, key, v), (query[:, None] + key).tanh() @ v)


@pytest.mark.parametrize("call", [pf.masked_softmax, lambda x: pf.additive_scores(x, x, x[0])])
def test_a_launch_that_cannot_work_says_why(monkeypatch, call):
    no_such_device = 1000
    monkeypatch.setattr(dispatch, "launch_site", lambda tensor: (no_such_device, 0, tensor, torch.uint8))
    message = "could not run its CUDA kernels" if BUILT else "no CUDA kernels.*PTR_FAST_CUDA=1 pip install"
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 2))
