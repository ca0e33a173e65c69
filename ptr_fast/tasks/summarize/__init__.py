"""Summarising texts with a pointer-generator that is trained on the user's own pairs."""

from ptr_fast.tasks.summarize.scoring import evaluate, rouge
from ptr_fast.tasks.summarize.training import Summarization
from ptr_fast.tasks.summarize.writing import Summary, predict

__all__ = ["Summarization", "Summary", "evaluate", "predict", "rouge"]
