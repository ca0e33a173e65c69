"""Fused kernels for additive attention, pointer networks and beam search."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# Importing the package registers the ops with torch, which exported programs rely on. Only the `ptr-fast` command
# goes without: it imports what it needs after parsing, so that --help and mistakes do not wait for torch.
if not sys.argv or os.path.basename(sys.argv[0]) != "ptr-fast":
    from ptr_fast import nn
    from ptr_fast.models import Decoded, PointerGenerator, PointerNet, Seq2Seq, load, save
    from ptr_fast.nn import fuse
    from ptr_fast.ops import (
        BeamResult,
        PreparedKeys,
        additive_attention,
        additive_scores,
        beam_search,
        beam_step,
        build_info,
        masked_log_softmax,
        masked_sample,
        masked_softmax,
        pointer_cross_entropy,
        pointer_log_probs,
        prepare_keys,
    )

if TYPE_CHECKING:
    from ptr_fast import models as models
    from ptr_fast import ops as ops
    from ptr_fast import tasks as tasks
    from ptr_fast import train as train
    from ptr_fast import tsp as tsp

__all__ = [
    "BeamResult",
    "Decoded",
    "PointerGenerator",
    "PointerNet",
    "PreparedKeys",
    "Seq2Seq",
    "additive_attention",
    "additive_scores",
    "beam_search",
    "beam_step",
    "build_info",
    "fuse",
    "load",
    "masked_log_softmax",
    "masked_sample",
    "masked_softmax",
    "nn",
    "pointer_cross_entropy",
    "pointer_log_probs",
    "prepare_keys",
    "save",
]

_LOADED_ON_FIRST_USE = ("ops", "nn", "models", "tasks", "train", "tsp")


def __getattr__(name: str) -> Any:
    if name in _LOADED_ON_FIRST_USE:
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        return next(
            getattr(part, name) for part in map(__getattr__, _LOADED_ON_FIRST_USE) if hasattr(part, name)
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
