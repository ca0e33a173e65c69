"""Times several ways to do one job: checked for agreement first, then warm, interleaved and by median."""

import ctypes
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ptr_fast.bench.limits import Work, least_time

OURS = "ptr_fast"


def assert_agree(ours: Any, theirs: Any) -> None:
    """Guards against timing different jobs. The tests hold the kernels to much tighter bounds."""
    for found, expected in zip(pytree.tree_leaves(ours), pytree.tree_leaves(theirs), strict=True):
        if isinstance(found, torch.Tensor) and found.numel():
            share = 0.0 if not found.is_floating_point() else 2e-3 if found.element_size() > 2 else 0.1
            scale = float(expected.detach().double().nan_to_num(0, 0, 0).abs().max())
            torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=share * scale)


@dataclass
class Comparison:
    name: str
    shape: str
    contenders: dict[str, Callable[[], Any]]  # OURS first, then the peers
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    check: Callable[[Any, Any], None] = assert_agree  # called with our result and each peer's
    work: Work | None = None  # what no kernel could avoid


@dataclass
class Measurement:
    name: str
    shape: str
    seconds: dict[str, float]  # a call's median time
    peak_bytes: dict[str, int | None]  # the memory that a call adds; None where the system cannot tell
    limit: tuple[float, str] | None = None  # the least possible time, and what sets it

    @property
    def speedup(self) -> float:
        """Over the fastest peer."""
        return min(seconds for name, seconds in self.seconds.items() if name != OURS) / self.seconds[OURS]


def measure(comparison: Comparison, rounds: int = 9, seconds: float = 3.0) -> Measurement:
    """Takes `rounds` turns of every contender, or as few as three once `seconds` have passed."""
    contenders, device = comparison.contenders, comparison.device
    ours = contenders[OURS]()
    for name, peer in contenders.items():
        if name != OURS:
            comparison.check(ours, peer())
    del ours
    peaks = {name: peak_bytes(call, device) for name, call in contenders.items()}
    medians = median_seconds(comparison, rounds, seconds)
    limit = least_time(comparison.work) if comparison.work and device.type == "cpu" else None
    return Measurement(comparison.name, comparison.shape, medians, peaks, limit)


def median_seconds(
    comparison: Comparison, rounds: int, seconds: float, turn: float = 0.01
) -> dict[str, float]:
    """The timing alone. A call that is quicker than `turn` is repeated for that long."""
    times: dict[str, list[float]] = {name: [] for name in comparison.contenders}
    deadline, device = time.perf_counter() + seconds, comparison.device
    for finished in range(rounds):
        if finished >= 3 and time.perf_counter() > deadline:
            break
        for name, call in comparison.contenders.items():
            first = _time(call, 1, device)  # refills the caches
            repeats = max(1, min(1000, int(turn / first)))
            times[name].append(first if first > 5 * turn else _time(call, repeats, device))
    return {name: statistics.median(turns) for name, turns in times.items()}


def _time(call: Callable[[], Any], repeats: int, device: torch.device) -> float:
    if device.type == "cuda":
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize(device)
        start.record(torch.cuda.current_stream(device))
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    if device.type != "cuda":
        return (time.perf_counter() - began) / repeats
    end.record(torch.cuda.current_stream(device))
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int | None:
    """How far the process's memory rises during a call, native scratch included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # memory that was freed but kept would hide the rise
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    result = call()  # noqa: F841  Still held while the mark is read.
    return max(0, _status_bytes("VmHWM") - before)


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
