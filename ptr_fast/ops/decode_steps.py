"""Beams, samples and scheduled sampling, step by step, for any decoder that chooses under `Rules`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from ptr_fast.ops import checks
from ptr_fast.ops.beam_search import beam_search
from ptr_fast.ops.decode_rules import Allowed, Rules, narrowed
from ptr_fast.ops.sample import draw_uniforms, sample_at


class Decoder(NamedTuple):
    # (what was fed so far [B, K, t], state with B * K rows, open slots, those of them that are allowed)
    # -> (log-probabilities [B, K, slots], state)
    step: Callable[[Tensor, Any, Tensor, Tensor], tuple[Tensor, Any]]
    state: Any  # before the first step, with B rows
    rules: Rules
    lengths: Tensor  # [B]
    items: int


class Search(NamedTuple):
    width: int  # beams or samples
    results: int  # how many of them are wanted
    uniforms: Tensor | None  # [steps, B, width] to sample, None for a beam
    temperature: float
    allowed: Allowed | None


def search_for(
    x: Tensor,
    rules: Rules,
    beam: int,
    n_best: int,
    sample: bool,
    num_samples: int,
    temperature: float,
    allowed: Allowed | None,
    generator: torch.Generator | None,
) -> Search:
    """Checks the options of `decode` over x [B, n, d]."""
    beam, n_best = checks.check_count("beam", beam), checks.check_count("n_best", n_best)
    num_samples = checks.check_count("num_samples", num_samples)
    if n_best > beam:
        raise ValueError(f"n_best is {n_best}, but must be at most beam, {beam}")
    if (sample and beam > 1) or (not sample and num_samples > 1):
        raise ValueError("use either beam and n_best, or sample=True and num_samples")
    (batch, items, _), (width, results) = x.shape, (num_samples, num_samples) if sample else (beam, n_best)
    if width * (items + rules.end_token) > checks.MOST_POSITIONS:
        raise ValueError(
            f"{width:,} beams or samples of {items:,} items are too many: the product may be at most 2³¹ - 1"
        )
    steps = rules.most_steps(items) + rules.end_token
    uniforms = draw_uniforms((steps, batch, width), x.device, generator) if sample else None
    return Search(width, results, uniforms, checks.check_temperature(temperature), allowed)


def decode_by_steps(decoder: Decoder, search: Search) -> tuple[Tensor, Tensor]:
    """Beams, best first, or samples: indices [B, results, most steps] padded with -1, and log_prob [B, results]."""
    rules, lengths, items = decoder.rules, decoder.lengths, decoder.items
    most_steps = rules.most_steps(items)
    if items == 0 or len(lengths) == 0:
        log_prob = torch.zeros(len(lengths), search.results, device=lengths.device)
        log_prob[:, 1:] = -math.inf if search.uniforms is None else 0
        return lengths.new_empty(len(lengths), search.results, most_steps), log_prob
    indices, log_prob = _beams(decoder, search) if search.uniforms is None else _samples(decoder, search)
    indices = functional.pad(indices, (0, most_steps - indices.shape[-1]), value=-1)
    within = torch.arange(most_steps, device=lengths.device) < rules.most_steps(lengths)[:, None, None]
    return torch.where(within & (indices < items) & (log_prob != -math.inf)[..., None], indices, -1), log_prob


def own_choices(decoder: Decoder, target: Tensor, own: Tensor) -> Tensor:
    """target [B, T], with the decoder's best item wherever `own` is True. Later steps read that item.

    What is open still follows the target, which could otherwise become impossible.
    """
    masks = decoder.rules.open_slots(target[:, None], decoder.lengths, decoder.items, every_step=True)
    fed, state = target[:, None].clone(), decoder.state
    for step in range(target.shape[1]):
        log_probs, state = decoder.step(fed[..., :step], state, masks[:, :, step], masks[:, :, step])
        best = log_probs[..., : decoder.items].argmax(-1)
        fed[..., step] = torch.where(own[:, step, None], best, fed[..., step])
    return fed[:, 0]


def _next(decoder: Decoder, chosen: Tensor, state: Any, allowed: Allowed | None) -> tuple[Tensor, Any]:
    """Without an end token, an instance that has run out of items goes on choosing item 0 at no cost."""
    mask = decoder.rules.open_slots(chosen, decoder.lengths, decoder.items)[:, :, 0]
    log_probs, state = decoder.step(chosen, state, mask, narrowed(mask, allowed, chosen))
    if not decoder.rules.end_token:
        idle = torch.where(torch.arange(decoder.items, device=mask.device) == 0, 0.0, -math.inf)
        log_probs = torch.where(chosen.shape[-1] < decoder.lengths[:, None, None], log_probs, idle)
    return log_probs, state


def _with(decoder: Decoder, chosen: Tensor, tokens: Tensor) -> Tensor:
    """chosen [B, K, t] and then tokens [B, K], with -1 for the end and for idling."""
    real = (tokens < decoder.items) & (chosen.shape[-1] < decoder.rules.most_steps(decoder.lengths)[:, None])
    return torch.cat([chosen, torch.where(real, tokens, -1)[..., None]], -1)


def _beams(decoder: Decoder, search: Search) -> tuple[Tensor, Tensor]:
    rules, batch = decoder.rules, len(decoder.lengths)

    def step(tokens: Tensor, carried: tuple[Any, Tensor | None]) -> tuple[Tensor, tuple[Any, Tensor]]:
        (state, before), tokens = carried, tokens.view(batch, search.width)
        if before is None:
            chosen = tokens.new_empty(*tokens.shape, 0)
        else:
            chosen = _with(decoder, before.unflatten(0, tokens.shape), tokens)
        log_probs, state = _next(decoder, chosen, state, search.allowed)
        return log_probs.flatten(0, 1), (state, chosen.flatten(0, 1))

    found = beam_search(
        step,
        (decoder.state, None),
        start=torch.zeros_like(decoder.lengths),
        width=search.width,
        max_steps=rules.most_steps(decoder.items) + rules.end_token,
        end=decoder.items if rules.end_token else None,
        n_best=search.results,
    )
    return found.indices.view(batch, search.results, -1), found.log_prob.view(batch, search.results)


def _samples(decoder: Decoder, search: Search) -> tuple[Tensor, Tensor]:
    assert search.uniforms is not None
    state = pytree.tree_map(lambda t: t.repeat_interleave(search.width, 0), decoder.state)
    chosen = decoder.lengths.new_empty(len(decoder.lengths), search.width, 0)
    ended, log_probs = torch.zeros_like(search.uniforms[0], dtype=torch.bool), []
    for uniform in search.uniforms:
        distribution, state = _next(decoder, chosen, state, search.allowed)
        tokens, log_prob = sample_at(distribution, None, uniform)
        chosen = _with(decoder, chosen, tokens.masked_fill(ended, -1))
        log_probs.append(log_prob.masked_fill(ended, 0))
        ended = ended | (tokens == decoder.items)
        if decoder.rules.end_token and ended.all():
            break
    return chosen, torch.stack(log_probs).sum(0)
