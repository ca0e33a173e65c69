"""Questions about stories: the bAbI tasks (Weston and others, 2015)."""

from ptr_fast.tasks.babi.answering import Answer, ask, evaluate
from ptr_fast.tasks.babi.training import Babi

__all__ = ["Answer", "Babi", "ask", "evaluate"]
