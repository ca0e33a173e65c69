"""Names for a tensor's axes that survive reshaping, and sizes that may be symbolic.

Sizes are compared as expressions, so nothing here adds a guard: what holds, holds for every shape the graph serves.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch


def size_of(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


class Axis:
    """Never of size 1. A reshape that cuts it in two gives it parts, wherever it is used."""

    def __init__(self, size: sympy.Expr) -> None:
        self.size, self.parts = size, list[Axis]()


Dim = list[Axis]  # the axes that one dimension runs through, slowest first; none for a dimension of size 1
Layout = list[Dim]


def new_dim(size: sympy.Expr) -> Dim:
    return [] if size == 1 else [Axis(size)]


def finest(axes: Iterable[Axis]) -> list[Axis]:
    return [part for axis in axes for part in (finest(axis.parts) if axis.parts else [axis])]


def axes_of(layout: Layout) -> list[Axis]:
    return finest(axis for dim in layout for axis in dim)


def extent(axes: Iterable[Axis]) -> sympy.Expr:
    return sympy.sympify(math.prod(axis.size for axis in axes))


def reshaped(layout: Layout, shape: Sequence[sympy.Expr]) -> Layout | None:
    """The same elements in the same order under another shape, or None if that cuts across an axis."""
    waiting, result = deque(axes_of(layout)), []
    for size in shape:
        dim: Dim = []
        while size != 1:
            if not waiting:
                return None
            axis = waiting.popleft()
            if not _divides(axis.size, size):
                if not _divides(size, axis.size):
                    return None
                axis.parts = [Axis(size), Axis(axis.size / size)]
                waiting.appendleft(axis.parts[1])
                axis = axis.parts[0]
            dim.append(axis)
            size /= axis.size
        result.append(dim)
    return None if waiting else result


def before_broadcast(layout: Layout, shape: Sequence[sympy.Expr]) -> Layout | None:
    """The layout of a tensor of this shape that broadcasts to `layout`, or None if it may not."""
    if len(shape) > len(layout):
        return None
    dims = layout[len(layout) - len(shape) :]
    if any(size not in (1, extent(dim)) for size, dim in zip(shape, dims, strict=True)):
        return None
    return [[] if size == 1 else dim for size, dim in zip(shape, dims, strict=True)]


def _divides(part: sympy.Expr, whole: sympy.Expr) -> bool:
    return bool((whole / part).is_integer)
