import pytest
import torch

from ptr_fast._extension import native


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=native.instruction_sets() + ["cuda"] * torch.cuda.is_available())
def device(request):
    """Runs a test on each instruction set of this processor, and on the GPU if there is one."""
    if request.param == "cuda":
        yield torch.device("cuda")
        return
    before = native.instruction_set()
    native.use_instruction_set(request.param)
    yield torch.device("cpu")
    native.use_instruction_set(before)


@pytest.fixture
def threads():
    """threads(n) sets torch's thread count until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
