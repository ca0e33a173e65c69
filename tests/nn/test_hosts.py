"""`fuse` and the compile backend against the real packages, which `make test-integration` installs."""

import copy
import inspect
import io
import logging
import pickle
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
host = pytest.importorskip
B, S, E, H, STEPS = 3, 7, 10, 16, 4
LENGTHS = torch.tensor([7, 5, 2])


def rl4co_decoder(decode_type="greedy", tours=None, **options):
    model = host("rl4co.models.zoo.ptrnet.decoder").Decoder(E, H, **options)
    arguments = [torch.randn(B, E), torch.randn(S, B, E), tuple(torch.randn(2, B, H)), torch.randn(S, B, H)]
    return model, lambda m, *a: m(*a, decode_type, tours), arguments


def rl4co_critic():
    model = host("rl4co.models.zoo.ptrnet.critic").CriticNetworkLSTM(E, H, 2, 10.0, True)
    model.encoder.lstm = LoopedLSTM(E, H)
    return model, lambda m, x: m(x), [torch.randn(B, S, E)]


class LoopedLSTM(nn.LSTM):
    def forward(self, x, state):
        # Under autocast, torch's LSTM fails on processors without bfloat16 instructions.
        with torch.autocast("cpu", enabled=False):
            return super().forward(x, state)


def speechbrain_decoder(kind):
    model = host("speechbrain.nnet.RNN").AttentionalRNNDecoder(
        "gru", kind, 12, H, 1, E, 6, scaling=1.7, channels=4, kernel_size=2
    )

    def run(m, tokens, encoded):
        if kind == "location" and encoded.dtype == torch.float64:  # the host starts prev_attn as float32
            m.attn.conv_loc.register_forward_pre_hook(lambda _, given: given[0].double())
        return m(tokens, encoded, LENGTHS / S)

    return model, run, [torch.randn(B, STEPS, 6), torch.randn(B, S, E)]


def tacotron_decoder(module, name):
    kind = getattr(host(module), name)
    sizes = {"filter": 4, "kernel": 3, "dropout": 0.0, "thresh": 0.5, "frames": 1, "embedding": E, "mel": 5}
    model = kind(**{
        argument: next((size for part, size in sizes.items() if part in argument), H)
        for argument in inspect.signature(kind).parameters
    })  # fmt: skip
    # The prenet drops units even in evaluation, and at random.
    model.prenet = nn.Linear(5, H)
    return model, lambda m, *a: m(*a, LENGTHS), [torch.randn(B, S, E), torch.randn(B, 5, STEPS)]


def joey_decoder():
    model = host("joeynmt.decoders").RecurrentDecoder(
        "gru", 6, 12, SimpleNamespace(output_size=E), "bahdanau", vocab_size=9, init_hidden="zero"
    )
    mask = (torch.arange(S) < LENGTHS[:, None])[:, None]
    arguments = [torch.randn(B, STEPS, 6), torch.randn(B, S, E), torch.randn(B, E)]
    return model, lambda m, *a: m(*a, mask, STEPS), arguments


HOSTS = {
    "rl4co": rl4co_decoder,
    "rl4co critic": rl4co_critic,
    "speechbrain content": lambda: speechbrain_decoder("content"),
    "speechbrain location": lambda: speechbrain_decoder("location"),
    "speechbrain tacotron": lambda: tacotron_decoder("speechbrain.lobes.models.Tacotron2", "Decoder"),
    "torchaudio tacotron": lambda: tacotron_decoder("torchaudio.models.tacotron2", "_Decoder"),
    "joeynmt": joey_decoder,
}
every_host = pytest.mark.parametrize("name", HOSTS)


def fused(model):
    return pf.fuse(copy.deepcopy(model))


def kernel_calls(run):
    with torch.profiler.profile() as profile:
        run()
    return sum(event.name == "Attend" for event in profile.events())


def without_state(run):
    """Hosts keep parts of the last call's graph in attributes, which cannot be deep-copied."""

    def call(model, *arguments):
        results = run(model, *arguments)
        for layer in model.modules():
            for name in {"precomputed_enc_h", "proj_keys", "proj_query"} & vars(layer).keys():
                setattr(layer, name, None)
        return results

    return call


@every_host
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_fused_host_agrees(name, autocast, agree):
    tours = torch.rand(B, S).argsort()  # greedy choices would flip with rounding
    model, run, arguments = rl4co_decoder(tours=tours) if name == "rl4co" and autocast else HOSTS[name]()
    ours = fused(model)
    agree(run, without_state(run), arguments, model, ours, autocast, same_dtypes=not autocast)
    assert kernel_calls(lambda: run(ours, *arguments)) >= 2


@every_host
def test_compiled_host_agrees(name, agree):
    model, run, arguments = (
        rl4co_decoder(tours=torch.rand(B, S).argsort()) if name == "rl4co" else HOSTS[name]()
    )
    torch.compiler.reset()
    ours = copy.deepcopy(model)
    for layer in ours.modules():
        if "Attention" in type(layer).__name__:
            layer.compile(backend="ptr_fast_eager")
    with pf.nn.record_findings() as findings:
        agree(run, without_state(run), arguments, model, ours)
    assert any(finding.rewritten for finding in findings)
    assert kernel_calls(lambda: run(ours, *arguments)) >= 2


@pytest.mark.parametrize("name", ["speechbrain location", "torchaudio tacotron", "joeynmt"])
def test_fused_host_compiles(name, agree):
    model, run, arguments = HOSTS[name]()
    torch.compiler.reset()
    ours = fused(model)
    for layer in ours.modules():
        if "Attention" in type(layer).__name__:
            layer.compile(backend="aot_eager", fullgraph=True)
    agree(run, without_state(run), arguments, model, ours)


def test_a_whole_decoder_under_the_backend(agree):
    model, run, arguments = HOSTS["torchaudio tacotron"]()
    torch.compiler.reset()
    ours = copy.deepcopy(model)
    ours.compile(backend="ptr_fast_eager")
    with pf.nn.record_findings() as findings:
        agree(run, run, arguments, model, ours)
    assert findings and all(finding.detail.endswith("hidden 16, features 4") for finding in findings)


def test_compiled_d2l_agrees(agree):
    # d2l imports torchvision for its image chapters, and torchvision needs the CUDA build of torch.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torchvision", mock.Mock())
        model = host("d2l.torch").AdditiveAttention(H, 0.0)
    arguments = [torch.randn(B, 4, 6), torch.randn(B, S, E), torch.randn(B, S, 5), LENGTHS]
    with torch.no_grad():
        model(*arguments)
    ours = copy.deepcopy(model)
    ours.compile(backend="ptr_fast_eager")

    def run(m, *a):
        return m(*a), vars(m).pop("attention_weights")

    with pf.nn.record_findings() as findings:
        agree(run, run, arguments, model, ours)
    assert [finding.rewritten for finding in findings] == [True]


@every_host
def test_nothing_but_the_class_changes(name, caplog):
    model, run, arguments = HOSTS[name]()
    plain, layers, parameters = copy.deepcopy(model), list(model.modules()), list(model.parameters())
    with caplog.at_level(logging.INFO, "ptr_fast"):
        assert pf.fuse(pf.fuse(model)) is model
    assert caplog.text.count("fuse swapped") == (3 if name == "rl4co" else 1)
    assert list(model.modules()) == layers
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    for ours, theirs in zip(layers, plain.modules(), strict=True):
        assert isinstance(ours, type(theirs))
        signatures = [inspect.signature(m.forward).parameters.values() for m in (ours, theirs)]
        assert [(p.name, p.default) for p in signatures[0]] == [(p.name, p.default) for p in signatures[1]]

    for source, target in ((model, HOSTS[name]()[0]), (HOSTS[name]()[0], model)):
        file = io.BytesIO()
        torch.save(source.state_dict(), file)
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        with torch.no_grad():
            torch.testing.assert_close(run(target, *arguments), run(source, *arguments))

    expected = without_state(run)(model, *arguments)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert list(map(type, twin.modules())) == list(map(type, layers))
        torch.testing.assert_close(run(twin, *arguments), expected, rtol=0, atol=0)
    assert list(map(type, pf.nn.unfuse(model).modules())) == list(map(type, plain.modules()))


@every_host
def test_hooks_on_any_sublayer_still_act(name):
    """Pruning, weight_norm, LoRA and quantization all work by hooking or replacing sublayers."""
    model, run, arguments = HOSTS[name]()
    ours = fused(model)

    def scaled(_, __, output):
        return output * 0.5 if isinstance(output, torch.Tensor) else (output[0] * 0.5, *output[1:])

    for pair in list(zip(model.modules(), ours.modules(), strict=True))[1:]:
        hooks = [layer.register_forward_hook(scaled) for layer in pair]
        with torch.no_grad():
            torch.testing.assert_close(run(ours, *arguments), run(model, *arguments))
        for hook in hooks:
            hook.remove()


@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m.attn.mlp_attn, "weight", 0.5),
        lambda m: parametrizations.weight_norm(m.attn.mlp_loc),
        lambda m: setattr(m.attn, "scaling", nn.Parameter(torch.tensor(2.0))),
    ],
)
def test_changes_after_fusing(change):
    model, run, arguments = speechbrain_decoder("location")
    ours, found = fused(model), []
    for each in (ours, model):
        change(each)
        with torch.no_grad():
            for parameter in each.parameters():
                parameter.mul_(1.5)
        found.append(run(each, *arguments))
    torch.testing.assert_close(*found)


def test_subclasses_that_override_are_left_alone(caplog):
    module = host("torchaudio.models.tacotron2")
    kinds = [
        type("Child", (module._Attention,), members)
        for members in ({}, {"forward": lambda *_: 0}, {"_get_alignment_energies": lambda *_: 0}, {})
    ]
    layers = nn.ModuleList(kind(4, 4, 4, 2, 3) for kind in kinds)
    layers[3].forward = lambda *_: 0
    pf.fuse(layers)
    assert [type(layer) is kind for layer, kind in zip(layers, kinds, strict=True)] == [
        False,
        True,
        True,
        True,
    ]
    assert "fuse left 2 (Child) alone: it overrides _get_alignment_energies" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"num_glimpses": 0},
        {"num_glimpses": 2, "use_tanh": False},
        {"mask_glimpses": False},
        {"tours": torch.arange(S).flip(0).expand(B, S)},
    ],
)
def test_rl4co_options(options, agree):
    model, run, arguments = rl4co_decoder(**options)
    agree(run, run, arguments, model, fused(model))


def test_rl4co_masking_after_the_softmax():
    model, run, arguments = rl4co_decoder(mask_logits=False)  # the host cannot differentiate this
    torch.testing.assert_close(run(fused(model), *arguments), run(model, *arguments))


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("decode_type", ["greedy", "sampling"])
def test_rl4co_policy_makes_the_same_tours_from_a_seed(decode_type, gradients):
    policy = host("rl4co.models.zoo.ptrnet.policy").PointerNetworkPolicy(embed_dim=H, hidden_dim=H)
    env = host("rl4co.envs").TSPEnv(generator_params={"num_loc": 12})
    cities, found = env.reset(batch_size=[8]), []
    for each in (fused(policy), policy):
        torch.manual_seed(3)
        with torch.set_grad_enabled(gradients):
            found.append(each(cities, env, decode_type=decode_type))
    torch.testing.assert_close(*found)
    with pytest.raises(AssertionError, match="Unknown decode type"):
        fused(policy)(cities, env, decode_type="beam_search")


def test_speechbrain_beam_search_reorders_the_fused_layers_state():
    searchers = host("speechbrain.decoders.seq2seq")
    decoder, _, (_, encoded) = speechbrain_decoder("location")
    embedding, output, found = (
        nn.Embedding(9, 6),
        host("speechbrain.nnet.linear").Linear(9, input_size=12),
        [],
    )
    for each in (fused(decoder), decoder):
        search = searchers.S2SRNNBeamSearcher(
            embedding,
            each,
            output,
            bos_index=0,
            eos_index=1,
            min_decode_ratio=0.5,
            max_decode_ratio=1,
            beam_size=3,
        )
        with torch.no_grad():
            found.append((search(encoded, LENGTHS / S), each.attn.prev_attn, each.attn.mask))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    "edit", [lambda m: m.proj_keys.data.mul_(2), lambda m: setattr(m, "proj_keys", m.proj_keys.flip(0))]
)
def test_stored_keys_may_be_edited_between_steps(edit):
    layer, keys, query = joey_decoder()[0].attention, torch.randn(B, S, E), torch.randn(B, 1, 12)
    found = []
    for each in (fused(layer), layer):
        each.compute_proj_keys(keys=keys)
        for _ in range(3):
            each(query=query, values=keys, mask=torch.ones(B, 1, S))
        edit(each)
        found.append(each(query=query, values=keys, mask=torch.ones(B, 1, S)))
    torch.testing.assert_close(*found)


def test_replicas_keep_their_own_keys():
    """DataParallel copies a layer's attributes shallowly."""
    layer, keys, query = joey_decoder()[0].attention, torch.randn(2, B, S, E), torch.randn(B, 1, 12)
    ours = fused(layer)
    replicas = [copy.copy(ours) for _ in keys]
    for replica, its_keys in zip(replicas, keys, strict=True):
        replica.compute_proj_keys(its_keys)
    for replica, its_keys in [*zip(replicas, keys, strict=True)] * 3:
        layer.compute_proj_keys(its_keys)
        given = (query, torch.ones(B, 1, S), its_keys)
        torch.testing.assert_close(replica(*given), layer(*given))


@every_host
def test_inference_mode(name):
    model, run, arguments = HOSTS[name]()
    ours = fused(model)
    with torch.inference_mode():
        torch.testing.assert_close(run(ours, *arguments), run(model, *arguments))


def test_tacotron_keeps_a_finite_mask_value():
    model, run, arguments = HOSTS["torchaudio tacotron"]()
    model.attention_layer.score_mask_value = -1.0
    torch.testing.assert_close(run(fused(model), *arguments), run(model, *arguments))


def test_fused_tacotron_can_still_be_scripted():
    model, run, arguments = HOSTS["torchaudio tacotron"]()
    torch.testing.assert_close(run(torch.jit.script(fused(model)), *arguments), run(model, *arguments))


@pytest.mark.parametrize("name", ["speechbrain location", "speechbrain tacotron", "torchaudio tacotron"])
def test_location_hosts_keep_nothing_as_wide_as_the_keys_for_each_step(name, saved_bytes):
    model, _, _ = HOSTS[name]()
    layer, keys = pf.fuse(model).attn if "location" in name else pf.fuse(model).attention_layer, 2000
    memory, query = torch.randn(B, keys, E), torch.randn(B, 12 if "location" in name else H)

    def kept(steps):
        if "location" in name:
            layer.reset()
            return saved_bytes(lambda: [layer(memory, LENGTHS, query) for _ in range(steps)])
        given = (query, memory, layer.memory_layer(memory), torch.rand(B, 2, keys), torch.rand(B, keys) < 0.1)
        return saved_bytes(lambda: [layer(*given) for _ in range(steps)])

    assert 0 < (kept(6) - kept(1)) / 5 <= 4 * B * keys * 3


def test_steps_over_stored_keys_can_be_checkpointed(agree):
    layer = host("joeynmt.attention").BahdanauAttention(H, E, H)
    mask = (torch.arange(S) < LENGTHS[:, None])[:, None]

    def run(m, queries, keys):
        m.compute_proj_keys(keys)
        return [checkpoint(m, query, mask, keys, use_reentrant=False) for query in queries]

    arguments = [torch.randn(STEPS, B, 1, H), torch.randn(B, S, E)]
    agree(run, lambda m, q, k: without_state(plain_steps)(m, q, k, mask), arguments, layer, fused(layer))


def plain_steps(layer, queries, keys, mask):
    layer.compute_proj_keys(keys)
    return [layer(query, mask, keys) for query in queries]
