"""A start tour from a RoundPointer: decode the whole instance, then regions of it again while there is time."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ptr_fast._extension import native
from ptr_fast.models import load
from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.tsp import rounds
from ptr_fast.tsp.instance import Instance
from ptr_fast.tsp.tour import Stage


class _Pass(NamedTuple):
    cities: int  # in a region
    share: float  # of its edges that are decoded again
    one_in: int = 0  # regions lie along one edge in so many, the worst; 0 covers the instance with boxes


# Quick decoding and more passes beat careful decoding at equal time.
_SHARES = (0.5, 0.4)
_REGION_SHARES, _REGION_SURE = (0.4,), 1.5
# Each round has a fixed cost of a few milliseconds, so a very short limit calls for fewer.
_HASTY_SHARES, _HASTY_SECONDS = (0.65,), 0.25
_PASSES = (
    _Pass(100, 0.4, 200),
    _Pass(60, 0.6, 200),
    _Pass(160, 0.35, 300),
    _Pass(80, 0.6, 300),
    _Pass(4000, 0.15),
    _Pass(100, 0.5, 300),
    _Pass(200, 0.3, 300),
    _Pass(400, 0.4),
)
_NOISE = 4.0  # in the logits that choose a region's edges
_FEWEST_REPAIRS = 8  # a round has a fixed cost, which regions share
_FIXED_PASSES = 7
_IDLE_PASSES = 40  # after so many in a row without a gain, more time would be wasted
_ROWS_AT_ONCE = 4096
_SECONDS_A_CITY_TO_FINISH = 2e-6
# Fewer belong to the step-by-step PointerNet, and more would take many gigabytes unasked.
_DEFAULT_CITIES = range(101, 2_000_001)
_SECONDS_TO_FINISH_AFTER_CTRL_C = 0.4

_OutOfTime = native.rounds.OutOfTime


class NetworkStart(NamedTuple):
    order: np.ndarray
    candidates: np.ndarray | None  # for the polish
    stages: list[Stage]


def round_pointer_for(
    instance: Instance,
    model: nn.Module | None,
    beam: int | None,
    device: torch.device | None,
    polish: bool,
    seconds: float | None,
) -> RoundPointer | None:
    """The network that should start this instance: `model` if it is one, and by default the shipped one if it pays."""
    if model is None:
        pays = instance.is_planar and _pays(len(instance), polish, seconds)
        return shipped("tsp-large", device) if pays else None
    if not isinstance(model, RoundPointer):
        return None
    if not instance.is_planar:
        raise ValueError("a RoundPointer needs cities with two coordinates each, and no matrix")
    if beam not in (None, 1):
        raise ValueError("a RoundPointer decodes in rounds, and has no beam")
    return model


@functools.cache
def shipped(name: str, device: torch.device | None) -> Any:
    return load(name, device or "cpu")


def _pays(cities: int, polish: bool, seconds: float | None) -> bool:
    """The polish gains more from the time than from the network's start."""
    one_decoding = 0.045 + cities * (35e-6 + 30e-6 / torch.get_num_threads())
    return cities in _DEFAULT_CITIES and not polish and (seconds is None or seconds >= one_decoding)


def network_start(
    instance: Instance,
    route: tuple[bool, int],
    model: nn.Module,
    again: bool,
    deadline: float,
    seed: int,
    monitor: Any,
) -> NetworkStart:
    """`route` is (closed, first city or -1). With `again`, regions are decoded until the deadline, if there is one."""
    stop = deadline - _SECONDS_A_CITY_TO_FINISH * len(instance)
    settings = (int(seed) % 2**64, stop - time.monotonic(), monitor)
    tour = native.rounds.NetworkTour(instance.native_cities, *route, instance.fixed_edges, *settings)
    whole = tour.whole
    is_hasty = deadline - time.monotonic() < _HASTY_SECONDS
    shares, region_shares = (_HASTY_SHARES, _HASTY_SHARES) if is_hasty else (_SHARES, _REGION_SHARES)

    def check() -> None:
        if monitor.cancelled or time.monotonic() >= stop:
            raise _OutOfTime

    def check_whole() -> None:
        monitor.progress = (1 - whole.open_count / len(instance)) * (0.5 if again else 0.2)
        check()

    def finish(name: str) -> np.ndarray:
        order = tour.order()
        stages.append(Stage(name, instance.length(order, closed=route[0])))
        return order

    stages: list[Stage] = []
    with contextlib.suppress(_OutOfTime):
        rounds.decode(model, [whole], shares, math.inf, check_whole, tour.note_favourites)
    seconds = deadline - time.monotonic()
    tour.take_whole(min(seconds, _SECONDS_TO_FINISH_AFTER_CTRL_C) if monitor.cancelled else seconds)
    if whole.open_count:
        return NetworkStart(finish("network, cut short"), None, stages)
    order, candidates = finish("network"), None
    with contextlib.suppress(_OutOfTime):
        if again:
            for passes in _decode_again(tour, model, region_shares, len(instance), stop, check):
                monitor.progress = 0.5 + 0.5 * min(1, passes / _FIXED_PASSES)
        else:
            candidates = tour.candidates(torch.get_num_threads())
    return NetworkStart(finish("regions decoded again") if again else order, candidates, stages)


def _decode_again(
    tour: Any,
    model: nn.Module,
    shares: tuple[float, ...],
    cities: int,
    stop: float,
    check: Callable[[], None],
) -> Iterator[int]:
    """Yields the number of passes done."""
    # Each batch of regions ends with a pass over the whole tour, so batches grow with it.
    most_rows = max(_ROWS_AT_ONCE * (1 if next(model.parameters()).is_cpu else 32), cities // 64)
    rows_a_second, idle = 20_000.0, 0
    for done, (size, share, one_in) in enumerate(itertools.cycle(_PASSES), 1):
        check()
        idle += 1
        if one_in:
            tour.plan_repairs(max(_FEWEST_REPAIRS, cities // one_in), size, share, _NOISE)
        else:
            tour.plan_sweep(size, share, _NOISE)
        while True:
            began = time.monotonic()
            # A batch that the deadline cuts short is lost, so the last ones are smaller.
            decodings = tour.next_regions(int(max(1, min(most_rows, 0.7 * (stop - began) * rows_a_second))))
            if not decodings:
                break
            rows = sum(decoding.open_count for decoding in decodings)
            rounds.decode(model, decodings, shares, _REGION_SURE, check)
            idle = 0 if tour.take_regions() else idle
            rows_a_second = rows / max(time.monotonic() - began, 1e-3)
        yield done
        if idle >= _IDLE_PASSES or (stop == math.inf and done == _FIXED_PASSES):
            return
