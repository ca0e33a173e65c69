"""Decoding in rounds: the network scores the edges between fragment ends, and the surest are committed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ptr_fast._extension import native
from ptr_fast.models.round_pointer import Graph

Decoding = Any  # the extension's tour under construction, with .open_count and .order()

THRIFT = 1.0  # edges rank by logit - THRIFT · log(length): a long one is dearer to get wrong


def lesson(tour: np.ndarray, seed: int) -> Decoding:
    """A decoding for training, of points [n, 2] that come in the order of a short tour."""
    return native.rounds.lesson(np.ascontiguousarray(tour, dtype=np.float64), seed)


def describe(decodings: Sequence[Decoding], device: torch.device) -> Graph:
    arrays = native.rounds.describe(decodings, torch.get_num_threads())
    return Graph(*(torch.from_numpy(array).to(device) for array in arrays))


def label(lessons: Sequence[Decoding], kicks_per_city: float = 0.25) -> Tensor:
    """1 for each described edge on a short tour through all that is committed, else 0."""
    return torch.from_numpy(native.rounds.label(lessons, kicks_per_city, torch.get_num_threads()))


def commit(decodings: Sequence[Decoding], logits: Tensor, share: float, sure: float = math.inf) -> None:
    native.rounds.commit(decodings, logits.cpu().numpy(), share, THRIFT, sure, torch.get_num_threads())


@torch.inference_mode()
def decode(
    model: nn.Module,
    decodings: Sequence[Decoding],
    shares: Sequence[float],
    sure: float = math.inf,
    check: Callable[[], None] = lambda: None,
    note_first: Callable[[np.ndarray], None] | None = None,
) -> None:
    """Finishes the decodings. Round i commits shares[i] of the missing edges, and all with a logit above `sure`.

    The last share repeats. `check` is called often, and may raise. `note_first` gets the first round's logits.
    """
    device = next(model.parameters()).device
    for index in itertools.count():
        decodings = [decoding for decoding in decodings if decoding.open_count]
        if not decodings:
            return
        check()
        logits = model(describe(decodings, device), check)[-1].cpu()
        if note_first and index == 0:
            note_first(logits.numpy())
        commit(decodings, logits, shares[min(index, len(shares) - 1)], sure)
