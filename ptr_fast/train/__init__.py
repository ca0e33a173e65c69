"""One trainer for every task."""

from ptr_fast.train.loop import train

__all__ = ["train"]
