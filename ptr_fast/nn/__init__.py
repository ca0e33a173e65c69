"""Attention layers, `fuse` for other libraries' layers, and the reports of the torch.compile backends."""

from ptr_fast.nn.findings import Finding, record_findings
from ptr_fast.nn.fusion import fuse, unfuse
from ptr_fast.nn.layers import (
    AdditiveAttention,
    CoverageAttention,
    Glimpse,
    LayerKeys,
    LocationAwareAttention,
    Pointer,
    TanhDotAttention,
)

__all__ = [
    "AdditiveAttention",
    "CoverageAttention",
    "Finding",
    "Glimpse",
    "LayerKeys",
    "LocationAwareAttention",
    "Pointer",
    "TanhDotAttention",
    "fuse",
    "record_findings",
    "unfuse",
]
