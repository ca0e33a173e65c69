"""The solver that starts from the shipped tsp-large network."""

from collections.abc import Callable
from functools import partial

import numpy as np

import ptr_fast as pf


def warm_network() -> Callable[..., pf.tsp.Tour]:
    solve = partial(pf.tsp.solve, model=pf.load("tsp-large"))
    solve(np.random.default_rng(0).random((200, 2)))
    return solve
