"""Reading, solving and writing symmetric travelling salesman problems."""

from ptr_fast.tsp.instance import MAX_CITIES, Instance
from ptr_fast.tsp.reading import read, read_tour
from ptr_fast.tsp.search import solve_batch
from ptr_fast.tsp.solve import Interrupted, solve
from ptr_fast.tsp.tour import Stage, Tour

__all__ = [
    "MAX_CITIES",
    "Instance",
    "Interrupted",
    "Stage",
    "Tour",
    "read",
    "read_tour",
    "solve",
    "solve_batch",
]
