"""`ptr_fast.nn`, `fuse` and the compile backend against the unmodified hosts."""

import copy
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch import Tensor, nn

import ptr_fast as pf
from benchmarks import plain_layers
from ptr_fast.bench import OURS, Comparison, kernels

PEERS = ("rl4co", "speechbrain", "joeynmt", "torchaudio")
host = pytest.importorskip
both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
Run = Callable[[Any], Tensor]  # takes the model, and returns a tensor that depends on every step
Job = tuple[nn.Module, Run]


def contender(model: nn.Module, run: Run, backward: bool) -> Callable[[], Any]:
    def call() -> Any:
        torch.default_generator.manual_seed(0)
        with torch.set_grad_enabled(backward):
            result = run(model)
        if backward:
            model.zero_grad()
            result.square().mean().backward()
        return result.detach()

    return call


def fused_against_plain(name: str, shape: tuple[int, ...], job: Job, backward: bool) -> Comparison:
    model, run = job
    models = {OURS: pf.fuse(copy.deepcopy(model)), "host": model}
    contenders = {who: contender(each, run, backward) for who, each in models.items()}
    return Comparison(name + " + backward" * backward, kernels.label(shape), contenders)


def loop_inputs(batch: int, steps: int, keys: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, the encoder's outputs and their lengths. Only the last instance is padded."""
    lengths = torch.tensor([keys] * (batch - 1) + [keys - keys // 4 * (batch > 1)])
    return torch.randn(steps, batch, width), torch.randn(batch, keys, width, requires_grad=True), lengths


def speechbrain_loop(location: bool, *shape: int) -> Job:
    (queries, encoded, lengths), sizes = loop_inputs(*shape), [shape[-1]] * 4
    module = host("speechbrain.nnet.attention")
    # The filters are those of SpeechBrain's recipes.
    layer = (
        module.LocationAwareAttention(*sizes, 10, 100) if location else module.ContentBasedAttention(*sizes)
    )

    def run(layer: Any) -> Tensor:
        layer.reset()
        memory = encoded.clone()
        return torch.stack([layer(memory, lengths, query)[0] for query in queries])

    return layer, run


def tacotron_loop(module: str, name: str, *shape: int) -> Job:
    (queries, encoded, lengths), width = loop_inputs(*shape), shape[-1]
    padding = torch.arange(shape[2]) >= lengths[:, None]

    def run(layer: Any) -> Tensor:
        memory, contexts = encoded.clone(), []
        processed, weights, total = layer.memory_layer(memory), *torch.zeros(2, *padding.shape)
        for query in queries:
            context, weights = layer(query, memory, processed, torch.stack([weights, total], 1), padding)
            total = total + weights
            contexts.append(context)
        return torch.stack(contexts)

    return getattr(host(module), name)(width, width, width, 32, 31), run


def joey_loop(*shape: int) -> Job:
    queries, encoded, lengths = loop_inputs(*shape)
    mask = (torch.arange(shape[2]) < lengths[:, None])[:, None]

    def run(layer: Any) -> Tensor:
        memory = encoded.clone()
        layer.compute_proj_keys(keys=memory)
        return torch.stack([layer(query=query[:, None], values=memory, mask=mask)[0] for query in queries])

    return host("joeynmt.attention").BahdanauAttention(*[shape[-1]] * 3), run


def rl4co_loop(*shape: int) -> Job:
    queries, encoded, _ = loop_inputs(*shape)
    ref = encoded.detach().transpose(0, 1).contiguous().requires_grad_()
    layer = host("rl4co.models.zoo.ptrnet.decoder").SimpleAttention(shape[-1], use_tanh=True)
    return layer, lambda layer: torch.stack([layer(query, ref)[1] for query in queries])


LOOPS: dict[str, Callable[..., Job]] = {
    "SpeechBrain content": partial(speechbrain_loop, False),
    "JoeyNMT content": joey_loop,
    "SpeechBrain location": partial(speechbrain_loop, True),
    "torchaudio Tacotron2": partial(tacotron_loop, "torchaudio.models.tacotron2", "_Attention"),
    "SpeechBrain Tacotron2": partial(tacotron_loop, "speechbrain.lobes.models.Tacotron2", "Attention"),
    "rl4co attention": rl4co_loop,
}
LONG_LOOP = (16, 100, 400, 512)  # batch, steps, keys, width


def layer_loop(name: str) -> tuple[nn.Module, Run, Run]:
    """No library has these layers, so the host is plain PyTorch on the same weights, with keys projected once."""
    (queries, encoded, lengths), (_, _, keys, width) = loop_inputs(*LONG_LOOP), LONG_LOOP
    layer, mask = getattr(pf.nn, name)(width, width, width), torch.arange(keys) < lengths[:, None]

    def run(way: Callable[..., Tensor]) -> Run:
        return lambda layer: way(layer, queries, encoded.clone(), mask)

    return layer, run(plain_layers.with_layer), run(plain_layers.in_plain_pytorch)


def long_loop(name: str) -> dict[str, Job]:
    if name in LOOPS:
        layer, run = LOOPS[name](*LONG_LOOP)
        return {OURS: (pf.fuse(copy.deepcopy(layer)), run), "host": (layer, run)}
    layer, ours, plain = layer_loop(name)
    return {OURS: (layer, ours), "host": (layer, plain)}


long_loops = pytest.mark.parametrize(
    "name", [*list(LOOPS)[:4], "AdditiveAttention", "CoverageAttention", "LocationAwareAttention"]
)


@long_loops
def test_long_loop(compare: Any, name: str) -> None:
    contenders = {who: contender(*job, True) for who, job in long_loop(name).items()}
    compare("decoder loops", Comparison(f"{name} + backward", kernels.label(LONG_LOOP), contenders), rounds=3)


@long_loops
def test_memory_kept_for_backward(name: str, capsys: Any) -> None:
    """Counts what autograd saves. The keys' exponentials are among it."""

    def kept(model: nn.Module, run: Run) -> int:
        storages = {}

        def pack(tensor: Tensor) -> None:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda nothing: nothing):
            run(model)
        return sum(storage.nbytes() for storage in storages.values())

    ours, theirs = (kept(*job) for job in long_loop(name).values())
    with capsys.disabled():
        print(f"\n{name} keeps {ours / 1e6:.0f} MB for the backward pass, its host {theirs / 1e6:.0f} MB")
    assert ours <= theirs / 10


@both_passes
@pytest.mark.parametrize("shape", [(1, 10, 80, 128), (8, 10, 20, 64)], ids=kernels.label)
@pytest.mark.parametrize("name", LOOPS)
def test_small_host(compare: Any, name: str, shape: tuple[int, ...], backward: bool) -> None:
    compare("small hosts", fused_against_plain(name, shape, LOOPS[name](*shape), backward), rounds=15)


@pytest.mark.parametrize("decode_type", ["greedy", "sampling"])
def test_rl4co_policy(compare: Any, decode_type: str) -> None:
    policy = host("rl4co.models.zoo.ptrnet.policy").PointerNetworkPolicy()
    env = host("rl4co.envs").TSPEnv(generator_params={"num_loc": 50})
    cities, training = env.reset(batch_size=[128]), decode_type == "sampling"

    def step(model: nn.Module) -> Callable[[], Tensor]:
        # With a rate of 0, Adam does all its work and the two models stay equal.
        optimizer = torch.optim.Adam(model.parameters(), lr=0.0)

        def call() -> Tensor:
            torch.default_generator.manual_seed(0)
            with torch.set_grad_enabled(training):
                out = model(cities, env, decode_type=decode_type)
            if training:
                optimizer.zero_grad()
                (-(out["reward"] - out["reward"].mean()) * out["log_likelihood"]).mean().backward()
                optimizer.step()
            return out["log_likelihood"].detach()

        return call

    contenders = {OURS: step(pf.fuse(copy.deepcopy(policy))), "host": step(policy)}
    label = "rl4co policy, " + ("training step" if training else "greedy")
    compare("whole models", Comparison(label, "128×50", contenders), rounds=5)


def tacotron_model() -> Job:
    model = host("torchaudio.models.tacotron2").Tacotron2()
    given = (
        torch.randint(148, (8, 150)),
        torch.full((8,), 150),
        torch.randn(8, 80, 20),
        torch.full((8,), 20),
    )
    return model, lambda model: model(*given)[1]


def speechbrain_model() -> Job:
    model = host("speechbrain.nnet.RNN").AttentionalRNNDecoder(
        "gru", "location", 512, 512, 1, 512, 128, channels=10, kernel_size=100
    )
    given = (torch.randn(8, 20, 128), torch.randn(8, 400, 512, requires_grad=True), torch.ones(8))
    return model, lambda model: model(*given)[0]


def joey_model() -> Job:
    encoder = SimpleNamespace(output_size=1024)
    model = host("joeynmt.decoders").RecurrentDecoder("gru", 256, 512, encoder, vocab_size=4000)
    encoded, mask = torch.randn(32, 50, 1024, requires_grad=True), torch.ones(32, 1, 50, dtype=torch.bool)
    given = (torch.randn(32, 20, 256), encoded, torch.randn(32, 1024), mask, 20)
    return model, lambda model: model(*given)[0]


MODELS = {
    "torchaudio Tacotron2": (tacotron_model, (8, 20, 150, 128)),
    "SpeechBrain RNN decoder": (speechbrain_model, (8, 20, 400, 512)),
    "JoeyNMT RNN decoder": (joey_model, (32, 20, 50, 512)),
}


@pytest.mark.parametrize("name", MODELS)
def test_whole_model(compare: Any, name: str) -> None:
    make, shape = MODELS[name]
    compare("whole models", fused_against_plain(name, shape, make(), True), rounds=5)


class ManyQueries(nn.Module):
    """Additive attention as textbooks write it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.v = nn.Linear(width, 1, bias=False)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores = self.v(torch.tanh(self.query(queries).unsqueeze(2) + self.key(keys).unsqueeze(1)))
        return torch.bmm(scores.squeeze(-1).softmax(-1), keys)


@both_passes
@pytest.mark.parametrize("shape", [(8, 256, 256, 128), (128, 48, 48, 128)], ids=kernels.label)
def test_compile_backend(compare: Any, shape: tuple[int, ...], backward: bool) -> None:
    batch, steps, keys, width = shape
    model, given = ManyQueries(width), (torch.randn(batch, steps, width), torch.randn(batch, keys, width))
    torch.compiler.reset()
    models = {
        OURS: torch.compile(model, backend="ptr_fast"),
        "eager": model,
        "compiled": torch.compile(model),
    }
    contenders = {who: contender(each, lambda m: m(*given), backward) for who, each in models.items()}
    compare(
        "compile backend",
        Comparison("attention" + " + backward" * backward, kernels.label(shape), contenders),
    )
