"""Whether a sublayer's weights may be read in place of calling it."""

from typing import Any

from torch import nn


def is_plain(layer: Any, kind: Any) -> bool:
    """Whether calling the layer would run `kind.forward` and nothing else."""
    return (
        getattr(type(layer), "forward", None) is kind.forward
        and "forward" not in layer.__dict__
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
    )


def is_plain_product(layer: Any) -> bool:
    """The same for a Linear without bias."""
    return is_plain(layer, nn.Linear) and layer.bias is None


def is_plain_host(layer: Any, path: str) -> bool:
    """The same for another library's class, known by its import path."""
    kind = type(layer)
    return f"{kind.__module__}.{kind.__qualname__}" == path and is_plain(layer, kind)
