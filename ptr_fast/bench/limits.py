"""The least time in which this processor could do a kernel's unavoidable work."""

import timeit
from collections.abc import Callable

import torch

from ptr_fast.ops import dispatch

Work = dict[str, float]  # how many of "division", "exp" and "tanh", and how many bytes of "memory"
_CALLS = 2**22


def least_time(work: Work) -> tuple[float, str]:
    """The seconds that the scarcest resource needs, and its name."""
    return max((_seconds(resource, amount), resource) for resource, amount in work.items())


def _seconds(resource: str, amount: float) -> float:
    if resource != "memory":
        return amount / _CALLS * _fastest(lambda: dispatch.run_at_peak(resource, _CALLS))
    # Reading as many bytes, so that they fit the same level of cache, less the call's fixed cost.
    return max(0, _fastest(torch.ones(int(amount) // 4).sum) - _fastest(torch.ones(1).sum))


def _fastest(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=7))
