"""Argument checks that several ops share. Each error names the argument, what came and what fits."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
MOST_POSITIONS = 2**31 - 1


def check_tensor(name: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a torch.Tensor")


def check_floats(name: str, tensor: Any) -> None:
    if type(tensor) is not Tensor or tensor.dtype not in FLOAT_DTYPES:
        check_tensor(name, tensor)
        check_float_dtype(name, tensor.dtype)


def check_float_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} is {dtype}, but must be float32, bfloat16, float16 or float64")


def check_index_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{name} is {dtype}, but must be int64 or int32")


def check_device(name: str, device: torch.device, other: str, expected: torch.device) -> None:
    if device != expected:
        raise ValueError(f"{name} is on {device}, but must be on {expected} with {other}")


def check_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if not (tensor.is_cpu and other.is_cpu):  # which is quicker to ask than the devices
        check_device(name, tensor.device, other_name, other.device)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    if value < least:
        raise ValueError(f"{name} is {value}, but must be at least {least}")
    return value if isinstance(value, int) else operator.index(value)


def check_clip(clip: float | None) -> float:
    """0 stands for no clipping."""
    if clip is None:
        return 0.0
    if isinstance(clip, Tensor) or not 0 <= clip < math.inf:
        raise ValueError(f"clip is {clip!r}, but must be a positive number or None")
    return float(clip)


def check_temperature(temperature: float) -> float:
    # A tensor would silently lose its gradient.
    if (type(temperature) is not float and isinstance(temperature, Tensor)) or not 1e-37 < temperature < 1e37:
        raise ValueError(f"temperature is {temperature!r}, but must be a positive number")
    return float(temperature)


def fits(shape: Sequence[int], whole: Sequence[int]) -> bool:
    """Whether `shape` broadcasts to `whole`."""
    extra = len(whole) - len(shape)
    return extra >= 0 and all(size == whole[extra + d] or size == 1 for d, size in enumerate(shape))


def check_mask_layout(shape: Sequence[int], dtype: torch.dtype, scores: Sequence[int]) -> None:
    if dtype != torch.bool:
        raise TypeError(
            f"mask is {dtype}, but must be bool with True for the positions to keep: "
            "write `mask != 0` for ones and zeros, or `mask == 0` for an additive mask"
        )
    missing = len(scores) - len(shape)
    if missing:
        raise ValueError(
            f"mask has shape {list(shape)}, but needs as many dimensions as the scores, {list(scores)}"
            + (f": write {_mask_spelling(shape, scores)}" if missing > 0 else "")
        )
    if shape != scores and not fits(shape, scores):
        raise ValueError(
            f"mask has shape {list(shape)}, but each size must be 1 or that of the scores, {list(scores)}"
        )


def _mask_spelling(shape: Sequence[int], scores: Sequence[int]) -> str:
    nones = ", ".join(["None"] * (len(scores) - len(shape)))
    per_instance, shared = (
        f"`mask[:, {nones}]` for one mask per instance",
        f"`mask[{nones}]` for one shared by all",
    )
    if len(shape) < 2 or shape[0] != scores[0]:
        return shared
    return f"{per_instance}, or {shared}" if fits(shape, scores) else per_instance


def check_mask(mask: Any, name: str, scores: Tensor) -> None:
    check_tensor("mask", mask)
    check_mask_layout(mask.shape, mask.dtype, scores.shape)
    check_same_device("mask", mask, name, scores)
