import logging
import random
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import ptr_fast as pf

B, T, S, H, F = 2, 6, 5, 12, 4
SHAPES = {
    "q": (B, T, H),
    "q1": (B, H),
    "k": (B, S, H),
    "v": (H,),
    "w": (1, H),
    "b": (1,),
    "bias": (H,),
    "heads": (3, H // 3),
    "pairs": (B, T, S, F),
    "places": (B, F, S),
    "coverage": (B, S),
    "dense": (H, F),
    "joint": (H, 2 * H),
    "square": (H, H),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def inputs_of(function):
    code = function.__code__
    return [torch.randn(SHAPES[name]) for name in code.co_varnames[: code.co_argcount]]


@pytest.fixture
def compare(agree):
    """Checks results and gradients against the uncompiled function, and returns the findings."""

    def run(function, arguments=None, backend="ptr_fast_eager", autocast=None, **options):
        compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
        with pf.nn.record_findings() as findings:
            agree(
                lambda _, *a: compiled(*a),
                lambda _, *a: function(*a),
                arguments or inputs_of(function),
                autocast=autocast,
            )
        return findings

    return run


def grid(q, k):
    return q[:, :, None] + k[:, None]


def in_place(q, k, bias, v):
    x = grid(q, k)
    x += bias
    scores = x.tanh_() @ v
    scores[..., 0] = 0
    return scores


def changed_afterwards(q, k, v):
    q, k = q * 2, k * 2
    scores = grid(q, k).tanh() @ v
    return scores, q.add_(1), k.zero_()


def rl4co_style(q1, k, v):
    e = k.permute(0, 2, 1)
    repeated = q1.unsqueeze(2).repeat(1, 1, e.size(2))
    vs = v.unsqueeze(0).expand(repeated.size(0), len(v)).unsqueeze(1)
    return torch.bmm(vs, functional.tanh(repeated + e)).squeeze(1)


def flattened(q1, k, coverage, w, bias):
    batch, keys, hidden = k.shape
    x = k.view(-1, hidden) + q1.unsqueeze(1).expand(batch, keys, hidden).contiguous().view(-1, hidden)
    x = x + functional.linear(coverage.view(-1, 1), bias[:, None])
    return functional.linear(torch.tanh(x), w).view(-1, keys)


def concatenated(q1, k, joint, bias, w):
    both = torch.cat((q1.unsqueeze(1).repeat(1, k.shape[1], 1), k), dim=2)
    return functional.linear(torch.tanh(functional.linear(both, joint, bias)), w).squeeze(2)


def sized_by_the_tanh(q1, k, v):
    t = torch.tanh(q1[:, None] + k).transpose(2, 1)
    return torch.bmm(v.repeat(t.shape[0], 1).unsqueeze(1), t)


REWRITTEN = {
    "linear": lambda q, k, w, b: functional.linear(torch.tanh(grid(q, k)), w, b).squeeze(-1),
    "matmul": lambda q, k, v: torch.matmul(grid(q, k).tanh(), v),
    "column": lambda q, k, w: grid(q, k).tanh() @ w.T,
    "row": lambda q, k, w: w @ grid(q, k).tanh().mT,
    "multiply": lambda q, k, v: (v * torch.tanh(q.unsqueeze(2) + k.unsqueeze(1))).sum(-1),
    "keepdim": lambda q, k, v: torch.sum(grid(q, k).tanh().mul(v), dim=[3], keepdim=True),
    "einsum": lambda q, k, v: torch.einsum("btsh,h->sbt", grid(q, k).tanh(), v),
    "einsum dots": lambda q, k, v: torch.einsum("h, ...h", [v, grid(q, k).tanh()]),
    "conv": lambda q1, k, w, b: functional.conv1d((q1[..., None] + k.mT).tanh(), w[..., None], b),
    "biases": lambda q, k, bias, v: torch.tanh(bias + grid(q, k) + 0.5) @ v,
    "difference": lambda q, k, v: torch.tanh((q[:, :, None] - 2 * k[:, None] - 1) / 3) @ v,
    "self": lambda k, v: grid(k, k).tanh() @ v,
    "shared keys": lambda q, k, v: (q[:, :, None] + k[0]).tanh() @ v,
    "sequence first": lambda q1, k, v: (q1 + k.transpose(0, 1)).tanh() @ v,
    "v for each instance": lambda q, k, q1: (grid(q, k).tanh() * q1[:, None, None]).sum(-1),
    "heads": lambda q, k, heads: (grid(q, k).tanh().unflatten(-1, (3, H // 3)) * heads).sum(-1),
    "features": lambda q, k, pairs, dense, bias, v: (
        (grid(q, k) + functional.linear(pairs, dense, bias)).tanh() @ v
    ),
    "two features": lambda q1, k, places, dense, coverage, bias, v: (
        (q1[:, None] + (dense @ places).mT + k + coverage[..., None] * bias).tanh() @ v
    ),
    "bare feature": lambda q, k, pairs, v: (grid(q, k) + pairs[..., :1]).tanh() @ v,
    "idle dropout": lambda q, k, v: functional.dropout(grid(q, k).tanh(), 0.5, False) @ v,
    "later view": lambda q, k, v: ((k[:, :, None] + q[:, None]).tanh() @ v).view(-1),
    "checkpoint": lambda q, k, v: checkpoint(lambda q, k: grid(q, k).tanh() @ v, q, k, use_reentrant=False),
    "in place": in_place,
    "reshaped beforehand": lambda q1, k, v: ((q1 * 2).unsqueeze_(1) + k).tanh() @ v,
    "changed afterwards": changed_afterwards,
    "repeat and bmm": rl4co_style,
    "flattened": flattened,
    "concatenated": concatenated,
    "sized by the tanh": sized_by_the_tanh,
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_spelling_is_rewritten(name, compare):
    assert [finding.rewritten for finding in compare(REWRITTEN[name])] == [True]


@pytest.mark.parametrize("name", ["features", "repeat and bmm", "concatenated", "flattened", "multiply"])
def test_under_autocast(name, compare):
    assert [finding.rewritten for finding in compare(REWRITTEN[name], autocast=torch.bfloat16)] == [True]


@pytest.mark.parametrize(
    "name",
    ["linear", "heads", "two features", "repeat and bmm", "flattened", "concatenated", "sized by the tanh"],
)
def test_one_graph_serves_every_shape(name, compare, agree, monkeypatch):
    function, counter = REWRITTEN[name], CompileCounterWithBackend("ptr_fast_eager")
    assert [finding.rewritten for finding in compare(function, backend=counter, dynamic=True)] == [True]
    larger = {B: 7, T: 9, S: 11}
    for tensor in ("q", "q1", "k", "pairs", "places", "coverage"):
        monkeypatch.setitem(SHAPES, tensor, [larger.get(size, size) for size in SHAPES[tensor]])
    assert compare(function, backend=counter, dynamic=True) == []
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", ["linear", "features", "heads", "self"])
def test_nothing_of_size_queries_keys_hidden_is_made(name, monkeypatch):
    monkeypatch.setitem(SHAPES, "q", (B, 40, H))
    monkeypatch.setitem(SHAPES, "k", (B, 40, H))
    monkeypatch.setitem(SHAPES, "pairs", (B, 40, 40, F))
    compiled = torch.compile(REWRITTEN[name], backend="ptr_fast_eager")
    arguments = [tensor.requires_grad_() for tensor in inputs_of(REWRITTEN[name])]
    compiled(*arguments)
    with torch.profiler.profile(profile_memory=True) as profile:
        compiled(*arguments).sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 4 * B * 40 * 40 * H / 2


def used_twice(q, k, v):
    t = grid(q, k).tanh()
    return t @ v, t.mean()


def sum_used_twice(q, k, v):
    x = grid(q, k)
    return x.tanh() @ v, x


def changed_midway(q, k, v):
    q = q * 1
    x = grid(q, k)
    q[:, 0].mul_(2)
    return x.tanh() @ v, q


def changed_by_a_flag(q, k, v):
    q = q * 1
    x = grid(q, k)
    return functional.relu(q, True), x.tanh() @ v


def changed_sum(q, k, v):
    x = grid(q, k)
    x[:, 0] = 0
    return x.tanh() @ v


def overwritten_input(q1, k, v):
    k = k * 1
    return k.add_(q1[:, None]).tanh() @ v, k


def without_gradient(q, k, v):
    with torch.no_grad():
        x = grid(q, k)
    return x.tanh() @ v


def reshaped_in_place(k, v):
    x = grid(k, k * 2)
    x.transpose_(1, 2)
    return x.tanh() @ v


def reshaped_afterwards(q, k, v):
    k = k * 2
    scores = grid(q, k.transpose(0, 1).permute(1, 0, 2)).tanh().mul(v).sum(-1).unsqueeze_(0)
    return scores, k.unsqueeze_(0)


PASSED_OVER = {
    "reshaped afterwards": (reshaped_afterwards, "reshaped in place"),
    "scalar": (lambda q, v: (q.mean().tanh() * v[0]).sum(0), "not summed"),
    "used twice": (used_twice, "used elsewhere"),
    "sum used twice": (sum_used_twice, "not the sum"),
    "changed midway": (changed_midway, "changed in place"),
    "changed by a flag": (changed_by_a_flag, "changed in place"),
    "changed sum": (changed_sum, "not the sum"),
    "overwritten input": (overwritten_input, "used elsewhere|not the sum"),
    "without gradient": (without_gradient, "switched"),
    "reshaped in place": (reshaped_in_place, "in place|not the sum"),
    "matrix": (lambda q, k, square: grid(q, k).tanh() @ square, "matrix"),
    "perceptron": (lambda q, square, bias, v: functional.linear(q, square, bias).tanh() @ v, "not the sum"),
    "squared": (lambda q, k: ((t := grid(q, k).tanh()) * t).sum(-1), "not multiplied by a vector"),
    "not summed": (lambda q, k, v: (grid(q, k).tanh() * v).amax(-1), "not summed"),
    "product inside": (lambda q, k, v: (q[:, :, None] * k[:, None]).tanh() @ v, "not the sum"),
    "no broadcast": (lambda k, v: (k + k.flip(1)).tanh() @ v, "not the sum"),
    "true repeat": (lambda q1, v: (q1.repeat(2, 1) + q1.repeat_interleave(2, 0)).tanh() @ v, "not the sum"),
    "shuffled": (lambda q, k, v: grid(q, k).tanh()[:, [2, 0, 1, 5, 4, 3]] @ v, "not multiplied"),
    "alpha": (lambda q, k, v: torch.add(q[:, :, None], k[:, None], alpha=2).tanh() @ v, "not the sum"),
    "float64": (lambda q, k, v: grid(q, k).double().tanh() @ v.double(), "float64"),
}


@pytest.mark.parametrize("name", PASSED_OVER)
def test_what_cannot_be_proved_is_left_alone(name, compare):
    function, reason = PASSED_OVER[name]
    (finding,) = compare(function)
    assert not finding.rewritten
    assert any(part in finding.detail for part in reason.split("|"))


def test_two_attentions_may_share_a_broadcast(compare):
    def function(q, k, v):
        keys = k[:, None].expand(-1, T, -1, -1)
        glimpse = ((q[:, :, None] + keys).tanh() @ v).softmax(-1) @ k
        return (glimpse[:, :, None] + keys).tanh() @ v

    assert [finding.rewritten for finding in compare(function)] == [True, True]


def test_live_dropout_is_left_alone():
    def function(q, k, v):
        return functional.dropout(grid(q, k).tanh(), 0.5) @ v

    with pf.nn.record_findings() as findings:
        torch.compile(function, backend="ptr_fast_eager")(*inputs_of(function))
    assert [finding.rewritten for finding in findings] == [False]


def generated(rng):
    """Source code for v · tanh(q + k + ...) in a random axis order and spelling, and the shapes of its arguments."""
    sizes = dict(
        zip("btsh", rng.choice([(2, 3, 5, 8), (4, 4, 4, 4), (1, 3, 3, 8), (3, 1, 6, 6)]), strict=True)
    )
    order, shapes = rng.sample("btsh", 4), {}

    def operand(name, letters):
        own = rng.sample(letters, len(letters))
        shapes[name] = [sizes[letter] for letter in own]
        code = f"{name}.permute({[own.index(letter) for letter in order if letter in own]})"
        thin = [sizes[letter] if letter in own else 1 for letter in order]
        code += rng.choice(
            [
                "".join(f".unsqueeze({d})" for d, letter in enumerate(order) if letter not in own),
                f"[{', '.join(':' if letter in own else 'None' for letter in order)}]",
                f".reshape({thin})",
            ]
        )
        full = [sizes[letter] for letter in order]
        return code + rng.choice(
            ["", f".expand({full})", f".repeat({[f // t for f, t in zip(full, thin, strict=True)]})"]
        )

    terms = [operand("q", "bth"), operand("k", rng.choice(["bsh", "sh"]))]
    terms += [operand("bias", rng.choice(["h", "bh", "ts"]))] * rng.randrange(2)
    terms += [f"{operand('feature', 'bts')} * {operand('weight', 'h')}"] * rng.randrange(2)
    rng.shuffle(terms)
    tanh, at, letters = f"torch.tanh({' + '.join(terms)})", order.index("h"), "".join(order)
    shapes["v"] = [sizes["h"]]
    result = rng.choice(
        [
            f"({tanh} * {operand('vs', 'h')}).sum({at})",
            f"torch.einsum('{letters},h->{''.join(rng.sample('bts', 3))}', {tanh}, v)",
            f"{tanh}.movedim({at}, -1) @ v",
            f"v @ {tanh}.transpose({at}, 2)",
            f"torch.nn.functional.linear({tanh}.swapaxes({at}, 3).flatten(0, 2), v[None])",
        ]
    )
    return f"lambda {', '.join(shapes)}: {result}", shapes.values()


@pytest.mark.parametrize("seed", range(30))
def test_generated_spelling(seed, compare):
    source, shapes = generated(random.Random(seed))
    findings = compare(eval(source), [torch.randn(shape) for shape in shapes])
    assert [finding.rewritten for finding in findings] == [True], source


class Tutorial(nn.Module):
    """Bahdanau attention in the shape that PyTorch's translation tutorial gives it, over three steps."""

    def __init__(self):
        super().__init__()
        self.Wa, self.Ua, self.Va = nn.Linear(H, H), nn.Linear(H, H), nn.Linear(H, 1)

    def forward(self, query, keys):
        for _ in range(3):
            weights = self.Va(torch.tanh(self.Wa(query) + self.Ua(keys))).squeeze(2).unsqueeze(1).softmax(-1)
            query = torch.bmm(weights, keys)
        return query, weights


@pytest.mark.parametrize(
    "backend", ["ptr_fast_eager", pytest.param("ptr_fast", marks=pytest.mark.integration)]
)
def test_module_with_a_loop(backend, agree, caplog):
    model, arguments = Tutorial(), [torch.randn(B, 1, H), torch.randn(B, S, H)]
    compiled = torch.compile(model, backend=backend)
    with caplog.at_level(logging.INFO, "ptr_fast"):
        agree(lambda _, *a: compiled(*a), lambda m, *a: m(*a), arguments, model)
    lines = [record.getMessage() for record in caplog.records if record.name == "ptr_fast"]
    assert len(lines) == 3
    assert lines[0].startswith(f"{__file__}:")
    assert lines[0].endswith("rewrote a tanh: batch 2, heads 1, queries 1, keys 5, hidden 12, features 0")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("flattened", {"dynamic": True}),
        ("sized by the tanh", {"dynamic": True, "options": {"epilogue_fusion": False}}),
        ("features", {"autocast": torch.bfloat16}),
        ("checkpoint", {"mode": "reduce-overhead"}),
    ],
)
def test_inductor_takes_the_rewritten_graph(name, options, compare):
    assert [finding.rewritten for finding in compare(REWRITTEN[name], backend="ptr_fast", **options)] == [
        True
    ]


@pytest.mark.integration
def test_inductor_compiles_what_does_not_match():
    compiled, x = torch.compile(lambda x: x.sin().tanh() + 1, backend="ptr_fast"), torch.randn(8)
    compiled(x)
    with torch.profiler.profile() as profile:
        found = compiled(x)
    assert "aten::sin" not in {event.name for event in profile.events()}
    torch.testing.assert_close(found, x.sin().tanh() + 1)


@pytest.mark.integration
def test_importing_the_package_loads_no_compiler():
    check = "import sys, ptr_fast; assert not {'torch._dynamo', 'sympy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_concatenation_of_mixed_dtypes():
    def scores(q1, k, joint, v):
        joined = torch.cat([q1.bfloat16()[:, None].expand(-1, S, -1), k], -1)
        return functional.linear(joined, joint).tanh() @ v

    arguments = inputs_of(scores)
    with pf.nn.record_findings() as findings:
        found = torch.compile(scores, backend="ptr_fast_eager")(*arguments)
    assert [finding.rewritten for finding in findings] == [True]
    torch.testing.assert_close(found, scores(*arguments), rtol=0, atol=2e-5)
