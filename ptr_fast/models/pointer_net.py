"""The pointer network of Vinyals, Fortunato and Jaitly (2015), with the glimpses and clipping of Bello and others."""

from typing import Any

import torch
from torch import Tensor, nn

from ptr_fast.models.encoders import encoder_named
from ptr_fast.models.index_model import IndexModel, Instances, checked_rules
from ptr_fast.ops import additive_attention, checks, pointer_cross_entropy, prepare_keys
from ptr_fast.ops import decode as decoding
from ptr_fast.ops.decode_rules import bearings
from ptr_fast.ops.decode_steps import Decoder, Search


class Attention(nn.Module):
    def __init__(self, size: int, features: int = 0) -> None:
        super().__init__()
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size, bias=False)
        self.v = nn.Parameter(torch.empty(size).uniform_(-(size**-0.5), size**-0.5))
        self.feature_weight = nn.Parameter(torch.empty(features, size).uniform_(-1, 1)) if features else None

    def over(self, slots: Tensor) -> decoding.Attention:
        return decoding.Attention(
            self.query.weight, self.query.bias, self.v, self.key(slots), self.feature_weight
        )


class PointerNet(IndexModel):
    """Points at one item of its input after another: by default at each exactly once.

    encoder is "lstm", "bilstm" or "transformer", with `layers` layers (3 for a transformer, else 1) and, for a
    transformer, `heads` heads. Before pointing, the decoder attends to the open items `glimpses` times. clip bounds the
    logits by clip * tanh. With end_token, the model decides when to stop. With group_size too, it points in groups
    such as triples, at most groups_per_item * n of them, and an item may come again in another group. With relative,
    attention also sees in which direction and how far each item lies from that many of the last choices.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int = 128,
        *,
        encoder: str = "lstm",
        glimpses: int = 0,
        clip: float | None = None,
        layers: int | None = None,
        heads: int = 4,
        end_token: bool = False,
        group_size: int | None = None,
        groups_per_item: int = 2,
        relative: int = 0,
    ) -> None:
        input_size, heads = checks.check_count("input_size", input_size), checks.check_count("heads", heads)
        hidden_size = checks.check_count("hidden_size", hidden_size)
        layers = checks.check_count(
            "layers", (3 if encoder == "transformer" else 1) if layers is None else layers
        )
        rules = checked_rules(end_token, group_size, groups_per_item)
        super().__init__(
            input_size, hidden_size, encoder_named(encoder, input_size, hidden_size, layers, heads), rules
        )
        self.glimpses, self.clip = checks.check_count("glimpses", glimpses, 0), checks.check_clip(clip)
        self.relative = checks.check_count("relative", relative, 0)
        self._architecture = {
            "input_size": input_size,
            "hidden_size": hidden_size,
            "encoder": encoder,
            "layers": layers,
            "heads": heads,
            "end_token": rules.end_token,
            "group_size": rules.group_size or None,
            "groups_per_item": rules.groups_per_item,
            "relative": self.relative,
        }
        features = self.relative * (input_size + 1)
        self.glimpse = Attention(hidden_size, features) if glimpses else None
        self.pointer = Attention(hidden_size, features)
        self.end = nn.Parameter(torch.empty(hidden_size).uniform_(-1, 1)) if end_token else None

    @property
    def config(self) -> dict[str, Any]:
        return {**self._architecture, "glimpses": self.glimpses, "clip": self.clip or None}

    def _search(self, instances: Instances, search: Search) -> tuple[Tensor, Tensor]:
        return decoding.decode(self._network(instances), search)

    def _stepwise(self, instances: Instances, temperature: float) -> Decoder:
        return decoding.stepwise(self._network(instances), temperature)

    def _slots(self, items: Tensor) -> Tensor:
        return items if self.end is None else torch.cat([items, self.end.expand(len(items), 1, -1)], 1)

    def _network(self, instances: Instances) -> decoding.Network:
        encoded, slots = instances.encoded, self._slots(instances.encoded.items)
        return decoding.Network(
            encoded.decoder_inputs,
            self.first_input,
            encoded.summary,
            *self._cell(),
            self.pointer.over(slots),
            None if self.glimpse is None else self.glimpse.over(slots),
            0 if self.glimpse is None else self.glimpses,
            checks.check_clip(self.clip),
            None if instances.real is None else instances.lengths,
            self.rules,
            self.relative,
            instances.x if self.relative else None,
        )

    def _cross_entropies(
        self,
        instances: Instances,
        hidden: Tensor,
        target: Tensor,
        fed: Tensor,
        mask: Tensor | None,
        temperature: float,
    ) -> Tensor:
        (x, encoded, lengths, real), rules, glimpse = instances, self.rules, self.glimpse
        slots, query, seen = self._slots(encoded.items), hidden, None
        if self.relative:
            seen = bearings(x, fed, self.relative, rules.end_token, every_step=True).to(x.dtype)
        # Where it can, the kernel keeps track of what is taken, and no mask of T · n is built.
        needs_mask = bool(rules.group_size) or glimpse is not None
        if needs_mask:
            open_slots = rules.open_slots(target[..., :-1], lengths, x.shape[1], every_step=True)
        elif real is not None:
            open_slots = nn.functional.pad(real, (0, int(rules.end_token)), value=True)[:, None, None]
        else:
            open_slots = None
        if glimpse is not None:
            keys = prepare_keys(glimpse.key(slots)[:, None])
            options: Any = {"features": seen, "feature_weight": glimpse.feature_weight}
            for _ in range(self.glimpses):
                mean = additive_attention(glimpse.query(query), keys, keys, glimpse.v, open_slots, **options)
                query = hidden + mean[0]
        return pointer_cross_entropy(
            self.pointer.query(query),
            self.pointer.key(slots)[:, None],
            self.pointer.v,
            target,
            open_slots if mask is None else mask if open_slots is None else mask & open_slots,
            no_repeat=not needs_mask,
            reduction="none",
            features=seen,
            feature_weight=self.pointer.feature_weight,
            clip=self.clip,
            temperature=temperature,
        )
