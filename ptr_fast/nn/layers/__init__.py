"""Attention layers over the ops.

In all of them key is [..., S, key_size]. query is [..., T, query_size], for T queries or beams, or one dimension
shorter for a single step, and then nothing else has a T either. mask is bool, True to keep, [..., T or 1, S].
"""

from ptr_fast.nn.layers.base import LayerKeys
from ptr_fast.nn.layers.content import AdditiveAttention, Glimpse, Pointer
from ptr_fast.nn.layers.history import CoverageAttention, LocationAwareAttention
from ptr_fast.nn.layers.tanh_dot import TanhDotAttention

__all__ = [
    "AdditiveAttention",
    "CoverageAttention",
    "Glimpse",
    "LayerKeys",
    "LocationAwareAttention",
    "Pointer",
    "TanhDotAttention",
]
