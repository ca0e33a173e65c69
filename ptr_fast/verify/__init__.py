"""Seeded random calls of every op, judged against float64. `ptr-fast check` and the tests run them."""

from ptr_fast.verify.cases import CASES
from ptr_fast.verify.judge import Case, worst_error
from ptr_fast.verify.model_cases import MODEL_CASES

__all__ = ["CASES", "MODEL_CASES", "Case", "worst_error"]
