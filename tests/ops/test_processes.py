"""The ops in other threads and processes, and what importing the package costs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )


def scores(seed):
    query = torch.randn(4, 60, 64, generator=torch.Generator().manual_seed(seed))
    return pf.additive_scores(query, query, query[0, 0])


def test_python_threads():
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(scores, range(16))), [scores(seed) for seed in range(16)])


def test_data_loader_workers_after_the_parent_used_its_threads(threads):
    threads(2)
    expected = [scores(seed) for seed in range(2)]
    loader = torch.utils.data.DataLoader(
        range(2), None, collate_fn=scores, num_workers=1, multiprocessing_context="fork", timeout=100
    )
    assert_close(list(loader), expected)


DISTRIBUTED = """
import os, sys, torch, ptr_fast as pf
torch.manual_seed(0)
rank, model = int(os.environ["RANK"]), pf.PointerNet(2, 8, glimpses=2)
x, target = torch.rand(4, 5, 2), torch.rand(4, 5).argsort()
expected = torch.autograd.grad(model(x, target), list(model.parameters()))
torch.distributed.init_process_group("gloo", "file://" + os.environ["STORE"], rank=rank, world_size=2)
wrapped = torch.nn.parallel.DistributedDataParallel(model)
wrapped(x[rank::2], target[rank::2]).backward()
torch.testing.assert_close(tuple(p.grad for p in model.parameters()), expected)
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_distributed_data_parallel(tmp_path):
    def rank(number):
        return python(DISTRIBUTED, RANK=str(number), STORE=str(tmp_path / "store"), GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(rank, range(2)):
            assert result.returncode == 0, result.stderr


def test_the_import_is_light_and_the_instruction_set_can_be_chosen():
    code = """
import sys, torch
before = set(sys.modules)
import ptr_fast as pf
pf.load("tsp").decode(torch.rand(1, 5, 2))
heavy = {"matplotlib", "scipy", "sympy", "torch._dynamo", "ptr_fast.cli", "ptr_fast.tsp"}
print(pf.build_info()["cpu"], heavy & (set(sys.modules) - before))
"""
    assert python(code, PTR_FAST_ISA="baseline").stdout == "baseline set()\n"


def test_denormals_are_flushed_inside_the_kernels_only():
    """In a new process, where this call is what starts OpenMP's threads."""
    code = """
import torch, ptr_fast as pf
torch.set_num_threads(2)
pf.additive_scores(torch.randn(1, 128), torch.randn(1, 2000, 128), torch.randn(128))
print(int((torch.full((10**6,), 1e-30) * 1e-10 == 0).sum()))
"""
    assert python(code).stdout == "0\n"


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match=r"runs only: .*baseline"), pf.ops.dispatch.instruction_set("mmx"):
        pass
