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
        # One tuple, because DataParallel's replicas share this object among threads.
        self._private: tuple[Tensor, int, Factors] | None = None  # the keys, steps so far, exponentials

    def project(self, layer: nn.Module, name: str, projection: nn.Module, keys: Tensor) -> None:
        projected = projection(keys)
        setattr(layer, name, projected)
        if is_plain(projection, nn.Linear) and not torch.compiler.is_compiling():
            self._private = (projected, 0, (None, None))

    def for_step(self, layer: nn.Module, name: str) -> PreparedKeys | None:
        private = None if torch.compiler.is_compiling() else self._private
        if private is None or private[0] is not layer.__dict__[name]:
            keys = getattr(layer, name)
            return None if keys is None else self.summed(keys)
        keys, steps, factors = private
        # Some searches project the keys anew for every step, so they wait for a second one. Training cannot:
        # a checkpointed step must save the same tensors when it runs again.
        if factors[0] is None and steps <= 1 and (steps == 1 or torch.is_grad_enabled()):
            factors = factors_of(keys)
        self._private = (keys, steps + 1, factors)
        return self.summed(keys, factors)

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
