"""Masks, non-finite values, sizes and threads in the four additive ops."""

import math

import pytest
import torch
from torch.testing import assert_close

import ptr_fast as pf
from ptr_fast.ops import dispatch
from ptr_fast.verify import Case, worst_error

MASKED_OPS = {
    "log_probs": lambda query, key, value, v, mask, **more: pf.pointer_log_probs(query, key, v, mask, **more),
    "attention": lambda query, key, value, v, mask, **more: pf.additive_attention(
        query, key, value, v, mask, **more
    )[0],
    "cross_entropy": lambda query, key, value, v, mask, **more: pf.pointer_cross_entropy(
        query, key, v, query.new_zeros(query.shape[:-1], dtype=torch.int64), mask, reduction="none", **more
    ),
}
masked_ops = pytest.mark.parametrize("op", MASKED_OPS.values(), ids=MASKED_OPS)


def tensors(device, batch=2, steps=5, keys=6, hidden=20):
    shapes = [(batch, steps, hidden), (batch, keys, hidden), (batch, keys, 3), (hidden,)]
    return [torch.randn(shape).to(device) for shape in shapes]


def result_and_gradients(op, inputs, *rest, **options):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    result = op(*leaves, *rest, **options)
    above = torch.linspace(-1, 2, result.numel(), device=result.device).view(result.shape)
    return [result, *torch.autograd.grad(result, leaves, above, materialize_grads=True)]


@masked_ops
@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("poison", [math.nan, math.inf, -math.inf, 1e30])
def test_what_is_masked_reaches_nothing(op, steps, poison, device):
    def with_extras(query, key, value, v, bias, *features):
        extras = dict(zip(["features", "feature_weight"], features, strict=False))
        return op(query, key, value, v, mask, bias=bias, **extras)

    mask = (torch.arange(6, device=device) != 1)[None, None]
    extras = [torch.randn(shape).to(device) for shape in [(2, steps, 6), (2, steps, 6, 2), (2, 20)]]
    for count in (1, 3):
        inputs = tensors(device, steps=steps) + [extra.clone() for extra in extras[:count]]
        clean = result_and_gradients(with_extras, inputs)
        inputs[1][:, 1] = inputs[2][:, 1] = poison
        for extra in inputs[4:6]:
            extra[:, :, 1] = poison
        assert_close(result_and_gradients(with_extras, inputs), clean, atol=1e-5, rtol=1e-5)
        assert (clean[2][:, 1] == 0).all() and (clean[3][:, 1] == 0).all()


@masked_ops
def test_a_nan_key_shows_in_the_rows_that_keep_it_and_no_others(op, device):
    inputs = tensors(device, batch=1)
    inputs[1][0, 3, 7] = math.nan
    mask = torch.ones(1, 5, 6, dtype=torch.bool, device=device)
    mask[0, ::2, 3] = False
    result, grad_query, *_ = result_and_gradients(op, inputs, mask)
    for per_row in (result, grad_query):
        assert per_row.reshape(5, -1).isnan().any(1).tolist() == [False, True, False, True, False]


def test_infinite_inputs_saturate(device):
    query, key = (
        torch.tensor([[math.inf], [-1e38]], device=device),
        torch.tensor([[3.0], [-5.0]], device=device),
    )
    assert pf.additive_scores(query, key, torch.ones(1, device=device)).tolist() == [[1, 1], [-1, -1]]


@masked_ops
def test_a_fully_masked_row_gives_no_nan_and_no_gradient(op, device):
    mask = torch.tensor([[[True] * 6], [[False] * 6]], device=device)
    result, *grads = result_and_gradients(op, tensors(device), mask)
    expected = {"log_probs": -math.inf, "attention": 0, "cross_entropy": math.inf}
    assert (result[1] == expected[next(name for name in MASKED_OPS if MASKED_OPS[name] is op)]).all()
    assert all(grad.isfinite().all() for grad in grads) and all((grad[1] == 0).all() for grad in grads[:3])


@masked_ops
def test_a_decoder_may_edit_its_mask_in_place(op, device):
    def decode(query, key, value, v, fresh):
        mask, total = torch.ones(2, 6, dtype=torch.bool, device=device), 0
        for step in range(3):
            total = (
                total
                + op(query[:, step], key, value, v, mask.clone() if fresh else mask).nan_to_num(0, 0, 0).sum()
            )
            mask[:, step + 1] = False
        return total

    inputs = tensors(device)
    assert_close(result_and_gradients(decode, inputs, False), result_and_gradients(decode, inputs, True))


def test_editing_a_mask_that_backward_needs_is_an_error(device):
    query, key, value, v = tensors(device)
    mask = torch.ones(2, 5, 6, dtype=torch.bool, device=device)
    context, _ = pf.additive_attention(query.requires_grad_(), key, value, v, mask)
    assert mask.all()
    mask[0] = False
    with pytest.raises(RuntimeError, match="inplace"):
        context.sum().backward()


def test_scores_may_be_edited_in_place(device):
    def edited(query, key, _, v):
        scores = pf.additive_scores(query, key, v)
        scores[..., 0] = -math.inf
        return scores.softmax(-1)

    assert (result_and_gradients(edited, tensors(device))[2][:, 0] == 0).all()


@pytest.mark.parametrize(
    ("query", "key"),
    [
        (19.9, 0),
        (10, 9.9),
        (10.1, 10),
        (39.9, 39.9),
        (39.9, -39.8),
        (-39.9, -39.9),
        (40.1, -40),
        (-44, 44.2),
        (0.1, 0.16),
        (1e-20, 1e-20),
    ],
)
def test_accuracy_where_the_kernel_changes_form(query, key, device):
    def near(centre, rows):
        return centre * (1 - torch.rand(rows, 40) / 50)

    arguments = {"query": near(query, 9), "key": near(key, 11), "v": torch.rand(40) / 20}
    bound = (
        1e-6 * arguments["v"].sum().item() * min(1, 4 * (abs(query) + abs(key)))
    )  # relative, for tiny inputs
    assert (
        worst_error(Case(pf.additive_scores, arguments, lambda _: bound, abs(query + key) > 4), device)[0]
        <= 1
    )


def test_tanh_itself(device):
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.logspace(-30, 0, 1000)])
    one = torch.ones(1, device=device)
    found = pf.additive_scores(0 * one, x[:, None].to(device), one).cpu()
    assert_close(found.double(), x.double().tanh(), atol=0, rtol=8e-7)


# Each reaches another way to cut the work: by keys, by rows within a group, and sums in two levels.
SHAPES = [
    (1, 1, 9001, 33),
    (2, 1, 3000, 64),
    (1, 19, 4200, 100),
    (1, 70, 90, 40),
    (5, 23, 50, 24),
    (1, 2500, 9, 17),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("variant", ["plain", "features", "candidates"])
def test_threads_give_right_and_repeatable_results(shape, variant, device, threads):
    threads(3)
    batch, steps, keys, hidden = shape
    arguments = dict(zip(["query", "key", "value", "v"], tensors("cpu", *shape), strict=True))
    arguments["v"] /= hidden**0.5
    slots = keys // 2 if variant == "candidates" else keys
    arguments["mask"] = torch.rand(batch, steps, slots) < torch.rand(batch, steps, 1)
    if variant == "features":
        arguments |= {
            "features": torch.randn(batch, steps, slots, 2),
            "feature_weight": torch.randn(2, hidden),
        }
    if variant == "candidates":
        arguments["candidates"] = torch.randint(-1, keys, (batch, steps, slots))
    assert worst_error(Case(pf.additive_attention, arguments, lambda _: 1e-5), device)[0] <= 1

    on_device = {name: tensor.to(device) for name, tensor in arguments.items()}
    inputs = [on_device.pop(name) for name in ["query", "key", "value", "v"]]
    first, second = (result_and_gradients(MASKED_OPS["attention"], inputs, **on_device) for _ in range(2))
    assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize(("steps", "keys"), [(300_000, 2), (2, 300_000)])
def test_long_sums_of_equal_terms_do_not_drift(steps, keys, device):
    query, key = (torch.full((count, 3), 0.3, device=device, requires_grad=True) for count in (steps, keys))
    v = torch.ones(3, device=device, requires_grad=True)
    pf.additive_scores(query, key, v).sum().backward()
    slope = 1 - math.tanh(0.6) ** 2
    for leaf, expected in [(query, keys * slope), (key, steps * slope), (v, steps * keys * math.tanh(0.6))]:
        assert_close(leaf.grad, torch.full_like(leaf, expected), atol=0, rtol=2e-5)


def test_dropout(device):
    query, key, value, v = tensors(device, 4, 50, 50)
    plain = pf.additive_attention(query, key, value, v, need_weights=True)[1]

    def dropped(query, key, value, v):
        torch.manual_seed(1)
        return pf.additive_attention(query, key, value, v, dropout_p=0.3, need_weights=True)

    context, weights = dropped(query, key, value, v)
    kept = weights != 0
    assert kept.float().mean().item() == pytest.approx(0.7, abs=0.02)
    assert (kept[0] != kept[1]).any() and (kept[0, 0] != kept[0, 1]).any()
    assert (
        kept != (pf.additive_attention(query, key, value, v, dropout_p=0.3, need_weights=True)[1] != 0)
    ).any()
    assert_close((weights, context), (plain * kept / 0.7, weights @ value))

    def replayed(query, key, value, v):
        return (((query[:, :, None] + key[:, None]).tanh() @ v).softmax(-1) * kept / 0.7) @ value

    expected = result_and_gradients(replayed, [query, key, value, v])
    found = result_and_gradients(lambda *inputs: dropped(*inputs)[0], [query, key, value, v])
    assert_close(found, expected, atol=2e-4, rtol=1e-4)
    assert (pf.additive_attention(query, key, value, v, dropout_p=1)[0] == 0).all()


def test_reductions_equal_torch(device):
    query, key, _, v = tensors(device)
    target = torch.randint(-1, 6, (2, 5)).to(device)
    for reduction in ("mean", "sum", "none"):

        def plain(query, key, v, reduction=reduction):
            scores = ((query[:, :, None] + key[:, None]).tanh() @ v).transpose(1, 2)
            return torch.nn.functional.cross_entropy(scores, target, ignore_index=-1, reduction=reduction)

        found = result_and_gradients(pf.pointer_cross_entropy, [query, key, v], target, reduction=reduction)
        assert_close(found, result_and_gradients(plain, [query, key, v]), atol=5e-5, rtol=1e-5)
    nothing = result_and_gradients(pf.pointer_cross_entropy, [query, key, v], torch.full_like(target, -100))
    assert all((part == 0).all() for part in nothing)


@pytest.mark.parametrize("dtype", dispatch.KERNEL_DTYPES, ids=str)
def test_kernel_dtypes_never_fall_back(dtype, device, monkeypatch):
    monkeypatch.delattr("ptr_fast.ops.reference.attend")
    inputs = [tensor.to(dtype) for tensor in tensors(device)]
    assert all(part.dtype == dtype for part in result_and_gradients(MASKED_OPS["attention"], inputs, None))


def test_queries_that_cancel_their_keys(device):
    arguments = {
        "query": 1 + torch.randn(40, 32) / 3000,
        "key": torch.randn(50, 32) / 3000 - 1,
        "v": torch.randn(32),
    }
    assert worst_error(Case(pf.additive_scores, arguments, lambda _: 1e-6 * 20), device)[0] <= 1


@pytest.mark.parametrize("rows", [(), (0,), (7,), (5, 1), (3, 4, 6)], ids=str)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_the_mean_counts_the_targets_of_any_layout(rows, dtype, device):
    query, key, v = (torch.randn(shape, device=device) for shape in ((*rows, 8), (*rows[:-1], 3, 8), (8,)))
    target = torch.randint(-2, 3, (2, *rows[::-1]), dtype=dtype, device=device).permute(
        *range(len(rows), -1, -1)
    )[..., 0]
    results = []
    for reduction in ("mean", "none"):
        loss = pf.pointer_cross_entropy(query, key, v.requires_grad_(), target, reduction=reduction)
        loss = loss if reduction == "mean" else loss.sum() / max(int((target >= 0).sum()), 1)
        results.append((loss, torch.autograd.grad(loss, v)))
    torch.testing.assert_close(*results)
