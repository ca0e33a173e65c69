"""Fused kernels for additive attention, pointer networks and beam search."""

import importlib
from types import ModuleType

_LOADED_ON_FIRST_USE = ("tsp",)


def __getattr__(name: str) -> ModuleType:
    if name in _LOADED_ON_FIRST_USE:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
