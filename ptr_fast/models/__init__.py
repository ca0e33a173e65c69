"""Models built on the ops. They hold no kernel logic."""

from ptr_fast.models.checkpoint import load, save
from ptr_fast.models.pointer_net import Decoded, PointerNet
from ptr_fast.models.round_pointer import RoundPointer

__all__ = ["Decoded", "PointerNet", "RoundPointer", "load", "save"]
