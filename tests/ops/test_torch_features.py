"""The ops under torch's own machinery: compile, export, autocast, torch.func, checkpointing."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf


class EveryOp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.v, self.weight = (
            torch.nn.Parameter(torch.randn(8) / 3),
            torch.nn.Parameter(torch.randn(8, 8) / 3),
        )

    def forward(self, query, key):
        mask = key[:, None, :, 0] > -1
        target = mask.int().argmax(-1).expand(query.shape[:2])
        keys = pf.prepare_keys(key)
        context, weights = pf.additive_attention(query, key, key, self.v, mask, need_weights=True)
        step, _ = pf.additive_attention(query[:, 0], keys, keys, self.v, mask[:, 0])
        candidates = torch.stack([target, target * 0], -1)
        features = {"features": query[:, :, None].expand(-1, -1, 2, -1), "feature_weight": self.weight}
        near = pf.additive_scores(query, key, self.v, candidates=candidates, **features)
        log_probs = pf.pointer_log_probs(context, keys, self.v, mask, clip=5.0, bias=weights)
        first_only = torch.where(torch.arange(query.shape[1], device=key.device) == 0, target, -1)
        loss = pf.pointer_cross_entropy(query, key, self.v, first_only, mask, no_repeat=True)
        best, _, _ = pf.beam_step(query[..., 0], pf.masked_log_softmax(log_probs * 2, mask), 2)
        drawn = pf.masked_sample(near, candidates.new_ones(1, 1, 2).cumsum(-1) == 1)[1]
        return loss + best.sum() + step.sum() + pf.masked_softmax(near, dim=1).square().sum() + drawn.sum()


def inputs(batch=2, steps=3, keys=5):
    return torch.randn(batch, steps, 8, requires_grad=True), torch.randn(batch, keys, 8, requires_grad=True)


def value_and_gradients(function, model, arguments, **options):
    result = function(*arguments)
    return result, *torch.autograd.grad(result, [*arguments, *model.parameters()], **options)


def assert_same(function, model, arguments):
    assert_close(
        value_and_gradients(function, model, arguments),
        value_and_gradients(model, model, arguments),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("backend", "dynamic"),
    [("aot_eager", False), ("aot_eager", True), pytest.param("inductor", None, marks=pytest.mark.slow)],
)
def test_compile_without_graph_breaks(backend, dynamic):
    torch.compiler.reset()
    model = EveryOp()
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=dynamic)
    assert_same(compiled, model, inputs(6, 3, 5))
    if dynamic:
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(compiled, model, inputs(4, 7, 9))


def test_compile_a_float64_step():
    (query, key), v = (t.detach().double() for t in inputs()), torch.randn(8).double()
    compiled = torch.compile(pf.pointer_log_probs, fullgraph=True, backend="eager")
    assert_close(compiled(query[:, 0], key, v), (query[:, :1] + key).tanh().matmul(v).log_softmax(-1))


def test_compile_a_model_and_dropout():
    model, x, target = (
        pf.PointerNet(2, 8, encoder="transformer", layers=1, glimpses=1),
        torch.rand(2, 4, 2),
        torch.rand(2, 4).argsort(),
    )
    assert_close(torch.compile(model, backend="aot_eager")(x, target), model(x, target))

    def dropped(query, key):
        return pf.additive_attention(query, key, key, key[0, 0], dropout_p=0.5)[0].sum()

    results, arguments = [], inputs()
    for function in (dropped, torch.compile(dropped, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(1)
        results.append(torch.autograd.grad(function(*arguments), arguments))
    assert_close(*results)


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_gradient(strict):
    model, arguments = EveryOp(), inputs()
    with torch.no_grad():
        exported = torch.export.export(model, arguments, strict=strict)
    assert "ptr_fast.attend" in str(exported.graph)
    module = exported.module()
    assert_close(value_and_gradients(module, module, arguments), value_and_gradients(model, model, arguments))


def test_opcheck():
    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            if op.namespace == "ptr_fast":
                calls.append((op, arguments))
            return op(*arguments, **keywords or {})

    with Record():
        EveryOp()(*inputs()).backward()
    assert len({op for op, _ in calls}) == 7
    for op, arguments in {
        (op, arguments[14:15] if len(arguments) > 14 else ()): (op, arguments) for op, arguments in calls
    }.values():
        differentiable = not op.name().endswith(("backward", "prepare_keys"))
        leaves = [
            a.detach().requires_grad_(differentiable and a.requires_grad)
            if isinstance(a, torch.Tensor)
            else a
            for a in arguments
        ]
        torch.library.opcheck(
            op, tuple(leaves), test_utils=("test_schema", "test_autograd_registration", "test_faketensor")
        )


def test_inference_mode_and_meta_tensors():
    model, arguments = EveryOp(), inputs()
    expected = model(*arguments)
    with torch.inference_mode():
        assert_close(model(*(a.clone() for a in arguments)), expected)
    assert model.to("meta")(*(a.to("meta") for a in arguments)).shape == ()


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    model, arguments = EveryOp(), inputs()
    checkpoint(model, *arguments, use_reentrant=reentrant).backward()
    assert_close([a.grad for a in arguments], list(value_and_gradients(model, model, arguments)[1:3]))


def test_second_derivatives_match_float64():
    def curvature(model, arguments):
        _, *grads = value_and_gradients(model, model, arguments, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), arguments)

    model, arguments = EveryOp(), inputs()
    found = curvature(model, arguments)
    expected = curvature(model.double(), [a.detach().double().requires_grad_() for a in arguments])
    assert_close(found, expected, atol=1e-3, rtol=1e-3, check_dtype=False)


def test_second_derivatives_replay_the_dropout():
    query, key = inputs()
    total = pf.additive_attention(query, key, key, torch.randn(8), dropout_p=0.5)[0].square().sum()
    assert_close(torch.autograd.grad(total, key, create_graph=True), torch.autograd.grad(total, key))


def test_torch_func_and_forward_mode():
    (query, key), v = inputs(), torch.randn(8)

    def ours(query):
        return pf.masked_softmax(pf.additive_scores(query, key, v))

    def plain(query):
        return ((query[:, :, None] + key[:, None]).tanh() @ v).softmax(-1)

    expected = torch.func.jacrev(plain)(query)
    assert_close(torch.func.jacrev(ours)(query), expected)
    assert_close(torch.func.jacfwd(ours)(query), expected)
    assert_close(torch.autograd.functional.jacobian(ours, query, vectorize=True), expected)
    assert_close(torch.vmap(ours)(torch.stack([query, -query]))[1], plain(-query))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(query.detach(), torch.ones_like(query))
        assert_close(torch.autograd.forward_ad.unpack_dual(ours(dual)).tangent, expected.sum((3, 4, 5)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_mixes_dtypes_and_keeps_logs_in_float32(dtype, device):
    query, key, v = (
        torch.randn(s).to(device, d).requires_grad_()
        for s, d in [((2, 3, 8), dtype), ((2, 5, 8), dtype), (8, torch.float32)]
    )
    target = torch.zeros(2, 3, dtype=torch.int64, device=device)
    with torch.autocast(device.type, dtype):
        scores, context = (
            pf.additive_scores(query, key, v),
            pf.additive_attention(query, key, key.float(), v)[0],
        )
        logs = [pf.pointer_log_probs(query, key, v), pf.pointer_cross_entropy(query, key, v, target)]
        logs += [pf.masked_log_softmax(scores), pf.masked_sample(scores)[1]]
    assert scores.dtype == context.dtype == dtype and all(log.dtype == torch.float32 for log in logs)
    assert_close(logs[0], pf.pointer_log_probs(query.float(), key.float(), v))
    grads = torch.autograd.grad(sum(log.sum() for log in logs), [query, v])
    assert [grad.dtype for grad in grads] == [dtype, torch.float32]


def test_gradients_that_autograd_knows_to_be_zero():
    (query, key), v = inputs(), torch.randn(8)
    pf.masked_softmax(pf.additive_scores(query, key, v)).sgn().sum().backward()
    pf.additive_scores(query, key, v).sgn().sum().backward()
    assert (query.grad == 0).all()


def test_second_derivatives_of_the_values_alone():
    query, value = inputs()
    context, weights = pf.additive_attention(
        query.detach(), value.detach(), value, torch.randn(8), need_weights=True
    )
    total = context.square().sum() + weights.square().sum()
    assert_close(torch.autograd.grad(total, value, create_graph=True), torch.autograd.grad(total, value))
