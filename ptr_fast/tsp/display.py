"""Showing tours to people: the plot, and text that is safe to print."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ptr_fast.files import printable
from ptr_fast.tsp.instance import Instance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES = 8
_MOST_LABELS = 60
_MOST_DOTS = 3000
_COLOURS = 64


def format_length(length: float, instance: Instance) -> str:
    unit = " km" if instance.metric == "haversine" else ""
    return f"{length}{unit}" if isinstance(length, int) else f"{length:.10g}{unit}"


def check_drawable(instance: Instance) -> None:
    if instance.points is None:
        raise ValueError("there is nothing to plot: the instance has distances but no coordinates")


def draw(instance: Instance, order: np.ndarray, closed: bool, length: float) -> "Figure":
    """Colour follows the visiting order, which keeps the route legible when single edges no longer are."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    cities = len(order)
    points, aspect = map_positions(instance)
    route = points[np.append(order, order[0]) if closed else order]
    dpi = int(np.clip(4 * math.sqrt(cities) / _INCHES, 150, 400))
    figure = Figure(figsize=(_INCHES, _INCHES), dpi=dpi)
    axes = figure.add_axes((0.09, 0.07, 0.88, 0.87))
    width = float(np.clip(130 / math.sqrt(cities), 0.2, 1.6))
    cuts = np.linspace(0, len(route) - 1, min(_COLOURS, len(route) - 1) + 1).astype(int)
    colours = colormaps["turbo"](np.linspace(0.04, 0.96, len(cuts)))
    for first, last, colour in zip(cuts[:-1], cuts[1:], colours, strict=False):
        axes.plot(*route[first : last + 1].T, color=colour, linewidth=width, rasterized=cities > 50_000)
    if cities <= _MOST_DOTS:
        axes.plot(*points.T, "o", color="0.15", markersize=2 * width, markeredgewidth=0)
    axes.plot(*route[0], "o", color="black", markerfacecolor="none", markersize=9)
    if cities <= _MOST_LABELS:
        for label, point in zip(instance.names or instance.ids, points, strict=True):
            text = printable(str(label))[:30]
            axes.annotate(
                text, point, xytext=(4, 4), textcoords="offset points", fontsize=7, parse_math=False
            )
    name = f"{printable(instance.name)[:40]}: " if instance.name else ""
    axes.set_title(f"{name}{cities:,} cities, length {format_length(length, instance)}", parse_math=False)
    axes.set_aspect(aspect, adjustable="datalim")
    axes.margins(0.03)
    axes.tick_params(labelsize=8)
    if instance.is_geographic:
        axes.set(xlabel="longitude", ylabel="latitude")
    return figure


def map_positions(instance: Instance) -> tuple[np.ndarray, float]:
    """Positions [n, 2] on the page, and how much taller than wide a unit is."""
    check_drawable(instance)
    assert instance.points is not None
    if not instance.is_geographic:
        return np.pad(instance.points, ((0, 0), (0, 1)))[:, :2], 1.0
    latitude, longitude = instance.points.T
    # Cities on both sides of the date line belong together.
    if np.ptp(longitude % 360) < np.ptp(longitude) - 90:
        longitude = longitude % 360
    middle = math.radians((latitude.min() + latitude.max()) / 2)
    return np.column_stack([longitude, latitude]), 1 / max(math.cos(middle), 0.1)
