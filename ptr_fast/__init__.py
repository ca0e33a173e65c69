"""Fused kernels for additive attention, pointer networks and beam search."""

import importlib
from types import ModuleType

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

_LOADED_ON_FIRST_USE = ("tasks", "train", "tsp")


def __getattr__(name: str) -> ModuleType:
    if name in _LOADED_ON_FIRST_USE:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
