"""What a pointing decoder may choose next, and what it sees of its last choices. csrc/cpu/decode.cpp is the twin."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast.ops import checks
from ptr_fast.ops.attend import first_steps

Allowed = Callable[[Tensor], Tensor]


class Rules(NamedTuple):
    """Choices are slots: the n items, then the end token if there is one. The default is a permutation."""

    end_token: bool = False
    group_size: int = 0  # an item may come again in each new group, and the end comes between groups
    groups_per_item: int = 0  # bounds the length

    def most_steps(self, length: Any) -> Any:
        """How many items a sequence over `length` (a number or a tensor) can hold."""
        if not self.group_size:
            return length
        return (length >= self.group_size) * length * self.group_size * self.groups_per_item

    def open_slots(self, chosen: Tensor, lengths: Tensor, items: int, *, every_step: bool = False) -> Tensor:
        """The mask [B, K, 1, slots] after chosen [B, K, T], or [B, K, T + 1, slots] from the start."""
        taken = chosen.shape[-1]
        steps = torch.arange(0 if every_step else taken, taken + 1, device=chosen.device)
        size = self.group_size or taken + 1
        grouped = functional.pad(chosen, (0, size - taken % size), value=-1).unflatten(-1, (-1, size))
        first = first_steps(grouped if every_step else grouped[..., -1:, :], items)
        first = first[:, :, steps // size] if first.shape[2] > 1 else first
        lengths, steps = lengths[:, None, None, None], steps[:, None]
        free = (first >= steps % size) & (torch.arange(items, device=chosen.device) < lengths)
        if not self.end_token:
            return free
        may_end = steps % (self.group_size or 1) == 0
        return torch.cat([free & (steps < self.most_steps(lengths)), may_end.expand(*free.shape[:3], 1)], -1)


def narrowed(mask: Tensor, allowed: Allowed | None, chosen: Tensor) -> Tensor:
    """The mask [B, beams, slots], less what `allowed` rules out after `chosen`."""
    if allowed is None:
        return mask
    further = allowed(chosen)
    try:
        checks.check_mask(further, "x", mask)
    except (TypeError, ValueError) as error:
        raise type(error)(f"allowed must return a mask [B, beams, {mask.shape[-1]}]; its {error}") from None
    return mask & further


def bearings(
    points: Tensor, chosen: Tensor, count: int, end_token: bool, *, every_step: bool = False
) -> Tensor:
    """How each slot lies from each of the last `count` choices, oldest first: a unit vector, and log(distance) / 4.

    points [B, n, d] and chosen [B, K, T] give [B, K, 1 or T + 1, slots, count · (d + 1)], zero for choices not yet
    made. The end token lies where the sequence began, as it closes a cycle.
    """
    points = points.to(torch.promote_types(points.dtype, torch.float32))

    def at(index: Tensor) -> Tensor:
        rows = index.clamp(0, points.shape[1] - 1).flatten(1)[..., None]
        return points.take_along_dim(rows, 1).view(*index.shape, points.shape[2], 1)

    recent = functional.pad(chosen, (count, 0), value=-1).unfold(-1, count, 1)
    recent = recent if every_step else recent[:, :, -1:]
    places = points.mT[:, None].expand(-1, chosen.shape[1], -1, -1)  # slots last, so that torch vectorises
    if end_token:
        places = torch.cat([places, at(functional.pad(chosen, (0, 1))[..., 0])], -1)
    offsets = places.contiguous()[:, :, None, None] - at(recent)
    squared = offsets.square().sum(-2, keepdim=True) + 1e-14
    seen = torch.cat([offsets * squared.rsqrt(), squared.log() / 8], -2)
    return torch.where(recent[..., None, None] >= 0, seen, 0).flatten(3, 4).mT
