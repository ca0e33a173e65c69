import pytest
import torch

from ptr_fast.ops import dispatch

EMULATED = [name for name in dispatch.instruction_sets() if name.startswith("emulated")]


@pytest.fixture(params=EMULATED + ["cuda"] * torch.cuda.is_available())
def gpu(request):
    """The devices that run the CUDA kernels. Without any, the test is skipped."""
    if request.param == "cuda":
        yield torch.device("cuda")
        return
    with dispatch.instruction_set(request.param):
        yield torch.device("cpu")
