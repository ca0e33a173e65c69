"""Exponentials for the projected keys that a host keeps in an attribute from step to step.

They are kept only while nobody else can have changed the keys: from when an adapter projects them until anybody
reads or sets that attribute.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ptr_fast.nn.sublayers import is_plain
from ptr_fast.ops.prepare_keys import PreparedKeys
from ptr_fast.ops.summed_gradient import Factors, RepeatedArgument, factors_of


class StoredKeys:
    def __init__(self) -> None:
        self.summed = RepeatedArgument()
        self.forget()

    def forget(self) -> None:
        self._private: Tensor | None = None
        self._steps = 0
        self._factors: Factors = (None, None)

    def project(self, layer: nn.Module, name: str, projection: nn.Module, keys: Tensor) -> None:
        projected = projection(keys)
        setattr(layer, name, projected)
        if is_plain(projection, nn.Linear) and not torch.compiler.is_compiling():
            self._private = projected

    def for_step(self, layer: nn.Module, name: str) -> PreparedKeys | None:
        keys = getattr(layer, name) if self._private is None else self._private
        if keys is None:
            return None
        if self._private is not None:
            self._steps += 1
            if self._steps == 2:  # some searches project the keys anew for every step
                self._factors = factors_of(keys)
        return self.summed(keys, self._factors)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredKeys, ()


def watched(name: str) -> Any:
    """The attribute, which stays in the layer's own dictionary."""

    def read(layer: Any) -> Any:
        layer._fused_keys.forget()
        return layer.__dict__[name]

    def write(layer: Any, keys: Any) -> None:
        layer._fused_keys.forget()
        layer.__dict__[name] = keys

    return property(read, write)
