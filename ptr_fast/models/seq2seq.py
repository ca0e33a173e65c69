"""The two baselines of Vinyals, Fortunato and Jaitly (2015), which name positions instead of pointing at them."""

from typing import Any

import torch
from torch import Tensor, nn

from ptr_fast.models.encoders import encoder_named
from ptr_fast.models.index_model import IndexModel, Instances, Lengths, checked_rules
from ptr_fast.models.pointer_net import Attention
from ptr_fast.ops import additive_attention, checks, masked_log_softmax, prepare_keys
from ptr_fast.ops.attend import Keys
from ptr_fast.ops.decode import advance_cell, last_input
from ptr_fast.ops.decode_steps import Decoder


class Seq2Seq(IndexModel):
    """An LSTM encoder and decoder under a softmax with one output for each position, so it serves only `items` items.

    With attention, the softmax also reads a weighted mean of the encoder's states. The rest is as in PointerNet.
    """

    def __init__(
        self,
        input_size: int,
        items: int,
        hidden_size: int = 128,
        *,
        attention: bool = False,
        end_token: bool = False,
        group_size: int | None = None,
        groups_per_item: int = 2,
    ) -> None:
        input_size, items = checks.check_count("input_size", input_size), checks.check_count("items", items)
        hidden_size = checks.check_count("hidden_size", hidden_size)
        rules = checked_rules(end_token, group_size, groups_per_item)
        super().__init__(input_size, hidden_size, encoder_named("lstm", input_size, hidden_size, 1, 1), rules)
        self.items = items
        self._config = {
            "input_size": input_size,
            "items": items,
            "hidden_size": hidden_size,
            "attention": bool(attention),
            "end_token": rules.end_token,
            "group_size": rules.group_size or None,
            "groups_per_item": rules.groups_per_item,
        }
        self.attention = Attention(hidden_size) if attention else None
        self.output = nn.Linear(hidden_size * (2 if attention else 1), items + rules.end_token)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self._config)

    def _encode(self, x: Tensor, lengths: Lengths) -> Instances:
        if x.shape[1] != self.items or (
            lengths is not None and (torch.as_tensor(lengths) != self.items).any()
        ):
            raise ValueError(
                f"this sequence-to-sequence model serves only inputs of exactly {self.items} items, "
                "the number that it was trained on; a PointerNet serves any number"
            )
        return super()._encode(x, None)

    def _keys(self, states: Tensor) -> Keys:
        return states if self.attention is None else prepare_keys(self.attention.key(states))

    def _log_probs(
        self, hidden: Tensor, keys: Keys, states: Tensor, mask: Tensor, temperature: float
    ) -> Tensor:
        """hidden [B, K, H] and mask [B, K, slots]."""
        if self.attention is not None:
            context, _ = additive_attention(self.attention.query(hidden), keys, states, self.attention.v)
            hidden = torch.cat([hidden, context], -1)
        logits = self.output(hidden)
        return masked_log_softmax(
            logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature, mask
        )

    def _stepwise(self, instances: Instances, temperature: float) -> Decoder:
        (states, summary, inputs), cell = instances.encoded, self._cell()
        keys = self._keys(states)

        def step(fed: Tensor, state: Any, _: Tensor, choices: Tensor) -> tuple[Tensor, Any]:
            state = advance_cell(state, last_input(inputs, self.first_input, fed), *cell)
            return self._log_probs(
                state[0].unflatten(0, fed.shape[:2]), keys, states, choices, temperature
            ), state

        return Decoder(step, (summary, summary), self.rules, instances.lengths, self.items)

    def _cross_entropies(
        self,
        instances: Instances,
        hidden: Tensor,
        target: Tensor,
        fed: Tensor,
        mask: Tensor | None,
        temperature: float,
    ) -> Tensor:
        states = instances.encoded.items
        choices = self.rules.open_slots(target[..., :-1], instances.lengths, self.items, every_step=True)
        choices = (choices if mask is None else choices & mask).flatten(1, 2)
        log_probs = self._log_probs(
            hidden.flatten(1, 2), self._keys(states), states, choices, checks.check_temperature(temperature)
        )
        losses = nn.functional.nll_loss(
            log_probs.flatten(0, 1), target.flatten().clamp_min(-1), ignore_index=-1, reduction="none"
        )
        return losses.view(target.shape)
