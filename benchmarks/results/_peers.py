"""The `tsp-peers` extra. Each gets its distance matrix for free, and our threads if it can use them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from elkai import Coordinates2D
from fast_tsp import find_tour
from ortools.constraint_solver import pywrapcp, routing_enums_pb2

from ptr_fast import tsp


def matrix_of(instance: tsp.Instance) -> np.ndarray:
    cities = np.arange(len(instance))
    return instance.distance(cities[:, None], cities)


def fast_tsp(instance: tsp.Instance, seconds: float) -> Callable[[], object]:
    matrix = matrix_of(instance)
    matrix = np.rint(matrix * min(1, 65535 / matrix.max())).astype(np.uint16)
    return partial(find_tour, matrix, seconds, max_threads=torch.get_num_threads())


def lkh(instance: tsp.Instance, runs: float) -> Callable[[], object]:
    cities = Coordinates2D(dict(enumerate(instance.points.tolist())))
    return lambda: cities.solve_tsp(runs=int(runs))[:-1]


def or_tools(instance: tsp.Instance, seconds: float) -> Callable[[], object]:
    manager = pywrapcp.RoutingIndexManager(len(instance), 1, 0)
    model = pywrapcp.RoutingModel(manager)
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(matrix_of(instance).tolist()))
    options = pywrapcp.DefaultRoutingSearchParameters()
    options.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    options.local_search_metaheuristic = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    options.time_limit.FromMilliseconds(int(1000 * seconds))

    def search() -> list[int]:
        solution, indices = model.SolveWithParameters(options), [model.Start(0)]
        while len(indices) < len(instance):
            indices.append(solution.Value(model.NextVar(indices[-1])))
        return [manager.IndexToNode(index) for index in indices]

    return search
