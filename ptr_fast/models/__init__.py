"""Models built on the ops. They hold no kernel logic."""

from ptr_fast.models.checkpoint import load, save
from ptr_fast.models.entity_memory import EntityMemory
from ptr_fast.models.index_model import Decoded
from ptr_fast.models.pointer_generator import PointerGenerator
from ptr_fast.models.pointer_net import PointerNet
from ptr_fast.models.round_pointer import RoundPointer
from ptr_fast.models.seq2seq import Seq2Seq

__all__ = [
    "Decoded",
    "EntityMemory",
    "PointerGenerator",
    "PointerNet",
    "RoundPointer",
    "Seq2Seq",
    "load",
    "save",
]
