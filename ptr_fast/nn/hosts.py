"""Forward passes for other libraries' layers. `fuse` puts each class here in front of its host's class.

An adapter reads the weights of some sublayers instead of calling them. Where somebody has hooked or replaced one of
those (pruning, LoRA, quantization), it hands the call to the host's own forward.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.nn.location import filtered
from ptr_fast.nn.stored_keys import StoredKeys, watched
from ptr_fast.nn.sublayers import is_plain, is_plain_host, is_plain_product
from ptr_fast.ops.attend import Keys, first_steps
from ptr_fast.ops.summed_gradient import RepeatedArgument

State = tuple[Tensor, Tensor]


class Adapter:
    replaces: tuple[str, ...] = ("forward",)  # the host's methods that no longer run
    host_calls: tuple[str, ...] = ()  # names that tell the host's known forward from another release's

    def _start(self) -> None:
        self._fused_keys, self._fused_values = StoredKeys(), RepeatedArgument()

    def _stop(self) -> None:
        del self._fused_keys, self._fused_values

    def _attend(self, query: Tensor, keys: Keys, values: Tensor, v: Any, mask: Tensor, **options: Any) -> Any:
        return ops.additive_attention(
            query,
            keys,
            self._fused_values(values),
            v.weight,  # [1, H]: one head for all
            mask,
            need_weights=True,
            **options,
        )


class Rl4coAttention(Adapter):
    def forward(self: Any, query: Tensor, ref: Tensor) -> tuple[Tensor, Tensor]:
        if not is_plain(self.project_ref, nn.Conv1d):
            return super().forward(query, ref)  # type: ignore[misc]
        keys = self._keys(ref)
        scores = ops.additive_scores(self.project_query(query), keys, self.v)
        return keys.transpose(1, 2), self.C * scores.tanh() if self.use_tanh else scores

    def _keys(self: Any, ref: Tensor) -> Tensor:
        return functional.linear(ref, self.project_ref.weight.squeeze(2), self.project_ref.bias).transpose(
            0, 1
        )


class Rl4coDecoder(Adapter):
    """Projects the keys once rather than at every step, and scores only the cities still open.

    Tours are chosen without gradients. Where those are needed, one pass then scores all the steps together.
    """

    replaces = ("forward", "recurrence", "calc_logits", "update_mask")
    host_calls = ("recurrence", "decode_logprobs", "gather_by_index")

    def forward(
        self: Any,
        decoder_input: Tensor,
        embedded_inputs: Tensor,
        hidden: State,
        context: Tensor,
        decode_type: str = "sampling",
        eval_tours: Tensor | None = None,
    ) -> tuple[tuple[Tensor, Tensor], State]:
        greedy = "greedy" in decode_type
        if not (self._is_standard() and (greedy or "sampling" in decode_type)):
            return super().forward(decoder_input, embedded_inputs, hidden, context, decode_type, eval_tours)  # type: ignore[misc]
        keys = [ops.prepare_keys(layer._keys(context)) for layer in (self.glimpse, self.pointer)]
        if eval_tours is None:
            with torch.no_grad():
                chosen = self._choose(decoder_input, embedded_inputs, hidden, keys, greedy)
            if not torch.is_grad_enabled():
                return chosen
            eval_tours = chosen[0][1]
            if not torch.compiler.is_compiling():
                # Older releases of torch would reuse the weights cast above, which pass on no gradient.
                torch.clear_autocast_cache()
        return self._follow(decoder_input, embedded_inputs, hidden, keys, eval_tours)

    def _is_standard(self: Any) -> bool:
        return is_plain(self.lstm, nn.LSTMCell) and all(
            is_plain(layer, Rl4coAttention)
            and is_plain(layer.project_ref, nn.Conv1d)
            and is_plain(layer.project_query, nn.Linear)
            and (not layer.use_tanh or (isinstance(layer.C, float | int) and layer.C > 0))
            for layer in (self.glimpse, self.pointer)
        )

    def _choose(self: Any, x: Tensor, inputs: Tensor, state: State, keys: Any, greedy: bool) -> Any:
        cities, batch, _ = inputs.shape
        mask, instances = x.new_ones(batch, cities, dtype=torch.bool), torch.arange(batch, device=x.device)
        log_probs, tour = [], []
        for _ in range(cities):
            state = self.lstm(x, state)
            choices = self._point(state[0], keys, mask)
            # Drawn as the host draws, so that a seed gives the same tours.
            city = choices.argmax(1, keepdim=True) if greedy else torch.multinomial(choices.exp(), 1)
            log_probs.append(choices.gather(1, city))
            tour.append(city)
            mask, x = mask.scatter(1, city, False), inputs[city[:, 0], instances]
        return (torch.cat(log_probs, 1), torch.cat(tour, 1)), state

    def _follow(self: Any, first: Tensor, inputs: Tensor, state: State, keys: Any, tours: Tensor) -> Any:
        cities, _, width = inputs.shape
        tours, queries = tours[:, :cities].clone(), []
        for x in (first, *inputs.gather(0, tours.t()[:-1, :, None].expand(-1, -1, width))):
            state = self.lstm(x, state)
            queries.append(state[0])
        mask = first_steps(tours, cities)[:, None] >= torch.arange(cities, device=tours.device)[:, None]
        choices = self._point(torch.stack(queries, 1), keys, mask)
        return (choices.gather(2, tours[..., None]).squeeze(2), tours), state

    def _point(self: Any, query: Tensor, keys: Any, mask: Tensor) -> Tensor:
        glimpse, pointer = self.glimpse, self.pointer
        for _ in range(self.num_glimpses):
            query, _ = ops.additive_attention(
                glimpse.project_query(query),
                keys[0],
                keys[0],
                glimpse.v,
                mask if self.mask_glimpses else None,
                clip=glimpse.C if glimpse.use_tanh else None,
            )
        log_probs = ops.pointer_log_probs(
            pointer.project_query(query),
            keys[1],
            pointer.v,
            mask if self.mask_logits else None,
            clip=pointer.C if pointer.use_tanh else None,
        )
        return log_probs if self.mask_logits else torch.where(mask, log_probs, -math.inf)


class SpeechBrainContent(Adapter):
    precomputed_enc_h = watched("precomputed_enc_h")

    def forward(self: Any, enc_states: Tensor, enc_len: Tensor, dec_states: Tensor) -> tuple[Tensor, Tensor]:
        if not self._is_standard():
            return super().forward(enc_states, enc_len, dec_states)  # type: ignore[misc]
        keys = self._fused_keys.for_step(self, "precomputed_enc_h")
        if keys is None:
            self._remember(enc_states, enc_len)
            keys = self._fused_keys.for_step(self, "precomputed_enc_h")
        context, weights = self._step(self.mlp_dec(dec_states), keys, enc_states)
        return self.mlp_out(context), weights

    def _is_standard(self: Any) -> bool:
        scaling = self.scaling
        return (
            isinstance(scaling, float | int)
            and scaling > 0
            and is_plain_product(self.mlp_attn)
            and is_plain(self.softmax, nn.Softmax)
        )

    def _remember(self: Any, enc_states: Tensor, enc_len: Tensor) -> None:
        self._fused_keys.project(self, "precomputed_enc_h", self.mlp_enc, enc_states)
        positions = torch.arange(enc_states.shape[1], device=enc_len.device, dtype=enc_len.dtype)
        self.mask = (positions < enc_len.unsqueeze(1)).to(enc_states.device, enc_len.dtype)

    def _step(self: Any, query: Tensor, keys: Keys, values: Tensor, **features: Any) -> Any:
        mask, temperature = self.mask.bool(), 1 / self.scaling
        return self._attend(query, keys, values, self.mlp_attn, mask, temperature=temperature, **features)


class SpeechBrainLocation(SpeechBrainContent):
    def _is_standard(self: Any) -> bool:
        return super()._is_standard() and is_plain(self.mlp_loc, nn.Linear)

    def _remember(self: Any, enc_states: Tensor, enc_len: Tensor) -> None:
        super()._remember(enc_states, enc_len)
        self._fused_keys.forget()  # with features, the kernels have no use for exponentials
        self.prev_attn = self.mask * (1 / enc_len.float()).unsqueeze(1)

    def _step(self: Any, query: Tensor, keys: Keys, values: Tensor, **_: Any) -> Any:
        dense = self.mlp_loc
        context, weights = super()._step(
            query if dense.bias is None else query + dense.bias,
            keys,
            values,
            features=filtered(self.conv_loc, self.prev_attn.unsqueeze(1)),
            feature_weight=dense.weight.t(),
        )
        self.prev_attn = weights.detach()
        return context, weights


class TorchaudioTacotron(Adapter):
    replaces = ("forward", "_get_alignment_energies")
    _location_class = "torchaudio.models.tacotron2._LocationLayer"

    def forward(
        self: Any,
        attention_hidden_state: Tensor,
        memory: Tensor,
        processed_memory: Tensor,
        attention_weights_cat: Tensor,
        mask: Tensor,
    ) -> tuple[Tensor, Tensor]:
        location = self.location_layer
        parts = self._parts(location) if is_plain_host(location, self._location_class) else None
        if not (
            parts
            and self.score_mask_value == -math.inf
            and is_plain_product(parts[0])
            and is_plain_product(parts[1])
        ):
            return super().forward(  # type: ignore[misc]
                attention_hidden_state, memory, processed_memory, attention_weights_cat, mask
            )
        v, dense, filters = parts
        return self._attend(
            self.query_layer(attention_hidden_state),
            self._fused_keys.summed(processed_memory),
            memory,
            v,
            ~mask,
            features=filtered(filters, attention_weights_cat),
            feature_weight=dense.weight.t(),
        )

    def _parts(self: Any, location: Any) -> tuple[Any, Any, Any] | None:
        return self.v, location.location_dense, location.location_conv


class SpeechBrainTacotron(TorchaudioTacotron):
    replaces = ("forward", "get_alignment_energies")
    _location_class = "speechbrain.lobes.models.Tacotron2.LocationLayer"

    def _parts(self: Any, location: Any) -> tuple[Any, Any, Any] | None:
        v, dense, filters = self.v, location.location_dense, location.location_conv
        linear = "speechbrain.lobes.models.Tacotron2.LinearNorm"
        if not (is_plain_host(v, linear) and is_plain_host(dense, linear)):
            return None
        wraps_conv = is_plain_host(filters, "speechbrain.lobes.models.Tacotron2.ConvNorm")
        return v.linear_layer, dense.linear_layer, filters.conv if wraps_conv else filters


class JoeyBahdanau(Adapter):
    replaces = ("forward", "compute_proj_keys")
    proj_keys = watched("proj_keys")

    def compute_proj_keys(self: Any, keys: Tensor) -> None:
        self._fused_keys.project(self, "proj_keys", self.key_layer, keys)

    def forward(self: Any, query: Tensor, mask: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        keys = self._fused_keys.for_step(self, "proj_keys")
        if keys is None or not is_plain_product(self.energy_layer):
            return super().forward(query, mask, values)  # type: ignore[misc]
        self._check_input_shapes_forward(query=query, mask=mask, values=values)
        self.compute_proj_query(query)
        keep = mask if mask.dtype == torch.bool else mask > 0
        return self._attend(self.proj_query, keys, values, self.energy_layer, keep)


ADAPTERS: dict[str, type[Adapter]] = {
    "joeynmt.attention.BahdanauAttention": JoeyBahdanau,
    "rl4co.models.zoo.ptrnet.decoder.Decoder": Rl4coDecoder,
    "rl4co.models.zoo.ptrnet.decoder.SimpleAttention": Rl4coAttention,
    "speechbrain.lobes.models.Tacotron2.Attention": SpeechBrainTacotron,
    "speechbrain.nnet.attention.ContentBasedAttention": SpeechBrainContent,
    "speechbrain.nnet.attention.LocationAwareAttention": SpeechBrainLocation,
    "torchaudio.models.tacotron2._Attention": TorchaudioTacotron,
}
