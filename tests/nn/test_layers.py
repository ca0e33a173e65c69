import copy
import math
import pickle

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf
from ptr_fast.nn import location
from ptr_fast.ops import attend_op

B, T, S, Q, K, H = 3, 4, 7, 5, 6, 12
LAYERS = {
    "additive": lambda **o: pf.nn.AdditiveAttention(Q, K, H, **o),
    "heads": lambda **o: pf.nn.AdditiveAttention(Q, K, H, heads=3, bias=False, **o),
    "pointer": lambda **o: pf.nn.Pointer(Q, K, H, clip=10.0, temperature=2.0, **o),
    "glimpse": lambda **o: pf.nn.Glimpse(Q, K, H, **o),
    "coverage": lambda **o: pf.nn.CoverageAttention(Q, K, H, **o),
    "location": lambda **o: pf.nn.LocationAwareAttention(Q, K, H, filters=4, kernel_size=3, **o),
    "tanh dot": lambda **o: pf.nn.TanhDotAttention(**o),
}
STATES = {"coverage": "coverage", "location": "location"}
every_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture
def as_if_large(monkeypatch):
    """Small problems take the roads of large ones."""
    monkeypatch.setattr(location, "_WORTH_RECOMPUTING", 0)
    monkeypatch.setattr(attend_op, "_LARGE_VALUES", 0)


def step(name, layer, query, key, mask, state):
    """One call, as (results, state)."""
    if name in STATES:
        *results, state = layer(query, key, mask=mask, **{name: state})
        return results, state
    weights = {} if name in ("pointer", "glimpse") else {"need_weights": True}
    return layer(query, key, mask=mask, **weights), None


def plain_step(name, layer, query, key, mask, state):
    """The same from the textbook formulas, for query [B, T, Q] and mask [B, T or 1, S]."""
    if name == "tanh dot":
        weights = (query @ key.mT).tanh().masked_fill(~mask, -math.inf).softmax(-1)
        return [weights @ key, weights], None
    keys = layer.key_projection(key)
    inside = layer.query_projection(query)[:, :, None] + keys[:, None]
    if name == "coverage" and state is not None:
        inside = inside + state[..., None] * layer.coverage_weight
    if name == "location" and state is not None:
        features = functional.conv1d(state.flatten(0, 1), layer.location_filters.weight, padding=1)
        inside = inside + (features.mT @ layer.location_weight).view(inside.shape)
    if name == "heads":
        scores = (inside.tanh() * layer.v).unflatten(-1, (3, -1)).sum(-1).permute(0, 3, 1, 2)
        weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(-1)
        return [
            torch.einsum("bnts,bsnd->btnd", weights, key.unflatten(-1, (3, -1))).flatten(2),
            weights,
        ], None
    scores = inside.tanh() @ layer.v
    if name == "pointer":
        return [
            (5 * scores.tanh()).masked_fill(~mask, -math.inf).log_softmax(-1).masked_fill(~mask, -math.inf)
        ], None
    weights = scores.masked_fill(~mask, -math.inf).softmax(-1)
    if name == "glimpse":
        return [weights @ keys], None
    if name == "coverage":
        state = weights if state is None else state + weights
    if name == "location":
        state = torch.stack([weights, weights if state is None else state[:, :, 1] + weights], 2)
    return [weights @ key, weights], state


def loop(one_step, name, layer, queries, key, mask):
    results, state = [], None
    for query in queries:
        result, state = one_step(name, layer, query, key, mask, state)
        results += result if isinstance(result, (list, tuple)) else [result]
    return results


def problem(name, beams=T):
    mask = torch.arange(S) < torch.tensor([S, 4, 1])[:, None]
    return torch.randn(3, B, beams, K if name == "tanh dot" else Q), torch.randn(B, S, K), mask


@every_layer
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_many_queries(name, prepared, autocast, agree, as_if_large):
    def ours(layer, queries, key, mask):
        if prepared:
            return loop(step, name, layer, queries, layer.prepare_keys(key, mask=mask), None)
        return loop(step, name, layer, queries, key, mask[:, None])

    def plain(layer, queries, key, mask):
        return loop(plain_step, name, layer, queries, key, mask[:, None])

    agree(ours, plain, problem(name), LAYERS[name](), autocast=autocast, same_dtypes=not autocast)


@every_layer
@pytest.mark.parametrize("prepared", [False, True, "large"])
def test_single_steps(name, prepared, agree, request):
    if prepared == "large":
        request.getfixturevalue("as_if_large")

    def ours(layer, queries, key, mask):
        return loop(step, name, layer, queries[:, :, 0], layer.prepare_keys(key) if prepared else key, mask)

    def plain(layer, queries, key, mask):
        return [result.squeeze(-2) for result in loop(plain_step, name, layer, queries, key, mask[:, None])]

    agree(ours, plain, problem(name, 1), LAYERS[name]())


@every_layer
@pytest.mark.parametrize("prepared", [False, True])
def test_padding_may_hold_anything_and_rows_may_be_empty(name, prepared):
    layer, (queries, key, mask) = LAYERS[name](), problem(name)
    mask[2] = False

    def run(filler):
        x = key.masked_fill(~mask[..., None], filler).requires_grad_()
        keys = layer.prepare_keys(x, mask=mask) if prepared else x
        results = loop(step, name, layer, queries, keys, mask[:, None])
        total = sum(result.exp().square().sum() for result in results)
        return [total, *torch.autograd.grad(total, [x, *layer.parameters()])]

    for found, expected in zip(run(math.nan), run(0.0), strict=True):
        assert found.isfinite().all()
        torch.testing.assert_close(found, expected)


@every_layer
def test_no_keys_give_zeros(name):
    layer, (queries, key, mask) = LAYERS[name](), problem(name)
    results = loop(step, name, layer, queries.requires_grad_(), key[:, :0], mask[:, None, :0])
    sum(result.sum() for result in results).backward()
    assert results[0].shape[:2] == (B, T)
    assert not any(tensor.any() for tensor in [*results, queries.grad])


@every_layer
def test_habits_of_torch_nn(name):
    layer, (queries, key, _) = LAYERS[name](dtype=torch.float64), problem(name)
    assert all(p.dtype == torch.float64 for p in layer.parameters())
    expected = loop(step, name, layer.float(), queries, key, None)

    empty = LAYERS[name](device="meta")
    assert all(p.is_meta for p in empty.parameters())
    for parameter in empty.to_empty(device="cpu").parameters():
        torch.nn.init.constant_(parameter, math.nan)
    empty.reset_parameters()
    assert all(p.isfinite().all() and p.std() > 0 for p in empty.parameters())
    empty.load_state_dict(layer.state_dict())
    for twin in (empty, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(loop(step, name, twin, queries, key, None), expected, rtol=0, atol=0)
    assert ("dropout=0.0" if name == "tanh dot" else f"hidden_size={H}") in repr(layer)


@pytest.mark.parametrize("name", ["heads", "pointer", "location"])
def test_compiles_as_one_graph(name, agree):
    def run(layer, queries, key, mask):
        return loop(step, name, layer, queries[:2], layer.prepare_keys(key, mask=mask), None)

    torch.compiler.reset()
    agree(torch.compile(run, backend="aot_eager", fullgraph=True), run, problem(name), LAYERS[name]())


@pytest.mark.parametrize("name", ["additive", "location"])
def test_checkpointed_steps(name, agree, as_if_large):
    def ours(layer, queries, key, _):
        def checkpointed(*arguments):
            return checkpoint(step, *arguments, use_reentrant=False)

        return loop(checkpointed, name, layer, queries, layer.prepare_keys(key), None)

    agree(ours, lambda m, q, k, _: loop(step, name, m, q, k, None), problem(name), LAYERS[name]())


def test_second_derivatives_through_location_filters(agree, as_if_large):
    def penalty(one_step):
        def run(layer, queries, key, mask):
            total = sum(
                r.square().sum() for r in loop(one_step, "location", layer, queries, key, mask[:, None])
            )
            return torch.autograd.grad(total, key, create_graph=True)

        return run

    agree(penalty(step), penalty(plain_step), problem("location"), LAYERS["location"]())


def test_separate_values_are_a_snapshot():
    layer, query, key, value = (
        LAYERS["additive"](),
        torch.randn(B, Q),
        torch.randn(B, S, K),
        torch.randn(B, S, 9),
    )
    keys, (context, weights) = layer.prepare_keys(key, value), layer(query, key, value, need_weights=True)
    torch.testing.assert_close(context, torch.einsum("bs,bsd->bd", weights, value))
    key.zero_(), value.zero_()
    torch.testing.assert_close(layer(query, keys), (context, None))


@pytest.mark.parametrize("name", ["additive", "tanh dot"])
def test_dropout_acts_in_training_only(name):
    layer, (queries, key, _) = LAYERS[name](dropout=0.5), problem(name, 50)
    context, dropped = layer(queries[0], key, need_weights=True)
    _, whole = layer.eval()(queries[0], key, need_weights=True)
    assert 0.4 < (dropped == 0).float().mean() < 0.6
    torch.testing.assert_close(dropped, torch.where(dropped == 0, 0, 2 * whole))
    torch.testing.assert_close(context, dropped @ key)


def test_pointer_loss_is_the_cross_entropy_of_its_log_probs():
    layer, query, key = LAYERS["pointer"](), torch.randn(B, T, Q), torch.randn(B, S, K)
    target = torch.rand(B, S).argsort()[:, :T]
    chosen = functional.one_hot(target, S)
    log_probs = layer(query, key, chosen.cumsum(1) - chosen == 0)
    torch.testing.assert_close(
        layer.loss(query, key, target, no_repeat=True), functional.nll_loss(log_probs.mT, target)
    )


@pytest.mark.parametrize("name", ["additive", "coverage", "location"])
def test_a_step_keeps_a_few_numbers_for_each_key(name, saved_bytes):
    batch, keys, hidden = 4, 128, 128
    kind = type(LAYERS[name]())
    layer, key = kind(8, hidden, hidden), torch.randn(batch, keys, hidden, requires_grad=True)

    def kept(steps):
        return saved_bytes(
            lambda: loop(step, name, layer, torch.randn(steps, batch, 8), layer.prepare_keys(key), None)
        )

    assert 0 < (kept(12) - kept(2)) / 10 <= 4 * batch * keys * 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, q, k: m(q[..., 1:], k), r"query has shape \[3, 4, 4\], but must be \[\.\.\., 5\]"),
        (lambda m, q, k: m(q, k[..., 1:]), r"key has shape \[3, 7, 5\], but must be \[\.\.\., 6\]"),
        (lambda m, q, k: m(q[0, 0], k), "must have 3 dimensions like key"),
        (lambda m, q, k: m(q, k, k[:, 1:]), "value has shape"),
        (lambda m, q, k: m(q, k, k[..., 1:]), "multiple of heads"),
        (lambda m, q, k: m(q, k, mask=k[..., 0] > 0), r"mask\[:, None\]"),
        (lambda m, q, k: m(q, k, mask=k[:, None, :, 0]), "must be bool"),
        (lambda m, q, k: m(q, copy.deepcopy(m).prepare_keys(k)), "another layer"),
        (lambda m, q, k: m(q, m.prepare_keys(k), k), "value must go to prepare_keys"),
        (lambda m, q, k: m(q, pf.prepare_keys(k)), "key is a PreparedKeys"),
        (lambda m, q, k: LAYERS["coverage"]()(q, k, coverage=k[..., 0]), r"must be \[3, 4, 7\]"),
        (lambda m, q, k: pf.nn.AdditiveAttention(Q, K, H, heads=5), "multiple of heads"),
        (lambda m, q, k: pf.nn.AdditiveAttention(Q, K, H, dropout=2), "dropout"),
        (lambda m, q, k: pf.nn.LocationAwareAttention(Q, K, H, kernel_size=4), "odd"),
        (lambda m, q, k: pf.nn.Pointer(Q, K, 0), "hidden_size"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(LAYERS["heads"](), torch.randn(B, T, Q), torch.randn(B, S, K))


@every_layer
def test_padding_that_overflows_under_autocast(name):
    layer, (queries, key, mask) = LAYERS[name](), problem(name, beams=40)
    key = key.masked_fill(~mask[..., None], -1e9).requires_grad_()
    with torch.autocast("cpu", torch.float16):
        result = loop(step, name, layer, queries[:1], key, mask[:, None])[0][..., 0]
    assert all(
        grad.isfinite().all() for grad in torch.autograd.grad(result.sum(), [key, *layer.parameters()])
    )


@every_layer
def test_keys_may_change_once_prepared_with_a_mask(name):
    layer, (queries, key, mask) = LAYERS[name](), problem(name)

    def gradients(spoil):
        own, leaves = key.clone(), [queries.requires_grad_(), *layer.parameters()]
        prepared = layer.prepare_keys(own, mask=mask)
        spoil(own)
        return torch.autograd.grad(loop(step, name, layer, queries, prepared, None)[0][..., 0].sum(), leaves)

    torch.testing.assert_close(gradients(torch.Tensor.zero_), gradients(lambda _: None))
