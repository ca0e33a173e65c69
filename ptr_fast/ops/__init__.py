"""The fused ops, each an autograd function over a native kernel, with a plain-PyTorch twin in `reference`."""

from ptr_fast.ops.attend import additive_attention, additive_scores, pointer_cross_entropy, pointer_log_probs
from ptr_fast.ops.beam_search import BeamResult, beam_search
from ptr_fast.ops.beam_step import beam_step
from ptr_fast.ops.dispatch import build_info
from ptr_fast.ops.prepare_keys import PreparedKeys, prepare_keys
from ptr_fast.ops.sample import masked_sample
from ptr_fast.ops.softmax import masked_log_softmax, masked_softmax

__all__ = [
    "BeamResult",
    "PreparedKeys",
    "additive_attention",
    "additive_scores",
    "beam_search",
    "beam_step",
    "build_info",
    "masked_log_softmax",
    "masked_sample",
    "masked_softmax",
    "pointer_cross_entropy",
    "pointer_log_probs",
    "prepare_keys",
]
