import pytest
import torch

from ptr_fast.ops import dispatch

# By default cuDNN's LSTM rounds its products to TF32's 11 bits, far coarser than the models are tested to.
torch.backends.cudnn.allow_tf32 = False


def pytest_runtest_teardown(item):
    """A kernel's fault breaks CUDA for the whole process, so the run ends at the test that caused it."""
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            item.session.shouldfail = f"CUDA is unusable after {item.nodeid}: {error}"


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
