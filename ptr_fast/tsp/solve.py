"""From cities to a tour: choose a start, then polish it."""

import functools
import math
import os
import time
from typing import Any, NamedTuple

import numpy as np
import torch

from ptr_fast._extension import native
from ptr_fast.models import load
from ptr_fast.ops.checks import check_count
from ptr_fast.ops.dispatch import usable_device
from ptr_fast.tsp.display import map_positions
from ptr_fast.tsp.instance import Instance, as_indices
from ptr_fast.tsp.network import network_start, round_pointer_for, shipped
from ptr_fast.tsp.pointer import pointer_tours
from ptr_fast.tsp.reading import read
from ptr_fast.tsp.search import run_watched
from ptr_fast.tsp.tour import Stage, Tour

# Measuring the tours takes about this long, which the search must leave of a time limit.
_SECONDS_A_CITY_AFTER_SEARCH = 1e-7
# When the shipped network gives the start. Its decoding cannot be cut short.
_NETWORK_CITIES = range(4, 101)
_LEAST_SECONDS_FOR_NETWORK = 0.2
_DEFAULT_BEAM = 128

Model = str | os.PathLike[str] | torch.nn.Module


class _Route(NamedTuple):
    closed: bool
    start: int  # -1 for any city


class _Network(NamedTuple):
    model: torch.nn.Module | None
    beam: int | None
    device: torch.device | None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `solve`. `tour` is the best one found until then."""

    def __init__(self, tour: Tour) -> None:
        super().__init__()
        self.tour = tour


def solve(
    points_or_instance: Any = None,
    *,
    distances: Any = None,
    metric: str | None = None,
    start: int | None = None,
    closed: bool = True,
    time_limit: float | None = None,
    polish: bool = True,
    model: Model | None = None,
    beam: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    fixed_edges: Any = None,
    initial_tour: Any = None,
    candidates: Any = None,
    progress: bool = False,
) -> Tour:
    """A short tour through points [n, 2 or 3], an `Instance`, a file, or a symmetric matrix of `distances`.

    Args:
        metric: "euclidean" (the default), "manhattan", "chebyshev", "haversine" (latitude and longitude in
            degrees, to kilometres), or a TSPLIB type such as "EUC_2D".
        start: the 0-based city that comes first.
        closed: False finds a path, which does not return to its start.
        time_limit: seconds for everything after reading. Without one the work is fixed, and a seed always
            gives the same tour.
        polish: False returns the start tour, which a RoundPointer improves while there is time.
        model: a PointerNet, or its checkpoint, whose shortest tour in a beam of width `beam` is the start.
            By default the shipped one, with a beam of 128, starts up to 100 cities, and greedy edges the rest.
            Or a RoundPointer, such as "tsp-large", which is the default for larger instances without polish.
        device: where the network runs.
        fixed_edges: [m, 2] pairs of cities that the tour must join.
        initial_tour: [n] an order to start from.
        candidates: [n, k] for each city, the cities that the polish tries to join it to, padded with -1.
        progress: shows a bar on stderr, if that is a terminal.

    Raises:
        Interrupted: on Ctrl-C; a `KeyboardInterrupt` that carries the best tour so far.
    """
    if isinstance(points_or_instance, str | os.PathLike):
        points_or_instance = read(points_or_instance)
    began = time.monotonic()
    if time_limit is not None and not 0 <= time_limit < math.inf:
        raise ValueError(f"the time limit must be a number of seconds, 0 or more, got {time_limit}")
    deadline = began + (math.inf if time_limit is None else time_limit)
    instance = _as_instance(points_or_instance, distances, metric, fixed_edges)
    route = _Route(bool(closed), -1 if start is None else as_indices(start, "start", len(instance)).item())
    if initial_tour is not None and model is not None:
        raise ValueError("start from a model or from an initial tour, not both")
    network = _as_network(model, beam, device)
    if candidates is not None:
        candidates = as_indices(candidates, "candidates", len(instance), padded=True)

    decoder = None if initial_tour is not None else round_pointer_for(instance, *network, polish, time_limit)
    choose_start = functools.partial(_choose_start, instance, route, initial_tour, network, time_limit)
    # A decoding that may be long stays on this thread, where Ctrl-C reaches it. The default one moves to the
    # search's new thread: in a forked process, this one would wait for ever for its parent's OpenMP threads.
    chosen = None if decoder or (model is None and beam is None) else choose_start()

    def search(monitor: Any) -> tuple[np.ndarray, list[Stage], Any]:
        """The start, its stages, and the polished tour, which is empty if there is none."""

        def solve_natively(tour: np.ndarray | None, suggested: np.ndarray | None = None) -> Any:
            lists = suggested if candidates is None else candidates
            seconds = deadline - time.monotonic() - _SECONDS_A_CITY_AFTER_SEARCH * len(instance)
            settings = (bool(polish), seconds, int(seed) % 2**64, torch.get_num_threads(), monitor)
            return native.tsp.solve(
                instance.native_cities, *route, instance.fixed_edges, tour, lists, *settings
            )

        if decoder:
            order, suggested, stages = network_start(
                instance, route, decoder, not polish, deadline, seed, monitor
            )
            goes_on = polish and not monitor.cancelled and time.monotonic() < deadline
            return order, stages, solve_natively(order, suggested)[1] if goes_on else ()
        name, tour = chosen or choose_start()
        order, polished, ran_out_of_time = solve_natively(tour)
        name = "space-filling curve" if ran_out_of_time else name
        return order, [Stage(name, instance.length(order, closed=closed))], polished

    (order, stages, polished), interrupted = run_watched(search, progress=progress, seconds=time_limit)
    if len(polished):
        # The search rounds distances, so a change in the last digit could be for the worse.
        length = instance.length(polished, closed=closed)
        order = polished if length <= stages[0].length else order
        stages.append(Stage("polish", min(length, stages[0].length)))
    result = Tour(instance, order, route.closed, tuple(stages), time.monotonic() - began)
    if interrupted:
        raise Interrupted(result)
    return result


def _as_instance(cities: Any, distances: Any, metric: str | None, fixed_edges: Any) -> Instance:
    if not isinstance(cities, Instance):
        return Instance(cities, distances=distances, metric=metric, fixed_edges=fixed_edges)
    if distances is not None:
        raise ValueError("give an instance or distances, not both")
    return (
        cities
        if metric is None and fixed_edges is None
        else cities.replace(metric=metric, fixed_edges=fixed_edges)
    )


def _as_network(model: Model | None, beam: int | None, device: str | torch.device | None) -> _Network:
    """A model given as an object stays on its own device."""
    beam = None if beam is None else check_count("beam", beam)
    device = None if device is None else usable_device(device)
    if model is None or isinstance(model, torch.nn.Module):
        return _Network(model, beam, device)
    return _Network(load(model, device or "cpu"), beam, device)


def _choose_start(
    instance: Instance, route: _Route, initial_tour: Any, network: _Network, time_limit: float | None
) -> tuple[str, np.ndarray | None]:
    """The start's name and its tour. The native search builds greedy edges itself."""
    if initial_tour is not None:
        return "given tour", instance.checked_order(initial_tour, "initial_tour")
    if network.model is not None:
        return _pointer_start(instance, route, network.model, network.beam or 1)
    has_time = time_limit is None or time_limit >= _LEAST_SECONDS_FOR_NETWORK
    if len(instance) in _NETWORK_CITIES and _is_planar_and_free(instance) and has_time:
        return _pointer_start(instance, route, shipped("tsp", network.device), network.beam or _DEFAULT_BEAM)
    return "greedy edges", None


def _is_planar_and_free(instance: Instance) -> bool:
    return instance.is_planar and not len(instance.fixed_edges)


def _pointer_start(
    instance: Instance, route: _Route, model: torch.nn.Module, beam: int
) -> tuple[str, np.ndarray]:
    """The shortest tour in the beam, in the instance's own metric."""
    if not _is_planar_and_free(instance):
        raise ValueError("a PointerNet needs cities with two coordinates each, and no matrix or fixed edges")
    points, aspect = map_positions(instance)
    tours = pointer_tours(points * (1, aspect), model, beam)
    if not route.closed:
        # A path is a tour less one edge, which must touch the start if there is one. Edge i leaves city i.
        tours = np.concatenate([tours, tours[:, ::-1]])
    legs = instance.distance(tours, np.roll(tours, -1, axis=1))
    lengths = np.broadcast_to(legs.sum(axis=1, keepdims=True), legs.shape)
    if not route.closed:
        may_be_cut = (np.roll(tours, -1, axis=1) == route.start) | (route.start < 0)
        lengths = np.where(may_be_cut, lengths - legs, np.inf)
    best, cut = np.unravel_index(lengths.argmin(), lengths.shape)
    return f"pointer network, beam {beam}", np.roll(tours[best], -1 - int(cut))
