"""A pointer network's decoding loop on CUDA: five launches a step, none of which waits, replayed as one graph."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from ptr_fast._extension import native
from ptr_fast.ops import dispatch
from ptr_fast.ops.attend import additive_attention, pointer_log_probs
from ptr_fast.ops.beam_step import beam_step
from ptr_fast.ops.sample import sample_at

if TYPE_CHECKING:
    from ptr_fast.ops.decode import Network

Results = Any  # a tuple of tensors
Work = Callable[..., Results]
Recorder = Callable[[Callable[[], Results]], tuple[Callable[[], None], Results]]

MOST_GRAPH_STEPS = 4096  # a graph takes memory and recording time for each step
MOST_GRAPHS = 4
PATIENCE = 64  # a graph that this many calls have not used may be dropped


def decode_on_cuda(network: "Network", width: int, temperature: float, uniforms: Tensor | None) -> Results:
    arguments = (network, width, temperature, uniforms)
    with torch.cuda.device(network.inputs.device):
        if network.inputs.shape[1] > MOST_GRAPH_STEPS or torch.cuda.is_current_stream_capturing():
            return decode_in_fused_steps(*arguments)
        # A graph's buffers are safe to reuse only in stream order, and it fixes how matrix products round.
        setting = (torch.cuda.current_stream(), _matmul_precision())
        return _graphs.run(decode_in_fused_steps, arguments, setting)


@torch.no_grad()
def decode_in_fused_steps(
    network: "Network", width: int, temperature: float, uniforms: Tensor | None
) -> Results:
    """As `decode.decode`, in float32."""
    network = pytree.tree_map_only(Tensor, lambda t: t.float() if t.is_floating_point() else t, network)
    with torch.autocast(network.inputs.device.type, enabled=False):
        return _decode(network, width, temperature, uniforms)


def _decode(network: "Network", width: int, temperature: float, uniforms: Tensor | None) -> Results:
    (batch, items, input_size), size = network.inputs.shape, network.summary.shape[1]
    pointer, glimpse = network.pointer, network.glimpse if network.glimpses else None
    positions = torch.arange(items, device=network.inputs.device)
    lengths = (
        positions.new_full((batch,), items) if network.lengths is None else network.lengths.clamp(0, items)
    )
    real = positions < lengths[:, None]
    if network.lengths is not None:  # an empty instance idles on item 0, which must be finite
        pointer = pointer._replace(keys=torch.where(real[..., None], pointer.keys, 0))
        glimpse = glimpse and glimpse._replace(keys=torch.where(real[..., None], glimpse.keys, 0))

    # One product of the hidden state gives both this step's first query and the next step's gates.
    item_weight, state_weight = network.cell_weight.split([input_size, size], 1)
    first = glimpse or pointer
    weight, bias = torch.cat([state_weight, first.weight]), torch.cat([network.cell_bias, first.bias])
    item_gates = functional.linear(network.inputs, item_weight).contiguous()
    site = dispatch.launch_site(positions)

    def advance(step: int, parent: Any, token: Any, table: Tensor, gates: Tensor, *state: Tensor) -> Results:
        new = [torch.empty_like(t) for t in (state[0], *state)]
        new.append(torch.empty_like(state[1], dtype=torch.bool))
        native.advance(step, parent, token, lengths, table, gates, *state, *new, site)
        return tuple(new)

    # The first input is part of the first gates, and so needs no item.
    memory = network.summary[:, None].repeat(1, width, 1)
    gates = functional.linear(
        memory, state_weight, torch.addmv(network.cell_bias, item_weight, network.first_input)
    )
    chosen_at = positions.new_full((batch, width, items), items, dtype=torch.int32)
    parent, token = None, None
    scores = memory.new_zeros(batch, width)
    if uniforms is None:
        scores[:, 1:] = -math.inf
    drawn = []
    for step in range(items):
        hidden, memory, chosen_at, mask = advance(
            step - 1, parent, token, item_gates, gates, memory, chosen_at
        )
        gates, query = functional.linear(hidden, weight, bias).split([4 * size, size], -1)
        for left in reversed(range(network.glimpses if glimpse else 0)):
            context, _ = additive_attention(query, first.keys, first.keys, first.v, mask)
            layer = first if left else pointer
            query = functional.linear(hidden + context, layer.weight, layer.bias)
        log_probs = pointer_log_probs(
            query, pointer.keys, pointer.v, mask, clip=network.clip, temperature=temperature
        )
        if uniforms is None:
            scores, parent, token = beam_step(scores, log_probs, width)
        else:
            token, log_prob = sample_at(log_probs, None, uniforms[step])
            drawn.append(log_prob)
    chosen_at = advance(items - 1, parent, token, item_gates, gates, memory, chosen_at)[2]
    scores = torch.stack(drawn).sum(0) if drawn else scores

    # Not a scatter: torch's deterministic one may copy from the host, which a graph cannot record.
    steps, indices = chosen_at.sort()
    return torch.where((steps < items) & (scores != -math.inf)[..., None], indices, -1), scores


@dataclass
class _Graph:
    arguments: list[Any]
    replay: Callable[[], None]
    results: Results
    last_call: int = 0


class GraphCache:
    """Replays calls that differ only in what their tensors hold.

    A graph reads only its own copies of the arguments, which every call overwrites, and hands out copies of its
    results. A call is recorded the second time that it comes, so shapes that never return cost nothing.
    """

    def __init__(self, record: Recorder) -> None:
        self._record, self._calls, self._lock = record, 0, threading.Lock()
        self._graphs: dict[Hashable, _Graph] = {}
        self._recent: deque[Hashable] = deque(maxlen=16)

    def run(self, work: Work, arguments: tuple[Any, ...], setting: Hashable = None) -> Results:
        leaves, structure = pytree.tree_flatten(arguments)
        key = (work, setting, *((t.shape, t.dtype, t.device) if isinstance(t, Tensor) else t for t in leaves))
        with self._lock:
            self._calls += 1
            if key not in self._graphs and not (key in self._recent and self._make_room()):
                self._recent.append(key)
                return work(*arguments)
            # Tensors made in inference mode could not be written to by later calls outside it.
            with torch.inference_mode(False), torch.no_grad():
                if key not in self._graphs:
                    own = pytree.tree_map_only(Tensor, Tensor.clone, leaves)
                    recording = self._record(lambda: work(*pytree.tree_unflatten(own, structure)))
                    self._graphs[key] = _Graph(own, *recording)
                graph = self._graphs[key]
                graph.last_call = self._calls
                for copy, leaf in zip(graph.arguments, leaves, strict=True):
                    if isinstance(leaf, Tensor):
                        copy.copy_(leaf)
                graph.replay()
            return tuple(result.clone() for result in graph.results)

    def clear(self) -> None:
        with self._lock:
            self._graphs.clear()

    def _make_room(self) -> bool:
        """Recording is slow, so a graph that is still in use never gives way."""
        self._graphs = {key: g for key, g in self._graphs.items() if self._calls - g.last_call <= PATIENCE}
        return len(self._graphs) < MOST_GRAPHS


def _record_cuda_graph(work: Callable[[], Results]) -> tuple[Callable[[], None], Results]:
    work()  # cuBLAS sets itself up for each thread, and must not do so while recording
    # On a stream that has not run yet, cuBLAS takes its workspace from the graph's own memory. Any other workspace
    # may be freed under the graph, as torch.compile's "reduce-overhead" mode does.
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # Other threads, such as a DataLoader's, may go on using CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        results = work()
    return graph.replay, results


def _matmul_precision() -> Any:
    matmul = torch.backends.cuda.matmul
    return matmul.fp32_precision if torch.__version__ >= "2.9" else matmul.allow_tf32


_graphs = GraphCache(_record_cuda_graph)


def release_decoding_graphs() -> None:
    """Frees the CUDA graphs that `PointerNet.decode` has recorded, and the memory that they hold."""
    _graphs.clear()
