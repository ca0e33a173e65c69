"""Timing against plain PyTorch. `ptr-fast bench` and the cases in benchmarks/ both run on this."""

from ptr_fast.bench.comparison import OURS, Comparison, Measurement, measure

__all__ = ["OURS", "Comparison", "Measurement", "measure"]
