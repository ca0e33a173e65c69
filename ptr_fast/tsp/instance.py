"""A set of cities with a metric, checked once so that nothing after it has to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ptr_fast._extension import native

MAX_CITIES = 10_000_000

# Name: the formula, its rounding, and how many coordinates it takes.
TSPLIB_METRICS = {
    "EUC_2D": ("euclidean", "nearest", (2,)),
    "EUC_3D": ("euclidean", "nearest", (3,)),
    "MAN_2D": ("manhattan", "nearest", (2,)),
    "MAN_3D": ("manhattan", "nearest", (3,)),
    "MAX_2D": ("chebyshev", "nearest", (2,)),
    "MAX_3D": ("chebyshev", "nearest", (3,)),
    "CEIL_2D": ("euclidean", "up", (2,)),
    "ATT": ("att", "up", (2,)),
    "GEO": ("geo", "down", (2,)),
}
METRICS = {
    "euclidean": ("euclidean", "none", (1, 2, 3)),
    "manhattan": ("manhattan", "none", (1, 2, 3)),
    "chebyshev": ("chebyshev", "none", (1, 2, 3)),
    "haversine": ("haversine", "none", (2,)),
    **TSPLIB_METRICS,
}
_SYNONYMS = {"cityblock": "manhattan", "great-circle": "haversine", "great_circle": "haversine"}


@dataclass(frozen=True)
class Rows:
    """The cells of the table that an instance came from, a row for each city."""

    header: Sequence[str] | None
    cells: Sequence[Sequence[str]]
    delimiter: str
    encoding: str  # Excel needs its byte order mark back to show accented names
    is_xy: bool  # whether the header calls the coordinates x and y


class Instance:
    """Cities given as `points` [n, 2 or 3] in a `metric`, or as a symmetric matrix of `distances` [n, n].

    Beside `distances`, points serve only for drawing. `fixed_edges` [m, 2] are pairs of 0-based cities that
    every tour must join. `ids` are the whole numbers that tour files use, by default 1 to n.
    """

    def __init__(
        self,
        points: Any = None,
        *,
        distances: Any = None,
        metric: str | None = None,
        fixed_edges: Any = None,
        name: str = "",
        ids: np.ndarray | None = None,
        names: Sequence[str] | None = None,
        rows: Rows | None = None,
    ) -> None:
        self.points = None if points is None else _checked_points(points)
        self.distances = None
        if distances is not None:
            if metric is not None:
                raise ValueError(
                    f"metric {metric!r} needs coordinates, but the distances are given as a matrix"
                )
            self.distances, self._is_whole = _checked_distances(distances)
            if self.points is not None and len(self.points) != len(self.distances):
                raise ValueError(
                    f"{len(self.points)} points do not fit distances of {len(self.distances)} cities"
                )
            self.metric, formula, rounding, values = "matrix", "matrix", "none", self.distances
        elif self.points is not None:
            self.metric = _checked_metric("euclidean" if metric is None else metric, self.points)
            formula, rounding, _ = METRICS[self.metric]
            self._is_whole, values = rounding != "none", self.points
        else:
            raise ValueError("no cities: give points, or a matrix as distances=")
        self._size = len(values)
        self._arguments = (
            getattr(native.tsp.Metric, formula),
            getattr(native.tsp.Rounding, rounding),
            values,
        )
        longest = self.native_cities.longest
        if not math.isfinite(longest * len(self)) or (
            rounding != "none" and longest > min(2**50, 2**60 / len(self))
        ):
            raise ValueError(f"distances of up to {longest:.3g} are too large to add up: use larger units")
        self._is_whole &= longest * len(self) < 2**62
        self.fixed_edges = as_indices([] if fixed_edges is None else fixed_edges, "fixed_edges", len(self))
        if self.fixed_edges.size and self.fixed_edges.shape[1:] != (2,):
            raise ValueError(f"fixed_edges must have shape [edges, 2], got {list(self.fixed_edges.shape)}")
        self.fixed_edges = self.fixed_edges.reshape(-1, 2)
        self.ids = np.arange(1, len(self) + 1) if ids is None else ids
        self.name, self.names, self.rows = name, names, rows
        if self.metric == "haversine" and rows is not None and rows.is_xy:
            raise ValueError(
                "either of x and y could be the latitude: name the columns latitude and longitude"
            )

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"Instance(name={self.name!r}, cities={len(self)}, metric={self.metric!r})"

    @property
    def is_planar(self) -> bool:
        """Whether distances follow from two coordinates a city, as the networks need."""
        return self.distances is None and self.points is not None and self.points.shape[1] == 2

    @property
    def is_geographic(self) -> bool:
        """Whether `points` holds latitude and longitude."""
        return self.metric in ("haversine", "GEO")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "native_cities"}

    @cached_property
    def native_cities(self) -> Any:
        return native.tsp.Cities(*self._arguments)

    def distance(self, a: Any, b: Any) -> Any:
        """The distance between cities `a` and `b` (0-based; arrays broadcast), in the instance's metric."""
        first, second = np.broadcast_arrays(as_indices(a, "a", len(self)), as_indices(b, "b", len(self)))
        legs = self.native_cities.distances(first.ravel(), second.ravel()).reshape(first.shape)
        return (legs.astype(np.int64) if self._is_whole else legs)[()]

    def length(self, order: Any, *, closed: bool = True) -> float:
        """The length of the tour `order` (0-based): an int where every distance is a whole number."""
        order = self.checked_order(order)
        legs = self.distance(order, np.roll(order, -1))
        return (legs if closed else legs[:-1]).sum().item()

    def checked_order(self, order: Any, argument: str = "order") -> np.ndarray:
        order = as_indices(order, argument, len(self))
        if order.shape != (len(self),):
            raise ValueError(f"{argument} must list all {len(self)} cities, got shape {list(order.shape)}")
        visited = np.zeros(len(self), dtype=bool)
        visited[order] = True
        if not visited.all():
            raise ValueError(f"{argument} must list each city once, but omits {visited.argmin()}")
        return order

    def replace(self, *, metric: str | None = None, fixed_edges: Any = None) -> "Instance":
        """The same cities, in another metric or with other fixed edges."""
        return Instance(
            self.points,
            distances=self.distances,
            metric=self.metric if metric is None and self.distances is None else metric,
            fixed_edges=self.fixed_edges if fixed_edges is None else fixed_edges,
            name=self.name,
            ids=self.ids,
            names=self.names,
            rows=self.rows,
        )


def check_size(cities: int) -> None:
    if cities < 1:
        raise ValueError("there are no cities")
    if cities > MAX_CITIES:
        raise ValueError(f"{cities:,} cities are more than the limit of {MAX_CITIES:,}")


def as_numbers(values: Any, argument: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the rows of {argument} differ in length") from error
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{argument} must hold real numbers, got {array.dtype}")
    return array


def as_indices(values: Any, argument: str, cities: int, *, padded: bool = False) -> np.ndarray:
    """`values` as 0-based cities; where `padded`, -1 marks an empty slot."""
    array = as_numbers(values, argument)
    if array.size and array.dtype.kind == "f":
        raise ValueError(f"{argument} must hold integers, got {array.dtype}")
    if array.size and (array.min() < -int(padded) or array.max() >= cities):
        culprit = array.max() if array.max() >= cities else array.min()
        raise ValueError(f"{argument} holds city {culprit}, but cities are numbered from 0 to {cities - 1}")
    return np.asarray(array, dtype=np.int64, order="C")


def _checked_points(points: Any) -> np.ndarray:
    array = as_numbers(points, "points")
    if array.ndim:
        check_size(len(array))
    if array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
        hint = "; a matrix goes in distances=" if is_square else ""
        raise ValueError(f"points must have shape [cities, 2] or [cities, 3], got {list(array.shape)}{hint}")
    array = np.array(array, dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        city = np.isfinite(array).all(axis=1).argmin()
        raise ValueError(
            f"coordinates cannot be NaN or infinite, but city {city} is at {array[city].tolist()}"
        )
    array.flags.writeable = False  # The native code keeps a copy, which an edit would not reach.
    return array


def _checked_metric(name: str, points: np.ndarray) -> str:
    spellings = {known.lower(): known for known in METRICS} | _SYNONYMS
    metric = spellings.get(str(name).lower())
    if metric is None:
        raise ValueError(f"unknown metric {name!r}: choose one of {', '.join(METRICS)}")
    dimensions = METRICS[metric][2]
    if points.shape[1] not in dimensions:
        raise ValueError(f"metric {metric} takes {dimensions[0]} coordinates a city, got {points.shape[1]}")
    if metric == "haversine" and (outside := (np.abs(points) > (90, 360)).any(axis=1)).any():
        latitude, longitude = points[outside.argmax()]
        raise ValueError(
            f"city {outside.argmax()} has latitude {latitude:g} and longitude {longitude:g}, "
            "but they must be degrees, within ±90 and ±360: are they swapped?"
        )
    return metric


def _checked_distances(distances: Any) -> tuple[np.ndarray, bool]:
    """The matrix as float64, and whether it holds whole numbers only. Its diagonal is never read."""
    array = as_numbers(distances, "distances")
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise ValueError(f"distances must be a square matrix, got shape {list(array.shape)}")
    check_size(len(array))
    # Both halves of a computed matrix are rounded on their own, and may differ in the last digits.
    tolerance = {"f": 1e-5 if array.itemsize < 8 else 1e-9}.get(array.dtype.kind, 0)
    array = np.ascontiguousarray(array, dtype=np.float64)
    is_whole = True
    for first in range(0, len(array), 64):
        there, back = array[first : first + 64].copy(), array[:, first : first + 64].T.copy()
        np.fill_diagonal(there[:, first:], 0)
        np.fill_diagonal(back[:, first:], 0)
        if not np.isfinite(there).all():
            a, b = np.argwhere(~np.isfinite(there))[0]
            raise ValueError(f"distances cannot be NaN or infinite, but [{first + a}, {b}] is {there[a, b]}")
        differs = np.abs(there - back) > tolerance * np.abs(there)
        if differs.any():
            a, b = np.argwhere(differs)[0]
            raise ValueError(
                f"asymmetric problems are not supported: distance [{first + a}, {b}] is {there[a, b]:.12g}, "
                f"but [{b}, {first + a}] is {back[a, b]:.12g}"
            )
        is_whole = is_whole and bool((there == np.rint(there)).all())
    return array, is_whole
