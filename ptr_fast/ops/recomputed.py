"""Features that the backward pass makes again, so that a decoder's steps need not keep them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Recomputed(NamedTuple):
    """Accepted as `features`. The gradient goes to `tensor`, but only `sources` are kept."""

    tensor: Tensor
    make: Callable[..., Tensor]  # make(*sources) equals tensor, with or without autocast
    sources: tuple[Tensor, ...]
