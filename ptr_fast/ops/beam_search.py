"""Beam search over any model that can take one step."""

import copy
import dataclasses
import gc
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ptr_fast.ops import checks
from ptr_fast.ops.beam_step import beam_step
from ptr_fast.ops.prepare_keys import PreparedKeys

# What a state may hold that is the same for all beams, whatever is inside.
_SHARED = (
    types.NoneType,
    int,
    float,
    str,
    type,
    types.FunctionType,
    types.ModuleType,
    torch.nn.Module,
    PreparedKeys,
)


class BeamResult(NamedTuple):
    """Shapes are for n_best=1; more results add a dimension after B, best first."""

    indices: Tensor  # [B, steps]: the tokens after `start`, with `end`, then -1
    log_prob: Tensor  # [B]: -inf, with no tokens, where the search found fewer than n_best
    score: Tensor  # [B]: log_prob / length ** length_penalty
    finished: Tensor  # [B]: whether it reached `end`, rather than being cut off by max_steps


class _Hypotheses(NamedTuple):
    """[B, count] each. A hypothesis is found again from its length and its rank at its last step."""

    score: Tensor
    log_prob: Tensor
    length: Tensor
    rank: Tensor

    def best_with(self, others: "_Hypotheses", order: Tensor) -> "_Hypotheses":
        return _Hypotheses(*(torch.cat(pair, 1).gather(1, order) for pair in zip(self, others, strict=True)))


def beam_search(
    step: Callable[[Tensor, Any], tuple[Tensor, Any]],
    state: Any,
    *,
    start: int | Tensor,
    width: int,
    max_steps: int,
    end: int | None = None,
    length_penalty: float = 0.0,
    n_best: int = 1,
) -> BeamResult:
    """Searches for the most probable token sequences of `step(tokens, state) -> (log_probs, state)`.

    `start` is the first token, or one for each of the B inputs. `state` is any nest of tuples, lists, dicts and
    dataclasses, whose tensors have B rows. `step` sees B * width rows, each input's beams side by side: it
    takes tokens [B * width] and returns log_probs [B * width, tokens], with -inf for what may not follow. The
    state's rows follow the surviving beams. Tensors without dimensions and all other leaves pass unchanged;
    keep what beams share, such as prepared keys, there or in a closure.

    Sequences that reach `end` rank before those that `max_steps` cuts off.
    """
    width, max_steps = checks.check_count("width", width), checks.check_count("max_steps", max_steps)
    if checks.check_count("n_best", n_best) > width:
        raise ValueError(f"n_best is {n_best}, but must be at most the width, {width}")
    if not math.isfinite(length_penalty):
        raise ValueError(f"length_penalty is {length_penalty}, but must be a finite number")
    tokens = _start_tokens(start, state)
    batch, device = tokens.shape[0], tokens.device
    first_rows = torch.arange(batch, device=device)[:, None]
    rows, row_count = first_rows.expand(batch, width), batch
    tokens, first_rows = tokens[:, None].expand(batch, width), first_rows * width

    ranks = torch.arange(width, device=device).expand(batch, width)
    scores = torch.where(ranks == 0, 0.0, -math.inf).float()
    nothing = torch.full((batch, n_best), -math.inf, dtype=torch.float32, device=device)
    ended = _Hypotheses(nothing, nothing, torch.zeros_like(ranks[:, :n_best]), ranks[:, :n_best])
    trail: list[tuple[Tensor, Tensor]] = []

    def hypotheses(log_probs: Tensor) -> _Hypotheses:
        length = len(trail)
        return _Hypotheses(
            log_probs / length**length_penalty, log_probs, torch.full_like(ranks, length), ranks
        )

    for _ in range(max_steps):
        log_probs, state = step(tokens.flatten(), _select_rows(state, rows.flatten(), row_count))
        row_count = batch * width
        _check_step(log_probs, row_count, end)
        scores, parent, token = beam_step(scores, log_probs.unflatten(0, (batch, width)), width)
        parent = parent.clamp_min(0)
        trail.append((parent, token))
        # An empty beam copies the best one, so that the model sees only what it could have produced.
        rows, tokens = first_rows + parent, torch.where(token < 0, token[:, :1], token).clamp_min(0)
        if end is None:
            continue
        ending = token == end
        found = hypotheses(scores.masked_fill(~ending, -math.inf))
        ended = ended.best_with(found, _best_first(torch.cat([ended.score, found.score], 1))[:, :n_best])
        scores = scores.masked_fill(ending, -math.inf)
        # Log-probabilities only fall, so this is the best score that any open sequence can still reach.
        reach = scores.amax(1) / (max_steps if length_penalty > 0 else len(trail) + 1) ** length_penalty
        settled = reach <= ended.score[:, -1]
        scores = scores.masked_fill(settled[:, None], -math.inf)
        if not torch.compiler.is_compiling() and settled.all():
            break

    cut_off = hypotheses(scores)
    missing = torch.cat([ended.score, cut_off.score], 1) == -math.inf
    order = _best_first((~missing).int())[:, :n_best]
    best = ended.best_with(cut_off, order)
    real = best.log_prob != -math.inf
    result = BeamResult(
        _trace_back(trail, best.length * real, best.rank), best.log_prob, best.score, real & (order < n_best)
    )
    return result if n_best > 1 else BeamResult(*(field.squeeze(1) for field in result))


def _best_first(scores: Tensor) -> Tensor:
    return scores.sort(dim=1, descending=True, stable=True).indices


def _map_rows(function: Callable[[Tensor], Tensor], state: Any) -> Any:
    """The state with `function` applied to each tensor that has rows."""

    def mapped(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return function(leaf) if leaf.ndim else leaf
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            leaf = copy.copy(leaf)
            for field in dataclasses.fields(leaf):
                object.__setattr__(leaf, field.name, _map_rows(function, getattr(leaf, field.name)))
        elif not isinstance(leaf, _SHARED) and _holds_tensors(leaf):
            raise TypeError(
                f"state holds a {type(leaf).__name__}, whose tensors cannot follow the beams: "
                "use a tuple, list, dict or dataclass, or a closure for what all beams share"
            )
        return leaf

    return pytree.tree_map(mapped, state)


def _holds_tensors(holder: Any) -> bool:
    seen, waiting = set(), [holder]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Tensor) and item.ndim:
            return True
        if id(item) not in seen and not isinstance(item, _SHARED):
            seen.add(id(item))
            waiting += gc.get_referents(item)
    return False


def _start_tokens(start: int | Tensor, state: Any) -> Tensor:
    if isinstance(start, Tensor) and start.ndim > 0:
        checks.check_index_dtype("start", start.dtype)
        if start.ndim != 1:
            raise ValueError(f"start has shape {list(start.shape)}, but must be [B] or a single integer")
        return start.long()
    tensors = []

    def note(tensor: Tensor) -> Tensor:
        tensors.append(tensor)
        return tensor

    _map_rows(note, state)
    like = tensors[0] if tensors else torch.empty(1)
    return like.new_full(like.shape[:1], checks.check_count("start", start, 0), dtype=torch.int64)


def _select_rows(state: Any, rows: Tensor, row_count: int) -> Any:
    def select(tensor: Tensor) -> Tensor:
        if tensor.shape[0] != row_count:
            raise ValueError(
                f"a tensor in state has shape {list(tensor.shape)}, but its first dimension must be {row_count}"
            )
        return tensor.index_select(0, rows.to(tensor.device))

    return _map_rows(select, state)


def _check_step(log_probs: Any, rows: int, end: int | None) -> None:
    checks.check_floats("the log_probs that step returned", log_probs)
    if log_probs.ndim != 2 or log_probs.shape[0] != rows:
        raise ValueError(
            f"step returned log_probs of shape {list(log_probs.shape)}, but must return [{rows}, tokens]"
        )
    if end is not None and not 0 <= end < log_probs.shape[1]:
        raise ValueError(f"end is {end}, but must be one of the {log_probs.shape[1]} tokens that step scores")


def _trace_back(trail: list[tuple[Tensor, Tensor]], length: Tensor, rank: Tensor) -> Tensor:
    columns = []
    for position in reversed(range(len(trail))):
        parent, token = trail[position]
        within = position < length
        columns.append(torch.where(within, token.gather(1, rank), -1))
        rank = torch.where(within, parent.gather(1, rank), rank)
    return torch.stack(columns[::-1], -1)
