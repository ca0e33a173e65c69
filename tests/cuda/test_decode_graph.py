import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.ops import decode_graph
from ptr_fast.ops.decode_graph import GraphCache

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
WAYS = [{}, {"beam": 4, "n_best": 4}, {"sample": True, "num_samples": 3, "temperature": 0.7}]


def sharp_model(device, **config):
    model = pf.PointerNet(2, 20, clip=10.0, **config).to(device)
    with torch.no_grad():  # an untrained model is full of near-ties
        for parameter in model.pointer.parameters():
            parameter *= 4
    return model


def assert_decodes_as_by_steps(model, x, lengths, options):
    def anything(chosen):
        return torch.ones(1, 1, 1, dtype=torch.bool, device=chosen.device)

    found, expected = (
        model.decode(
            x, lengths, allowed=allowed, generator=torch.Generator(x.device).manual_seed(1), **options
        )
        for allowed in (None, anything)
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", WAYS, ids=str)
@pytest.mark.parametrize("lengths", [None, [7, 2, 0]], ids=str)
@pytest.mark.parametrize("glimpses", [0, 2])
def test_fused_steps_match_the_plain_loop(gpu, glimpses, lengths, options):
    model = sharp_model(gpu, glimpses=glimpses)
    assert_decodes_as_by_steps(model, torch.randn(3, 7, 2, device=gpu), lengths, options)


@needs_cuda
@pytest.mark.parametrize("options", WAYS, ids=str)
def test_cuda_graphs_follow_new_weights_and_inputs(options):
    decode_graph.release_decoding_graphs()
    model = sharp_model("cuda", glimpses=1)
    for _ in range(4):
        assert_decodes_as_by_steps(
            model, torch.randn(3, 7, 2, device="cuda"), torch.randint(8, (3,)), options
        )
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    assert len(decode_graph._graphs._graphs) == 1


@needs_cuda
def test_cuda_decoding_never_waits():
    model, x = sharp_model("cuda"), torch.randn(5, 9, 2, device="cuda")
    model.decode(x), model.decode(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.decode(x), model.decode(x, beam=3), model.decode(x, sample=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
def test_cuda_graphs_record_with_deterministic_algorithms():
    decode_graph.release_decoding_graphs()
    model, x = sharp_model("cuda"), torch.randn(4, 6, 2, device="cuda")
    expected = model.decode(x)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert_close(model.decode(x), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(decode_graph._graphs._graphs) == 1


@needs_cuda
def test_cuda_ops_follow_the_current_stream_into_a_graph():
    """A launch on any other stream would fail, or be missing from the replay."""
    query, key, v = (torch.randn(shape, device="cuda") for shape in [(2, 9, 8), (2, 30, 8), (8,)])
    graph, before = torch.cuda.CUDAGraph(), pf.additive_attention(query, key, key, v)[0]
    with torch.cuda.graph(graph):
        context, _ = pf.additive_attention(query, key, key, v)
    query.normal_()
    graph.replay()
    assert torch.equal(context, pf.additive_attention(query, key, key, v)[0])
    assert not torch.equal(context, before)


class Recorder:
    """Like a CUDA graph, a replay reads and writes the very tensors of the recording."""

    recordings = 0

    def __call__(self, work):
        self.recordings += 1
        results = work()
        return lambda: [old.copy_(new) for old, new in zip(results, work(), strict=True)], results


def scaled_sum(pair, factor):
    return ((pair[0] + pair[1]) * factor,)


def test_a_replay_sees_new_values_and_spares_old_results():
    recorder = Recorder()
    cache, weight = GraphCache(recorder), torch.zeros(3)
    results = []
    for call, mode in enumerate([torch.no_grad, torch.inference_mode, torch.no_grad, torch.inference_mode]):
        weight.data += 1
        with mode():
            results += cache.run(scaled_sum, ((torch.full((3,), 10.0 * call), weight), 2))
    assert [result[0].item() for result in results] == [2, 24, 46, 68]
    assert [result.is_inference() for result in results] == [False, True, False, True]
    assert recorder.recordings == 1


def test_other_shapes_options_and_settings_get_their_own_graphs():
    recorder = Recorder()
    cache = GraphCache(recorder)
    for _ in range(3):
        for size, factor, setting in [(3, 2, "a"), (1, 2, "a"), (3, 5, "a"), (3, 2, "b")]:
            (found,) = cache.run(scaled_sum, ((torch.ones(size), torch.ones(size)), factor), setting)
            assert found.tolist() == [2 * factor] * size
    assert recorder.recordings == 4


def test_many_shapes_in_turn_do_not_record_again_and_again():
    recorder = Recorder()
    cache = GraphCache(recorder)
    for _ in range(10):
        for size in range(1, 9):
            cache.run(scaled_sum, ((torch.ones(size), torch.ones(size)), 1))
    assert recorder.recordings == decode_graph.MOST_GRAPHS


def test_a_graph_that_has_gone_unused_makes_room():
    recorder = Recorder()
    cache = GraphCache(recorder)
    for size in [
        *sorted(2 * list(range(1, decode_graph.MOST_GRAPHS + 1))),
        *[99] * (decode_graph.PATIENCE + 1),
    ]:
        cache.run(scaled_sum, ((torch.ones(size), torch.ones(size)), 1))
    assert recorder.recordings == decode_graph.MOST_GRAPHS + 1
    assert len(cache._graphs) == decode_graph.MOST_GRAPHS
