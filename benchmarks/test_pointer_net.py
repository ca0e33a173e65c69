"""Hidden size 128 and one glimpse, as in rl4co's policy, which has its own weights and a slightly different wiring."""

from types import SimpleNamespace
from typing import Any

import pytest
import torch

import ptr_fast as pf
from benchmarks.plain_pointer_net import PlainDecoder
from ptr_fast.bench import OURS, Comparison, kernels

PEERS = ("rl4co",)
NO_REWARD = SimpleNamespace(get_reward=lambda *_: None)  # so that rl4co only decodes, as we do


def models() -> tuple[pf.PointerNet, Any]:
    policy = pytest.importorskip("rl4co.models.zoo.ptrnet.policy").PointerNetworkPolicy()
    return pf.PointerNet(2, 128, glimpses=1, clip=10.0), policy


def rl4co_decode(policy: Any, x: torch.Tensor, decode_type: str) -> tuple[torch.Tensor, torch.Tensor]:
    found = policy({"locs": x}, NO_REWARD, decode_type=decode_type)
    return found["actions"], found["log_likelihood"]


def check_tours(*results: tuple[torch.Tensor, torch.Tensor]) -> None:
    for tours, log_prob in results:
        assert (tours.sort().values == torch.arange(tours.shape[1])).all() and log_prob.isfinite().all()


@pytest.mark.parametrize("shape", [(1, 50), (128, 50), (1, 1000), (23, 77)], ids=kernels.label)
@torch.inference_mode()
def test_greedy(compare: Any, shape: tuple[int, int]) -> None:
    (model, policy), x = models(), torch.rand(*shape, 2)
    contenders = {
        OURS: lambda: model.decode(x),
        "plain PyTorch": lambda: PlainDecoder(model, x).one_each(sample=False),
        "rl4co": lambda: rl4co_decode(policy, x, "greedy"),
    }
    tours, log_prob = contenders["plain PyTorch"]()
    torch.testing.assert_close(model.log_likelihood(x, tours), log_prob)
    compare("decoding", Comparison("greedy", kernels.label(shape), contenders, check=check_tours))


def test_sample_and_backward(compare: Any) -> None:
    (model, policy), x = models(), torch.rand(128, 50, 2)

    def differentiated(network: torch.nn.Module, tours: torch.Tensor, log_prob: torch.Tensor) -> Any:
        network.zero_grad()
        log_prob.mean().backward()
        return tours, log_prob

    def ours() -> Any:
        tours = model.decode(x, sample=True).indices
        return differentiated(model, tours, model.log_likelihood(x, tours))

    contenders = {
        OURS: ours,
        "plain PyTorch": lambda: differentiated(model, *PlainDecoder(model, x).one_each(sample=True)),
        "rl4co": lambda: differentiated(policy, *rl4co_decode(policy, x, "sampling")),
    }
    compare("decoding", Comparison("sample + backward", "128×50", contenders, check=check_tours))


@pytest.mark.parametrize(("batch", "cities", "width"), [(32, 50, 16), (1, 76, 128)])
@torch.inference_mode()
def test_beam(compare: Any, batch: int, cities: int, width: int) -> None:
    model, x = pf.PointerNet(2, 128, glimpses=1, clip=10.0), torch.rand(batch, cities, 2)
    contenders = {
        OURS: lambda: model.decode(x, beam=width).log_prob,
        "plain PyTorch": lambda: PlainDecoder(model, x).beam(width)[1],
    }
    compare("decoding", Comparison(f"beam {width}", kernels.label((batch, cities)), contenders))
