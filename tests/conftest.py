import pytest
import torch

from ptr_fast.ops import dispatch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=dispatch.instruction_sets() + ["cuda"] * torch.cuda.is_available())
def device(request):
    """Runs a test on each instruction set of this processor, and on the GPU if there is one."""
    if request.param == "cuda":
        yield torch.device("cuda")
        return
    with dispatch.instruction_set(request.param):
        yield torch.device("cpu")


@pytest.fixture
def threads():
    """threads(n) sets torch's thread count until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
