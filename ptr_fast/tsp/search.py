"""Calls the native search, with a progress bar and Ctrl-C working meanwhile."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ptr_fast._extension import native
from ptr_fast.tsp.instance import as_indices, as_numbers

MAX_BATCH_CITIES = 100_000


def run_watched(
    search: Callable[[Any], Any], *, progress: bool = False, seconds: float | None = None
) -> tuple[Any, bool]:
    """Runs `search(monitor)` on another thread, as only Python code sees signals.

    Returns its result, and whether Ctrl-C cut it short. Given `seconds`, the bar follows the clock.
    """
    monitor, began = native.tsp.Monitor(), time.monotonic()
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(search(monitor))
        except BaseException as error:
            future.set_exception(error)

    # An executor would refuse work once the main thread has ended, though the caller's may go on.
    worker, interrupted = threading.Thread(target=run), False
    with ExitStack() as stack:
        stack.callback(monitor.cancel)
        # Even a hidden bar starts a thread, and settles multiprocessing's start method.
        bar = stack.enter_context(_progress_bar()) if progress else None
        worker.start()
        try:
            while not wait([future], timeout=0.1).done:
                if bar is not None:
                    done = (time.monotonic() - began) / seconds if seconds else monitor.progress
                    bar.update(min(done, 0.999) - bar.n)
        except KeyboardInterrupt:
            interrupted = True
    worker.join()
    return future.result(), interrupted


def _progress_bar() -> tqdm:
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(desc="solving", total=1.0, bar_format=bar_format, leave=False, delay=0.3, disable=None)


def solve_batch(
    points: Any,
    *,
    kicks_per_city: float = 1.0,
    seed: int = 0,
    threads: int | None = None,
    fixed_edges: Any = None,
) -> np.ndarray:
    """Short Euclidean tours for `points` [B, n, 2], as int64 [B, n]: labels for training.

    Each starts at city 0 and heads for the lower of its neighbours. `fixed_edges` [B, m, 2], padded with -1,
    are kept. The result does not depend on `threads`, which defaults to torch's.
    """
    points = np.ascontiguousarray(as_numbers(points, "points"), dtype=np.float64)
    if points.ndim != 3 or not 1 <= points.shape[1] <= MAX_BATCH_CITIES or points.shape[2] not in (2, 3):
        raise ValueError(
            f"points must have shape [batch, 1 to {MAX_BATCH_CITIES:,}, 2 or 3], got {list(points.shape)}"
        )
    if not (np.abs(points) < 1e300).all():
        raise ValueError("coordinates cannot be NaN, infinite or beyond 1e300")
    if not 0 <= kicks_per_city < math.inf:
        raise ValueError(f"kicks_per_city must be 0 or more, got {kicks_per_city}")
    threads = torch.get_num_threads() if threads is None else threads
    if threads < 1:
        raise ValueError(f"threads must be 1 or more, got {threads}")
    edges = np.empty((len(points), 0, 2)) if fixed_edges is None else fixed_edges
    edges = as_indices(edges, "fixed_edges", points.shape[1], padded=True)
    tours, interrupted = run_watched(
        lambda monitor: native.tsp.solve_batch(
            points, edges, kicks_per_city, int(seed) % 2**64, threads, monitor
        )
    )
    if interrupted:
        raise KeyboardInterrupt
    return tours
